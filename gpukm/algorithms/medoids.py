"""k-medoids on a Dataset: swaps among all its rows, or among samples of them.

Samples are as in CLARA (Kaufman and Rousseeuw, 1986): each starts from the best medoids so far, and
is judged on all rows. In many dimensions a sample seldom holds a cluster's most central row, so
each medoid then moves to the row that is nearest its cluster's mean, wherever that costs less.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpukm.algorithms.assignment import Centres, labels_of
from gpukm.algorithms.held import Held, hold, table_of
from gpukm.algorithms.history import Course, largest_movement
from gpukm.algorithms.pam import Swapped, faster_pam
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.progress import Progress
from gpukm.algorithms.sampling import rows_at
from gpukm.algorithms.scoring import ClusterCosts, cluster_costs
from gpukm.algorithms.table_seeding import seed_rows
from gpukm.algorithms.tabled import Relabelled, Tabled
from gpukm.arrays import Array, converted, namespace, to_host
from gpukm.backends.counter_rng import derive
from gpukm.backends.csr import dense, stack
from gpukm.backends.curves import LINE, ROOT, Curve
from gpukm.backends.ordering import least_by_label
from gpukm.backends.rows import Rows
from gpukm.data import Block, step
from gpukm.records import record

_MOST_ROWS_IN_FLOAT64 = 2048
_FLOAT32_RANGE = 1e-20, 1e20
_CENTRING_ROUNDS, _WORTH_A_ROUND = 8, 1e-4
_NO_ROW = 2**62


@record
class Rooted(Centres):
    """Centres under squared Euclidean, whose costs are the distances."""

    def costs(self, block: Block) -> Array:
        return self.geometry.distance(super().costs(block))

    def nearest(self, block: Block, m: int) -> tuple[Array, Array]:
        labels, costs = super().nearest(block, m)
        return labels, self.geometry.distance(costs)


@record
class RootedWithin(Relabelled, Rooted):
    """Those costs, under the labels of another rule."""


@record
class Columns(Tabled):
    """Medoids for rows that are distances: a row's cost is its value in a medoid's column."""

    numbers: Array

    def reader(self, block: Block) -> Callable[[slice], Array]:
        return lambda span: converted(block.values[span][:, self.numbers], "float64")


def medoid_rule(nearest: Centres, metric: str, numbers: Array) -> Centres:
    common = nearest.geometry, nearest.values, nearest.number
    if metric == "precomputed":
        return Columns(*common, numbers)
    return Rooted(*common) if metric == "euclidean" else nearest


class Found(NamedTuple):
    numbers: np.ndarray
    centres: Centres
    costs: ClusterCosts


@dataclass
class MedoidSearch:
    """`metric` is `euclidean`, `precomputed`, or anything else for the geometry's own costs."""

    problem: Problem
    metric: str
    k: int
    init: str | Array
    passes: int
    progress: Progress

    def among_all(self, restarts: int, seed: int) -> tuple[Found, str, Course]:
        held = hold(self.problem, self.problem.weighted_rows, 0)
        table, unit = self._table(held)
        runs = (
            self._swap(held, table, self._first(held, table, derive(seed, run)), run)
            for run in range(restarts)
        )
        best = min(runs, key=lambda run: run.cost)
        course = Course(best.course.costs * unit, best.course.movements * unit)
        return self._judged(held.numbers[best.medoids]), best.stop_reason, course

    def among_samples(
        self, size: int, samples: int, run: int, seed: int
    ) -> tuple[Found, str, Course]:
        best: Found | None = None
        costs, movements, reason = [], [], "no_swap_gains"
        for number in range(samples):
            held = hold(self.problem, size, key := derive(seed, run, number))
            held = held if best is None else self._with_medoids(held, best.numbers)
            table, _ = self._table(held)
            if best is None:
                first = self._first(held, table, key)
            else:
                first = held.numbers.searchsorted(best.numbers)
            swapped = self._swap(held, table, first, run)
            del table
            reason = "max_iter" if swapped.stop_reason == "max_iter" else reason
            found = self._centred(self._judged(held.numbers[swapped.medoids]))
            before = best or found
            best = found if found.costs.total < before.costs.total else before
            costs.append(best.costs.total)
            moved = largest_movement(held.backend, before.centres.values, best.centres.values)
            movements.append(float(moved))
        assert best is not None
        return best, reason, Course(np.array(costs), np.array(movements))

    def _swap(self, held: Held, table: Array, first: np.ndarray, run: int) -> Swapped:
        with self.progress.stage("swapping", self.passes, run) as advance:
            return faster_pam(held.backend, table, held.weights, first, self.passes, advance)

    def _table(self, held: Held) -> tuple[Array, float]:
        """The rows' distances from each other, and what 1 in it stands for."""
        if self.metric == "precomputed":
            table = held.among_themselves(entry_type(self.problem, self.metric, 0), True)
            _refuse_similarities(table)
            return table, 1.0
        dtype = entry_type(self.problem, self.metric, len(held))
        typical = float(to_host(held.backend.paired(held.rows, held.rows.points(slice(1)))).max())
        low, high = _FLOAT32_RANGE
        unit = 1.0 if low < typical < high or not typical else 4.0 ** (math.frexp(typical)[1] // 2)
        rooted = self.metric == "euclidean"
        curve = Curve(ROOT, 2 / unit) if rooted else Curve(LINE, 1 / unit)
        table = table_of(held.backend, held.rows, held.rows, curve, dtype)
        if held.geometry.divergence.logarithmic or held.geometry.can_outgrow_scores:
            # A cost beyond the type's range need only lose to every other.
            held.backend.xp.minimum(table, np.finfo(dtype).max / 2**64, out=table)
        return table, math.sqrt(unit) if rooted else unit

    def _first(self, held: Held, table: Array, key: int) -> np.ndarray:
        xp = held.backend.xp
        if isinstance(self.init, str):

            def costs_from(places: np.ndarray) -> np.ndarray:
                return to_host(table[xp.asarray(places)]).astype("float64")

            return seed_rows(costs_from, held.weights, self.k, self.init, key)
        if self.metric == "precomputed":
            costs = to_host(self.init)[:, held.numbers].astype("float64")
        else:
            given = Rows(held.geometry.points(self.init))
            costs = to_host(table_of(held.backend, held.rows, given, Curve(), "float64"))
        places = np.empty(self.k, np.int64)
        for j in range(self.k):  # The row that is nearest to each given centre, and still free.
            places[j] = costs[j].argmin()
            costs[:, places[j]] = np.inf
        return places

    def _with_medoids(self, held: Held, numbers: np.ndarray) -> Held:
        """Medoids that were not drawn join as candidates, and have no weight."""
        if not len(absent := np.setdiff1d(numbers, held.numbers)):
            return held
        pick = self.problem.dataset.run(rows_at, held.geometry, held.backend.xp.asarray(absent))
        both = replace(
            held,
            values=stack([held.values, pick.values]),
            weights=np.append(held.weights, np.zeros(len(absent))),
            numbers=np.append(held.numbers, absent),
        )
        return both.take(both.numbers.argsort())

    def _rule(self, numbers: np.ndarray) -> Centres:
        problem, index = self.problem, self.problem.dataset.xp.asarray(numbers)
        pick = problem.dataset.run(rows_at, problem.geometry, index)
        unchanged = problem.geometry.spherical and problem.geometry.transform is None
        values = converted(dense(pick.values) if unchanged else pick.points, problem.dtype)
        return medoid_rule(problem.named(values), self.metric, index)

    def _judged(self, numbers: np.ndarray) -> Found:
        rule = self._rule(numbers)
        return Found(numbers, rule, cluster_costs(self.problem.dataset, rule, self.problem.weights))

    def _centred(self, found: Found) -> Found:
        problem, dataset = self.problem, self.problem.dataset
        within = RootedWithin if self.metric == "euclidean" else Relabelled
        for _ in range(0 if self.metric == "precomputed" else _CENTRING_ROUNDS):
            means = problem.geometry.points(problem.update(found.centres).centres)
            central = to_host(dataset.run(most_central, found.centres, means)[1])
            central = np.where(central == _NO_ROW, found.numbers, central)
            trial = self._rule(central)
            trial = within(trial.geometry, trial.values, trial.number, found.centres)
            gains = found.costs.costs - cluster_costs(dataset, trial, problem.weights).costs
            if not (gains > 0).any():
                break
            before, found = found, self._judged(np.where(gains > 0, central, found.numbers))
            if found.costs.total > (1 - _WORTH_A_ROUND) * before.costs.total:
                break
        return found


def entry_type(problem: Problem, metric: str, rows: int) -> str:
    """The type of a table of distances. It only chooses the medoids: costs are in float64."""
    if metric == "precomputed":
        return str(problem.dtype.name)
    return "float64" if rows <= _MOST_ROWS_IN_FLOAT64 else "float32"


def _refuse_similarities(table: Array) -> None:
    each = namespace(table).arange(len(table))
    own = table[each, each]
    if own.min() > 0 and (own > table.mean(axis=0)).all() and (own > table.min(axis=0)).all():
        raise ValueError(
            "With metric='precomputed', X must hold distances, but every row is further from "
            "itself than from the others. For similarities use KernelKMeans or SpectralClustering."
        )


def _more_central(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, ...]:
    wins = (left[0] < right[0]) | ((left[0] == right[0]) & (left[1] < right[1]))
    return tuple(namespace(wins).where(wins, *pair) for pair in zip(left, right, strict=True))


@step(_more_central)
def most_central(block: Block, centres: Centres, means: Array) -> tuple[Array, Array]:
    """For each cluster, the least cost of one of its rows from its mean, and the first such row."""
    xp, rows, labels = block.backend.xp, block.rows(centres.geometry), labels_of(block, centres)
    costs = block.backend.paired(rows, means, labels)
    if rows.weights is not None:
        costs = xp.where(rows.weights > 0, costs, xp.inf)
    least = least_by_label(costs, labels, len(means))
    numbers = xp.full(len(means), _NO_ROW, dtype="int64")
    winners = xp.flatnonzero((costs == least[labels]) & (costs < xp.inf))
    xp.minimum.at(numbers, labels[winners], winners + block.offset)
    return least, numbers
