"""Sparse rows as the kernels take them: where they lie, or a tile at a time as points."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpukm.backends.cpu.source import NO_VALUES, inlined, kernel, prefetch_in, read_only
from gpukm.backends.cpu.threads import share
from gpukm.backends.csr import Csr, arrays_of
from gpukm.backends.rows import Rows

S = TypeVar("S")
T = TypeVar("T")
Index = Any
"""The numbers of some rows, or a slice with both of its ends."""

_WORTH_A_THREAD, _LONGEST_RUN = 2**18, 2**19
"""In entries."""
_ROWS_AHEAD = 4


class Entries(NamedTuple):
    """Row i has the entries from `starts[i]` to `starts[i + 1]`. Empty arrays stand for ones."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    scales: np.ndarray
    """A row's values times its scale are its point."""
    weights: np.ndarray

    @classmethod
    def of(cls, rows: Rows) -> "Entries":
        factors = (NO_VALUES if each is None else each for each in (rows.scales, rows.weights))
        return cls.around(*arrays_of(rows.values), *factors)

    @classmethod
    def around(cls, *arrays: np.ndarray) -> "Entries":
        """Read-only, since a kernel would be compiled again for each mix of flags."""
        return cls(*(read_only(array[:]) for array in arrays))


Reading = tuple[slice, Entries, np.ndarray]
"""Some places in an index, and entries with the numbers that those rows have in them."""


def in_place(rows: Rows) -> bool:
    return rows.by_entries and rows.geometry.transform in (None, "normalize")


@inlined
def factor_of(factors: np.ndarray, row: int) -> float:
    return float(factors[np.uintp(row)]) if len(factors) else 1.0


@inlined
def prefetch_row(entries: Entries, places: np.ndarray, i: int) -> None:
    """Fetch the start of a row that is soon to follow row `places[i]`."""
    upcoming = entries.starts[np.uintp(places[np.uintp(min(i + _ROWS_AHEAD, len(places) - 1))])]
    prefetch_in(entries.columns, upcoming)
    prefetch_in(entries.values, upcoming)


class Crew(NamedTuple):
    """The threads of a back end, and the entries that each may stage at once."""

    threads: int
    tile: int

    def share(self, worker: Callable[[Iterator[S]], T], jobs: Sequence[S], work: int) -> list[T]:
        """Run `worker` on as many threads as reading `work` entries is worth."""
        return share(worker, jobs, self._threads_for(work))

    def _threads_for(self, work: int) -> int:
        return min(self.threads, 1 + work // _WORTH_A_THREAD)

    def each(self, do: Callable[[S], object], jobs: Sequence[S], work: int) -> None:
        self.share(lambda queue: [do(job) for job in queue], jobs, work)

    def runs(self, rows: Rows, count: int) -> list[slice]:
        """Cut `count` rows into jobs of about a tile each."""
        return cuts(count, 3 * self.tile // (4 * mean_entries(rows)))

    def long_runs(self, rows: Rows, count: int, passes: int = 1) -> list[slice]:
        """Cut `count` rows into jobs for `read`, whose kernel takes `passes` over each entry."""
        work = count * mean_entries(rows) * passes
        threads = self._threads_for(work)
        return cuts(count, -(-count // (threads * (1 + work // (threads * _LONGEST_RUN)))))

    def read(self, rows: Rows, index: Index, staged: bool = False) -> Iterator[Reading]:
        """The rows `index`: in place if they can be, and are not wanted `staged` in tiles."""
        if in_place(rows) and not staged:
            entries = Entries.of(rows)
            for span in cuts(length(index), self.tile):  # Callers keep a few numbers for each row.
                part = within(index, span)
                places = np.arange(part.start, part.stop) if isinstance(part, slice) else part
                yield span, entries, places
            return
        for span, entries in self.tiles(rows, index):
            yield span, entries, np.arange(span.stop - span.start)

    def tiles(self, rows: Rows, index: Index) -> Iterator[tuple[slice, Entries]]:
        """The rows `index` as points, in arrays of their own, with their places in it."""
        read = _consecutive if isinstance(index, slice) else _scattered
        done = 0
        for starts, columns, values in read(rows.values, index, self.tile):
            span = slice(done, done := done + len(starts) - 1)
            # By NumPy, whose logarithm dense rows get.
            points = rows.geometry.transformed(values)
            if rows.scales is not None:
                points = _scaled(starts, read_only(points), rows.scales[within(index, span)])
            weights = NO_VALUES if rows.weights is None else rows.weights[within(index, span)]
            yield span, Entries.around(starts, columns, points, NO_VALUES, weights)


def within(index: Index, span: slice) -> Index:
    """`index[span]`, where a slice stands for its numbers."""
    if isinstance(index, slice):
        return slice(index.start + span.start, index.start + span.stop)
    return index[span]


def length(index: Index) -> int:
    return int(index.stop - index.start) if isinstance(index, slice) else len(index)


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
        columns = csr.indices[stretch].astype(np.int32, copy=False)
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
        stored = indptr[index[count] + 1] - indptr[index[count]]
        if count and total + stored > room:
            break
        count, total = count + 1, total + stored
    starts, columns, points = (
        np.empty(count + 1, np.int64),
        np.empty(total, np.int32),
        np.empty(total),
    )
    starts[0] = 0
    for i in range(count):
        upcoming = indptr[index[min(i + _ROWS_AHEAD, count - 1)]]
        prefetch_in(indices, upcoming)
        prefetch_in(values, upcoming)
        first, stored = indptr[index[i]], indptr[index[i] + 1] - indptr[index[i]]
        to = starts[i]
        for entry in range(stored):
            columns[np.uintp(to + entry)] = indices[np.uintp(first + entry)]
            points[np.uintp(to + entry)] = values[np.uintp(first + entry)]
        starts[i + 1] = to + stored
    return starts, columns, points


@kernel
def _scaled(starts: np.ndarray, points: np.ndarray, scales: np.ndarray) -> np.ndarray:
    scaled = np.empty(len(points))
    for row in range(len(scales)):
        for entry in range(starts[row], starts[row + 1]):
            scaled[np.uintp(entry)] = points[np.uintp(entry)] * scales[row]
    return scaled
