"""A whole fit: seeding, Lloyd's algorithm and restarts, ending with an exact last pass."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpukm.algorithms.assignment import Centres, write_labels
from gpukm.algorithms.hartigan import hartigan
from gpukm.algorithms.history import Course
from gpukm.algorithms.lloyd import LloydRules, lloyd
from gpukm.algorithms.problem import Problem, Update
from gpukm.algorithms.progress import Progress
from gpukm.algorithms.scoring import ClusterCosts, cluster_costs, cluster_sizes
from gpukm.algorithms.seeding import Seeding, seed
from gpukm.arrays import Array, to_host
from gpukm.backends.counter_rng import derive
from gpukm.data import Dataset

PARTITION = "partition"
"""The start from a random partition, improved by Hartigan's rule."""


@dataclass(frozen=True)
class Start:
    """How to begin: from `centres` if there are any, and otherwise by seeding `restarts` times."""

    k: int
    method: str
    rounds: int
    restarts: int
    seed: int
    centres: Array | None = None


@dataclass
class Clustering:
    """A run, and the last pass over its stored centres."""

    seeding: Seeding
    stop_reason: str
    course: Course
    centres: Centres
    update: Update
    costs: ClusterCosts


def kmeans(problem: Problem, start: Start, rules: LloydRules, progress: Progress) -> Clustering:
    """The clustering of least cost; the earliest, if several tie."""

    def attempt(number: int) -> Clustering:
        key, first = derive(start.seed, number), Seeding(start.centres, start.method, start.rounds)
        if start.method == PARTITION:
            with progress.stage("refining", rules.max_iter, number) as advance:
                centres = hartigan(problem, start.k, key, rules.max_iter, advance)
                first = Seeding(centres, "auto", start.rounds)
        elif start.centres is None:
            with progress.stage("seeding", start.k, number) as advance:
                first = seed(problem, start.k, start.method, start.rounds, key, advance)
        with progress.stage("iterating", rules.max_iter, number) as advance:
            return _improve(problem, first, rules, derive(key, "reseed"), advance)

    return min(map(attempt, range(start.restarts)), key=lambda found: found.costs.total)


def _improve(
    problem: Problem, first: Seeding, rules: LloydRules, key: int, advance: Callable[[], object]
) -> Clustering:
    run = lloyd(problem, first.centres, rules, key, advance)
    centres = problem.named(run.centres)
    update = problem.assess(centres)
    if rules.empty_cluster == "drop" and not update.weights.all():
        centres = problem.named(centres.values[update.weights > 0])
        update = problem.assess(centres)
    anchors = update.means if problem.geometry.euclidean else centres.values
    costs = cluster_costs(problem.dataset, centres, problem.weights, anchors)
    course = run.history.finish(centres.values, update, costs.total)
    if course is None:  # The same run again, for the sake of its history.
        return _improve(problem, first, replace(rules, measure_costs=True), key, lambda: None)
    return Clustering(first, run.stop_reason, course, centres, update, costs)


def label_rows(dataset: Dataset, centres: Centres) -> np.ndarray:
    """Write the column `labels`, and return the number of rows in each cluster."""
    dataset.run(write_labels, centres)
    return to_host(dataset.run(cluster_sizes, centres))
