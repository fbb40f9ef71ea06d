"""Choosing the first centres."""

from collections.abc import Callable
from functools import partial

from gpukm.algorithms.coverage import forget_seeds
from gpukm.algorithms.kmeans_parallel import kmeans_parallel
from gpukm.algorithms.kmeans_plus_plus import kmeans_plus_plus
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.sampling import sample_rows
from gpukm.arrays import Array

_MEAN_SHARE = 0.25


def resolve(method: str, rows: int, k: int) -> str:
    """What `auto` means for data of this size."""
    if method != "auto":
        return method
    return "k-means||" if rows >= 100 * k and k >= 16 else "k-means++"


def seed(
    problem: Problem, k: int, method: str, rounds: int, key: int, on_seed: Callable[[], object]
) -> Array:
    """k stored centres, by `random`, `k-means++` or `k-means||`."""
    dataset, as_seeds = problem.dataset, partial(_off_the_boundary, problem)
    if method == "random":
        points = as_seeds(dataset.run(sample_rows, problem.geometry, key, k).points)
        points = points[dataset.xp.arange(k) % len(points)]  # Too few rows may have weight.
    elif method == "k-means++":
        points = kmeans_plus_plus(problem, k, key, as_seeds, on_seed)
    else:
        points = kmeans_parallel(problem, k, key, as_seeds, on_seed, rounds, 2 * k)
    dataset.run(forget_seeds, problem.geometry)
    return problem.stored(points)


def _off_the_boundary(problem: Problem, points: Array) -> Array:
    """Blend each point that touches an end of a logarithmic domain with the mean of the data.

    A centre with a zero repels every row that has none there. Other points are left alone, as a
    blend would lift the seeds of quiet rows by orders of magnitude.
    """
    divergence = problem.geometry.divergence
    if not divergence.logarithmic:
        return points
    touches = (points == divergence.domain.low) | (points == divergence.domain.high)
    if not touches.any():
        return points
    blended = points + _MEAN_SHARE * (problem.overall.means - points)
    return problem.dataset.xp.where(touches.any(axis=1)[:, None], blended, points)
