"""Each row's cost under its nearest seed, kept up to date while seeds are added."""

from operator import add

from gpukm.algorithms.sampling import Pick, race
from gpukm.arrays import Array
from gpukm.backends.fixed_point import FixedPoint
from gpukm.backends.reference.draws import Covered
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


def coverage(block: Block, seeds: Seeds) -> Covered:
    """The block's coverage by all of `seeds`, worked out from as much as is cached."""
    backend, rows, xp = block.backend, block.rows(seeds.geometry), block.backend.xp
    known = rows.cache.get(
        "coverage",
        seeds.number,
        lambda: Covered(0, xp.full(len(rows), xp.inf), xp.zeros(len(rows), dtype="int32")),
    )
    if known.count > len(seeds.points):  # A step that chose seeds itself is being run again.
        rows.cache.drop("coverage")
        return coverage(block, seeds)
    if known.count < len(seeds.points):
        new = seeds.points[known.count :]
        screened = len(new) == 1 and known.reached is not None
        backend.take_nearer(rows, known, new, seeds.winner if screened else None)
        known.count, known.reached = len(seeds.points), None
    if seeds.cap is not None:
        xp.minimum(known.costs, seeds.cap, out=known.costs)
    return known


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
