"""k-means with limits on the clusters' sizes (Bradley, Bennett and Demiriz, 2000).

Each assignment is the exact optimum of their transport problem, found without its n × k arcs. Given
a price for each cluster, a row goes where its cost plus the price is least. The rows that are
nearest to changing their minds are fetched, with a thinner sample of the rest, and the problem is
solved on those. That gives better prices, until only fetched rows need to move.

No price can part identical rows, so every cost gets a random relative rise of up to 2⁻³².
"""

import math
from dataclasses import dataclass
from itertools import count

import numpy as np

from gpukm.algorithms.assignment import Centres, Overridden
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.rule import Rule
from gpukm.algorithms.sampling import Pick
from gpukm.algorithms.scoring import cluster_sizes
from gpukm.algorithms.transport import transport
from gpukm.arrays import Array, namespace, to_host
from gpukm.backends.counter_rng import derive, uniform
from gpukm.backends.ordering import smallest
from gpukm.backends.reference.costs import PAIRWISE_PRECISION
from gpukm.data import Block, step
from gpukm.records import record

_JITTER = 2.0**-32
_NEAR_ROWS, _ROWS_A_CLUSTER = 2048, 8
_ROUNDS_BEFORE_GROWING, _ROUNDS_FOR_OPTIMUM = 4, 10


@dataclass(frozen=True)
class Sizes:
    """Each row below `low` or above `high` costs `penalty`, which is infinite for hard limits."""

    low: int
    high: int
    penalty: float

    def beyond(self, sizes: np.ndarray) -> int:
        return int(abs(sizes - sizes.clip(self.low, self.high)).sum())

    def targets(self, sizes: np.ndarray, prices: np.ndarray) -> np.ndarray:
        """The nearest sizes that go with these prices: only a full cluster may charge."""
        least = np.select([prices <= -self.penalty, prices <= 0], [0, self.low], self.high)
        most = np.select([prices >= self.penalty, prices >= 0], [2**62, self.high], self.low)
        return sizes.clip(least, most)


@record
class Priced(Centres):
    prices: Array
    key: int
    scale: float
    """The size of the jitter of a row that costs nothing anywhere."""

    def assign(self, block: Block, halt: Array | None = None) -> Array:
        return self.choices(block)[0]

    def choices(self, block: Block) -> tuple[Array, Array]:
        """Each row's cluster, and by how much it prefers that to the next."""
        return block.rows(self.geometry).cache.get(
            "choices", self.number, lambda: self._choose(block)
        )

    def jittered(self, costs: Array, identities: Array) -> Array:
        xp, k = namespace(costs), len(self)
        least = xp.where(costs > 0, costs, xp.inf).min(axis=1)[:, None]
        sizes = xp.maximum(costs, xp.where(least < xp.inf, least, self.scale))
        cells = (identities[:, None] * k + xp.arange(k)).astype("uint64")
        return costs + _JITTER * sizes * uniform(np.uint64(self.key), cells)

    def _choose(self, block: Block) -> tuple[Array, Array]:
        backend, rows, points = block.backend, block.rows(self.geometry), self.points
        xp, prices = backend.xp, self.prices - self.prices.min()
        labels, margins = xp.empty(len(block), dtype="int32"), xp.empty(len(block))

        def weighted(costs: Array, index: slice | Array) -> Array:
            return costs if rows.weights is None else costs * rows.weights[index][:, None]

        def choose(span: slice, costs: Array) -> None:
            labels[span], least, margins[span] = _best_two(weighted(costs, span) + prices)
            doubt = 4 * PAIRWISE_PRECISION * least + _JITTER * self.scale
            if len(close := span.start + xp.flatnonzero(~(margins[span] > doubt))):
                exact = weighted(backend.all_pairs(rows, points, close).T, close)
                labels[close], _, margins[close] = _best_two(
                    self.jittered(exact, block.identities(close)) + prices
                )

        backend.each_cost_tile(rows, points, choose)
        return labels, margins


def _best_two(table: Array) -> tuple[Array, Array, Array]:
    """Where each row is least, that value, and its lead. The table is spoilt."""
    xp = namespace(table)
    rows, best = xp.arange(len(table)), table.argmin(axis=1)
    least = table[rows, best]
    table[rows, best] = xp.inf
    return best, least, table[rows, table.argmin(axis=1)] - least


