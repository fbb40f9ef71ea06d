"""Assigning rows to centres, and the totals of the clusters that result."""

import math
from dataclasses import dataclass
from operator import add

from gpukm.arrays import Array
from gpukm.backends.descent import Descent, Stop
from gpukm.backends.fixed_point import FixedPoint
from gpukm.backends.rows import Rows
from gpukm.data import Block, step
from gpukm.data.steps import nothing
from gpukm.divergences.geometry import Geometry
from gpukm.records import record


@record
class Centres:
    """Stored centres, which give each row to its nearest. Subclasses have other rules.

    Steps that get the same `number` may reuse the labels found for it.
    """

    geometry: Geometry
    values: Array
    number: int

    whole_rows = True
    """Whether each row counts in the totals of one cluster only."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def points(self) -> Array:
        return self.geometry.points(self.values)

    def points_for(self, block: Block) -> Array:
        """`points`, by the block's back end, which is quicker with very many values."""
        return block.backend.points(self.geometry, self.values)

    def assign(self, block: Block, halt: Array | None = None) -> Array:
        """The centre of each row. It must not depend on which rows share a block."""
        if len(self) == 1:
            return block.backend.xp.zeros(len(block), dtype="int32")
        return block.backend.assign(block.rows(self.geometry), self.points_for(block), halt)

    def costs(self, block: Block) -> Array:
        """The cost of each row under its centre."""
        return block.backend.paired(
            block.rows(self.geometry), self.points_for(block), labels_of(block, self)
        )

    def nearest(self, block: Block, m: int) -> tuple[Array, Array]:
        """Each row's `m` nearest centres in order, and its costs under them."""
        return block.backend.nearest(block.rows(self.geometry), self.points_for(block), m)

    def distances(self, block: Block, dtype: str) -> Array:
        """Each row's distance from every centre."""
        return block.backend.pairwise(
            block.rows(self.geometry), self.points_for(block), dtype, True
        )

    def rows(self, block: Block) -> Rows:
        """The block's rows, with the weights by which they count in their clusters."""
        return block.rows(self.geometry)

    def weights_in_cost(self, block: Block) -> Array | None:
        """Unlike those of `rows`, these count a row that has no direction."""
        return block.weights

    def reported(self, block: Block) -> Array:
        """The labels that a user sees."""
        return labels_of(block, self)

    def totals(self, block: Block, number_format: FixedPoint, halt: Array | None) -> Array:
        geometry, k = self.geometry, len(self)
        if halt is None or (known := _membership(block, geometry, number_format, k).labels) is None:
            labels = labels_of(block, self)
        else:
            block.rows(geometry).cache.drop("labels")
            labels = block.backend.xp.where(halt, known, self.assign(block, halt))
        return totals_under(block, geometry, number_format, labels, k)


@record
class Overridden(Centres):
    """The labels of `usual`, but for the rows whose `identities`, in rising order, are listed."""

    usual: Centres
    identities: Array
    labels: Array

    def assign(self, block: Block, halt: Array | None = None) -> Array:
        labels = self.usual.assign(block).copy()
        rows, places = block.find(self.identities)
        labels[rows] = self.labels[places]
        return labels


@dataclass
class _Membership:
    """The totals that go with some labels, kept so that only changed rows need be summed."""

    labels: Array | None
    totals: Array


def labels_of(block: Block, centres: Centres) -> Array:
    """The label of each of the block's rows."""
    rows = block.rows(centres.geometry)
    return rows.cache.get("labels", centres.number, lambda: centres.assign(block))


def adopt_labels(block: Block, centres: Centres, labels: Array) -> None:
    """Have `labels_of` give labels that were found elsewhere."""
    block.rows(centres.geometry).cache.get("labels", centres.number, lambda: labels)


def costs_of(block: Block, centres: Centres) -> Array:
    """The cost of each of the block's rows under its centre."""
    rows = block.rows(centres.geometry)
    return rows.cache.get("costs", centres.number, lambda: centres.costs(block))


@step(add)
def cluster_totals(
    block: Block, centres: Centres, number_format: FixedPoint, halt: Array | None
) -> Array:
    """Each cluster's fixed-point totals. Under a `halt` flag that is set, they may be stale."""
    return centres.totals(block, number_format, halt)


@step(nothing)
def descend(
    block: Block,
    centres: Centres,
    size: int,
    number_format: FixedPoint,
    stop: Stop,
    most: int,
    origin: Array,
) -> Descent | None:
    """The back end's `descend`, if the block has all `size` rows. Its labels become `centres`'."""
    if len(block) < size or len(centres) == 1:
        return None
    rows = block.rows(centres.geometry)
    known = _membership(block, centres.geometry, number_format, len(centres))
    start = centres.values, (known.labels, known.totals)
    rows.cache.drop("labels")
    if not (found := block.backend.descend(rows, number_format, *start, stop, most, origin)):
        return None
    descent, known.labels = found
    known.totals = descent.totals
    adopt_labels(block, centres, known.labels)
    return descent


def totals_under(
    block: Block, geometry: Geometry, number_format: FixedPoint, labels: Array, k: int
) -> Array:
    """The fixed-point totals of k clusters. Only the rows that changed since last time are read."""
    known, rows = _membership(block, geometry, number_format, k), block.rows(geometry)
    totals = block.backend.accumulate(rows, number_format, known.totals, labels, known.labels)
    known.labels, known.totals = labels, totals
    return totals


def _membership(block: Block, geometry: Geometry, number_format: FixedPoint, k: int) -> _Membership:
    cache, xp, key = block.rows(geometry).cache, block.backend.xp, (k, number_format.key)
    return cache.get("membership", key, lambda: _Membership(None, number_format.zeros(k, xp)))


@step(nothing)
def write_labels(block: Block, centres: Centres) -> None:
    block.columns["labels"] = centres.reported(block)


@step(nothing)
def write_costs(block: Block, centres: Centres) -> None:
    block.columns["costs"] = costs_of(block, centres)


@step(nothing)
def write_nearest(block: Block, centres: Centres, m: int) -> None:
    if m == 1:
        found = labels_of(block, centres)[:, None], costs_of(block, centres)[:, None]
    else:
        found = centres.nearest(block, m)
    block.columns["labels"], block.columns["costs"] = found


@step(nothing)
def write_distances(block: Block, centres: Centres, dtype: str) -> None:
    block.columns["costs"] = found = centres.distances(block, dtype)
    if dtype == "float32" and found.max() == math.inf:
        raise ValueError("Some distances are too large for float32. Pass X as float64.")
