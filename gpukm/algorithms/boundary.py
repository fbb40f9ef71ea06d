"""Keeping seeds off the ends of a logarithmic domain."""

from dataclasses import dataclass

from gpukm.algorithms.problem import Problem
from gpukm.arrays import Array

MEAN_SHARE = 0.25


def off_the_boundary(problem: Problem, points: Array, means: Array | None = None) -> Array:
    """Blend each point that touches an end of a logarithmic domain with its mean, or the data's.

    A centre with a zero repels every row that has none there. Other points are left alone, as a
    blend would lift the seeds of quiet rows by orders of magnitude.
    """
    if not problem.geometry.divergence.logarithmic:
        return points
    if not (touches := problem.geometry.on_boundary(points)).any():
        return points
    means = problem.under_mean_rule.overall.means if means is None else means
    return problem.dataset.xp.where(touches, points + MEAN_SHARE * (means - points), points)


@dataclass(frozen=True)
class Inland:
    """`off_the_boundary` for one problem, in a form that a kernel can follow too."""

    problem: Problem

    def __call__(self, points: Array) -> Array:
        return off_the_boundary(self.problem, points)

    @property
    def means(self) -> Array | None:
        """What points are blended with, if they ever are."""
        if not self.problem.geometry.divergence.logarithmic:
            return None
        return self.problem.under_mean_rule.overall.means
