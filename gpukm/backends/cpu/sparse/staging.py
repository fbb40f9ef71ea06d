"""Sparse rows as the kernels take them: a tile at a time, as points, in one set of types."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from gpukm.backends.cpu.source import kernel, prefetch_in, read_only
from gpukm.backends.cpu.threads import share
from gpukm.backends.rows import Rows

S = TypeVar("S")
T = TypeVar("T")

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
        return cuts(count, self.tile // (2 * mean_entries(rows)))

    def tiles(self, rows: Rows, index: np.ndarray) -> Iterator[tuple[slice, Entries]]:
        """The rows `index`, with the places that they have in it."""
        csr, done = rows.values, 0
        arrays = [read_only(array[:]) for array in (csr.indptr, csr.indices, csr.values)]
        while done < len(index):
            starts, columns, values = _gather(*arrays, index[done:], self.tile)
            span = slice(done, done := done + len(starts) - 1)
            points = rows.geometry.transformed(values)  # By NumPy, whose logarithm dense rows get.
            if rows.scales is not None:
                _scale(starts, points, rows.scales[index[span]])
            yield span, Entries(starts, columns, points)


def cuts(count: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def numbers(span: slice) -> np.ndarray:
    return np.arange(span.start, span.stop)


def mean_entries(rows: Rows) -> int:
    return int(rows.values.entries // len(rows) + 1)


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
def _scale(starts: np.ndarray, points: np.ndarray, scales: np.ndarray) -> None:
    for row in range(len(scales)):
        scale = scales[row]
        for entry in range(starts[row], starts[row + 1]):
            points[np.uintp(entry)] *= scale
