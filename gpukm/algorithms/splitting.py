"""Splitting many clusters in two at once, by Lloyd's algorithm with each row kept to a pair."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpukm.algorithms import coreset
from gpukm.algorithms.assignment import Centres, labels_of
from gpukm.algorithms.lloyd import LloydRules, lloyd
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.rule import Rule
from gpukm.algorithms.sampling import Pick
from gpukm.algorithms.scoring import ClusterCosts, cluster_costs
from gpukm.algorithms.seeding import off_the_boundary
from gpukm.arrays import Array, namespace, to_host
from gpukm.backends.counter_rng import arrival_times, derive
from gpukm.backends.fixed_point import FixedPoint
from gpukm.backends.ordering import least_by_label
from gpukm.data import Block, step
from gpukm.data.steps import nothing
from gpukm.records import record

_RETRIES = 3
_CORESET_ROWS, _WORTH_A_CORESET = 256, 8


@record
class Paired(Centres):
    """Rows of the parent's cluster j go to centre `starts[j]` or, if it `splits`, the next."""

    parent: Centres
    starts: Array
    splits: Array
    plan: int
    """A number for the three fields above."""

    def assign(self, block: Block, halt: Array | None = None) -> Array:
        backend, rows = block.backend, block.rows(self.geometry)

        def build() -> tuple[Array, Array]:
            parents = _parents(block, self.parent)
            pairs = backend.xp.where(self.splits, self.starts, -1).astype("int32")
            return self.starts.take(parents), pairs.take(parents)

        starts, pairs = rows.cache.get("pairs", self.plan, build)
        return starts + backend.nearer(rows, self.points_for(block), pairs)

    def totals(self, block: Block, number_format: FixedPoint, halt: Array | None) -> Array:
        """Each first half starts with its parent's rows, so only those of the second are read."""
        xp, rows = block.backend.xp, block.rows(self.geometry)
        known = rows.cache.get("halves' totals", number_format.key, _Tally)
        labels, totals = known.labels, known.totals
        if totals is None or len(totals) != len(self):
            fresh = number_format.zeros(len(self), xp)
            if inherits := totals is not None and len(totals) == len(self.starts):
                fresh[self.starts] = totals
            labels, totals = self.starts.take(labels) if inherits else None, fresh
        new = labels_of(block, self)
        totals = block.backend.accumulate(rows, number_format, totals, new, labels)
        known.labels, known.totals = new, totals
        return totals


@dataclass
class _Tally:
    """Some labels, and their totals."""

    labels: Array | None = None
    totals: Array | None = None


@dataclass
class _WithinPairs(Rule):
    first: Paired
    typical_cost: float

    queues = False

    def apply(self, problem: Problem, centres: Array) -> Centres:
        return replace(self.first, values=centres, number=problem.dataset.fresh_number())

    def spread(self, problem: Problem) -> float:
        # So a split ends when an update gains less than about `tol` of its cost.
        return float(self.typical_cost * problem.dataset.width)


class Halves(NamedTuple):
    """For each cluster that was to be split. One that could not be has infinite costs."""

    centres: Array
    """Of shape (clusters, 2, d)."""
    weights: np.ndarray
    costs: np.ndarray
    number: int | None
    """The number under which blocks may have the labels, if one run split them all."""

    @property
    def split(self) -> np.ndarray:
        found: np.ndarray = np.isfinite(self.costs[:, 0])
        return found


def split(
    problem: Problem,
    parent: Centres,
    before: ClusterCosts,
    chosen: np.ndarray,
    rules: LloydRules,
    runs: int,
    key: int,
) -> Halves:
    """The best of `runs` splits of each cluster in `chosen`, which rises."""
    xp, count = problem.dataset.xp, len(chosen)
    centres = xp.stack([parent.values[xp.asarray(chosen)]] * 2, axis=1)
    best = Halves(centres, np.zeros((count, 2)), np.full((count, 2), np.inf), None)
    hopeful = np.ones(count, bool)
    problem.dataset.run(keep_parents, parent)
    for run in range(runs + _RETRIES):
        if not len(places := np.flatnonzero(hopeful & (~best.split | (run < runs)))):
            break
        seeding = problem, parent, chosen[places], derive(key, run)
        drawn, seeds = (run < runs and _seed_by_coreset(*seeding, before, rules)) or _seed_pairs(
            *seeding
        )
        hopeful[places[~drawn]] = False  # All their rows are one point.
        if len(places := places[drawn]):
            found = _run(problem, parent, before, chosen[places], seeds, rules)
            better = found.costs.sum(axis=1) < best.costs[places].sum(axis=1)
            best.centres[xp.asarray(places[better])] = found.centres[xp.asarray(better)]
            best.weights[places[better]] = found.weights[better]
            best.costs[places[better]] = found.costs[better]
            best = best._replace(number=found.number if better.sum() == count else None)
    return best


