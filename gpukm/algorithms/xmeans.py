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
from gpukm.backends.csr import Csr
from gpukm.data import Block, step

_TRIAL_ITERATIONS = 8
_COUNTING = "kl", "generalized_i", "logistic"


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


def score(problem: Problem, costs: ClusterCosts, criterion: str, counts: bool) -> float:
    """BIC or AIC, of which less is better, for clusters that share one dispersion.

    A Bregman divergence is the deviance of an exponential family, so a row's likelihood is about
    exp(-cost / φ) φ^(-d/2), with φ estimated from the total. Under L1 it is Laplace's.

    If the rows are `counts`, a cluster for each value would have no dispersion, and always win. So
    φ is then at least that of Poisson or Bernoulli variables, or includes that of rounding.
    """
    geometry, weights = problem.geometry, costs.weights[costs.weights > 0]
    # Weights count as rows, unless they are so small that there would be fewer than there are.
    n, k = max(weights.sum(), problem.weighted_rows), len(weights)
    d = max(1, problem.dataset.width - (geometry.spherical or geometry.transform == "normalize"))
    if n <= k:  # Nothing is left to estimate the dispersion from.
        return math.inf
    shares, power = weights / weights.sum(), 1.0 if geometry.manhattan else 0.5
    cost, least = costs.total * (n / weights.sum()), 0.0
    if counts and geometry.name in _COUNTING:
        least = 1.0
    elif counts and (geometry.euclidean or geometry.manhattan):
        cost += n * d * (1 / 4 if geometry.manhattan else 1 / 24)
    if not (dispersion := max(cost / (power * d * (n - k)), least)):
        return -math.inf
    constant = 2.0 if geometry.manhattan else 2 * math.pi
    likelihood = n * float(shares @ np.log(shares))
    likelihood -= power * d * n * math.log(constant * dispersion) + cost / dispersion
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
    counts = problem.geometry.transform is None and problem.dataset.run(all_whole)
    with progress.stage("growing", max_k - start.k + 1, 0) as advance:
        for found in grow(problem, start, rules):
            k = len(found.centres)
            value = score(problem, found.costs, criterion, counts)
            if not scores or value < min(scores.values()):
                best = found
            scores[k] = value
            advance()
            if k >= max(max_k, len(best.centres) + patience if patience else 0):
                break
    return best, scores


@step(min)
def all_whole(block: Block) -> bool:
    values = (
        block.values.trimmed().values[:, None] if isinstance(block.values, Csr) else block.values
    )
    tiles = (
        values[span].astype("float64") for span in block.backend.spans(len(values), values.shape[1])
    )
    return all(bool((tile == block.backend.xp.rint(tile)).all()) for tile in tiles)
