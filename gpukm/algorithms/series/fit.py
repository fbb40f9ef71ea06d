"""A whole fit of time series: seeding, Lloyd's algorithm and restarts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpukm.algorithms.assignment import Centres
from gpukm.algorithms.history import Course
from gpukm.algorithms.kmeans import Start
from gpukm.algorithms.lloyd import LloydRules, lloyd
from gpukm.algorithms.problem import Update
from gpukm.algorithms.progress import Progress
from gpukm.algorithms.rule import Rule
from gpukm.algorithms.sampling import sample_rows
from gpukm.algorithms.scoring import ClusterCosts, cluster_costs
from gpukm.algorithms.seeding import Seeding
from gpukm.algorithms.series.problem import SeriesProblem
from gpukm.algorithms.series.seeding import seed_series
from gpukm.arrays import to_host
from gpukm.backends.counter_rng import derive, uniform
from gpukm.backends.series import Series

_SIGMA_SERIES, _SIGMA_PAIRS = 256, 8192


@dataclass
class SeriesClustering:
    seeding: Seeding
    centres: Centres
    costs: ClusterCosts
    stop_reason: str
    course: Course


def series_kmeans(
    problem: SeriesProblem,
    start: Start,
    rules: LloydRules,
    progress: Progress,
    new_rule: Callable[[], Rule],
) -> SeriesClustering:
    """The clustering of least cost; the earliest, if several tie."""

    def attempt(number: int) -> SeriesClustering:
        key, first = derive(start.seed, number), start.centres
        if first is None:
            with progress.stage("seeding", start.k, number) as advance:
                first = seed_series(problem, start.k, start.method, key, advance)
        with progress.stage("iterating", rules.max_iter, number) as advance:
            run = lloyd(problem, first, rules, derive(key, "reseed"), advance, new_rule())
        centres = problem.named(run.centres)
        costs = cluster_costs(problem.dataset, centres, problem.weights)
        if rules.empty_cluster == "drop" and not costs.weights.all():
            centres = problem.named(run.centres[xp.asarray(costs.weights > 0)])
            costs = cluster_costs(problem.dataset, centres, problem.weights)
        last = Update(None, xp.asarray(costs.weights), centres.values, centres.values)
        course = run.history.finish(centres.values, last, costs.total)
        assert course is not None  # Every cost was measured.
        seeding = Seeding(first, start.method, start.rounds)
        return SeriesClustering(seeding, centres, costs, run.stop_reason, course)

    xp = problem.dataset.xp
    return min(map(attempt, range(start.restarts)), key=lambda found: found.costs.total)


def automatic_sigma(problem: SeriesProblem, key: int) -> float:
    """Cuturi's rule: the median distance between two steps, times the root of the median length.

    Equal steps are left out, since they can be most of the pairs.
    """
    pick = problem.dataset.run(sample_rows, problem.geometry, key, _SIGMA_SERIES)
    series = Series.of(to_host(pick.values), problem.geometry)
    draws = np.arange(4 * _SIGMA_PAIRS, dtype="uint64").reshape(2, 2, -1)
    which, where = uniform(np.uint64(derive(key)), draws)
    owners = (which * series.size).astype("int64")
    one, other = series.values[owners, (where * series.lengths[owners]).astype("int64")]
    squares = ((one - other) ** 2).sum(axis=1)
    apart = np.extract(squares, squares)
    return float(np.sqrt(np.median(apart) * np.median(series.lengths))) if len(apart) else 1.0
