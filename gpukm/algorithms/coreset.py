"""A coreset by sensitivity sampling (Lucic, Bachem and Krause, AISTATS 2016).

Rough centres bound the share of any clustering's cost that a row can have. It is large for a row
that is far from them, or in a small cluster. Rows are drawn by that bound and weighted by its
inverse, so a few thousand stand for all, and small far clusters are not missed.
"""

import numpy as np

from gpukm.algorithms.assignment import Centres, costs_of, labels_of
from gpukm.algorithms.lloyd import LloydRules, lloyd
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.sampling import Pick, race
from gpukm.algorithms.scoring import cluster_costs
from gpukm.algorithms.seeding import seed
from gpukm.arrays import Array
from gpukm.backends.counter_rng import derive
from gpukm.data import Block, step

_ROUGH_ROWS_A_CLUSTER = 30
_ROUGH = LloydRules(max_iter=2, tol=0.0)


def coreset(problem: Problem, k: int, size: int, key: int) -> tuple[Array, Array]:
    """Up to `size` rows, as their blocks store them, and their weights."""
    dataset, sample = problem.dataset, problem.sample(_ROUGH_ROWS_A_CLUSTER * k, derive(key, 0))
    seeds = seed(sample, k, "k-means++", 1, derive(key, 1), lambda: None).centres
    rough = problem.named(lloyd(sample, seeds, _ROUGH, key).centres)
    found = cluster_costs(dataset, rough, problem.weights)
    by_cost = np.full(k, 1 / found.total if found.total else 0.0)
    return drawn(
        problem,
        rough,
        by_cost,
        (by_cost * found.costs + 1 / k) / found.weights,
        size,
        derive(key, 2),
    )


def drawn(
    problem: Problem, rough: Centres, by_cost: np.ndarray, flat: np.ndarray, size: int, key: int
) -> tuple[Array, Array]:
    """Rows and weights, where a row of cluster j has the bound `by_cost[j]` × cost + `flat[j]`."""
    # A cluster with no weight has no finite share, and no row to be drawn.
    terms = problem.dataset.xp.asarray(np.nan_to_num([by_cost, flat], posinf=0.0))
    pick = problem.dataset.run(draw_by_sensitivity, rough, terms, key, size + 1)
    return pick.standing_for_all(pick.weights * pick.notes[:, 1])


@step(Pick.merge)
def draw_by_sensitivity(block: Block, rough: Centres, terms: Array, key: int, count: int) -> Pick:
    labels = labels_of(block, rough)
    rates = terms[0].take(labels) * costs_of(block, rough)
    rates += terms[1].take(labels)
    return race(block, rough.rows(block), rates, key, count, rates)
