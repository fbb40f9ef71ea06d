"""Hartigan's rule (Hartigan and Wong, 1979) under KL, in parallel batches.

On sparse counts Lloyd's algorithm freezes: a row's own rare words hold it in its cluster. This rule
takes the row out first, and then moves it to where the exact cost rises least. Under KL that is the
sequential information bottleneck (Slonim, Friedman and Tishby, SIGIR 2002).

With h(s) = s log s, a cluster with column sums S, their total T and weight W costs a constant less

    G = Σ h(S) - T log W,

so a row changes G only in the columns where it has entries.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from operator import add

import numpy as np

from gpukm.algorithms.assignment import Centres, labels_of, totals_under
from gpukm.algorithms.problem import Problem, Update
from gpukm.arrays import Array, converted, namespace, squared_lengths
from gpukm.backends.counter_rng import derive, uniform
from gpukm.backends.entropy import EntropyTable
from gpukm.backends.fixed_point import FixedPoint
from gpukm.backends.rows import Rows
from gpukm.data import Block, Csr, step
from gpukm.data.steps import nothing
from gpukm.divergences.geometry import Geometry
from gpukm.records import record

_FEWEST_BATCHES, _FIRST_BATCHES, _MOST_BATCHES = 2, 3, 48
_SETTLED = 1e-4
"""A pass that adds less than this share to what the clusters save is the last."""
_CALM, _PROMISING = 0.01, 0.003
"""The same for when few rows still move, and for a start that is to be compared with others."""
_REACH = 3.0
"""A start is given up once so many times its last pass's gain would not make it the best."""
_AGREEING, _ALIKE = 3, 0.9995


@record
class Batch:
    """One in `count` of the rows, to be moved against the same clusters."""

    geometry: Geometry
    number_format: FixedPoint
    table: EntropyTable
    key: int
    count: int
    number: int
    undo: bool
    """Whether the batch before this one is to be taken back first."""


def suits_hartigan(problem: Problem) -> bool:
    """Whether the divergence is KL under the mean rule, and most values are zero."""
    geometry, dataset = problem.geometry, problem.dataset
    if geometry.name not in ("kl", "generalized_i") or not geometry.skips_zeros:
        return False
    return bool(2 * dataset.run(count_entries) < problem.weighted_rows * dataset.width)


def hartigan(
    problem: Problem, k: int, key: int, passes: int, on_pass: Callable[[], object]
) -> Array:
    """The stored centres of a random partition, after up to `passes` passes of the rule."""
    return best_partition(problem, k, [(key, None)], passes, _SETTLED, on_pass).update().centres


def best_partition(
    problem: Problem,
    k: int,
    starts: Iterable[tuple[int, Centres | None]],
    passes: int,
    tol: float,
    on_pass: Callable[[], object],
    agree: bool = False,
) -> "Partition":
    """Take each start until its gains are small or it cannot win, and then the best one to the end.

    A start is a key, with centres whose clusters it has or else None for random ones. With
    `agree`, no more starts are tried once several are as good as the best.
    """
    best, latest, savings = None, None, []
    for key, start in starts:
        if best is not None and best is latest:
            problem.dataset.run(copy_partition, _column(best.undo), "best partition")
            best.undo = False
        latest = Partition.of(problem, k, key, start)
        latest.improve(passes, max(tol, _PROMISING), on_pass, best.saving if best else 0.0)
        if best is None or latest.table.gain > best.table.gain + best.table.tie:
            best = latest
        savings.append(latest.saving)
        if agree and sum(each >= _ALIKE * best.saving for each in savings) >= _AGREEING:
            break
    assert best is not None
    if best is not latest:
        problem.dataset.run(copy_partition, "best partition", "partition")
    best.improve(passes, tol, on_pass)
    return best


