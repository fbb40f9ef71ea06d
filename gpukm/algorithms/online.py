"""Centres as running means, which batches of rows are added to (Sculley, WWW 2010).

With a decay a, a cluster of weight n and mean m takes a batch's weight W and mean x as

    n ← a n + W,    m ← (a n m + W x) / (a n + W).
"""

from dataclasses import dataclass

import numpy as np

from gpukm.algorithms.assignment import Centres
from gpukm.algorithms.empty_clusters import pick_outsiders
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.seeding import off_the_boundary
from gpukm.arrays import Array, to_host
from gpukm.divergences.geometry import Geometry

_FORGOTTEN = 0.01
"""A cluster is dead once all its rows together count for less than this share of one new row."""


@dataclass
class Running:
    """`means` are of the lifted rows, in float64, so that no update is too small to count."""

    centres: Array
    means: Array
    weights: Array

    @classmethod
    def at(cls, geometry: Geometry, centres: Array, weights: Array) -> "Running":
        return cls(centres, geometry.lift(geometry.points(centres)), weights)

    def after(self, problem: Problem, totals: Array, decay: float) -> "Running":
        """With a batch's totals added."""
        xp = problem.dataset.xp
        added, averages = problem.dataset.backend.averages(problem.number_format, totals)
        weights, took = decay * self.weights + added, (added > 0)[:, None]
        share = (added / weights)[:, None]
        means = xp.where(took, (1 - share) * self.means + share * averages, self.means)
        centres = problem.stored(problem.geometry.unlift(means))
        if problem.geometry.spherical:
            took = took & (means != 0).any(axis=1)[:, None]
        return Running(xp.where(took, centres, self.centres), means, weights)

    def revived(self, problem: Problem, assigned: Centres, row_weight: float) -> "Running":
        """With each dead cluster moved to one of the rows that were farthest from their centres."""
        xp = problem.dataset.xp
        if not len(dead := xp.flatnonzero(self.weights <= _FORGOTTEN * row_weight)):
            return self
        pick = problem.dataset.run(pick_outsiders, assigned, 2 * len(dead), None)
        _, distinct = np.unique(to_host(pick.points), axis=0, return_index=True)
        points = pick.points[xp.asarray(np.sort(distinct)[: len(dead)])]
        return self.moved(problem, dead[: len(points)], points, 0.0)

    def moved(self, problem: Problem, clusters: Array, points: Array, weight: Array) -> "Running":
        """With some clusters started again at `points`."""
        new = Running.at(
            problem.geometry, problem.stored(off_the_boundary(problem, points)), weight
        )
        centres, means, weights = self.centres.copy(), self.means.copy(), self.weights.copy()
        centres[clusters], means[clusters], weights[clusters] = new.centres, new.means, weight
        return Running(centres, means, weights)
