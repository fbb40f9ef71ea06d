"""ISODATA (Ball and Hall, 1965): k-means that discards, splits and merges clusters.

Sizes count rows. Deviations and gaps are Euclidean, among the transformed rows, whatever the
divergence that assigns them.
"""

import math
from dataclasses import dataclass, replace
from operator import add

import numpy as np

from gpukm.algorithms import survey
from gpukm.algorithms.assignment import Centres, labels_of
from gpukm.algorithms.kmeans import Clustering, Start, improve, kmeans
from gpukm.algorithms.lloyd import LloydRules
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.progress import Progress
from gpukm.algorithms.scoring import cluster_sizes
from gpukm.algorithms.xmeans import xmeans
from gpukm.arrays import Array, to_host
from gpukm.backends.counter_rng import derive
from gpukm.backends.fixed_point import Extent, FixedPoint
from gpukm.backends.rows import Rows
from gpukm.data import Block, step

_PILOT_K, _PILOT_PATIENCE = 30, 8
_LOOSENING = 1.15
_MOST_ROUNDS = 200


@dataclass(frozen=True)
class Thresholds:
    min_size: int
    max_std: float
    min_distance: float
    max_merges: int


@dataclass
class _Shape:
    """A clustering, with what the thresholds are about."""

    found: Clustering
    sizes: np.ndarray
    deviations: np.ndarray
    neighbours: np.ndarray
    gaps: np.ndarray

    def small(self, limits: Thresholds) -> np.ndarray:
        """The largest cluster always stays."""
        small = np.flatnonzero((self.sizes < limits.min_size) | (self.found.costs.weights == 0))
        return small[small != self.sizes.argmax()]

    def wide(self, limits: Thresholds) -> np.ndarray:
        divisible = self.sizes >= 2 * limits.min_size
        return np.flatnonzero((self.deviations.max(axis=1) > limits.max_std) & divisible)

    def close(self, limits: Thresholds) -> np.ndarray:
        """The closest first."""
        order = self.gaps.argsort(kind="stable")
        return order[self.gaps[order] < limits.min_distance]

    def faults(self, limits: Thresholds) -> int:
        return len(self.small(limits)) + len(self.wide(limits)) + len(self.close(limits))


def isodata(
    problem: Problem,
    start: Start,
    rules: LloydRules,
    given: tuple[int, float | None, float | None, int],
    progress: Progress,
) -> tuple[Clustering, Thresholds, bool]:
    """The clustering, the thresholds that it ended under, and whether it meets them.

    `given` has the fields of `Thresholds`. One that is None comes from a pilot fit, and gives way
    whenever splits and merges go round in a circle.
    """
    ruler = _Ruler(problem)
    limits = _thresholds(problem, start, rules, given, ruler)
    shape = best = ruler.measure(kmeans(problem, start, rules, Progress()))
    seen = set[tuple[int, ...]]()
    with progress.stage("splitting and merging", _MOST_ROUNDS, 0) as advance:
        for turn in range(_MOST_ROUNDS):
            advance()
            if (state := (turn % 2, *sorted(shape.sizes))) in seen:
                if (looser := _loosened(limits, given)) == limits:
                    break
                limits, seen = looser, set()
            seen.add(state)
            best = min(shape, best, key=lambda each: each.faults(limits))
            if not best.faults(limits):
                break
            first = shape.found.seeding._replace(centres=_changed(problem, shape, limits, turn))
            shape = ruler.measure(improve(problem, first, rules, derive(start.seed, "round", turn)))
    return best.found, limits, not best.faults(limits)


def _thresholds(
    problem: Problem,
    start: Start,
    rules: LloydRules,
    given: tuple[int, float | None, float | None, int],
    ruler: "_Ruler",
) -> Thresholds:
    min_size, max_std, min_distance, max_merges = given
    if max_std is None or min_distance is None:
        one, most = Start(1, "k-means++", 1, 1, derive(start.seed, "pilot")), max(_PILOT_K, start.k)
        pilot = ruler.measure(
            xmeans(problem, one, most, "bic", rules, Progress(), _PILOT_PATIENCE)[0]
        )
        widest, closest = float(pilot.deviations.max()), float(pilot.gaps.min())
        if min_distance is None:
            # A lone cluster has no gap, and its parts would be closer than four deviations.
            min_distance = 0.9 * (4 * widest if math.isinf(closest) else closest)
            min_distance *= min(1.0, max_std / widest) if max_std and widest else 1.0
        max_std = 1.1 * widest if max_std is None else max_std
    return Thresholds(min_size, max_std, min_distance, max_merges)


def _loosened(limits: Thresholds, given: tuple[int, float | None, float | None, int]) -> Thresholds:
    if given[1] is None:
        limits = replace(limits, max_std=limits.max_std * _LOOSENING)
    if given[2] is None:
        limits = replace(limits, min_distance=limits.min_distance / _LOOSENING)
    return limits


