"""Device memory: host pages, placed so that each buffer ends where an inaccessible page begins."""

import ctypes
import mmap
import weakref
from collections import defaultdict

import numpy as np

from tests.emulator.machine import active

POISON = 0xFFF9
"""Repeated, a NaN of every width and a wild integer. Shared memory starts the same way."""

_ALIGNMENT = 16  # Less than CuPy's 512, so that an overrun meets the guard page sooner.
_POISON_BYTES = POISON.to_bytes(2, "little") * (_ALIGNMENT // 2)
_MOST_PAGES_KEPT = 64

_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]

# Mapping pages costs more than most array operations, so small mappings are used again.
_spare_pages: dict[int, list["_GuardedPages"]] = defaultdict(list)
_live: "weakref.WeakValueDictionary[int, Allocation]" = weakref.WeakValueDictionary()


class OutOfMemoryError(MemoryError):
    """`cupy.cuda.memory.OutOfMemoryError`."""


class _GuardedPages:
    def __init__(self, count: int) -> None:
        size = (count + 2) * mmap.PAGESIZE
        self.count = count
        self.mapping = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self.mapping))
        self.end = start + size - mmap.PAGESIZE
        if _mprotect(start, mmap.PAGESIZE, 0) or _mprotect(self.end, mmap.PAGESIZE, 0):
            raise OSError(ctypes.get_errno(), "mprotect failed")


class Allocation:
    """A buffer on the current card. It is the NumPy base of every array that views it."""

    _pages = None

    def __init__(self, size: int) -> None:
        machine = active()
        self.card = machine.current_card
        if size > self.card.free:
            raise OutOfMemoryError(
                f"Out of memory allocating {size:,} bytes "
                f"(allocated so far: {self.card.allocated:,} bytes)."
            )
        self.size = size
        padded = size + -size % _ALIGNMENT
        count = -(-padded // mmap.PAGESIZE)
        try:
            self._pages = _spare_pages[count].pop()
        except IndexError:
            self._pages = _GuardedPages(count)
        self.address = self._pages.end - padded
        self.__array_interface__ = {
            "version": 3,
            "data": (self.address, False),
            "shape": (padded // 2,),
            "typestr": "<u2",
        }
        np.asarray(self).fill(POISON)
        _live[id(self)] = self
        self.card.allocated += size
        machine.peak_device_bytes = max(machine.peak_device_bytes, machine.device_bytes)

    def __del__(self, spare=_spare_pages, most=_MOST_PAGES_KEPT) -> None:
        # The defaults outlive the module's globals at exit.
        if self._pages is not None:
            self.card.allocated -= self.size
            if self._pages.count <= most:
                spare[self._pages.count].append(self._pages)

    def overrun(self) -> bool:
        """Whether something wrote to the few bytes between the buffer and its guard page."""
        slack = ctypes.string_at(self.address + self.size, -self.size % _ALIGNMENT)
        return not _POISON_BYTES.endswith(slack)


def allocate(shape, dtype, order="C") -> np.ndarray:
    """A poisoned array on the current card."""
    layout = np.empty(shape, dtype)  # Never touched, so it costs no memory; NumPy checks the shape.
    if layout.dtype.char not in "?bhilqBHILQefdFD" or not layout.dtype.isnative:
        raise ValueError(f"Unsupported dtype {layout.dtype}")
    buffer = np.asarray(Allocation(layout.nbytes))
    return np.ndarray(layout.shape, layout.dtype, buffer, order=order)


def owner(array: np.ndarray) -> Allocation | None:
    """The allocation that `array` views, unless it is host memory."""
    base = array.base
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, Allocation) else None


def allocation_at(address: int) -> Allocation | None:
    """The live allocation that `address` points into, or to the end of."""
    for reference in _live.valuerefs():
        if (found := reference()) and found.address <= address <= found.address + found.size:
            return found
    return None
