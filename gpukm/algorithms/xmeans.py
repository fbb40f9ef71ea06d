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
from gpukm.algorithms.sampling import sample_rows
from gpukm.algorithms.scoring import ClusterCosts
from gpukm.algorithms.splitting import split
from gpukm.arrays import converted, to_host
from gpukm.backends.counter_rng import derive
from gpukm.backends.csr import Csr
from gpukm.data import Block, step
from gpukm.divergences.linear_form import Frame

_TRIAL_ITERATIONS, _WIDEST = 8, 512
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


class Likelihood:
    """Of clusters that share one dispersion φ, in every direction in which the data has as much.

    A Bregman divergence is the deviance of an exponential family, so a row's likelihood is about
    exp(-cost / φ) φ^(-d/2); under L1 it is Laplace's. A direction in which all the data spreads by
    less than φ keeps its own spread. Otherwise a constant column would seem to gain by each split.

    For whole numbers, a cluster for each value would have no dispersion, and always win. So φ is
    then at least that of Poisson or Bernoulli variables, or includes that of rounding.
    """

    def __init__(self, problem: Problem, key: int) -> None:
        geometry, self.problem = problem.geometry, problem
        self.power, self.constant = (1.0, 2.0) if geometry.manhattan else (0.5, 2 * math.pi)
        whole = geometry.transform is None and problem.dataset.run(all_whole)
        self.least = float(whole and geometry.name in _COUNTING)
        self.rounding = whole * (geometry.euclidean / 12 + geometry.manhattan / 4)
        shares = _variances(problem, key) ** (0.5 / self.power)
        self.shares = np.sort(shares / shares.sum())

    def score(self, costs: ClusterCosts, criterion: str) -> float:
        """BIC or AIC, of which less is better."""
        weights = costs.weights[costs.weights > 0]
        # Weights count as rows, unless they are so small that there would be fewer than there are.
        n, k = max(weights.sum(), self.problem.weighted_rows), len(weights)
        if n <= k:  # Nothing is left to estimate the dispersion from.
            return math.inf
        left = self._spreads(costs.total / weights.sum() * n / (n - k)) + self.rounding
        if not (dispersions := np.maximum(left, self.least)).all():
            return -math.inf
        likelihood = n * np.average(np.log(weights / weights.sum()), weights=weights)
        terms = n * np.log(self.constant * dispersions) + (n - k) * left / dispersions
        likelihood -= self.power * terms.sum()
        return float(
            k * (len(left) + 1) * (math.log(n) if criterion == "bic" else 2) - 2 * likelihood
        )

    def _spreads(self, mean_cost: float) -> np.ndarray:
        """The data's spread in each direction, cut off at the level that leaves `mean_cost`."""
        spreads = self.shares * max(self.problem.mean_cost, mean_cost)
        levels = (mean_cost - (spreads.cumsum() - spreads)) / np.arange(len(spreads), 0, -1)
        found: np.ndarray = np.minimum(spreads, levels.max()) / self.power
        return found


def _variances(problem: Problem, key: int) -> np.ndarray:
    """Of a sample, along its principal axes, on some scale. Very wide data is taken as round."""
    dataset = problem.dataset
    if dataset.width > _WIDEST:
        return np.ones(dataset.width)
    pick = dataset.run(sample_rows, problem.geometry, key, max(2000, 8 * dataset.width) + 1)
    weights = to_host(pick.standing_for_all(pick.weights)[1])
    points = to_host(pick.points)[: len(weights)]
    features = Frame.around(problem.geometry, points).rows(points)
    features = (features - np.average(features, 0, weights)) * np.sqrt(weights / weights.sum())[
        :, None
    ]
    variances = np.linalg.svd(features, compute_uv=False) ** 2
    kept: np.ndarray = variances[variances > 1e-20 * variances.max()]
    return kept if len(kept) else np.ones(1)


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
    likelihood = Likelihood(problem, derive(start.seed, "axes"))
    weight = float(problem.overall.weights[0])
    # Splits of one population all score badly, and the least bad need not be the fewest.
    whole = likelihood.score(
        ClusterCosts(np.array([weight]), np.array([weight * problem.mean_cost]), None), criterion
    )
    with progress.stage("growing", max_k - start.k + 1, 0) as advance:
        for found in grow(problem, start, rules):
            k = len(found.centres)
            value = likelihood.score(found.costs, criterion)
            if not scores or value < min(whole, *scores.values()):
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
        converted(values[span], "float64")
        for span in block.backend.spans(len(values), values.shape[1])
    )
    return all(bool((tile == block.backend.xp.rint(tile)).all()) for tile in tiles)
