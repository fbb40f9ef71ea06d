"""Moving each centre towards the barycentre of its series.

Each cost is concave in the squared distances of its cells, so holding the alignments fixed gives a
bound on it. The bound is least when each step of the centre is the mean of what is aligned with it.
Under DTW that is DBA (Petitjean, Ketterlin and Gançarski, 2011); under soft-DTW it is an EM step.
GAK's normalisation adds the gradient of a centre's cost under itself, which has no such bound.

Steps carry Nesterov's momentum. One that does not lower its cluster's cost is taken back, and the
momentum starts afresh; under GAK, a plain step that fails is halved. So no cost rises.
"""

from typing import NamedTuple

import numpy as np

from gpukm.algorithms.assignment import Centres, labels_of
from gpukm.algorithms.problem import Problem, Update
from gpukm.algorithms.rule import Rule
from gpukm.algorithms.scoring import cluster_costs
from gpukm.algorithms.series.centres import in_lockstep, spans_of
from gpukm.algorithms.series.problem import SeriesProblem
from gpukm.algorithms.series.seeding import refilled
from gpukm.arrays import Array, to_host
from gpukm.backends.fixed_point import FixedPoint
from gpukm.backends.rows import Rows
from gpukm.backends.series import Pairs, Series
from gpukm.data import Block, step
from gpukm.divergences.elastic import Elastic

_NEARLY_SETTLED = 0.01


