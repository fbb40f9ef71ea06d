"""Kernels that read each row once: its extent, its direct cost, and its digits."""

from typing import Any

import numpy as np

from gpukm.backends.cpu.source import (
    Source,
    aligned,
    inlined,
    kernel,
    line_length,
    prefetch_at,
    read_block,
    read_value,
    row_scale,
)
from gpukm.backends.cpu.vectors import (
    BLOCK,
    PANEL_BYTES,
    absolute,
    convert,
    failing_lanes,
    load_block,
    load_one,
    load_panel,
    lowest_lane,
    nearest_integer,
    store,
    where,
)

_MOVE_BATCH = 8192
_LINES_AHEAD = 48


def padded(width: int) -> int:
    """`width`, rounded up to whole blocks."""
    return -(-width // BLOCK) * BLOCK


@kernel
def survey_rows(source: Source, count: int, weights: np.ndarray, extent: np.ndarray) -> None:
    """Lower the padded rows of `extent` to the least value, negated value and magnitude."""
    pitch = extent.shape[1]
    for row in range(count):
        scale = row_scale(source, row)
        ignored = np.inf if len(weights) and weights[row] == 0 else 0.0
        for column in range(0, pitch, BLOCK):
            x = read_block(source, row, column, scale)
            _lower(extent, column, x)
            _lower(extent, pitch + column, where(x == x, 0.0 - x, -np.inf))
            _lower(extent, 2 * pitch + column, where(x == 0.0, np.inf, absolute(x) + ignored))


@inlined
def _lower(least: np.ndarray, at: int, values: Any) -> None:
    store(least, at, where(values < load_block(least, at), values, load_block(least, at)))


@kernel
def paired_costs(
    source: Source,
    centres: np.ndarray,
    labels: np.ndarray,
    rows: np.ndarray,
    manhattan: bool,
    costs: np.ndarray,
) -> None:
    """Squared Euclidean or L1 costs, with the terms added in order, as the reference adds them.

    `labels` and `rows` may be empty, for the first centre and for every row in turn.
    """
    last = len(costs) - 1
    for i in range(0, len(costs), 4):  # Four sums at once hide the latency of each.
        a = _pair(source, labels, rows, i)
        b = _pair(source, labels, rows, min(i + 1, last))
        c = _pair(source, labels, rows, min(i + 2, last))
        e = _pair(source, labels, rows, min(i + 3, last))
        sum_a = sum_b = sum_c = sum_e = 0.0
        for column in range(source.width):
            sum_a += _term(source, centres, a, column, manhattan)
            sum_b += _term(source, centres, b, column, manhattan)
            sum_c += _term(source, centres, c, column, manhattan)
            sum_e += _term(source, centres, e, column, manhattan)
        factor = 1.0 if manhattan else 0.5
        costs[i], costs[min(i + 1, last)] = factor * sum_a, factor * sum_b
        costs[min(i + 2, last)], costs[min(i + 3, last)] = factor * sum_c, factor * sum_e


@inlined
def _pair(source: Source, labels: np.ndarray, rows: np.ndarray, i: int) -> tuple[int, float, int]:
    row = rows[i] if len(rows) else i
    return row, row_scale(source, row), (labels[i] if len(labels) else 0) * source.width


@inlined
def _term(source: Source, centres: np.ndarray, pair: Any, column: int, manhattan: bool) -> Any:
    row, scale, centre = pair
    difference = read_value(source, row, column) * scale - load_one(centres, centre + column)
    return abs(difference) if manhattan else difference * difference


@kernel
def blank_totals(k: int, limbs: int, pitch: int) -> np.ndarray:
    totals = aligned(k * limbs * pitch, np.int64)
    totals.fill(0)
    return totals.reshape(k, limbs, pitch)


@kernel
def move_rows(
    source: Source,
    weights: np.ndarray,
    labels: np.ndarray,
    previous: np.ndarray,
    factors: np.ndarray,
    radix: float,
    totals: np.ndarray,
) -> None:
    """Move the digits of each row whose label has changed; of every row if `previous` is empty.

    The last axis of `totals` is padded.
    """
    moved = np.empty(_MOVE_BATCH, np.intp)
    scales = aligned(totals.shape[2], np.float64)
    for column in range(len(scales)):
        scales[column] = factors[column] if column < len(factors) else 0.0
    line = line_length(source)
    ahead = 1 + _LINES_AHEAD // (source.width // line + 2)
    for start in range(0, len(labels), _MOVE_BATCH):
        count = _list_moved(labels, previous, start, min(start + _MOVE_BATCH, len(labels)), moved)
        for i in range(count):
            if len(previous):  # Moved rows are scattered, so the hardware cannot foresee them.
                upcoming = moved[min(i + ahead, count - 1)] * source.row_step
                for column in range(0, source.width + line - 1, line):
                    prefetch_at(source, upcoming + min(column, source.width - 1))
            row = moved[i]
            weight = weights[row] if len(weights) else 1.0
            left = previous[row] if len(previous) else -1
            _move_row(source, row, weight, labels[row], left, scales, radix, totals)


@inlined
def _list_moved(
    labels: np.ndarray, previous: np.ndarray, start: int, stop: int, moved: np.ndarray
) -> int:
    count, lanes = 0, PANEL_BYTES // labels.itemsize
    while len(previous) and start + lanes <= stop:
        changed = failing_lanes(load_panel(labels, start) == load_panel(previous, start))
        while changed:
            moved[count] = start + lowest_lane(changed)
            count, changed = count + 1, changed & (changed - 1)
        start += lanes
    for row in range(start, stop):
        if not len(previous) or labels[row] != previous[row]:
            moved[count] = row
            count += 1
    return count


@inlined
def _move_row(
    source: Source,
    row: int,
    weight: float,
    joined: int,
    left: int,
    factors: np.ndarray,
    radix: float,
    totals: np.ndarray,
) -> None:
    _, limbs, pitch = totals.shape
    scale = row_scale(source, row)
    for column in range(0, pitch, BLOCK):
        # The 1 that follows the last column becomes the weight, and zero factors clear the rest.
        rest = read_block(source, row, column, scale) * weight * load_block(factors, column)
        for limb in range(limbs):
            digit = nearest_integer(rest)
            rest = (rest - digit) * radix
            at = (joined * limbs + limb) * pitch + column
            store(totals, at, load_block(totals, at) + convert(digit, totals))
            if left >= 0:
                at = (left * limbs + limb) * pitch + column
                store(totals, at, load_block(totals, at) - convert(digit, totals))
