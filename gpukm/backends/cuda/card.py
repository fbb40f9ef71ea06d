"""One GPU in use: its limits, its free memory, and launching kernels on it."""

import importlib
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpukm.backends.cuda import compiler, discovery

_SCALARS, _STRUCTS = (np.number, np.bool_), (np.ndarray, np.void)


@dataclass
class _Kernel:
    function: Any
    shared_allowance: int = 0
    """The dynamic shared memory that a launch may ask for, until the allowance is raised."""


class Card:
    """A GPU, from `open_card`. Threads can share one."""

    def __init__(self, info: discovery.CardInfo) -> None:
        self.index = info.index
        self.name = info.name
        self.uuid = info.uuid
        self.capability = info.capability
        self.xp: Any = importlib.import_module("cupy")
        attributes = self.xp.cuda.Device(self.index).attributes
        self.multiprocessors: int = attributes["MultiProcessorCount"]
        self.shared_memory_limit: int = attributes["MaxSharedMemoryPerBlockOptin"]
        """The bytes that one block can have, static and dynamic together."""
        self._modules: dict[tuple[str, tuple[str, ...]], Any] = {}
        self._kernels: dict[tuple[str, str, tuple[str, ...]], _Kernel] = {}
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<Card {self.index}: {self.name}>"

    def activate(self) -> AbstractContextManager[Any]:
        """A context in which this card is the calling thread's current device."""
        # A new Device for each use, so that no state is shared between threads or nested uses.
        device: AbstractContextManager[Any] = self.xp.cuda.Device(self.index)
        return device

    def free_memory(self) -> int:
        """The bytes that new arrays can take, counting what CuPy's pool holds in reserve."""
        with self.activate():
            free, _ = self.xp.cuda.runtime.memGetInfo()
            return int(free + self.xp.get_default_memory_pool().free_bytes())

    def launch(
        self,
        file: str,
        kernel: str,
        defines: tuple[str, ...],
        grid: int,
        block: int,
        *args: object,
        shared: int = 0,
    ) -> None:
        """Queue a kernel on this card's current stream."""
        with self.activate():
            self.prepare(file, kernel, defines, grid, block, *args, shared=shared)()

    def prepare(
        self,
        file: str,
        kernel: str,
        defines: tuple[str, ...],
        grid: int,
        block: int,
        *args: object,
        shared: int = 0,
    ) -> Callable[[], None]:
        """A launch, to be made any number of times while this card is current.

        The file is compiled on first use.

        `shared` is the dynamic shared memory of each block, in bytes. An argument is a CuPy array,
        None for a null pointer, a NumPy scalar, or a struct: a structured NumPy scalar or 0-d
        array. The driver copies structs at each launch.
        """
        if grid < 1 or block < 1:  # CuPy would launch one block or thread instead of none.
            raise ValueError(f"{kernel} cannot run as {grid} blocks of {block} threads.")
        array = self.xp.ndarray
        values = tuple(a if isinstance(a, array) else _by_value(a, kernel) for a in args)
        loaded = self._kernels.get((file, kernel, defines)) or self._load(file, kernel, defines)
        if shared > loaded.shared_allowance:
            self._allow_shared(loaded, shared)
        return partial(loaded.function, (grid,), (block,), values, shared_mem=shared)

    def _load(self, file: str, kernel: str, defines: tuple[str, ...]) -> _Kernel:
        with self._lock, self.activate():
            if (file, defines) not in self._modules:
                architecture = compiler.architecture_of(self.capability)
                cubin = compiler.compile_kernels(file, defines, architecture)
                self._modules[file, defines] = self.xp.RawModule(path=str(cubin.path))
            function = self._modules[file, defines].get_function(kernel)
            loaded = _Kernel(function)
            return self._kernels.setdefault((file, kernel, defines), loaded)

    def _allow_shared(self, kernel: _Kernel, shared: int) -> None:
        # The allowance must only grow: another thread may be about to use it.
        with self._lock, self.activate():
            if shared > kernel.shared_allowance:
                kernel.function.max_dynamic_shared_size_bytes = shared
                kernel.shared_allowance = shared


def _by_value(value: object, kernel: str) -> object:
    """`value` in the form that CuPy passes unchanged.

    CuPy never compares arguments with the kernel's signature, and widens a Python number to 64
    bits, so a value that does not state its size would be read as garbage.
    """
    if value is None or isinstance(value, _SCALARS):
        return value
    if isinstance(value, _STRUCTS) and value.dtype.names and value.ndim == 0:
        return np.asarray(value)  # Every CuPy release takes a struct as an array of one element.
    raise TypeError(
        f"{kernel} cannot take an argument of type {type(value).__name__}. Pass a CuPy array, "
        "None, a sized NumPy scalar such as np.int32(n), or a structured NumPy scalar."
    )


_cards: dict[int, Card] = {}


def open_card(index: int) -> Card:
    """The one Card for CUDA's device `index`. Raises DeviceError if it cannot be used."""
    return _cards.get(index) or _cards.setdefault(index, Card(discovery.pick_card(index)))


def forget() -> None:
    """Drop the open cards, and with them their loaded kernels."""
    _cards.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget)
