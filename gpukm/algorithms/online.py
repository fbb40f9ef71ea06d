"""Centres as running means, which batches of rows are added to (Sculley, WWW 2010).

With a decay a, a cluster of weight n and mean m takes a batch's weight W and mean x as

    n ← a n + W,    m ← (a n m + W x) / (a n + W).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpukm.algorithms.assignment import Centres
from gpukm.algorithms.empty_clusters import pick_outsiders
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.scoring import cluster_costs
from gpukm.algorithms.seeding import off_the_boundary
from gpukm.arrays import Array, namespace, to_host
from gpukm.backends.rows import Rows
from gpukm.divergences.geometry import Geometry

_FORGOTTEN = 0.01
"""A cluster is dead once all its rows together count for less than this share of one new row."""
IDLE_WEIGHT, _IDLE_GAIN = 0.01, 0.1


@dataclass
class Running:
    """`means` are of the lifted rows, in float64, so that no update is too small to count."""

    centres: Array
    means: Array
    weights: Array

    @classmethod
    def at(cls, geometry: Geometry, centres: Array, weights: Array) -> "Running":
        return cls(centres, geometry.lift(geometry.points(centres)), weights)

    def after(self, problem: Problem, added: Array, averages: Array, decay: float) -> "Running":
        """With a batch added, given as each cluster's weight and mean lift."""
        xp, weights = problem.dataset.xp, decay * self.weights + added
        share, kept = (added / weights)[:, None], xp.flatnonzero(added == 0)
        means = (1 - share) * self.means
        means += share * averages
        means[kept] = self.means[kept]
        centres = problem.stored(problem.geometry.unlift(means))
        if problem.geometry.spherical:
            kept = xp.flatnonzero((added == 0) | (means == 0).all(axis=1))
        centres[kept] = self.centres[kept]
        return Running(centres, means, weights)

    def revived(self, problem: Problem, assigned: Centres, row_weight: float) -> "Running":
        """With each dead cluster moved to one of the rows that were farthest from their centres."""
        xp = problem.dataset.xp
        if not len(dead := xp.flatnonzero(self.weights <= _FORGOTTEN * row_weight)):
            return self
        pick = problem.dataset.run(pick_outsiders, assigned, 2 * len(dead), None)
        points = _distinct(pick.points)[: len(dead)]
        return self.moved(problem, dead[: len(points)], points, 0.0)

    def idle(self, problem: Problem, mean_cost: Callable[[], float]) -> Array:
        """The clusters that take few rows, and save them little.

        scikit-learn looks at the first alone, and so gives up a small cluster however far off.
        """
        backend, geometry, weights = problem.dataset.backend, problem.geometry, self.weights
        if not len(light := backend.xp.flatnonzero(weights < IDLE_WEIGHT * weights.max())):
            return light
        points = geometry.points(self.centres)
        own = Rows(points[light], None, replace(geometry, transform=None))
        gaps = backend.nearest(own, points, 2)[1][:, 1]
        return light[weights[light] * gaps < _IDLE_GAIN * mean_cost() * weights.mean()]

    def employed(self, problem: Problem, assigned: Centres, key: int) -> "Running":
        """With each idle cluster moved, weight and all, to a random row."""

        def mean_cost() -> float:
            return cluster_costs(problem.dataset, assigned, problem.weights).mean

        if not len(idle := self.idle(problem, mean_cost)):
            return self
        points = _distinct(problem.dataset.run(pick_outsiders, assigned, len(idle), key).points)
        return self.moved(problem, idle := idle[: len(points)], points, self.weights[idle])

    def moved(self, problem: Problem, clusters: Array, points: Array, weight: Array) -> "Running":
        """With some clusters started again at `points`."""
        new = Running.at(
            problem.geometry, problem.stored(off_the_boundary(problem, points)), weight
        )
        centres, means, weights = self.centres.copy(), self.means.copy(), self.weights.copy()
        centres[clusters], means[clusters], weights[clusters] = new.centres, new.means, weight
        return Running(centres, means, weights)


def _distinct(points: Array) -> Array:
    rows = [*enumerate(to_host(points) + 0.0)]  # Adding zero makes -0 into 0.
    firsts = {row.tobytes(): place for place, row in reversed(rows)}
    return points[namespace(points).asarray(np.array(sorted(firsts.values()), "int64"))]
