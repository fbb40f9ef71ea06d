"""Runs gpukm's CUDA back end, kernels and launch code unchanged, on a machine with no GPU.

    with emulator.installed() as machine:
        model = KMeans(8, device="cuda").fit(rows)
    assert machine.synchronisations < 20

g++ compiles the kernels (`toolchain`, `native/`), and stand-ins take the places of CuPy, NVML, the
driver and NVRTC (`modules`). They are stricter than the originals, so that what would go wrong in
silence on a GPU raises here. They cannot show a missing atomic, a race between blocks, a real
card's rounding in tensor cores and in `log`, a mistake in the order of streams, or speed.
"""

import contextlib
import os
import sys
from collections.abc import Iterator, MutableMapping
from pathlib import Path

from gpukm.backends.cuda import card, discovery
from tests.emulator import modules, toolchain
from tests.emulator.launch import KernelError
from tests.emulator.machine import Gpu, Machine, installed_machines
from tests.emulator.toolchain import available

__all__ = ["KernelError", "Machine", "available", "installed"]


@contextlib.contextmanager
def installed(
    cards: int = 1,
    *,
    memory: int = 2**30,
    capability: tuple[int, int] = (8, 0),
    shared_memory_limit: int = 99 * 1024,
    multiprocessors: int = 2,
    seed: int = 0,
    cache: Path | None = None,
) -> Iterator[Machine]:
    """Give this process `cards` emulated GPUs, each with `memory` bytes.

    gpukm's cache is a folder of the emulator's own that lasts between runs. A test that needs an
    empty one passes `cache`; the kernels are not built again for it.
    """
    gpus = [Gpu(i, memory, capability, shared_memory_limit, multiprocessors) for i in range(cards)]
    environment = {
        "GPUKM_CACHE_DIR": str(cache or toolchain.build_directory() / "cache"),
        "CUDA_VISIBLE_DEVICES": None,
    }
    installed_machines.append(Machine(gpus, seed))
    try:
        with _replaced(sys.modules, modules.stand_ins()), _replaced(os.environ, environment):
            _forget_cards()
            yield installed_machines[-1]
    finally:
        _forget_cards()
        installed_machines.pop()


def _forget_cards() -> None:
    card.forget()
    discovery.forget()


@contextlib.contextmanager
def _replaced(mapping: MutableMapping, changes: dict) -> Iterator[None]:
    """Set these keys (None removes one), then restore them, and leave other keys alone.

    `mock.patch.dict` would also unload every module that was first imported in between.
    """

    def apply(values: dict) -> None:
        for key, value in values.items():
            if value is None:
                mapping.pop(key, None)
            else:
                mapping[key] = value

    before = {key: mapping.get(key) for key in changes}
    apply(changes)
    try:
        yield
    finally:
        apply(before)