def _changed(problem: Problem, shape: _Shape, limits: Thresholds, turn: int) -> Array:
    """The centres after one kind of change. Splits and merges take turns at going first."""
    points = to_host(shape.found.centres.points)
    wide, close = shape.wide(limits), shape.close(limits)
    if len(small := shape.small(limits)):
        # Half of them at most, since their rows may bring the others up to size.
        points = np.delete(points, small[shape.sizes[small].argsort()][: (len(small) + 1) // 2], 0)
    elif len(wide) and (turn % 2 == 0 or not len(close)):
        points = _split(problem, points, shape.deviations, wide)
    else:
        points = _merged(points, shape, close, limits.max_merges)
    return problem.stored(problem.dataset.xp.asarray(points))


def _split(
    problem: Problem, points: np.ndarray, deviations: np.ndarray, wide: np.ndarray
) -> np.ndarray:
    """Half a deviation to each side along the widest axis, or half way to the domain's end."""
    axes, domain = deviations[wide].argmax(axis=1), problem.geometry.divergence.domain
    middles = points[wide, axes]
    steps = 0.5 * np.min([deviations[wide, axes], middles - domain.low, domain.high - middles], 0)
    lower, upper = points.copy(), points[wide]
    lower[wide, axes], upper[np.arange(len(wide)), axes] = middles - steps, middles + steps
    return np.concatenate([lower, upper])


def _merged(points: np.ndarray, shape: _Shape, close: np.ndarray, most: int) -> np.ndarray:
    """Each of the closest pairs becomes its weighted mean. No cluster is in two."""
    points, used, gone = points.copy(), set[int](), list[int]()
    for pair in zip(close.tolist(), shape.neighbours[close].tolist(), strict=True):
        if len(gone) < most and used.isdisjoint(pair):
            points[pair[0]] = np.average(points[[*pair]], 0, shape.found.costs.weights[[*pair]])
            used.update(pair)
            gone.append(pair[1])
    return np.delete(points, gone, axis=0)


class _Ruler:
    """Takes moments about the value nearest to zero in each column's range, so zeros stay zeros."""

    def __init__(self, problem: Problem) -> None:
        self.problem, dataset = problem, problem.dataset
        extent = dataset.run(survey.extent_of_rows, problem.geometry.plain_mean())
        origin = np.clip(0.0, extent.low, extent.high)
        reach = np.maximum(extent.high - origin, origin - extent.low)
        self.origin = dataset.xp.asarray(origin)
        self.formats = tuple(
            FixedPoint.covering(
                Extent(-size, size, size * 2.0**-20), problem.weights, dataset.size, 8, dataset.xp
            )
            for size in (reach, reach * reach)
        )

    def measure(self, found: Clustering) -> _Shape:
        dataset, centres = self.problem.dataset, found.centres
        first, second = (
            to_host(form.averages(dataset.run(moments, centres, self.origin, form, power))[1])
            for power, form in enumerate(self.formats, 1)
        )
        variances = np.nan_to_num(second - first * first * (1 + 2.0**-48))
        neighbours, gaps = np.zeros(1, int), np.full(1, np.inf)
        if len(centres) > 1:
            labels, costs = map(
                to_host, dataset.backend.nearest(Rows(centres.points), centres.points, 2)
            )
            neighbours = np.where(
                labels[:, 1] == np.arange(len(centres)), labels[:, 0], labels[:, 1]
            )
            gaps = np.sqrt(2 * costs[:, 1])
        sizes = to_host(dataset.run(cluster_sizes, centres))
        return _Shape(found, sizes, np.sqrt(np.maximum(variances, 0.0)), neighbours, gaps)


@step(add)
def moments(block: Block, centres: Centres, origin: Array, form: FixedPoint, power: int) -> Array:
    """Each cluster's totals of (point - origin) to the `power`, which is 1 or 2."""
    backend, rows, labels = block.backend, centres.rows(block), labels_of(block, centres)
    totals = form.zeros(len(centres), backend.xp)
    size = max(backend.tile, totals.size)

    def raised(gaps: Array) -> Array:  # Not by `pow`, which a GPU does not round exactly.
        return gaps * gaps if power == 2 else gaps

    for span in (
        rows.values.spans(size) if rows.by_entries else backend.spans(len(rows), rows.width)
    ):
        if rows.by_entries:
            part = rows.values[span].trimmed()
            points = rows.geometry.transformed(part.values)
            if rows.scales is not None:
                points = points * part.for_each_entry(rows.scales[span])
            values = replace(part, values=raised(points - origin[part.indices]))
        else:
            values = raised(rows.points(span) - origin)
        totals = backend.accumulate(Rows(values, rows.weights_of(span)), form, totals, labels[span])
    return totals
