"""Compressed sparse rows, on the host or on a GPU. It needs neither SciPy nor cupyx."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gpukm.arrays import Array, namespace, to_host
from gpukm.records import record

WIDEST = 2**31 - 2
"""Kernels number the columns, and one more for the weights, in 32 bits. Entries take 64."""

_NARROWEST_WORTH_COMPRESSING = 1024
_CELLS_TO_AN_ENTRY = 6
"""A kernel reads this many dense values in the time that it takes for one stored entry."""


@record
class Csr:
    """Row i has `values[indptr[i]:indptr[i + 1]]` in the same stretch of the columns `indices`.

    Values are float32 or float64, and indices int32 or int64, rising within each row. `indptr`
    need not start at zero, so consecutive rows are a view. Kernels trust all this: ask
    `is_canonical` of arrays from outside.
    """

    indptr: Array
    indices: Array
    values: Array
    width: int

    def __post_init__(self) -> None:
        self.indptr, self.width = self.indptr.astype("int64", copy=False), int(self.width)

    @classmethod
    def of(cls, matrix: Array) -> "Csr":
        """The entries of a dense matrix that are not zero."""
        xp, (count, width) = namespace(matrix), matrix.shape
        cells = xp.flatnonzero(matrix != 0)
        indptr = xp.searchsorted(cells, width * xp.arange(count + 1))
        return cls(indptr, (cells % width).astype("int32"), matrix.ravel()[cells], width)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def size(self) -> int:
        """The cells, zeros included, as for a dense matrix."""
        return len(self) * self.width

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @cached_property
    def stretch(self) -> slice:
        """Where these rows' entries lie in `indices` and `values`."""
        return slice(int(self.indptr[0]), int(self.indptr[-1]))

    @property
    def entries(self) -> int:
        return int(self.stretch.stop - self.stretch.start)

    @property
    def nbytes(self) -> int:
        return int(
            self.indptr.nbytes + self.entries * (self.indices.itemsize + self.dtype.itemsize)
        )

    def __getitem__(self, rows: slice | Array) -> "Csr":
        """Some rows: a view if they are a plain slice, and otherwise a copy."""
        xp = namespace(self.indptr)
        if isinstance(rows, slice):
            start, stop, step = rows.indices(len(self))
            if step == 1:
                indptr = self.indptr[start : max(start, stop) + 1]
                return Csr(indptr, self.indices, self.values, self.width)
            rows = xp.arange(start, stop, step)
        starts = self.indptr[:-1][rows]
        indptr = _offsets(self.indptr[1:][rows] - starts)
        places = _repeat(starts - indptr[:-1], indptr)
        places += xp.arange(len(places))
        return Csr(indptr, self.indices[places], self.values[places], self.width)

    def trimmed(self) -> "Csr":
        """A view whose arrays hold these rows' entries and no others."""
        stretch = self.stretch
        indptr = self.indptr - stretch.start if stretch.start else self.indptr
        return Csr(indptr, self.indices[stretch], self.values[stretch], self.width)

    def copy(self) -> "Csr":
        own = self.trimmed()
        return Csr(own.indptr.copy(), own.indices.copy(), own.values.copy(), self.width)

    def for_each_entry(self, per_row: Array) -> Array:
        """Each row's number from `per_row`, once for each of its entries."""
        return _repeat(per_row, self.indptr)

    def dense(self) -> Array:
        xp = namespace(self.indptr)
        cells = self.for_each_entry(self.width * xp.arange(len(self)))
        cells += self.indices[self.stretch]
        matrix = xp.zeros(self.size, dtype=self.dtype)
        matrix[cells] = self.values[self.stretch]
        return matrix.reshape(self.shape)

    def spans(self, entries: int) -> Iterator[slice]:
        """Cut the rows into runs of at most `entries` entries, or of one row."""
        indptr, start = to_host(self.indptr), 0
        while start < len(self):
            stop = int(indptr.searchsorted(indptr[start] + entries, "right")) - 1
            stop = max(stop, start + 1)
            yield slice(start, stop)
            start = stop

    def is_canonical(self) -> bool:
        """Whether each row's columns rise. Arrays that describe no matrix raise a ValueError."""
        types = self.indices.dtype, self.dtype
        if types[0] not in (np.int32, np.int64) or types[1] not in (np.float32, np.float64):
            raise ValueError(
                "A sparse matrix needs int32 or int64 indices and float32 or float64 values, but "
                "has {} and {}.".format(*types)
            )
        start, stop = self.stretch.start, self.stretch.stop
        held = min(len(self.indices), len(self.values))
        if not 0 <= start <= stop <= held or (self.indptr[1:] < self.indptr[:-1]).any():
            raise ValueError(
                f"The row offsets of a sparse matrix must rise, and stay within its {held} entries."
            )
        if self.width > WIDEST:
            raise ValueError(f"A sparse matrix can have {WIDEST} columns, but not {self.width}.")
        if start == stop:
            return True
        columns, xp = self.indices[self.stretch], namespace(self.indptr)
        for column in int(columns.min()), int(columns.max()):
            if not 0 <= column < self.width:
                raise ValueError(
                    f"A sparse matrix of {self.width} columns has an entry in column {column}."
                )
        rises = xp.empty(len(columns) + 1, dtype="bool")
        xp.greater(columns[1:], columns[:-1], out=rises[1:-1])
        rises[self.indptr - start] = True
        return bool(rises.all())


def dense(values: Array | Csr) -> Array:
    """A few rows, of either layout, as a dense matrix."""
    return values.dense() if isinstance(values, Csr) else values


def arrays_of(matrix: Array | Csr) -> tuple[Array, ...]:
    """The arrays that hold a matrix. Its values come last."""
    return (matrix.indptr, matrix.indices, matrix.values) if isinstance(matrix, Csr) else (matrix,)


def compact(parts: Sequence[Array]) -> Array | Csr:
    """Dense matrices stacked in the layout that is quicker to cluster. No result depends on it."""
    xp, cells = namespace(parts[0]), sum(part.size for part in parts)
    if parts[0].shape[1] >= _NARROWEST_WORTH_COMPRESSING:
        entries = sum(int(xp.count_nonzero(part != 0)) for part in parts)
        if entries * _CELLS_TO_AN_ENTRY < cells:
            parts = [Csr.of(part) for part in parts]
    return stack(parts)


def stack(parts: Sequence[Array | Csr]) -> Array | Csr:
    """The rows of `parts` in turn. They are sparse if any part is."""
    if not any(isinstance(part, Csr) for part in parts):
        return namespace(parts[0]).concatenate(parts)
    own = [part.trimmed() if isinstance(part, Csr) else Csr.of(part) for part in parts]
    join = namespace(own[0].indptr).concatenate
    indptr = _offsets(join([part.indptr[1:] - part.indptr[:-1] for part in own]))
    indices, values = join([part.indices for part in own]), join([part.values for part in own])
    return Csr(indptr, indices, values, own[0].width)


def _offsets(counts: Array) -> Array:
    xp = namespace(counts)
    return xp.concatenate([xp.zeros(1, dtype="int64"), counts.cumsum()])


def _repeat(per_row: Array, indptr: Array) -> Array:
    xp = namespace(indptr)
    if xp is np:
        return per_row.repeat(indptr[1:] - indptr[:-1])
    # Not every CuPy release can repeat by counts that are on the device.
    places = xp.arange(int(indptr[0]), int(indptr[-1]))
    return per_row[xp.searchsorted(indptr, places, side="right") - 1]
