"""Each row's cost under its nearest seed, kept up to date while seeds are added."""

from dataclasses import dataclass
from operator import add

from gpukm.algorithms.sampling import Pick, race
from gpukm.arrays import Array, namespace
from gpukm.backends.fixed_point import FixedPoint
from gpukm.data import Block, step
from gpukm.data.steps import nothing
from gpukm.divergences.geometry import Geometry
from gpukm.records import record


@record
class Seeds:
    """The seeds so far, as points. Later steps with the same `number` only add to them."""

    geometry: Geometry
    points: Array
    number: int
    winner: int | None = None
    """Which of the trials that were last screened became the last seed."""
    cap: float | None = None
    """No row counts as costing more. It may only fall from one step to the next."""


@dataclass
class Coverage:
    """What a block knows about the first `count` seeds."""

    count: int
    costs: Array
    owners: Array
    reached: Array | None = None
    """From screening the trials for the next seed: the rows that each might take."""

    def rows_reached_by(self, trial: int, xp: Array) -> Array:
        return xp.flatnonzero((self.reached & (1 << trial)) != 0)  # type: ignore[operator]


def coverage(block: Block, seeds: Seeds) -> Coverage:
    """The block's coverage by all of `seeds`, worked out from as much as is cached."""
    backend, rows, xp = block.backend, block.rows(seeds.geometry), block.backend.xp
    known = rows.cache.get(
        "coverage",
        seeds.number,
        lambda: Coverage(0, xp.full(len(rows), xp.inf), xp.zeros(len(rows), dtype="int32")),
    )
    new = seeds.points[known.count :]
    if len(new) == 1 and seeds.winner is not None and known.reached is not None:
        index = known.rows_reached_by(seeds.winner, xp)
        for span in backend.spans(len(index), 1):
            _take_nearer(known, index[span], backend.paired(rows, new, None, index[span]), 0)
    elif len(new):
        labels = backend.assign(rows, new) if len(new) > 1 else None
        costs = backend.paired(rows, new, labels)
        for span in backend.spans(len(rows), 1):
            _take_nearer(known, span, costs[span], 0 if labels is None else labels[span])
    if len(new):
        known.count, known.reached = len(seeds.points), None
    if seeds.cap is not None:
        xp.minimum(known.costs, seeds.cap, out=known.costs)
    return known


def _take_nearer(known: Coverage, index: slice | Array, costs: Array, labels: Array | int) -> None:
    xp, present = namespace(costs), known.costs[index]
    known.owners[index] = xp.where(costs < present, labels + known.count, known.owners[index])
    known.costs[index] = xp.minimum(costs, present)


@step(Pick.merge)
def draw_by_cost(block: Block, seeds: Seeds, key: int, count: int) -> Pick:
    """Rows drawn in proportion to weight times cost, noted with their costs."""
    costs = coverage(block, seeds).costs
    return race(block, block.rows(seeds.geometry), costs, key, count, costs)


@step(add)
def seed_totals(block: Block, seeds: Seeds, number_format: FixedPoint) -> Array:
    """The fixed-point totals of the rows nearest to each seed."""
    backend, rows = block.backend, block.rows(seeds.geometry)
    zeros = number_format.zeros(len(seeds.points), backend.xp)
    return backend.accumulate(rows, number_format, zeros, coverage(block, seeds).owners)


@step(nothing)
def forget_seeds(block: Block, geometry: Geometry) -> None:
    """Free the per-row memory of seeding."""
    for slot in ("coverage", "row costs"):
        block.rows(geometry).cache.drop(slot)