@dataclass
class Partition:
    """The clusters of the column `partition`, and the passes that led to them."""

    problem: Problem
    number_format: FixedPoint
    key: int
    table: EntropyTable
    means: Array
    unsplit: float
    """G of all the rows as one cluster."""
    savings: list[float] = field(default_factory=list)
    """How much less than one cluster they cost, before each pass."""
    movements: list[float] = field(default_factory=list)
    count: int = _FIRST_BATCHES
    least_count: int = _FEWEST_BATCHES
    undo: bool = False
    halved: bool = False
    """Whether the last pass made the batches smaller."""

    @classmethod
    def of(cls, problem: Problem, k: int, key: int, start: Centres | None) -> "Partition":
        # The leading digits guide the search well enough. The centres come from whole sums.
        dataset, coarse = problem.dataset, replace(problem.number_format, limbs=1)
        dealing = problem.geometry, coarse, k, derive(key, "partition"), start
        totals, tabulate = dataset.run(deal_rows, *dealing), dataset.backend.entropy_table
        unsplit = tabulate(coarse, totals.sum(axis=0)[None]).gain
        table = tabulate(coarse, totals)
        return cls(problem, coarse, key, table, _means(table), unsplit)

    @property
    def saving(self) -> float:
        return self.table.gain - self.unsplit

    def settled(self, tol: float) -> bool:
        """Whether the last pass added at most the share `tol` to the saving."""
        if not self.savings or self.halved:
            return False
        return self.saving - self.savings[-1] <= max(tol * self.saving, self.table.tie)

    def trails(self, rival: float) -> bool:
        """Whether its gains have become too small to reach the saving `rival`."""
        if len(self.savings) < 2 or self.halved:
            return False
        gain, earlier = self.saving - self.savings[-1], self.savings[-1] - self.savings[-2]
        return gain < earlier and self.saving + _REACH * gain < _ALIKE * rival

    def improve(
        self, passes: int, tol: float, on_pass: Callable[[], object], rival: float = 0.0
    ) -> None:
        """Go on until it has settled, trails `rival`, or has had `passes` passes in all."""
        while len(self.savings) < passes and not (self.settled(tol) or self.trails(rival)):
            self._sweep()
            on_pass()

    def _sweep(self) -> None:
        dataset, key = self.problem.dataset, derive(self.key, len(self.savings))
        common, refused = (self.problem.geometry, self.number_format), False
        self.savings.append(self.saving)
        for number in range(self.count):
            batch = Batch(*common, self.table, key, self.count, number, self.undo)
            table = dataset.backend.entropy_table(
                self.number_format, dataset.run(move_batch, batch)
            )
            # Moves that are each good alone can be bad together. Smaller batches cure that.
            self.undo = table.gain < self.table.gain - table.tie
            self.table, refused = self.table if self.undo else table, refused or self.undo
        self.halved = refused and self.count < _MOST_BATCHES
        if self.halved:
            self.count, self.least_count = 2 * self.count, 2 * self.count
        elif self.settled(_CALM):  # So few rows move that they seldom meet.
            self.count = self.least_count
        before, self.means = self.means, _means(self.table)
        self.movements.append(_movement(before, self.means))

    def update(self) -> Update:
        """The clusters' exact totals and means. An empty one is at the mean of all rows."""
        problem, common = self.problem, (self.problem.geometry, self.problem.number_format)
        totals = problem.dataset.run(partition_totals, *common, len(self.table), self.undo)
        overall = problem.update_from(totals.sum(axis=0)[None], self.means[:1])
        return problem.update_from(totals, overall.means)


def _column(undo: bool) -> str:
    return "partition before" if undo else "partition"


def _means(table: EntropyTable) -> Array:
    means = table.sums.T.copy()
    means /= table.weights[:, None]
    return means


def _movement(before: Array, after: Array) -> float:
    """The longest Euclidean step of a mean, among clusters that had rows and still have."""
    xp, squares = namespace(after), squared_lengths(after - before)
    return float(xp.where(xp.isfinite(squares), squares, 0.0).max()) ** 0.5


@step(add)
def count_entries(block: Block) -> int:
    """The values that are not zero, in the rows that have weight."""
    xp, rows, count = block.backend.xp, Rows(block.values, block.weights), 0
    counts = xp.ones(len(rows), dtype="bool") if block.weights is None else block.weights > 0
    if rows.sparse:
        for span, part, _ in rows.stored(2**20):
            count += int(xp.count_nonzero((part.values != 0) & part.for_each_entry(counts[span])))
    else:
        for span in block.backend.spans(len(rows), rows.width // 8 + 1):
            count += int(xp.count_nonzero((rows.values[span] != 0) & counts[span, None]))
    return count


def _draws(block: Block, key: int, count: int) -> Array:
    """For each row, a random whole number below `count`."""
    numbers = block.backend.xp.arange(block.offset, block.offset + len(block), dtype="uint64")
    return (uniform(np.uint64(key), numbers) * count).astype("int32")


@step(add)
def deal_rows(
    block: Block,
    geometry: Geometry,
    number_format: FixedPoint,
    k: int,
    key: int,
    start: Centres | None,
) -> Array:
    labels = _draws(block, key, k) if start is None else labels_of(block, start)
    block.columns["partition"] = block.columns["partition before"] = labels
    # Adding every row afresh is half the work of moving nearly all.
    block.rows(geometry).cache.drop("membership")
    return totals_under(block, geometry, number_format, labels, k)


@step(nothing)
def copy_partition(block: Block, source: str, target: str) -> None:
    block.columns[target] = block.columns[source]


@step(add)
def partition_totals(
    block: Block, geometry: Geometry, number_format: FixedPoint, k: int, undo: bool
) -> Array:
    return totals_under(block, geometry, number_format, block.columns[_column(undo)], k)


@step(add)
def move_batch(block: Block, batch: Batch) -> Array:
    backend, rows, k = block.backend, block.rows(batch.geometry), len(batch.table)
    before, turn = block.columns[_column(batch.undo)], (batch.key, batch.count)
    batches = rows.cache.get("batches", turn, lambda: _draws(block, *turn))
    chosen, labels = backend.xp.flatnonzero(batches == batch.number), before.copy()

    def move(span: slice) -> None:
        index = chosen[span]
        labels[index] = _best_clusters(block, rows, index, before[index], batch.table)

    a_row = rows.values.entries // (2 * len(rows)) if rows.sparse else rows.width // 4
    backend.map_tiles(move, len(chosen), max(k, a_row))
    block.columns["partition before"], block.columns["partition"] = before, labels
    return totals_under(block, batch.geometry, batch.number_format, labels, k)


def _best_clusters(
    block: Block, rows: Rows, index: Array, own: Array, table: EntropyTable
) -> Array:
    if not rows.sparse:
        rows, index = rows.part(index), block.backend.xp.arange(len(index))
        rows.values = Csr.of(converted(rows.values, "float64"))
    return block.backend.best_clusters(rows, index, own, table)
