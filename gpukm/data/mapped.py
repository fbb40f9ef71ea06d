"""Matrices whose memory is a file's, and can be given back after use."""

import mmap
import sys
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain, pairwise
from typing import IO

import numpy as np
from numpy.lib.array_utils import byte_bounds

from gpukm.arrays import Array
from gpukm.backends.csr import Csr, arrays_of, stack

_LARGEST_PAGE = 2**21
"""A read of one byte can bring in this much around it."""


def is_mapped(matrix: Array | Csr) -> bool:
    return _file_of(arrays_of(matrix)[-1]) is not None


def read_in_turn(parts: Sequence[Array | Csr]) -> Generator[Array | Csr, None, None]:
    """Each of `parts`. For as long as they come from the disk, a thread reads one ahead."""
    with ThreadPoolExecutor(1, "gpukm reader") as reader:
        reads = _disk_reads()
        for part, following in pairwise(parts):
            before, reads = reads, _disk_reads()
            ahead = reader.submit(_touch, following) if reads != before else None
            yield part
            if ahead:
                ahead.result()
    yield from parts[-1:]


def _disk_reads() -> int:
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def _touch(matrix: Array | Csr) -> None:
    for array, _ in _mapped_arrays(matrix):
        if array.flags.c_contiguous:
            array.reshape(-1)[:: mmap.PAGESIZE // array.itemsize].max()


def release(matrix: Array | Csr) -> None:
    """Give up the pages of these rows. They stay in the page cache, if there is room."""
    for array, file in _mapped_arrays(matrix) if hasattr(mmap, "MADV_DONTNEED") else ():
        origin = np.frombuffer(file, "uint8").ctypes.data
        low, high = (bound - origin for bound in byte_bounds(array))
        start = max(0, low // _LARGEST_PAGE - 1) * _LARGEST_PAGE
        file.madvise(mmap.MADV_DONTNEED, start, high - start)


def _mapped_arrays(matrix: Array | Csr) -> Iterator[tuple[np.ndarray, mmap.mmap]]:
    if isinstance(matrix, Csr) and is_mapped(matrix):
        arrays = matrix.indptr, matrix.indices[matrix.stretch], matrix.values[matrix.stretch]
    else:
        arrays = arrays_of(matrix)
    return ((a, file) for a in arrays if a.size and (file := _file_of(a)) is not None)


def _file_of(array: Array) -> mmap.mmap | None:
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            # Changes to a copy are only in memory.
            return None if array.mode == "c" else array.base
        array = array.base
    return None


def collected(parts: Iterable[np.ndarray | Csr], room: int) -> np.ndarray | Csr:
    """The rows of `parts` as one matrix: in memory, or beyond `room` bytes in a temporary file."""
    held, size, rest = [], 0, iter(parts)
    for part in rest:
        held.append(part)
        if (size := size + part.nbytes) > room:
            return _spilled(chain(_handed_over(held), rest))
    return held[0] if len(held) == 1 else stack(held)


def _handed_over(held: list[np.ndarray | Csr]) -> Iterator[np.ndarray | Csr]:
    held.reverse()
    while held:
        yield held.pop()


def _spilled(parts: Iterator[np.ndarray | Csr]) -> np.ndarray | Csr:
    """The files have no names, and vanish with the matrix. It is sparse if any part is."""
    first = next(parts)
    sparse, width, entries = isinstance(first, Csr), first.shape[1], 0
    kinds = ["int64", "int32", first.dtype] if sparse else [first.dtype]
    with ExitStack() as opened:
        files = [opened.enter_context(tempfile.TemporaryFile()) for _ in kinds]
        files[0].write(bytes(8 * sparse))
        for part in chain([first], parts):
            if sparse:
                part = part.trimmed() if isinstance(part, Csr) else Csr.of(part)
                arrays = [part.indptr[1:] + entries, part.indices, part.values]
                entries += part.entries
            elif isinstance(part, Csr):
                written = np.memmap(files[0], first.dtype, "r").view(np.ndarray).reshape(-1, width)
                return _spilled(chain(map(Csr.of, _tiles(written)), [part], parts))
            else:
                arrays = [part]
            for file, array, kind in zip(files, arrays, kinds, strict=True):
                _write(file, np.ascontiguousarray(array, kind))
        whole = [
            np.memmap(file, kind, "r").view(np.ndarray) if file.tell() else np.empty(0, kind)
            for file, kind in zip(files, kinds, strict=True)
        ]
    return Csr(whole[0], whole[1], whole[2], width) if sparse else whole[0].reshape(-1, width)


def in_row_order(matrix: np.ndarray | Csr, tile_bytes: int) -> np.ndarray | Csr:
    """A mapped matrix that is stored by columns, copied to a file by rows. Others are left alone.

    Otherwise any block of its rows would bring in pages from all over the file.
    """
    if (
        isinstance(matrix, Csr)
        or abs(matrix.strides[0]) >= abs(matrix.strides[1])
        or 1 in matrix.shape
    ):
        return matrix

    def turned(rows: np.ndarray) -> np.ndarray:
        tile, strip = (
            np.empty(rows.shape, rows.dtype, "F"),
            1 + _LARGEST_PAGE // abs(rows.strides[1]),
        )
        for first in range(0, rows.shape[1], strip):
            tile[:, first : first + strip] = rows[:, first : first + strip]
            release(rows[:, first : first + strip])
        return tile

    size = 1 + tile_bytes // matrix[0].nbytes
    return _spilled(turned(matrix[start : start + size]) for start in range(0, len(matrix), size))


def _tiles(matrix: np.ndarray) -> Iterator[np.ndarray]:
    size = 1 + _LARGEST_PAGE // matrix[0].nbytes
    for start in range(0, len(matrix), size):
        yield matrix[start : start + size]
        release(matrix[start : start + size])


def _write(file: IO[bytes], array: np.ndarray) -> None:
    try:
        file.write(array.data)
        file.flush()
    except OSError as error:
        raise OSError(
            error.errno,
            f"Rows beyond the memory limit go to {tempfile.gettempdir()}, which cannot take them "
            f"({error.strerror}). Set TMPDIR to a larger disk, or raise memory_limit.",
        ) from None
