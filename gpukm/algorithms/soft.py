"""Soft k-means: each row is shared among the centres in proportion to exp(-β cost).

It is one temperature of deterministic annealing (Rose, Gurewitz and Fox, 1990), and lowers the free
energy, -Σ w log(Σ exp(-β cost)) / β.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpukm.algorithms.assignment import Centres
from gpukm.algorithms.problem import Problem, Update
from gpukm.algorithms.rule import Rule
from gpukm.algorithms.sampling import sample_rows
from gpukm.arrays import Array, to_host
from gpukm.backends.fixed_point import FixedPoint
from gpukm.backends.rows import Rows
from gpukm.data import Block, step
from gpukm.data.steps import nothing
from gpukm.records import record

_BETA_TIMES_GAP = 5.0
_GAP_ROWS = 10_000


@record
class Shared(Centres):
    beta: float
    prices: Array | None = None
    """What is added to each centre's costs, if the centres are not equally likely."""

    whole_rows = False

    def each_tile(self, block: Block, use: Callable[[slice, Array], None]) -> None:
        """Call `use` with each span of rows and its shares, in any order."""

        def share(span: slice, costs: Array) -> None:
            priced = costs if self.prices is None else costs + self.prices
            use(span, block.backend.softmax(priced, self.beta)[0])

        block.backend.each_cost_tile(self.rows(block), self.points_for(block), share)

    def shares(self, block: Block, dtype: str) -> Array:
        shares = block.backend.xp.empty((len(block), len(self)), dtype=dtype)
        self.each_tile(block, shares.__setitem__)
        return shares


@dataclass
class Soft(Rule):
    beta: float
    energy: float = math.nan

    queues, has_own_cost = False, True

    def apply(self, problem: Problem, centres: Array) -> Centres:
        return Shared(problem.geometry, centres, problem.dataset.fresh_number(), self.beta)

    def final(self, problem: Problem, centres: Array) -> Centres:
        return problem.named(centres)

    def update(self, problem: Problem, centres: Centres, halt: Array | None) -> Update:
        assert isinstance(centres, Shared)
        totals, self.energy = problem.dataset.run(shared_totals, centres, problem.number_format)
        return problem.update_from(totals, centres.values)

    def cost(self, problem: Problem, centres: Centres) -> float:
        return self.energy


def automatic_beta(problem: Problem, centres: Centres, key: int) -> float:
    """Five over the median gap between a row's two nearest centres, in a sample."""
    gap = 0.0
    if len(centres) > 1:
        pick = problem.dataset.run(sample_rows, problem.geometry, key, _GAP_ROWS + 1)
        values, weights = pick.standing_for_all(pick.weights)
        rows = Rows(
            values, None, pick.geometry, None if pick.scales is None else pick.scales[: len(values)]
        )
        costs = to_host(problem.dataset.backend.nearest(rows, centres.points, 2)[1])
        gaps, masses = costs[:, 1] - costs[:, 0], to_host(weights)
        if (apart := gaps > 0).any():
            gap = float(np.quantile(gaps[apart], 0.5, weights=masses[apart], method="inverted_cdf"))
    return _BETA_TIMES_GAP / (gap or problem.mean_cost or 1.0)


@step(lambda left, right: (left[0] + right[0], left[1] + right[1]))
def shared_totals(block: Block, centres: Shared, number_format: FixedPoint) -> tuple[Array, float]:
    return block.backend.soft_totals(
        centres.rows(block), centres.points_for(block), centres.beta, number_format, centres.prices
    )


@step(nothing)
def write_shares(block: Block, centres: Centres, beta: float, dtype: str) -> None:
    shared = Shared(centres.geometry, centres.values, centres.number, beta)
    block.columns["shares"] = shared.shares(block, dtype)
