"""Breathing k-means (Fritzke, 2020): moving centres from where they help least to where costs are.

A breath splits the dearest clusters, lets the centres settle, takes as many away again, and lets
them settle. It is kept if the cost has fallen, and otherwise the next is half as deep.

The paper takes away centres by a pass that finds each row's second nearest. Here neighbours are
merged, at a price that follows from their totals alone (Ward's, under squared Euclidean).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpukm.algorithms.assignment import Centres
from gpukm.algorithms.hartigan import best_partition
from gpukm.algorithms.lloyd import LloydRules, lloyd
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.rule import Rule
from gpukm.algorithms.scoring import ClusterCosts, cluster_costs
from gpukm.algorithms.splitting import draw_in_each
from gpukm.arrays import Array, to_host
from gpukm.backends.counter_rng import derive
from gpukm.backends.rows import Rows

MOST_BREATHS = 200
_LEAST_DEPTH, _CLUSTERS_A_SPLIT = 5, 2
_PROGRESS = 1e-4
"""A breath that gains less than this share of the cost counts as a failure, though it is kept."""
_IN, _OUT = LloydRules(max_iter=12, tol=2e-5), LloydRules(max_iter=30, tol=2e-5)
_STRIDE = 1 / 32
"""A new centre starts this far from an old one towards a row, so that the two share its rows."""
_NEIGHBOURS = 3
_HARTIGAN_TOL = 1e-3


class _Held(NamedTuple):
    centres: Centres
    costs: ClusterCosts


@dataclass
class _Briefly(Rule):
    """A run ends when an update gains about `tol` of this cost, however far apart the rows are."""

    costs: ClusterCosts

    def spread(self, problem: Problem) -> float:
        a_cluster = float(self.costs.weights.mean())
        return self.costs.total / a_cluster * problem.dataset.width


def breathe(
    problem: Problem, centres: Array, key: int, by_hartigan: bool, on_breath: Callable[[], object]
) -> Array:
    """As many centres, at no higher cost. They settle by Lloyd's algorithm, or `by_hartigan`."""
    k, best = len(centres), _held(problem, centres)

    def settle(centres: Array, rules: LloydRules, key: int) -> Array:
        if not by_hartigan:
            return lloyd(problem, centres, rules, key, rule=_Briefly(best.costs)).centres
        start, limits = [(key, problem.named(centres))], (rules.max_iter, _HARTIGAN_TOL)
        return best_partition(problem, len(centres), start, *limits, lambda: None).update().centres

    depth = min(k, max(_LEAST_DEPTH, k // _CLUSTERS_A_SPLIT))
    for breath in range(MOST_BREATHS):
        if not depth or not best.costs.total:
            break
        grown, parents = _with_splits(problem, best, depth, turn := derive(key, breath))
        shrunk, homes = _merged(problem, settle(grown, _IN, turn), k)
        # If the merges only undid the splits, they would undo a few of the same too.
        undone = bool((homes[parents] == homes[k:]).all())
        found = _held(problem, shrunk if undone else settle(shrunk, _OUT, derive(turn, "out")))
        if not found.costs.total < (1 - _PROGRESS) * best.costs.total:
            depth = 0 if undone else depth // 2
        best = found if found.costs.total < best.costs.total else best
        on_breath()
    return best.centres.values


def _held(problem: Problem, centres: Array) -> _Held:
    named = problem.named(centres)
    return _Held(named, cluster_costs(problem.dataset, named, problem.weights))


def _with_splits(problem: Problem, held: _Held, count: int, key: int) -> tuple[Array, np.ndarray]:
    """The centres with one more for each of the `count` dearest clusters, and those clusters."""
    xp, points = problem.dataset.xp, held.centres.points
    wanted = np.zeros(len(points), bool)
    wanted[np.argsort(-held.costs.costs, kind="stable")[:count]] = True
    pick = problem.dataset.run(draw_in_each, held.centres, xp.asarray(wanted), points, key)
    parents = pick.notes[:, 1].astype("int64")
    new = problem.stored(points[parents] + _STRIDE * (pick.points - points[parents]))
    return xp.concatenate([held.centres.values, new]), to_host(parents)


def _merged(problem: Problem, centres: Array, k: int) -> tuple[Array, np.ndarray]:
    """k centres from the merges that cost least, and for each of `centres`, the one it is in."""
    update, homes = problem.update(problem.named(centres)), np.arange(len(centres))
    clusters = _Clusters(
        problem, update.totals.copy(), update.weights.copy(), update.centres.copy()
    )
    while (count := len(clusters.centres)) > k:
        # Half at a time, since a merged cluster may be the cheapest to merge again.
        kept, gone = clusters.cheapest_pairs(-((k - count) // 2))
        left = np.delete(places := np.arange(count), gone)
        clusters = clusters.after(*map(problem.dataset.xp.asarray, (kept, gone, left)))
        places[gone] = kept
        homes = left.searchsorted(places[homes])
    return clusters.centres, homes


@dataclass
class _Clusters:
    problem: Problem
    totals: Array
    weights: Array
    centres: Array

    def cheapest_pairs(self, most: int) -> np.ndarray:
        """Up to `most` pairs of neighbours, as two rows. No cluster is in two of them."""
        backend, geometry = self.problem.dataset.backend, self.problem.geometry
        points, xp = geometry.points(self.centres), backend.xp
        rows, m = (
            Rows(points, None, replace(geometry, transform=None)),
            min(len(points), 1 + _NEIGHBOURS),
        )
        second = backend.nearest(rows, points, m)[0].ravel().astype("int64")
        first = xp.arange(len(second)) // m
        prices = xp.empty(len(first))
        for span in backend.spans(len(first), self.totals[0].size):
            joint = geometry.points(self._joint(first[span], second[span]))
            prices[span] = sum(
                self.weights[side] * geometry.cost(points[side], joint)
                for side in (first[span], second[span])
            )
        order = np.argsort(to_host(prices), kind="stable")
        pairs, taken = list[list[int]](), set[int]()
        for pair in zip(
            to_host(first)[order].tolist(), to_host(second)[order].tolist(), strict=True
        ):
            if pair[0] != pair[1] and taken.isdisjoint(pair) and len(pairs) < most:
                pairs.append(sorted(pair))
                taken.update(pair)
        return np.array(pairs).T

    def _joint(self, first: Array, second: Array) -> Array:
        """The centre of each pair. Medians cannot be merged, so the heavier one's stands for it."""
        xp = self.problem.dataset.xp
        heavier = self.centres[xp.where(self.weights[first] < self.weights[second], second, first)]
        if self.problem.geometry.manhattan:
            return heavier
        return self.problem.update_from(self.totals[first] + self.totals[second], heavier).centres

    def after(self, kept: Array, gone: Array, left: Array) -> "_Clusters":
        """Those `left` once each cluster of `gone` has joined its partner. This one is spoilt."""
        self.centres[kept] = self._joint(kept, gone)
        self.totals[kept] += self.totals[gone]
        self.weights[kept] += self.weights[gone]
        return _Clusters(self.problem, self.totals[left], self.weights[left], self.centres[left])
