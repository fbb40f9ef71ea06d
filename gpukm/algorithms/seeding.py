"""Choosing the first centres."""

from collections.abc import Callable
from typing import NamedTuple

from gpukm.algorithms.boundary import Inland, off_the_boundary
from gpukm.algorithms.coverage import forget_seeds
from gpukm.algorithms.kmeans_parallel import kmeans_parallel
from gpukm.algorithms.kmeans_plus_plus import kmeans_plus_plus
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.sampling import sample_rows
from gpukm.arrays import Array

__all__ = ["Seeding", "off_the_boundary", "seed"]


class Seeding(NamedTuple):
    """Stored centres, and the `init` and `init_steps` that give them."""

    centres: Array
    method: str
    rounds: int
    refined: bool = False


def seed(
    problem: Problem, k: int, method: str, rounds: int, key: int, on_seed: Callable[[], object]
) -> Seeding:
    """k centres, by `random`, `k-means++`, `k-means||` or `auto`."""
    dataset, as_seeds = problem.dataset, Inland(problem)
    automatic = method == "auto"
    if automatic:  # k-means|| reads the rows a few times in all, and k-means++ once for each seed.
        method = "k-means||" if k >= 8 and problem.weighted_rows >= 100 * k else "k-means++"
    if method == "random":
        points = as_seeds(dataset.run(sample_rows, problem.geometry, key, k).points)
        points = points[dataset.xp.arange(k) % len(points)]  # Too few rows may have weight.
    elif method == "k-means++":
        points = kmeans_plus_plus(problem, k, key, as_seeds, on_seed)
    else:
        points, rounds = kmeans_parallel(problem, k, key, as_seeds, on_seed, rounds, automatic)
    dataset.run(forget_seeds, problem.geometry)
    return Seeding(problem.stored(points), method, max(rounds, 1))
