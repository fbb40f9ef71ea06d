"""k-means that far rows do not draw off.

| `trim` | leaves out a share of the weight (Cuesta-Albertos, Gordaliza and Matrán, 1997) |
| `noise` | leaves out rows beyond a multiple of the median distance (Davé, 1991) |
| `mestimator` | weights rows by the biweight (Beaton and Tukey, 1974), zero from that multiple |

A distance is the square root of a cost, so a multiple m of it is m² in costs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from gpukm.algorithms.assignment import Centres, costs_of, labels_of, totals_under
from gpukm.algorithms.coverage import Seeds, coverage
from gpukm.algorithms.kmeans_plus_plus import kmeans_plus_plus
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.quantiles import RowValues, quantile
from gpukm.algorithms.rule import Rule
from gpukm.algorithms.sampling import sample_rows
from gpukm.algorithms.seeding import Seeding, off_the_boundary, seed
from gpukm.arrays import Array, namespace, to_host
from gpukm.backends.counter_rng import derive
from gpukm.backends.fixed_point import FixedPoint
from gpukm.backends.rows import Rows
from gpukm.data import Block, step
from gpukm.data.steps import nothing
from gpukm.records import record

_SEEDING_ROWS, _SEEDING_ROWS_A_CLUSTER = 4000, 100
_FIRST_SEEDS, _TRIES = 5, 31
_GAP_IN_MEDIANS = 6
_CAP_RATIO = 4
"""In many dimensions all costs are alike, and a cap among them would hide a missed cluster."""


@record
class RowCosts:
    """`RowValues`: each row's cost under its centre. `positive` leaves out rows that are on it."""

    centres: Centres
    positive: bool = False

    def of(self, block: Block) -> tuple[Array, Array | None]:
        costs, weights = costs_of(block, self.centres), block.rows(self.centres.geometry).weights
        if self.positive:
            weights = (costs > 0) * (1.0 if weights is None else weights)
        return costs, weights


@record
class SeedCosts:
    """`RowValues`: each row's cost under its nearest seed."""

    seeds: Seeds

    def of(self, block: Block) -> tuple[Array, Array | None]:
        return coverage(block, self.seeds).costs, block.rows(self.seeds.geometry).weights


@record
class Trimmed(Centres):
    """Rows that cost more than `limit` belong to no cluster."""

    limit: float

    def rows(self, block: Block) -> Rows:
        rows = block.rows(self.geometry)
        return replace(rows, weights=self._weighted(block, rows.weights))

    def weights_in_cost(self, block: Block) -> Array:
        return self._weighted(block, block.weights)

    def _weighted(self, block: Block, weights: Array | None) -> Array:
        return (costs_of(block, self) <= self.limit) * (1.0 if weights is None else weights)

    def reported(self, block: Block) -> Array:
        return self._labels(block, -1)

    def _labels(self, block: Block, of_outliers: int) -> Array:
        labels = labels_of(block, self).copy()
        labels[block.backend.xp.flatnonzero(costs_of(block, self) > self.limit)] = of_outliers
        return labels

    def totals(self, block: Block, number_format: FixedPoint, halt: Array | None) -> Array:
        """Outliers make one more cluster, so that only the rows that change sides are read."""
        labels, k = self._labels(block, len(self)), len(self)
        return totals_under(block, self.geometry, number_format, labels, k + 1)[:k]


@record
class Biweighted(Trimmed):
    """A row counts by (1 - cost / limit)²."""

    def _weighted(self, block: Block, weights: Array | None) -> Array:
        xp, costs = block.backend.xp, costs_of(block, self)
        shares = _headroom(costs, self.limit) if self.limit else xp.ones_like(costs)
        shares *= shares
        return shares if weights is None else shares * weights

    def totals(self, block: Block, number_format: FixedPoint, halt: Array | None) -> Array:
        backend, rows = block.backend, self.rows(block)
        zeros = number_format.zeros(len(self), backend.xp)
        return backend.accumulate(rows, number_format, zeros, labels_of(block, self))


