"""Mini-batch k-means (Sculley, WWW 2010), which stops much as scikit-learn's does.

Batches are small and passes can be dear, so many batches are fetched at once, and worked through
beside the centres.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from gpukm.algorithms.history import Course, largest_movement
from gpukm.algorithms.kmeans import Clustering, Start, conclude
from gpukm.algorithms.online import IDLE_WEIGHT, Running
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.progress import Progress
from gpukm.algorithms.sampling import rows_at, sample_rows
from gpukm.algorithms.seeding import Seeding
from gpukm.arrays import Array, to_host
from gpukm.backends.counter_rng import derive, uniform
from gpukm.backends.rows import Rows

_FETCH_VALUES, _FETCH_BATCHES, _FETCH_PASSES = 2**22, 64, 8
_OPENING = 6
_ROWS_TO_BE_SEEN = 10
"""Idle centres are looked for after this many rows for each cluster."""


@dataclass(frozen=True)
class BatchRules:
    size: int
    passes: int
    patience: int | None


def minibatch(
    problem: Problem, start: Start, rules: BatchRules, progress: Progress
) -> tuple[Clustering, int]:
    """The best of the restarts, and the batches that it took."""

    def attempt(number: int) -> tuple[Clustering, int]:
        key = derive(start.seed, number, "batches")
        sample = (
            problem
            if start.centres is not None
            else problem.sample(3 * max(rules.size, start.k), key)
        )
        first = start.first(sample, number, rules.passes, progress)
        with progress.stage("iterating", rules.passes, number) as advance:
            return _run(problem, first, rules, key, advance)

    return min(map(attempt, range(start.restarts)), key=lambda found: found[0].objective)


def _run(
    problem: Problem, first: Seeding, rules: BatchRules, key: int, on_pass: Callable[[], object]
) -> tuple[Clustering, int]:
    backend, n, k = problem.dataset.backend, problem.weighted_rows, len(first.centres)
    size = min(rules.size, n)
    a_pass, a_look = -(-n // size), -(-_ROWS_TO_BE_SEEN * k // size)
    state = Running.at(problem.geometry, first.centres, backend.xp.zeros(k))
    watch, batches = (
        _Watch(min(1.0, 2 * size / (n + 1)), rules.patience),
        _batches(problem, size, key),
    )
    costs, movements, steps = list[float](), list[float](), 0
    while len(costs) < rules.passes and not watch.stalled:
        before, seen = state.centres, list[float]()
        while len(seen) < a_pass and not watch.stalled:
            rows, steps = next(batches), steps + 1
            state, cost, weight = _absorb(problem, state, rows)
            if steps % a_look == 0:
                state = _reassigned(problem, state, rows, cost / weight, derive(key, steps))
            seen.append(cost * n / size)
            if steps > 1:  # The first batch only tells of the seeds.
                watch.add(cost / weight)
        costs.append(math.fsum(seen) / len(seen))
        movements.append(float(largest_movement(backend, before, state.centres)))
        on_pass()
    reason = "no_improvement" if watch.stalled else "max_iter"
    course = Course(np.array(costs), np.array(movements))
    return conclude(problem, first, reason, course, problem.named(state.centres)), steps


def _absorb(problem: Problem, state: Running, rows: Rows) -> tuple[Running, float, float]:
    """The state after one batch, and the batch's cost and weight before it."""
    backend, points = problem.dataset.backend, problem.geometry.points(state.centres)
    labels, number_format = backend.assign(rows, points), problem.number_format
    zeros = number_format.zeros(len(points), backend.xp)
    totals = backend.accumulate(rows, number_format, zeros, labels)
    weights: Array = rows.weights
    cost = float((backend.paired(rows, points, labels) * weights).sum())
    state = state.after(problem, *backend.averages(number_format, totals), 1.0)
    return state, cost, float(weights.sum())


def _reassigned(
    problem: Problem, state: Running, rows: Rows, mean_cost: float, key: int
) -> Running:
    """With idle centres moved to random rows."""
    if not len(idle := state.idle(problem, lambda: mean_cost)):
        return state
    index, times = problem.dataset.backend.race(rows, None, key, 0, len(idle))
    index = index[times < math.inf]
    # With a little weight, a moved centre has time to find rows before it is judged again.
    weight = 2 * IDLE_WEIGHT * state.weights.max()
    return state.moved(problem, idle[: len(index)], rows.points(index), weight)


def _batches(problem: Problem, size: int, key: int) -> Iterator[Rows]:
    """Rows drawn in proportion to weight, with replacement. All then get the mean weight."""
    dataset, xp, drawn = problem.dataset, problem.dataset.xp, 0
    most = min(_FETCH_VALUES // dataset.width, _FETCH_PASSES * dataset.size) // size
    count = size * max(1, min(most, _FETCH_BATCHES))
    while True:
        luck = uniform(np.uint64(key), xp.arange(drawn, drawn := drawn + count, dtype="uint64"))
        if problem.weights.low[0] == problem.weights.high[0] and not problem.geometry.spherical:
            pick = dataset.run(rows_at, problem.geometry, (luck * dataset.size).astype("int64"))
            weight = float(problem.weights.high[0])
        else:
            pick = dataset.run(sample_rows, problem.geometry, derive(key, drawn), count + 1)
            ends = to_host(pick.standing_for_all(pick.weights)[1]).cumsum()
            pick = pick.take(xp.searchsorted(xp.asarray(ends[:-1]), luck * ends[-1]))
            weight = min(ends[-1] / problem.weighted_rows, problem.weights.high[0])
        rows = Rows(pick.values, xp.full(count, weight), pick.geometry, pick.scales)
        for start in range(0, count, size):
            yield rows.part(slice(start, start + size), same_frame=True)


@dataclass
class _Watch:
    """A moving average of the batches' cost, and how long it has gone without a new low.

    A slow average starts from the highest of a few batches. From one that is low by chance, it
    would only rise, and end the fit at once.
    """

    rate: float
    patience: int | None
    average: float = -math.inf
    lowest: float = math.inf
    waited: int = 0
    seen: int = 0

    def add(self, cost: float) -> None:
        if self.seen < _OPENING and self.seen * self.rate < 1:
            self.average = self.lowest = max(self.average, cost)
        else:
            self.average += self.rate * (cost - self.average)
            self.waited = 0 if self.average < self.lowest else self.waited + 1
            self.lowest = min(self.lowest, self.average)
        self.seen += 1

    @property
    def stalled(self) -> bool:
        return self.patience is not None and self.waited >= self.patience