@dataclass
class Balanced(Rule):
    """The prices of one assignment are where the next starts."""

    sizes: Sizes
    key: int
    scale: float
    prices: np.ndarray

    queues = False

    def __post_init__(self) -> None:
        self.has_own_cost = math.isfinite(self.sizes.penalty)

    def apply(self, problem: Problem, centres: Array) -> Centres:
        dataset, fetched = problem.dataset, max(_NEAR_ROWS, _ROWS_A_CLUSTER * len(centres))
        for turn in count():
            prices = dataset.xp.asarray(self.prices)
            priced = Priced(
                problem.geometry, centres, dataset.fresh_number(), prices, self.key, self.scale
            )
            sizes = to_host(dataset.run(cluster_sizes, priced))
            if (self.sizes.targets(sizes, self.prices) == sizes).all():
                return priced
            moves, optimal = self._solve(problem, priced, sizes, fetched, derive(self.key, turn))
            if moves and (optimal or turn >= _ROUNDS_FOR_OPTIMUM):
                return Overridden(problem.geometry, centres, dataset.fresh_number(), priced, *moves)
            fetched *= 2 if turn >= _ROUNDS_BEFORE_GROWING else 1
        raise AssertionError

    def cost(self, problem: Problem, centres: Centres) -> float:
        cost = super().cost(problem, centres)
        if self.has_own_cost:
            sizes = to_host(problem.dataset.run(cluster_sizes, centres))
            cost += self.sizes.penalty * self.sizes.beyond(sizes)
        return cost

    def _solve(
        self, problem: Problem, priced: Priced, sizes: np.ndarray, fetched: int, key: int
    ) -> tuple[tuple[Array, Array] | None, bool]:
        """Improve the prices. Returns moves that meet the sizes, if any, and if they are best."""
        dataset, limits, k = problem.dataset, self.sizes, len(sizes)
        pick, copies, horizon = _sample(problem, priced, sizes, fetched, key)
        costs = dataset.backend.pairwise(pick.rows, priced.points, "float64", False)
        costs = to_host(priced.jittered(costs * pick.weights[:, None], pick.numbers))
        own, rows = to_host(pick.notes[:, 1]).astype("int64"), np.arange(len(pick))
        held = np.zeros((k, len(pick)), "int64")
        held[own, rows] = copies
        targets, prices = limits.targets(sizes, self.prices), np.append(self.prices, 0.0)
        solve = dataset.backend.compiled(transport, costs.size)
        solved = solve(costs, held, sizes, targets, prices, limits.low, limits.high, limits.penalty)
        shift, prices = np.ptp(prices[:k] - self.prices), prices[:k] - prices[k]
        # Rounding must not make a cluster with room to spare look full.
        self.prices = np.where((limits.low < targets) & (targets < limits.high), 0.0, prices)
        moved = np.flatnonzero(held[own, rows] != copies)
        if not solved or (copies[moved] > 1).any():
            return None, False
        labels = dataset.xp.asarray(held[:, moved].argmax(axis=0), dtype="int32")
        return (pick.numbers[dataset.xp.asarray(moved)], labels), bool(shift <= horizon)


def _sample(
    problem: Problem, priced: Priced, sizes: np.ndarray, fetched: int, key: int
) -> tuple[Pick, np.ndarray, float]:
    """Rows in order, how many each stands for, and the margin below which all rows are there."""
    xp = problem.dataset.xp
    counts = (
        fetched,
        fetched * len(sizes) * _ROWS_A_CLUSTER // max(_NEAR_ROWS, _ROWS_A_CLUSTER * len(sizes)),
    )
    near, even = problem.dataset.run(draw_movers, priced, xp.asarray(sizes), counts, key)
    horizon, reach = (float(p.ranks[-1]) if len(p) == p.count else math.inf for p in (near, even))
    both = near.joined(even)
    pick = both.take(xp.unique(both.numbers, return_index=True)[1])
    labels, margins = to_host(pick.notes[:, 1:]).T
    copies = np.fmin(
        np.where(margins > horizon, margins / horizon, 1.0), sizes[labels.astype(int)] / reach
    )
    return pick, np.maximum(np.rint(copies), 1).astype("int64"), horizon


@step(lambda left, right: tuple(map(Pick.merge, left, right)))
def draw_movers(
    block: Block, priced: Priced, sizes: Array, counts: tuple[int, int], key: int
) -> tuple[Pick, ...]:
    """Two priority samples: by the inverse of the margin, and evenly from each cluster."""
    xp, rows, (labels, margins) = block.backend.xp, priced.rows(block), priced.choices(block)
    luck = uniform(
        np.uint64(key), xp.arange(block.offset, block.offset + len(block), dtype="uint64")
    )
    picks = []
    for ranks, wanted in zip((luck * margins, luck * sizes[labels]), counts, strict=True):
        index = smallest(ranks, wanted)
        picks.append(Pick.of(block, rows, wanted, index, ranks[index], labels, margins))
    return tuple(picks)
