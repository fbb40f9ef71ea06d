"""A whole fit: seeding, Lloyd's algorithm and restarts, ending with an exact last pass."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from gpukm.algorithms.assignment import Centres, write_labels
from gpukm.algorithms.breathing import MOST_BREATHS, breathe
from gpukm.algorithms.hartigan import hartigan, suits_hartigan
from gpukm.algorithms.history import Course
from gpukm.algorithms.lloyd import LloydRules, lloyd
from gpukm.algorithms.problem import Problem, Update
from gpukm.algorithms.progress import Progress
from gpukm.algorithms.rule import Rule
from gpukm.algorithms.scoring import ClusterCosts, cluster_costs, cluster_sizes
from gpukm.algorithms.seeding import Seeding
from gpukm.algorithms.seeding import seed as seed_centres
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
    seeder: Callable[..., Seeding] = seed_centres
    breathes: bool = False
    """Whether the best run is then to be refined."""

    def first(self, problem: Problem, number: int, passes: int, progress: Progress) -> Seeding:
        """The first centres of the run `number`."""
        key = derive(self.seed, number)
        if self.centres is not None:
            return Seeding(self.centres, self.method, self.rounds)
        if self.method == PARTITION:
            with progress.stage("refining", passes, number) as advance:
                return Seeding(
                    hartigan(problem, self.k, key, passes, advance), "auto", self.rounds, True
                )
        with progress.stage("seeding", self.k, number) as advance:
            return self.seeder(problem, self.k, self.method, self.rounds, key, advance)


@dataclass
class Clustering:
    """A run, and the last pass over its stored centres."""

    seeding: Seeding
    stop_reason: str
    course: Course
    centres: Centres
    update: Update
    costs: ClusterCosts
    rule: Rule

    @property
    def objective(self) -> float:
        return float(self.course.costs[-1]) if self.rule.has_own_cost else self.costs.total


def kmeans(
    problem: Problem,
    start: Start,
    rules: LloydRules,
    progress: Progress,
    new_rule: Callable[[], Rule] = Rule,
) -> Clustering:
    """The clustering of least cost; the earliest, if several tie."""
    return cheapest(contenders(problem, start, rules, progress, new_rule))


def cheapest(found: Iterable[Clustering]) -> Clustering:
    return min(found, key=lambda each: each.costs.total)


def contenders(
    problem: Problem,
    start: Start,
    rules: LloydRules,
    progress: Progress,
    new_rule: Callable[[], Rule] = Rule,
) -> list[Clustering]:
    """The best run or, if it breathes, all that the seed gives without that and then any better.

    An estimator that goes further takes each of them on, so refining never makes its end worse.
    """
    found = [_best_run(problem, start, rules, progress, new_rule)]
    if not start.breathes:
        return found
    if (by_hartigan := suits_hartigan(problem)) and start.method == "auto":
        found.append(
            _best_run(problem, replace(start, method=PARTITION), rules, progress, new_rule)
        )
    best, key = min(found, key=lambda each: each.objective), derive(start.seed, "breathing")
    with replace(progress, restarts=1).stage("breathing", MOST_BREATHS, 0) as advance:
        centres = breathe(problem, best.centres.values, key, by_hartigan, advance)
    if centres is not best.centres.values:
        last = improve(
            problem, best.seeding._replace(centres=centres), rules, key, new_rule=new_rule
        )
        found += [last] * (last.objective < best.objective)
    return [replace(each, seeding=each.seeding._replace(refined=True)) for each in found]


def _best_run(
    problem: Problem,
    start: Start,
    rules: LloydRules,
    progress: Progress,
    new_rule: Callable[[], Rule],
) -> Clustering:
    def attempt(number: int) -> Clustering:
        first = start.first(problem, number, rules.max_iter, progress)
        key = derive(derive(start.seed, number), "reseed")
        with progress.stage("iterating", rules.max_iter, number) as advance:
            return improve(problem, first, rules, key, advance, new_rule)

    return min(map(attempt, range(start.restarts)), key=lambda found: found.objective)


def improve(
    problem: Problem,
    first: Seeding,
    rules: LloydRules,
    key: int,
    advance: Callable[[], object] = lambda: None,
    new_rule: Callable[[], Rule] = Rule,
) -> Clustering:
    """One run of Lloyd's algorithm, and its last pass."""
    rule = new_rule()
    run = lloyd(problem, first.centres, rules, key, advance, rule)
    centres = rule.final(problem, run.centres)
    update = problem.assess(centres)
    if rules.empty_cluster == "drop" and not update.weights.all():
        centres = rule.final(problem, centres.values[update.weights > 0])
        update = problem.assess(centres)
    costs = _last_costs(problem, centres, update)
    course = run.history.finish(centres.values, update, costs.total)
    if course is None:  # The same run again, for the sake of its history.
        return improve(problem, first, replace(rules, measure_costs=True), key, new_rule=new_rule)
    return Clustering(first, run.stop_reason, course, centres, update, costs, rule)


def conclude(
    problem: Problem, first: Seeding, stop_reason: str, course: Course, centres: Centres
) -> Clustering:
    """The last pass over centres that another algorithm has found."""
    update = problem.assess(centres)
    costs = _last_costs(problem, centres, update)
    return Clustering(first, stop_reason, course, centres, update, costs, Rule())


def _last_costs(problem: Problem, centres: Centres, update: Update) -> ClusterCosts:
    anchors = update.means if problem.geometry.euclidean else centres.values
    return cluster_costs(problem.dataset, centres, problem.weights, anchors)


def label_rows(dataset: Dataset, centres: Centres) -> np.ndarray:
    """Write the column `labels`, and return the number of rows in each cluster."""
    dataset.run(write_labels, centres)
    return to_host(dataset.run(cluster_sizes, centres))
