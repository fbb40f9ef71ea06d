"""Kernels that read each row once: its extent, its direct cost, and its digits."""

from typing import Any

import numpy as np

from gpukm.backends.cpu.source import (
    Source,
    inlined,
    kernel,
    read_block,
    read_value,
    row_scale,
    whole_blocks,
)
from gpukm.backends.cpu.vectors import (
    BLOCK,
    absolute,
    convert,
    load_block,
    load_one,
    nearest_integer,
    prefetch,
    store,
    where,
)

_MOVE_BATCH = 1024
_ROWS_AHEAD = 8


@kernel
def survey_rows(source: Source, count: int, weights: np.ndarray) -> np.ndarray:
    """The `low`, `high` and `tiny` of an Extent, as three rows."""
    extent = np.full((3, source.width), np.inf)
    low, high, tiny = extent[0], extent[1], extent[2]
    high[:] = -np.inf
    blocked = whole_blocks(source)
    for row in range(count):
        scale = row_scale(source, row)
        ignored = np.inf if len(weights) and weights[row] == 0 else 0.0
        for c in range(0, blocked, BLOCK):
            x = read_block(source, row, c) * scale
            top = where(x == x, x, np.inf)
            size = where(x == 0.0, np.inf, absolute(x) + ignored)
            store(low, c, where(x < load_block(low, c), x, load_block(low, c)))
            store(high, c, where(top > load_block(high, c), top, load_block(high, c)))
            store(tiny, c, where(size < load_block(tiny, c), size, load_block(tiny, c)))
        for c in range(np.uintp(blocked), np.uintp(source.width)):
            value = read_value(source, row, np.intp(c)) * scale
            if value < low[c]:
                low[c] = value
            if not value <= high[c]:
                high[c] = np.inf if np.isnan(value) else value
            if value != 0 and abs(value) + ignored < tiny[c]:
                tiny[c] = abs(value)
    return extent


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
def move_rows(
    source: Source,
    weights: np.ndarray,
    labels: np.ndarray,
    previous: np.ndarray,
    factors: np.ndarray,
    radix: float,
    totals: np.ndarray,
) -> None:
    """Move the digits of each row whose label has changed; of every row if `previous` is empty."""
    moved = np.empty(_MOVE_BATCH + _ROWS_AHEAD, np.intp)
    for start in range(0, len(labels), _MOVE_BATCH):
        count = 0
        for row in range(np.uintp(start), np.uintp(min(start + _MOVE_BATCH, len(labels)))):
            moved[np.uintp(count)] = row
            count += len(previous) == 0 or labels[row] != previous[row]
        for i in range(count):
            upcoming = moved[min(i + _ROWS_AHEAD, count - 1)]
            prefetch(source.first, upcoming * source.row_step)
            row = moved[i]
            weight = weights[row] if len(weights) else 1.0
            left = previous[row] if len(previous) else -1
            _move_row(source, row, weight, labels[row], left, factors, radix, totals)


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
    scale, blocked = row_scale(source, row), whole_blocks(source)
    for column in range(0, blocked, BLOCK):
        rest = read_block(source, row, column) * scale * weight * load_block(factors, column)
        for limb in range(limbs):
            digit = nearest_integer(rest)
            rest = (rest - digit) * radix
            at = (joined * limbs + limb) * pitch + column
            store(totals, at, load_block(totals, at) + convert(digit, totals))
            if left >= 0:
                at = (left * limbs + limb) * pitch + column
                store(totals, at, load_block(totals, at) - convert(digit, totals))
    for column in range(blocked, source.width + 1):
        value = read_value(source, row, column) * scale if column < source.width else 1.0
        remainder = value * weight * load_one(factors, column)
        for limb in range(limbs):
            whole = np.rint(remainder)
            totals[np.uintp(joined), np.uintp(limb), np.uintp(column)] += np.int64(whole)
            if left >= 0:
                totals[np.uintp(left), np.uintp(limb), np.uintp(column)] -= np.int64(whole)
            remainder = (remainder - whole) * radix
