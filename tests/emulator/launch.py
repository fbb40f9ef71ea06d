"""`cupy.RawModule` and `RawKernel`, with all the checks of arguments that CuPy leaves out."""

import ctypes
from collections.abc import Iterator

import numpy as np

from tests.emulator import memory, toolchain
from tests.emulator.array import ndarray
from tests.emulator.machine import active

_DEFAULT_SHARED_LIMIT = 48 * 1024

# C++ has no fp16 without headers, and CUDA no atomicAdd for signed 64-bit integers.
_ALSO_POINTS_TO = {"u2": "f2", "u8": "i8", "u1": "b1"}


class KernelError(RuntimeError):
    """A kernel, or its launch, did what would fail, hang or corrupt memory on a GPU."""


class RawModule:
    def __init__(self, *, path: str) -> None:
        toolchain.runtime()
        self._library = ctypes.CDLL(path)

    def get_function(self, name: str) -> "RawKernel":
        if not hasattr(self._library, f"invoke_{name}"):
            raise KernelError(f"The file has no kernel named {name}.")
        return RawKernel(self._library, name)


class RawKernel:
    def __init__(self, library: ctypes.CDLL, name: str) -> None:
        self.name = name
        self._library = library
        description = ctypes.create_string_buffer(1 << 14)
        self.max_threads_per_block = library[f"describe_{name}"](description)
        self._parameters = description.value.decode().split()  # native/exports.h has the format.
        self._shared_allowances = {}

    @property
    def max_dynamic_shared_size_bytes(self) -> int:
        card = active().current_card
        default = min(_DEFAULT_SHARED_LIMIT, card.shared_memory_limit)
        return self._shared_allowances.get(card, default)

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, size: int) -> None:
        card = active().current_card
        if size > card.shared_memory_limit:
            raise KernelError(f"{self.name}: {size} bytes of shared memory exceed the limit.")
        self._shared_allowances[card] = size

    def __call__(self, grid, block, args, *, shared_mem=0) -> None:
        (blocks,), (threads,) = grid, block
        self._check_shape(blocks, threads, shared_mem)
        values, buffers = self._pack(args)
        machine = active()
        machine.launches[self.name] += 1
        machine.seed += 1
        failure = toolchain.runtime().emulator_launch(
            self._library[f"invoke_{self.name}"],
            self._library.static_shared_anchor,
            (ctypes.c_char_p * len(values))(*values),
            blocks,
            threads,
            shared_mem,
            machine.current_card.shared_memory_limit,
            machine.seed,
        )
        if failure:
            raise KernelError(f"{self.name}: {failure.decode()}")
        if any(buffer.overrun() for buffer in buffers):
            raise KernelError(f"{self.name}: illegal memory access just past the end of an array")

    def _check_shape(self, blocks: int, threads: int, shared: int) -> None:
        for what, count, least, most in [
            ("blocks", blocks, 1, 2**31 - 1),
            ("threads", threads, 1, min(self.max_threads_per_block, 1024)),
            ("bytes of shared memory", shared, 0, self.max_dynamic_shared_size_bytes),
        ]:
            if not least <= count <= most:
                raise KernelError(f"{self.name}: {count} {what}; the range is {least} to {most}.")

    def _pack(self, args) -> tuple[list[bytes], list[memory.Allocation]]:
        """The bytes of each argument, and the buffers that they point to."""
        if len(args) != len(self._parameters):
            raise TypeError(f"{self.name} takes {len(self._parameters)} arguments, not {len(args)}")
        values, buffers = [], []
        for position, (parameter, value) in enumerate(zip(self._parameters, args, strict=True)):
            pack = _pointer if parameter[0] == "*" else _struct if ":" in parameter else _scalar
            try:
                values.append(pack(parameter, value, buffers))
            except TypeError as error:
                raise TypeError(f"{self.name}, argument {position}: {error}") from None
        return values, buffers


def _scalar(parameter: str, value, buffers) -> bytes:
    if not isinstance(value, np.generic) or value.dtype != parameter:
        raise TypeError(f"expected {np.dtype(parameter)}, got {type(value).__name__}")
    return value.tobytes()


def _pointer(parameter: str, value, buffers) -> bytes:
    if value is None:
        return bytes(8)
    if not isinstance(value, ndarray):
        raise TypeError(f"expected a device array, got {type(value).__name__}")
    target = parameter[1:]
    if target[0] != "V" and value.dtype.str[1:] not in (target, _ALSO_POINTS_TO.get(target)):
        raise TypeError(f"expected an array of {np.dtype(target)}, got one of {value.dtype}")
    if not value.flags.c_contiguous:
        raise TypeError("the array is not C-contiguous")
    buffers.append(_on_current_card(value._allocation))
    return np.uint64(value.data.ptr).tobytes()


def _struct(parameter: str, value, buffers) -> bytes:
    size, members = parameter.split(":")
    if not isinstance(value, np.ndarray) or value.size != 1 or not value.dtype.names:
        raise TypeError(f"expected a struct, got {type(value).__name__}")
    if value.nbytes != int(size):
        raise TypeError(f"expected a struct of {size} bytes, got one of {value.nbytes}")
    expected, given = members.split(",")[:-1], list(_members(value.reshape(())))
    if len(expected) != len(given):
        raise TypeError(f"expected a struct of {len(expected)} members, got one of {len(given)}")
    for code, (name, member) in zip(expected, given, strict=True):
        dtype = np.dtype("u8" if code[0] == "*" else code)
        if member.dtype != dtype:
            raise TypeError(f"expected {dtype} for member {name}, got {member.dtype}")
        if code[0] == "*" and member:
            if not (buffer := memory.allocation_at(int(member))):
                raise TypeError(f"member {name} points to no live device array")
            buffers.append(_on_current_card(buffer))
    return value.tobytes()


def _members(struct: np.ndarray) -> Iterator[tuple[str, np.generic]]:
    """A struct's scalars in order, those of nested structs and arrays included."""
    for name in struct.dtype.names:
        for element in struct[name].flat:
            yield from _members(np.asarray(element)) if element.dtype.names else [(name, element)]


def _on_current_card(buffer: memory.Allocation) -> memory.Allocation:
    if buffer.card is not active().current_card:
        raise TypeError(f"the array is on card {buffer.card.index}, which is not the current one")
    return buffer
