"""Greedy k-means++ on the host, among rows whose costs from each other can be looked up."""

import math
from collections.abc import Callable

import numpy as np

from gpukm.backends.counter_rng import arrival_times, derive
from gpukm.backends.ordering import smallest

_AS_GOOD = 1 + 1e-9
"""Costs within this ratio of the best are ties, which rounding must not be left to settle."""


def seed_rows(
    costs_from: Callable[[np.ndarray], np.ndarray],
    weights: np.ndarray,
    k: int,
    method: str,
    key: int,
) -> np.ndarray:
    """The places of k seeds, by `random` or `k-means++`. They repeat only if the rows are fewer."""
    places = np.arange(len(weights))
    drawn = smallest(arrival_times(derive(key, 0), places, weights), k)
    if method == "random" or len(drawn) < k:
        return np.resize(drawn, k)
    seeds, closest = [drawn[0]], costs_from(drawn[:1])[0]
    for count in range(1, k):
        masses = weights * np.maximum(closest, 0.0)
        masses[seeds] = 0.0
        times = arrival_times(derive(key, count), places, masses)
        trials = smallest(times, 2 + int(math.log(k)))
        if not len(trials := trials[times[trials] < np.inf]):  # Every row is on a seed.
            return np.concatenate([seeds, drawn[~np.isin(drawn, seeds)]])[:k]
        costs = np.minimum(costs_from(trials), closest)
        totals = (np.maximum(costs, 0.0) * weights).sum(axis=1)
        best = int(np.argmax(totals <= totals.min() * _AS_GOOD))
        seeds.append(trials[best])
        closest = costs[best]
    return np.array(seeds)