def _run(
    problem: Problem,
    parent: Centres,
    before: ClusterCosts,
    chosen: np.ndarray,
    seeds: Array,
    rules: LloydRules,
) -> Halves:
    xp, dataset = problem.dataset.xp, problem.dataset
    splits = _marked(chosen, len(parent))
    starts = (np.arange(len(parent)) + splits.cumsum() - splits).astype("int32")
    halves = starts[chosen][:, None] + np.arange(2)
    values = parent.values[xp.asarray(np.repeat(np.arange(len(parent)), 1 + splits))]
    values[xp.asarray(halves)] = seeds
    plan = parent, xp.asarray(starts), xp.asarray(splits), dataset.fresh_number()
    typical = float((before.costs[chosen] / before.weights[chosen]).sum())
    rule = _WithinPairs(Paired(parent.geometry, values, 0, *plan), typical)
    run = lloyd(problem, values, replace(rules, empty_cluster="keep"), 0, rule=rule)
    after = cluster_costs(dataset, last := rule.apply(problem, run.centres), problem.weights)
    weights = after.weights[halves]
    costs = np.where(weights.all(axis=1)[:, None], after.costs[halves], np.inf)
    return Halves(run.centres[xp.asarray(halves)], weights, costs, last.number)


def _seed_by_coreset(
    problem: Problem,
    parent: Centres,
    chosen: np.ndarray,
    key: int,
    before: ClusterCosts,
    rules: LloydRules,
) -> tuple[np.ndarray, Array] | None:
    """Splits of a coreset of each cluster, if the rows are many. They halve the passes over all."""
    size = _CORESET_ROWS * max(len(chosen), 8)
    if problem.weighted_rows < _WORTH_A_CORESET * size:
        return None
    wanted = _marked(chosen, len(parent))
    local = problem.of_rows(
        *coreset.drawn(problem, parent, wanted / before.costs, wanted / before.weights, size, key)
    )
    parent = replace(parent, number=local.dataset.fresh_number())
    found = split(local, parent, before, chosen, rules, 1, key)
    return (found.split, found.centres) if found.split.all() else None


def _seed_pairs(
    problem: Problem, parent: Centres, chosen: np.ndarray, key: int
) -> tuple[np.ndarray, Array]:
    """k-means++ within each cluster. Returns which have two distinct rows, and their seeds."""
    xp, dataset = problem.dataset.xp, problem.dataset
    wanted, anchors = xp.asarray(_marked(chosen, len(parent))), parent.points.copy()
    first = dataset.run(draw_in_each, parent, wanted, None, derive(key, 0))
    anchors[first.notes[:, 1].astype("int64")] = first.points
    second = dataset.run(draw_in_each, parent, wanted, anchors, derive(key, 1))
    clusters = second.notes[:, 1].astype("int64")
    means = parent.points[clusters]
    seeds = [
        off_the_boundary(problem, points, means) for points in (anchors[clusters], second.points)
    ]
    return _marked(to_host(clusters), len(parent))[chosen], problem.stored(xp.stack(seeds, axis=1))


def _marked(clusters: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(clusters, minlength=count) > 0


def _parents(block: Block, parent: Centres) -> Array:
    cache = block.rows(parent.geometry).cache
    return cache.get("parents", parent.number, lambda: labels_of(block, parent))


def _first_of_each(pick: Pick) -> Pick:
    """Of a Pick whose note is a label, the earliest row of each cluster, by cluster."""
    xp = namespace(pick.ranks)
    pick = pick.take(
        xp.lexsort(xp.stack([pick.numbers.astype("float64"), pick.ranks, pick.notes[:, 1]]))
    )
    return pick.take(xp.flatnonzero(xp.diff(pick.notes[:, 1], prepend=-1.0)))


@step(nothing)
def keep_parents(block: Block, parent: Centres) -> None:
    """Set the labels aside, before those of the halves take their place."""
    _parents(block, parent)


@step(lambda left, right: _first_of_each(left.joined(right)))
def draw_in_each(
    block: Block, parent: Centres, wanted: Array, anchors: Array | None, key: int
) -> Pick:
    """A row of each wanted cluster, in proportion to its weight and any cost from the anchor."""
    backend, rows, labels = block.backend, block.rows(parent.geometry), _parents(block, parent)
    xp = backend.xp
    index = xp.flatnonzero(wanted[labels])
    own = labels[index]
    masses = xp.ones(len(index)) if anchors is None else backend.paired(rows, anchors, own, index)
    if rows.weights is not None:
        masses *= rows.weights[index]
    times = arrival_times(key, index + block.offset, masses)
    least = least_by_label(times, own, len(parent))
    won = xp.flatnonzero((times == least[own]) & (times < xp.inf))
    return _first_of_each(Pick.of(block, rows, len(parent), index[won], times[won], labels))
