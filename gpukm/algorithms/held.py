"""Rows that an algorithm holds itself, because it compares them all with each other."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpukm.algorithms.problem import Problem
from gpukm.algorithms.sampling import Pick, sample_rows
from gpukm.arrays import Array, namespace, to_host
from gpukm.backends import Backend
from gpukm.backends.csr import arrays_of
from gpukm.backends.curves import Curve
from gpukm.backends.rows import Rows
from gpukm.data import Block, Csr, step
from gpukm.divergences.geometry import Geometry
from gpukm.errors import in_bytes

_DENSE_VALUES = 2**22
"""The most values of sparse or very wide rows that are made into points at once."""
_NARROW = 1024


@dataclass
class Held:
    """Rows as their blocks store them, with their weights and numbers on the host."""

    backend: Backend
    geometry: Geometry
    values: Array | Csr
    weights: np.ndarray
    numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def block(self) -> Block:
        return Block(self.backend, self.values)

    @property
    def rows(self) -> Rows:
        return self.block.rows(self.geometry)

    def take(self, index: np.ndarray) -> "Held":
        values = self.values[self.backend.xp.asarray(index)]
        return Held(self.backend, self.geometry, values, self.weights[index], self.numbers[index])

    def among_themselves(self, dtype: str, transposed: bool) -> Array:
        """Where the rows are those of a square matrix: its part that is about them alone."""
        xp, count = self.backend.xp, len(self)
        columns = slice(None) if count == self.rows.width else xp.asarray(self.numbers)
        table = xp.empty((count, count), dtype=dtype)

        def fill(span: slice) -> None:
            (table.T if transposed else table)[span] = self.rows.points(span)[:, columns]

        self.backend.map_tiles(fill, count, 1 + self.rows.width // 8)
        return table


def hold(problem: Problem, count: int, key: int) -> Held:
    """The rows that have weight, in order; or `count` of them, weighted to stand for all."""
    dataset, geometry = problem.dataset, problem.geometry
    if problem.weighted_rows <= count:
        pick = dataset.run(weighted_rows, geometry, count)
        return Held(
            dataset.backend, geometry, pick.values, to_host(pick.weights), to_host(pick.numbers)
        )
    pick = dataset.run(sample_rows, geometry, key, count + 1)
    values, weights = pick.standing_for_all(pick.weights)
    numbers = to_host(pick.numbers)[: len(weights)]
    return Held(dataset.backend, geometry, values, to_host(weights), numbers).take(
        numbers.argsort()
    )


@step(Pick.merge)
def weighted_rows(block: Block, geometry: Geometry, count: int) -> Pick:
    xp, rows = block.backend.xp, block.rows(geometry)
    weights = xp.ones(len(rows)) if rows.weights is None else rows.weights
    numbers = xp.arange(block.offset, block.offset + len(rows))
    values = rows.values.trimmed() if rows.sparse else rows.values
    pick = Pick(count, numbers.astype("float64"), numbers, geometry, values, None, weights[:, None])
    return pick if weights.all() else pick.take(xp.flatnonzero(weights))


def distinct(held: Held) -> tuple[Held, np.ndarray]:
    """One of each different row, with the weight of its copies; and which that is for each row."""
    seen: dict[bytes, int] = {}
    numbers = (seen.setdefault(key, len(seen)) for key in _spellings(held.values))
    owners = np.fromiter(numbers, np.intp, len(held))
    if len(seen) == len(held):
        return held, owners
    firsts = held.take(np.unique(owners, return_index=True)[1])
    firsts.weights = np.bincount(owners, held.weights)
    return firsts, owners


def _spellings(matrix: Array | Csr) -> Iterator[bytes]:
    """Bytes for each row, which are equal just where the rows are."""
    if not isinstance(matrix, Csr):
        return (row.tobytes() for row in to_host(matrix) + 0)  # Adding zero makes -0.0 into 0.0.
    indptr, columns, values = map(to_host, arrays_of(matrix.trimmed()))
    rows = zip(np.split(columns, indptr[1:-1]), np.split(values, indptr[1:-1]), strict=True)
    return (at[row != 0].tobytes() + row[row != 0].tobytes() for at, row in rows)


def require_room(backend: Backend, limit: int | None, needed: int, what: str, remedy: str) -> None:
    room = limit or backend.free_bytes()
    if needed > room:
        has = "memory_limit is" if limit else "a job can take"
        raise MemoryError(f"{what} needs {in_bytes(needed)}, but {has} {in_bytes(room)}. {remedy}")


def as_centres(others: Rows) -> Iterator[tuple[slice, Array]]:
    size = max(1, _DENSE_VALUES // others.width)
    for start in range(0, len(others), size):
        span = slice(start, min(start + size, len(others)))
        yield span, others.points(span)


def _narrowed(rows: Rows, others: Rows) -> tuple[Rows, Rows]:
    """Sparse rows without the columns that none of them uses, which add nothing to any cost.

    The others are made dense, so for hashed text this is most of the work.
    """
    if not (rows.by_entries and others.by_entries) or rows.width < _NARROW:
        return rows, others
    first, second = rows.values.trimmed(), others.values.trimmed()
    used = namespace(first.indices).zeros(rows.width, dtype="bool")
    used[first.indices] = used[second.indices] = True
    places = used.cumsum().astype("int32") - 1
    if not 0 < (width := int(places[-1]) + 1) <= rows.width // 2:
        return rows, others

    def narrow(whole: Rows, own: Csr) -> Rows:
        values = Csr(own.indptr, places[own.indices], own.values, width)
        return Rows(values, whole.weights, whole.geometry, whole.scales)

    return narrow(rows, first), narrow(others, second)


def table_of(backend: Backend, rows: Rows, others: Rows, curve: Curve, dtype: str) -> Array:
    """`curve` of the cost of each of `rows`, along a row for each of `others`."""
    rows, others = _narrowed(rows, others)
    table = backend.xp.empty((len(others), len(rows)), dtype=dtype)
    for span, centres in as_centres(others):
        backend.fill_table(table[span], rows, centres, curve)
    return table


def nearest_among(backend: Backend, rows: Rows, others: Rows, m: int) -> tuple[Array, Array]:
    """The `m` nearest of `others` for each row, in order, and its costs from them."""
    xp, best = backend.xp, None
    rows, others = _narrowed(rows, others)
    for span, centres in as_centres(others):
        labels, costs = backend.nearest(rows, centres, min(m, len(centres)))
        if best is not None:
            labels = xp.concatenate([best[0], labels + span.start], axis=1)
            costs = xp.concatenate([best[1], costs], axis=1)
            order = xp.argsort(costs, axis=1, kind="stable")[:, :m]
            labels, costs = (xp.take_along_axis(each, order, 1) for each in (labels, costs))
        best = labels, costs
    assert best is not None
    return best
