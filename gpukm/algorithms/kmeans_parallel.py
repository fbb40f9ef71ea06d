"""k-means|| (Bahmani, Moseley, Vattani, Kumar and Vassilvitskii, VLDB 2012).

A few rounds each draw many candidates in proportion to weight times cost. The candidates, weighted
by the rows nearest to them, are then clustered into k seeds.
"""

from collections.abc import Callable

import numpy as np

from gpukm.algorithms.coverage import Seeds, draw_by_cost, weigh_seeds
from gpukm.algorithms.kmeans_plus_plus import kmeans_plus_plus
from gpukm.algorithms.lloyd import LloydRules, lloyd
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.sampling import sample_rows
from gpukm.arrays import Array
from gpukm.backends.counter_rng import derive
from gpukm.backends.fixed_point import Extent, FixedPoint

_ON_CANDIDATES = LloydRules(max_iter=10, tol=0.0)


def kmeans_parallel(
    problem: Problem,
    k: int,
    key: int,
    as_seeds: Callable[[Array], Array],
    on_seed: Callable[[], object],
    rounds: int,
    draws_a_round: int,
) -> Array:
    """k seeds, as points. `as_seeds` turns drawn rows into seeds."""
    dataset, geometry, xp = problem.dataset, problem.geometry, problem.dataset.xp
    candidates = dataset.run(sample_rows, geometry, derive(key, "first"), 1).points
    seeds = Seeds(geometry, as_seeds(candidates), dataset.fresh_number())
    for number in range(rounds):
        pick = dataset.run(draw_by_cost, seeds, derive(key, "round", number), draws_a_round)
        if not len(pick):
            break
        candidates = xp.concatenate([candidates, pick.points])
        seeds = Seeds(geometry, xp.concatenate([seeds.points, as_seeds(pick.points)]), seeds.number)

    blank = Extent(np.zeros(1), np.zeros(1), np.zeros(1))
    number_format = FixedPoint.covering(blank, problem.weights, dataset.size, 8, xp)
    weights = number_format.sums(dataset.run(weigh_seeds, seeds, number_format))[:, -1]
    local = problem.of_points(candidates, xp.ascontiguousarray(weights))
    start = local.stored(kmeans_plus_plus(local, k, key, as_seeds, on_seed))
    return as_seeds(geometry.points(lloyd(local, start, _ON_CANDIDATES, key).centres))
