"""Hartigan's rule (Hartigan and Wong, 1979) under KL, in parallel batches.

On sparse counts Lloyd's algorithm freezes: a row's own rare words hold it in its cluster. This rule
takes the row out first, and then moves it to where the exact cost rises least. Under KL that is the
sequential information bottleneck (Slonim, Friedman and Tishby, SIGIR 2002).

With h(s) = s log s, a cluster with column sums S, their total T and weight W costs a constant less

    G = Σ h(S) - T log W,

so a row changes G only in the columns where it has entries.
"""

from collections.abc import Callable
from operator import add

import numpy as np

from gpukm.algorithms.assignment import totals_under
from gpukm.algorithms.problem import Problem
from gpukm.arrays import Array, namespace
from gpukm.backends.counter_rng import derive, uniform
from gpukm.backends.entropy import EntropyTable, x_log_x
from gpukm.backends.fixed_point import FixedPoint
from gpukm.backends.rows import Rows
from gpukm.data import Block, Csr, step
from gpukm.divergences.geometry import Geometry
from gpukm.records import record

_FIRST_BATCHES, _MOST_BATCHES = 4, 64
_SETTLED = 2e-5
"""A pass that lowers the cost by less than this share of it is the last."""

_TIE = 2.0**-42
"""Gains that differ by less than this share of a cluster's terms are equal, on every device."""


@record
class Batch:
    """One in `count` of the rows, to be moved against the same clusters."""

    geometry: Geometry
    number_format: FixedPoint
    sums: Array
    """For each cluster, its column sums and then its weight."""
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
    dataset, number_format = problem.dataset, problem.number_format
    common = problem.geometry, number_format
    totals = dataset.run(deal_rows, *common, k, derive(key, "partition"))
    sums = number_format.sums(totals)
    gain = _gain(sums)
    # The cost is this, less the gain.
    ceiling = problem.mean_cost * float(sums[:, -1].sum()) + _gain(sums.sum(axis=0)[None])
    count, undo = _FIRST_BATCHES, False
    for turn in range(passes):
        before, refused = gain, False
        for number in range(count):
            batch = Batch(*common, sums, derive(key, turn), count, number, undo)
            moved = dataset.run(move_batch, batch)
            new_sums = number_format.sums(moved)
            # Moves that are each good alone can be bad together. Smaller batches cure that.
            undo = (new_gain := _gain(new_sums)) < gain - _TIE * abs(gain)
            if not undo:
                totals, sums, gain = moved, new_sums, new_gain
            refused |= undo
        on_pass()
        if refused and count < _MOST_BATCHES:
            count *= 2
        elif gain - before <= _SETTLED * (ceiling - gain):
            break
    overall = dataset.xp.tile(problem.overall.centres, (k, 1))
    return problem.update_from(totals, overall).centres


def _gain(sums: Array) -> float:
    columns, weights = sums[:, :-1], sums[:, -1]
    return float(x_log_x(columns).sum() - _times_log(columns.sum(axis=1), weights).sum())


def _times_log(factors: Array, values: Array) -> Array:
    xp = namespace(values)
    return xp.where(values > 0, factors * xp.log(values), 0.0)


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
    block: Block, geometry: Geometry, number_format: FixedPoint, k: int, key: int
) -> Array:
    labels = block.columns["partition"] = block.columns["partition before"] = _draws(block, key, k)
    return totals_under(block, geometry, number_format, labels, k)


@step(add)
def move_batch(block: Block, batch: Batch) -> Array:
    backend, rows = block.backend, block.rows(batch.geometry)
    before = block.columns["partition before" if batch.undo else "partition"]
    chosen = backend.xp.flatnonzero(_draws(block, batch.key, batch.count) == batch.number)
    labels, table = before.copy(), EntropyTable.of(batch.sums[:, :-1])
    masses, k = batch.sums[:, :-1].sum(axis=1), len(batch.sums)

    def move(span: slice) -> None:
        index = chosen[span]
        labels[index] = _best_clusters(block, rows, index, before[index], batch, table, masses)

    a_row = 2 * rows.values.entries // len(rows) if rows.sparse else rows.width // 4
    backend.map_tiles(move, len(chosen), max(k, a_row))
    block.columns["partition before"], block.columns["partition"] = before, labels
    return totals_under(block, batch.geometry, batch.number_format, labels, k)


def _best_clusters(
    block: Block, rows: Rows, index: Array, own: Array, batch: Batch, table: EntropyTable, T: Array
) -> Array:
    """For the rows `index`, the cluster whose G they raise most. A tie leaves a row where it is."""
    xp, W = block.backend.xp, batch.sums[:, -1]
    weights = xp.ones(len(index)) if rows.weights is None else rows.weights[index]
    if not rows.sparse:
        rows, index = rows.part(index), xp.arange(len(index))
        rows.values = Csr.of(rows.values.astype("float64"))
    gains, masses = block.backend.entropy_gains(rows, index, own, table)
    signs = xp.where(own[:, None] == xp.arange(len(W)), -1.0, 1.0)
    new_weights = W + signs * weights[:, None]
    new_weights = xp.where(new_weights > 1e-6 * weights[:, None], new_weights, 0.0)
    terms = _times_log(T, W)
    gains -= signs * (_times_log(T + signs * masses[:, None], new_weights) - terms)
    good = gains >= gains.max(axis=1)[:, None] - _TIE * (abs(terms) + T).max()
    return xp.where(good[xp.arange(len(own)), own], own, good.argmax(axis=1))