def _respaced(centres: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """The centres on a clock that gives each step as much of the series as any other."""
    respaced = centres.copy()
    for centre, mass in zip(respaced, masses, strict=True):
        if mass.all():
            times = mass.cumsum() - mass / 2
            even = np.linspace(times[0], times[-1], len(times))
            centre[:] = np.column_stack([np.interp(even, times, channel) for channel in centre.T])
    return respaced


def _smoothed(centres: np.ndarray, masses: np.ndarray) -> np.ndarray:
    edged = np.pad(centres, ((0, 0), (1, 1), (0, 0)), "edge")
    return np.asarray((edged[:, :-2] + 2 * centres + edged[:, 2:]) / 4)


_KICKS = _respaced, _smoothed
"""Ways out of a local minimum. No descent moves a step to another part of the shape, or undoes a
spike that has drawn some of the series to itself."""


class _Position(NamedTuple):
    """Centres on the host, the weighted costs of their clusters, and where a plain step leads."""

    centres: np.ndarray
    costs: np.ndarray
    targets: np.ndarray
    masses: np.ndarray
    """The weight that is aligned with each step."""

    def where(self, chosen: np.ndarray, other: "_Position") -> "_Position":
        return _Position(*(np.where(chosen, a.T, b.T).T for a, b in zip(self, other, strict=True)))


class Barycentres(Rule):
    """A descent makes up to `passes` alignments of each series, and fewer once they gain little.

    With `refine`, the first update that gains little also descends from each of `_KICKS`.
    """

    queues = False

    def __init__(self, problem: SeriesProblem, passes: int, tol: float, refine: bool) -> None:
        self.problem, self.passes, self.tol = problem, passes, tol
        self._kicks, self._cost = _KICKS if refine else (), np.nan

    def update(self, problem: Problem, centres: Centres, halt: Array | None) -> Update:
        costs, xp = cluster_costs(problem.dataset, centres, problem.weights), problem.dataset.xp
        self._cost, first = costs.total, self._position(centres, to_host(centres.values))
        best = self._descend(centres, first)
        if (first.costs - best.costs).sum() < max(_NEARLY_SETTLED, self.tol) * abs(self._cost):
            for kick in self._kicks:
                shape = len(centres), -1, self.problem.geometry.channels
                kicked = kick(best.centres.reshape(shape), best.masses).reshape(len(centres), -1)
                other = self._descend(centres, self._position(centres, kicked))
                best = other.where(other.costs < best.costs, best)
            self._kicks = ()
        # The mean of equal series can miss them by a rounding, so a cost of 0 is left alone.
        onward = (best.costs != 0) & (not self.problem.geometry.normalised)
        moved = xp.asarray(np.where(onward[:, None], best.targets, best.centres))
        return Update(None, xp.asarray(costs.weights), moved, problem.stored(moved))

    def _descend(self, labelling: Centres, best: _Position) -> _Position:
        """Where there is a bound, the last step is left to the caller: it needs no check."""
        k, bounded = len(labelling), not self.problem.geometry.normalised
        strides, momentum = np.ones((k, 1)), np.zeros_like(best.targets)
        for _ in range(self.passes - bounded):
            steps = strides * (best.targets - best.centres) + momentum
            trial = self._position(labelling, best.centres + steps)
            gains = best.costs - trial.costs
            overshot = (gains < 0) & ~momentum.any(axis=1)
            momentum = np.where(gains[:, None] > 0, trial.targets - best.targets, 0.0)
            best = trial.where(gains > 0, best)
            if ((abs(gains) <= self.tol * abs(self._cost) / k) | (overshot & bounded)).all():
                break
            strides[overshot & (not bounded)] /= 2
        return best

    def refill(self, problem: Problem, centres: Centres, update: Update, key: int | None) -> Array:
        return refilled(self.problem, update.centres, update.weights, key)

    def cost(self, problem: Problem, centres: Centres) -> float:
        return self._cost

    def _position(self, labelling: Centres, centres: np.ndarray) -> _Position:
        problem, geometry, k = self.problem, self.problem.geometry, len(centres)
        dataset, centres = problem.dataset, centres.astype(problem.dtype)
        values = dataset.xp.asarray(centres)
        formats = (
            problem.alignment_format(centres.shape[1] // geometry.channels),
            problem.cost_format(centres),
        )
        totals = dataset.run(alignment_totals, geometry, labelling, values, *formats)
        aligned, costs = (to_host(f.sums(t)) for f, t in zip(formats, totals, strict=True))
        (costs, weights), aligned = costs.T, aligned[:, :-1].reshape(k, -1, geometry.channels + 1)
        sums, masses = aligned[..., :-1], aligned[..., -1:]
        if geometry.normalised:
            series, numbers = Series.of(values, geometry), dataset.xp.arange(k)
            own = dataset.backend.alignments(Pairs(series, series, numbers, numbers), geometry)
            own = to_host(own) * weights[:, None]
            costs, own = costs - own[:, -1] / 2, own[:, :-1].reshape(aligned.shape)
            sums = sums + own[..., -1:] * centres.reshape(sums.shape) - own[..., :-1]
        targets = np.where(weights[:, None] > 0, (sums / masses).reshape(k, -1), centres)
        return _Position(centres, costs, targets, masses[..., 0])


@step(lambda left, right: (left[0] + right[0], left[1] + right[1]))
def alignment_totals(
    block: Block,
    geometry: Elastic,
    labelling: Centres,
    values: Array,
    sums_format: FixedPoint,
    cost_format: FixedPoint,
) -> tuple[Array, Array]:
    """Each cluster's fixed-point totals of its alignments with `values`, and of their costs."""
    backend, labels, centres = (
        block.backend,
        labels_of(block, labelling),
        Series.of(values, geometry),
    )
    sums, costs = (each.zeros(len(values), backend.xp) for each in (sums_format, cost_format))
    # A tile's alignments are as wide as the centres, which can be longer than its series.
    for span in spans_of(block, values.shape[1] // 4):
        series = Series.of(block.values[span], geometry)
        order = in_lockstep(backend, series)
        own, weights = (
            labels[span][order],
            None if block.weights is None else block.weights[span][order],
        )
        found = backend.alignments(Pairs(centres, series, own.astype("int64"), order), geometry)
        sums = backend.accumulate(Rows(found[:, :-1], weights), sums_format, sums, own)
        costs = backend.accumulate(Rows(found[:, -1:], weights), cost_format, costs, own)
    return sums, costs
