"""Kernels that read each row once: its extent, its direct cost, and its digits."""

from typing import Any

import numpy as np

from gpukm.backends.cpu.source import (
    Source,
    aligned,
    inlined,
    is_usual,
    kernel,
    line_length,
    prefetch_at,
    read_block,
    row_scale,
)
from gpukm.backends.cpu.vectors import (
    BLOCK,
    PANEL_BYTES,
    absolute,
    failing_lanes,
    load_block,
    load_one,
    load_panel,
    lowest_lane,
    reinterpret,
    spread,
    store,
    transpose_block,
    where,
)

NO_LABELS = np.empty(0, np.int32)

_SURVEY_VALUES = 512
_MOVE_BATCH = 8192
_STRIP = 136
_LINES_AHEAD = 48
_ROUNDER = 1.5 * 2.0**52
"""Adding it rounds to a whole number, and leaves that in the low bits. AVX2 cannot convert."""
_BITS_OF_ROUNDER = int(np.float64(_ROUNDER).view(np.int64))


def padded(width: int) -> int:
    """`width`, rounded up to whole blocks."""
    return -(-width // BLOCK) * BLOCK


@kernel
def survey_rows(source: Source, count: int, weights: np.ndarray, extent: np.ndarray) -> None:
    """Lower the padded rows of `extent` to the least value, negated value and magnitude."""
    pitch = extent.shape[1]
    batch = max(1, _SURVEY_VALUES // pitch)  # Narrow rows keep their results in registers.
    for first in range(0, count, batch):
        for column in range(0, pitch, BLOCK):
            low, negated_high = load_block(extent, column), load_block(extent, pitch + column)
            tiny = load_block(extent, 2 * pitch + column)
            for row in range(first, min(first + batch, count)):
                prefetch_at(source, (row + 2 * batch) * source.row_step + column)
                x = read_block(source, row, column, row_scale(source, row))
                low = _lesser(x, low)
                negated_high = _lesser(where(x == x, 0.0 - x, -np.inf), negated_high)
                if not len(weights) or weights[np.uintp(row)] != 0:
                    tiny = _lesser(where(x == 0.0, np.inf, absolute(x)), tiny)
            store(extent, column, low)
            store(extent, pitch + column, negated_high)
            store(extent, 2 * pitch + column, tiny)


@inlined
def _lesser(values: Any, least: Any) -> Any:
    return where(values < least, values, least)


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

    `centres` is flat, with room for a last whole block. `labels` and `rows` may be empty,
    for the first centre and for every row in turn.
    """
    terms, turned = aligned(BLOCK * _STRIP, np.float64), aligned(BLOCK * BLOCK, np.float64)
    starts = np.empty(BLOCK, np.intp)
    for lane in range(BLOCK):
        starts[lane] = lane * _STRIP
    room = terms, turned, starts
    if is_usual(source) and len(labels) and not (len(rows) or manhattan):
        _pair_up(source, centres, labels, rows, False, costs, room)
    else:
        _pair_up(source, centres, labels, rows, manhattan, costs, room)


@inlined
def _pair_up(
    source: Source,
    centres: np.ndarray,
    labels: np.ndarray,
    rows: np.ndarray,
    manhattan: bool,
    costs: np.ndarray,
    room: tuple[np.ndarray, ...],
) -> None:
    terms, turned, starts = room
    for first in range(0, len(costs), BLOCK):
        live = min(BLOCK, len(costs) - first)
        sums = spread(0.0, load_block(terms, 0))
        for start in range(0, source.width, _STRIP):
            columns = min(_STRIP, source.width - start)
            # A row's terms are worked out side by side, and turned so that each lane adds a row.
            for lane in range(BLOCK):
                i = np.uintp(first + min(lane, live - 1))
                row, centre = rows[i] if len(rows) else np.intp(i), labels[i] if len(labels) else 0
                upcoming = (
                    rows[min(first + lane + BLOCK, len(rows) - 1)] if len(rows) else row + BLOCK
                )
                scale, partner = row_scale(source, row), centre * source.width + start
                for column in range(0, columns, BLOCK):
                    prefetch_at(source, upcoming * source.row_step + start + column)
                    x = read_block(source, row, start + column, scale)
                    gap = x - load_block(centres, partner + column)
                    store(terms, lane * _STRIP + column, absolute(gap) if manhattan else gap * gap)
            for column in range(0, columns, BLOCK):
                transpose_block(terms, starts, 0, column, turned, 0, BLOCK)
                if column + BLOCK <= columns:  # A fixed count keeps the block in registers.
                    for offset in range(BLOCK):
                        sums = sums + load_block(turned, offset * BLOCK)
                else:
                    for offset in range(columns - column):
                        sums = sums + load_block(turned, offset * BLOCK)
        store(turned, 0, sums * (1.0 if manhattan else 0.5))
        for lane in range(live):
            costs[np.uintp(first + lane)] = turned[lane]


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
    for start in range(0, len(labels), _MOVE_BATCH):
        count = _list_moved(labels, previous, start, min(start + _MOVE_BATCH, len(labels)), moved)
        moves = weights, labels, previous, moved, count, scales, radix, totals
        # The compiler makes a leaner copy of the loop for the usual case.
        if is_usual(source) and totals.shape[1] == 2 and not len(weights):
            _move_listed(source, *moves, 2)
        else:
            _move_listed(source, *moves, totals.shape[1])


@inlined
def _move_listed(
    source: Source,
    weights: np.ndarray,
    labels: np.ndarray,
    previous: np.ndarray,
    moved: np.ndarray,
    count: int,
    factors: np.ndarray,
    radix: float,
    totals: np.ndarray,
    limbs: int,
) -> None:
    ahead = 1 + _LINES_AHEAD // (source.width // line_length(source) + 2)
    for i in range(count):
        row = load_one(moved, i)
        upcoming = load_one(moved, min(i + ahead, count - 1)) * source.row_step
        weight = weights[np.uintp(row)] if len(weights) else 1.0
        ends = labels[np.uintp(row)], previous[np.uintp(row)] if len(previous) else -1
        _move_row(source, row, upcoming, weight, *ends, factors, radix, totals, limbs)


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
    upcoming: int,
    weight: float,
    joined: int,
    left: int,
    factors: np.ndarray,
    radix: float,
    totals: np.ndarray,
    limbs: int,
) -> None:
    """Meanwhile it fetches the row at the offset `upcoming`, which the hardware cannot foresee."""
    pitch, scale = totals.shape[2], row_scale(source, row)
    prefetch_at(source, upcoming + pitch - 1)  # A masked load waits for all the lines it spans.
    for column in range(0, pitch, BLOCK):
        prefetch_at(source, upcoming + column)
        # The 1 that follows the last column becomes the weight, and zero factors clear the rest.
        rest = read_block(source, row, column, scale) * weight * load_block(factors, column)
        for limb in range(limbs):
            rounded = rest + _ROUNDER
            digit = reinterpret(rounded, np.int64) - _BITS_OF_ROUNDER
            rest = (rest - (rounded - _ROUNDER)) * radix
            at = (joined * limbs + limb) * pitch + column
            store(totals, at, load_block(totals, at) + digit)
            if left >= 0:
                at = (left * limbs + limb) * pitch + column
                store(totals, at, load_block(totals, at) - digit)
            if not failing_lanes(rest == 0.0):  # Most float32 values fit their first digit.
                break


@kernel
def cluster_averages(
    totals: np.ndarray, factors: np.ndarray, radix: float, weights: np.ndarray, means: np.ndarray
) -> None:
    """`FixedPoint.averages`, operation for operation, in one pass."""
    (k, limbs, _), d = totals.shape, means.shape[1]
    for j in range(k):
        weight = 0.0
        for limb in range(limbs - 1, -1, -1):
            weight = weight * (1 / radix) + totals[j, limb, d]
        weights[j] = weight = weight / factors[d]
        for column in range(d):
            means[j, column] = totals[j, limbs - 1, column] / weight
        for limb in range(limbs - 2, -1, -1):
            for column in range(d):
                means[j, column] = means[j, column] * (1 / radix) + totals[j, limb, column] / weight
        for column in range(d):
            means[j, column] /= factors[column]
