"""k-means|| (Bahmani, Moseley, Vattani, Kumar and Vassilvitskii, VLDB 2012).

A few rounds each draw many candidates in proportion to weight times cost. Each candidate then
stands for the rows nearest to it, and these few weighted points are clustered into k seeds.

The paper keeps each candidate where it is. Here it moves to the mean of its rows, which costs no
further pass. That removes its noise, which in many dimensions would outweigh the clusters' shape.
"""

from collections.abc import Callable

from gpukm.algorithms.coverage import Seeds, draw_by_cost, seed_totals
from gpukm.algorithms.kmeans_plus_plus import kmeans_plus_plus
from gpukm.algorithms.lloyd import LloydRules, lloyd
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.sampling import sample_rows
from gpukm.arrays import Array
from gpukm.backends.counter_rng import derive
from gpukm.backends.csr import compact, stack

_MOST_ROUNDS = 16
_TRIES = 24
"""Trials for each seed among the candidates. They are few, so more than usual cost little."""

_ON_CANDIDATES = LloydRules(max_iter=10, tol=0.0)


def kmeans_parallel(
    problem: Problem,
    k: int,
    key: int,
    as_seeds: Callable[[Array], Array],
    on_seed: Callable[[], object],
    rounds: int,
    persistent: bool,
) -> tuple[Array, int]:
    """k seeds as points, and the rounds that were made. `as_seeds` turns drawn rows into seeds.

    If `persistent`, rounds go on beyond `rounds` for as long as each halves the cost. Far clusters
    hide nearer ones from the draws, so data at many scales needs a round for every few of them.
    """
    points, weights, made = _weighted_candidates(problem, k, key, as_seeds, rounds, persistent)
    local = problem.of_points(points, weights)
    start = local.stored(kmeans_plus_plus(local, k, key, as_seeds, on_seed, _TRIES))
    centres = lloyd(local, start, _ON_CANDIDATES, key).centres
    return as_seeds(problem.geometry.points(centres)), made


def _weighted_candidates(
    problem: Problem,
    k: int,
    key: int,
    as_seeds: Callable[[Array], Array],
    rounds: int,
    persistent: bool,
) -> tuple[Array, Array, int]:
    """The points that stand for the rows, their weights, and the rounds that were made."""
    dataset, geometry = problem.dataset, problem.geometry
    drawn = [dataset.run(sample_rows, geometry, derive(key, "first"), 1).rows]
    seeds = Seeds(geometry, as_seeds(drawn[0].points()), dataset.fresh_number())
    made, waited = 0, 0.0
    while made < (max(rounds, _MOST_ROUNDS) if persistent else rounds):
        pick = dataset.run(draw_by_cost, seeds, derive(key, "round", made), 2 * k)
        if not len(pick):
            break
        # The time that a race takes is inversely proportional to the total cost.
        waited, waited_before = float(pick.ranks[-1]), waited
        if made >= rounds and waited < 2 * waited_before:
            break
        made += 1
        drawn.append(pick.rows)
        seeds = Seeds(geometry, stack([seeds.points, as_seeds(pick.rows.points())]), seeds.number)

    totals = dataset.run(seed_totals, seeds, problem.number_format)
    del seeds
    points, weights, done = [], [], 0
    for rows in drawn:  # A round at a time, since candidates from sparse rows are large when dense.
        candidates = rows.points()
        cells = problem.update_from(totals[done : (done := done + len(rows))], candidates)
        # Under L1 a mean would be drawn off by the very outliers that it is chosen to ignore.
        points.append(candidates if geometry.manhattan else cells.means)
        weights.append(cells.weights)
    return compact(points), stack(weights), made
