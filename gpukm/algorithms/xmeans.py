"""X-means (Pelleg and Moore, ICML 2000): choosing k by an information criterion.

The paper accepts or rejects each split by a score of that cluster alone, which stops too soon where
a cluster holds many others. Here the split that gains most is always made, all centres are fitted
again, and the best score over all k wins.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpukm.algorithms.kmeans import Clustering, Start, improve, kmeans
from gpukm.algorithms.lloyd import LloydRules
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.progress import Progress
from gpukm.algorithms.scoring import ClusterCosts
from gpukm.algorithms.splitting import split
from gpukm.backends.counter_rng import derive

_TRIAL_ITERATIONS = 8


def grow(problem: Problem, start: Start, rules: LloydRules) -> Iterator[Clustering]:
    """Clusterings from `start.k` upwards, for as long as some cluster can be split."""
    xp, found = problem.dataset.xp, kmeans(problem, start, rules, Progress())
    trial = replace(rules, max_iter=min(rules.max_iter, _TRIAL_ITERATIONS))
    while True:
        yield found
        values, key = found.centres.values, derive(start.seed, "grow", len(found.centres))
        if not len(chosen := np.flatnonzero(found.costs.costs > 0)):
            return
        halves = split(problem, found.centres, found.costs, chosen, trial, start.restarts, key)
        if not halves.split.any():
            return
        best = int(np.argmax(found.costs.costs[chosen] - halves.costs.sum(axis=1)))
        j = int(chosen[best])
        centres = xp.concatenate([values[:j], halves.centres[best], values[j + 1 :]])
        found = improve(problem, found.seeding._replace(centres=centres), rules, key)


def score(problem: Problem, costs: ClusterCosts, criterion: str) -> float:
    """BIC or AIC, of which less is better, for clusters that share one dispersion.

    A Bregman divergence is the deviance of an exponential family, so a row's likelihood is about
    exp(-cost / φ) φ^(-d/2), with φ estimated from the total. Under L1 it is Laplace's.
    """
    geometry, weights = problem.geometry, costs.weights[costs.weights > 0]
    # Weights count as rows, unless they are so small that there would be fewer than there are.
    n, k = max(weights.sum(), problem.weighted_rows), len(weights)
    d = max(1, problem.dataset.width - (geometry.spherical or geometry.transform == "normalize"))
    if n <= k:  # Nothing is left to estimate the dispersion from.
        return math.inf
    if costs.total == 0:
        return -math.inf
    shares, power = weights / weights.sum(), 1.0 if geometry.manhattan else 0.5
    dispersion = costs.total * (n / weights.sum()) / (power * d * (n - k))
    constant = 2.0 if geometry.manhattan else 2 * math.pi
    likelihood = n * float(shares @ np.log(shares))
    likelihood -= power * d * (n * math.log(constant * dispersion) + n - k)
    return float(k * (d + 1) * (math.log(n) if criterion == "bic" else 2) - 2 * likelihood)


def xmeans(
    problem: Problem,
    start: Start,
    max_k: int,
    criterion: str,
    rules: LloydRules,
    progress: Progress,
    patience: int | None = None,
) -> tuple[Clustering, dict[int, float]]:
    """The best clustering, and the score of each k that was tried.

    With `patience`, it goes past `max_k` until that many more have brought nothing better.
    """
    scores: dict[int, float] = {}
    with progress.stage("growing", max_k - start.k + 1, 0) as advance:
        for found in grow(problem, start, rules):
            k = len(found.centres)
            value = score(problem, found.costs, criterion)
            if not scores or value < min(scores.values()):
                best = found
            scores[k] = value
            advance()
            if k >= max(max_k, len(best.centres) + patience if patience else 0):
                break
    return best, scores