@dataclass
class Robust(Rule):
    mode: str
    fraction: float
    threshold: float
    key: int
    limit: float | None = None
    """The cost beyond which a row did not count, in the last assignment."""

    queues, has_own_cost = False, True

    def apply(self, problem: Problem, centres: Array) -> Centres:
        nearest = problem.named(centres)
        if self.mode == "trim":
            self.limit = quantile(problem, RowCosts(nearest), 1 - self.fraction, self.limit)
        else:
            guess = self.limit and self.limit / self.threshold**2
            self.limit = median_cost(problem, nearest, guess) * self.threshold**2
        kind = Biweighted if self.mode == "mestimator" else Trimmed
        return kind(nearest.geometry, centres, nearest.number, self.limit)

    def final(self, problem: Problem, centres: Array) -> Centres:
        found = self.apply(problem, centres)
        return (
            Centres(found.geometry, centres, found.number) if self.mode == "mestimator" else found
        )

    def cost(self, problem: Problem, centres: Centres) -> float:
        assert isinstance(centres, Trimmed)
        largest = centres.limit * problem.weights.high[0]
        exponent = min(61 - problem.dataset.size.bit_length() - math.frexp(largest)[1], 1000)
        return math.ldexp(
            problem.dataset.run(sum_losses, centres, self.mode, 2.0**exponent), -exponent
        )

    def spread(self, problem: Problem) -> float:
        """The median cost from a middle point, since far rows would swell the mean."""
        points = problem.dataset.run(sample_rows, problem.geometry, self.key, 64).points
        return median_cost(
            problem, problem.named(problem.stored(problem.geometry.middle(points)[None]))
        )


def median_cost(problem: Problem, centres: Centres, guess: float | None = None) -> float:
    """If most rows are on their centres, it is that of the others, unless those are outliers."""
    if median := quantile(problem, RowCosts(centres), 0.5, guess):
        return median
    bounds = [quantile(problem, RowCosts(centres, positive=True), 0.5)]
    if len(centres) > 1:
        points = Rows(centres.points, None, replace(problem.geometry, transform=None))
        gaps = to_host(problem.dataset.backend.nearest(points, centres.points, 2)[1])[:, 1]
        bounds += (gaps / _GAP_IN_MEDIANS**2).tolist()
    return min(filter(None, bounds), default=0.0)


@step(add)
def sum_losses(block: Block, centres: Trimmed, mode: str, factor: float) -> int:
    """What the mode lowers. No row adds more than the limit, so whole numbers can hold it."""
    xp, costs, limit = block.backend.xp, costs_of(block, centres), centres.limit

    def total(span: slice) -> Array:
        if mode == "mestimator" and limit:
            left = _headroom(costs[span], limit)
            losses = (1 - left * left * left) * (limit / 3)
        elif mode == "trim":
            losses = xp.where(costs[span] > limit, 0.0, costs[span])
        else:
            losses = xp.minimum(costs[span], limit)
        losses *= factor if block.weights is None else factor * block.weights[span]
        return xp.rint(losses, out=losses).astype("int64").sum()

    return int(sum(map(total, block.backend.spans(len(costs), 4))))


def _headroom(costs: Array, limit: float) -> Array:
    """1 - cost / limit, or zero beyond the limit."""
    room = costs / -limit
    room += 1
    return namespace(room).maximum(room, 0.0, out=room)


@step(nothing)
def write_scores(block: Block, centres: Centres, median: float) -> None:
    """Each row's distance from its nearest centre, in multiples of the median distance."""
    xp, costs = block.backend.xp, costs_of(block, centres)
    block.columns["scores"] = xp.where(costs > 0, xp.sqrt(costs / median), 0.0)


def trimmed_seeding(
    fraction: float,
    problem: Problem,
    k: int,
    method: str,
    rounds: int,
    key: int,
    on_seed: Callable[[], object],
) -> Seeding:
    """Greedy k-means++ on a sample, with costs capped by the worst of the rows not trimmed.

    Plain k-means++ spends its seeds on outliers. Here one gains only its own capped cost, and a
    cluster that has no seed yet gains that many times over.
    """
    if method == "random":
        return seed(problem, k, method, rounds, key, on_seed)
    local = problem.sample(max(_SEEDING_ROWS, _SEEDING_ROWS_A_CLUSTER * k), derive(key, "sample"))
    as_seeds = partial(off_the_boundary, local)
    firsts = as_seeds(local.dataset.run(sample_rows, local.geometry, key, _FIRST_SEEDS).points)
    first = firsts[int(np.argmin([median_cost(local, local.named(one[None])) for one in firsts]))]
    caps = [math.inf]

    def cap(seeds: Seeds) -> float:
        costs: RowValues = SeedCosts(seeds)
        caps.append(_CAP_RATIO * quantile(local, costs, max(1 - 2 * fraction, 0.5)) or caps[-1])
        return caps[-1]

    points = kmeans_plus_plus(local, k, key, as_seeds, on_seed, _TRIES, first, cap)
    return Seeding(problem.stored(points), "k-means++", rounds)
