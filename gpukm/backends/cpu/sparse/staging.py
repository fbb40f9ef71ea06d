"""Sparse rows as the kernels take them: a tile at a time, as points, in one set of types."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpukm.backends.cpu.source import kernel, prefetch_in, read_only
from gpukm.backends.cpu.threads import share
from gpukm.backends.csr import Csr
from gpukm.backends.rows import Rows

S = TypeVar("S")
T = TypeVar("T")
Index = Any
"""The numbers of some rows, or a slice with both of its ends."""

_WORTH_A_THREAD = 2**17
"""In entries."""
_ROWS_AHEAD = 4


class Entries(NamedTuple):
    """Row i of a tile has the entries from `starts[i]` to `starts[i + 1]`."""

    starts: np.ndarray
    columns: np.ndarray
    points: np.ndarray


class Crew(NamedTuple):
    """The threads of a back end, and the entries that each may stage at once."""

    threads: int
    tile: int

    def share(self, worker: Callable[[Iterator[S]], T], jobs: Sequence[S], work: int) -> list[T]:
        """Run `worker` on as many threads as reading `work` entries is worth."""
        return share(worker, jobs, min(self.threads, 1 + work // _WORTH_A_THREAD))

    def each(self, do: Callable[[S], object], jobs: Sequence[S], work: int) -> None:
        self.share(lambda queue: [do(job) for job in queue], jobs, work)

    def runs(self, rows: Rows, count: int) -> list[slice]:
        """Cut `count` rows into jobs of about a tile each."""
        return cuts(count, 3 * self.tile // (4 * mean_entries(rows)))

    def tiles(self, rows: Rows, index: Index) -> Iterator[tuple[slice, Entries]]:
        """The rows `index`, with the places that they have in it."""
        read = _consecutive if isinstance(index, slice) else _scattered
        done = 0
        for starts, columns, values in read(rows.values, index, self.tile):
            span = slice(done, done := done + len(starts) - 1)
            # By NumPy, whose logarithm dense rows get.
            points = rows.geometry.transformed(values)
            if rows.scales is not None:
                points = _scaled(starts, read_only(points), rows.scales[within(index, span)])
            yield span, Entries(starts, read_only(columns), read_only(points))


def within(index: Index, span: slice) -> Index:
    """`index[span]`, where a slice stands for its numbers."""
    if isinstance(index, slice):
        return slice(index.start + span.start, index.start + span.stop)
    return index[span]


def cuts(count: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def count_entries(rows: Rows, index: Index) -> int:
    indptr = rows.values.indptr
    if isinstance(index, slice):
        return int(indptr[index.stop] - indptr[index.start])
    return int((indptr[index + 1] - indptr[index]).sum())


def mean_entries(rows: Rows) -> int:
    return int(rows.values.entries // len(rows) + 1)


def _consecutive(csr: Csr, index: slice, room: int) -> Iterator[tuple[np.ndarray, ...]]:
    run = csr[index]
    for span in run.spans(room):
        indptr = run.indptr[span.start : span.stop + 1]
        stretch = slice(indptr[0], indptr[-1])
        columns = csr.indices[stretch].astype(np.int32, copy=False).view(np.uint32)
        yield indptr - indptr[0], columns, csr.values[stretch]


def _scattered(csr: Csr, index: np.ndarray, room: int) -> Iterator[tuple[np.ndarray, ...]]:
    arrays = [read_only(array[:]) for array in (csr.indptr, csr.indices, csr.values)]
    while len(index):
        tile = _gather(*arrays, index, room)
        index = index[len(tile[0]) - 1 :]
        yield tile


@kernel
def _gather(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, index: np.ndarray, room: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As many of the rows `index` as have `room` entries between them, and at least one."""
    count, total = 0, 0
    while count < min(len(index), max(room, 1)):
        length = indptr[index[count] + 1] - indptr[index[count]]
        if count and total + length > room:
            break
        count, total = count + 1, total + length
    starts, columns, points = (
        np.empty(count + 1, np.int64),
        np.empty(total, np.uint32),
        np.empty(total),
    )
    starts[0] = 0
    for i in range(count):
        upcoming = indptr[index[min(i + _ROWS_AHEAD, count - 1)]]
        prefetch_in(indices, upcoming)
        prefetch_in(values, upcoming)
        first, length = indptr[index[i]], indptr[index[i] + 1] - indptr[index[i]]
        to = starts[i]
        for entry in range(length):
            columns[np.uintp(to + entry)] = indices[np.uintp(first + entry)]
            points[np.uintp(to + entry)] = values[np.uintp(first + entry)]
        starts[i + 1] = to + length
    return starts, columns, points


@kernel
def _scaled(starts: np.ndarray, points: np.ndarray, scales: np.ndarray) -> np.ndarray:
    scaled = np.empty(len(points))
    for row in range(len(scales)):
        for entry in range(starts[row], starts[row + 1]):
            scaled[np.uintp(entry)] = points[np.uintp(entry)] * scales[row]
    return scaled
