"""Soft-DTW and the global alignment kernel, and their expected alignments.

A cell is the sum over its paths of exp(-cost), which soon leaves the range of float64. So it is
held as a mantissa and a power of two, each a float64. That has the range of a logarithm, but takes
one exponential a cell in place of three and a logarithm, and no cell waits for it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cpu.source import helper, inlined, kernel
from gpukm.backends.cpu.vectors import (
    fma,
    load_line,
    nearest_integer,
    reinterpret,
    spread,
    store,
    where,
)
from gpukm.backends.cpu.warping.lanes import (
    HEIGHT,
    LANES,
    WIDTH,
    Lanes,
    Outline,
    aligned,
    copy,
    greater,
    lanes_for,
    load_group,
    outside_band,
    segment_height,
)

_LOG_TWO = math.log(2)
_SERIES = tuple(_LOG_TWO**power / math.factorial(power) for power in range(12, -1, -1))
_BIAS = 2.0**52 + 1023
_BITS_OF_ONE, _BITS_OF_2_TO_52 = 1023 << 52, 1075 << 52
_LEAST_POWER, _LEAST_CHANCE = -500.0, 1e-100
"""Anything less is negligible, and its products could be subnormal, which is slow."""

_DRIFT = 63
"""A mask on columns. The mantissa that runs along a row is normalised only this often."""

_PLACE = 2 * LANES
"""A place in a row: mantissas, then powers. Place j + 1 is for column j."""


class Softness(NamedTuple):
    rate: float
    gamma: float
    normalised: bool


@kernel
def costs(pairs: Any, radius: int, results: np.ndarray, softness: Softness) -> None:
    lanes, row, found = lanes_for(pairs), aligned(2 * pairs.right.values.shape[1] + 2), aligned(1)
    for first in range(0, len(results), LANES):
        outline = load_group(lanes, pairs, first, radius, 0.0)
        _reset(row)
        _sweep(lanes, outline, softness, row, 0, outline.height, found, None)
        for lane in range(min(LANES, len(results) - first)):
            results[first + lane] = found[lane]


@kernel
def alignments(
    pairs: Any, radius: int, results: np.ndarray, softness: Softness, tape_bytes: int
) -> None:
    lanes, row, found = lanes_for(pairs), aligned(2 * pairs.right.values.shape[1] + 2), aligned(1)
    flow, sums = aligned(pairs.right.values.shape[1] + 1), aligned(lanes.channels + 1)
    tape, kept = aligned(0), aligned(0)
    for first in range(0, len(results), LANES):
        outline = load_group(lanes, pairs, first, radius, 0.0)
        row_size = _pitch(outline) * _cell_size(softness)
        height = segment_height(outline, 8 * row_size, tape_bytes)
        last_top = (outline.height - 1) // height * height
        if len(tape) < height * row_size:
            tape = aligned(height * row_size // LANES)
        if len(kept) < last_top // height * len(row):
            kept = aligned(last_top // height * len(row) // LANES)
        _reset(row)
        for top in range(0, last_top, height):
            copy(row, kept[top // height * len(row) :], len(row))
            _sweep(lanes, outline, softness, row, top, top + height, found, None)
        group = results[first : first + LANES]
        group[:], flow[:] = 0.0, 0.0
        for top in range(last_top, -1, -height):
            if top < last_top:
                copy(kept[top // height * len(row) :], row, len(row))
            bottom = min(top + height, outline.height)
            _sweep(lanes, outline, softness, row, top, bottom, found, tape)
            for i in range(bottom - 1, top - 1, -1):
                _flow_back(lanes, outline, softness, tape[(i - top) * row_size :], i, flow, sums)
                for at in range((lanes.channels + 1) * LANES):
                    if at % LANES < len(group):
                        group[at % LANES, i * (lanes.channels + 1) + at // LANES] = sums[at]
        for lane in range(len(group)):
            group[lane, -1] = found[lane]


@inlined
def _reset(row: np.ndarray) -> None:
    for at in range(len(row)):
        row[at] = 1.0 if at % _PLACE < LANES else 0.0 if at < _PLACE else -np.inf


@inlined
def _pitch(outline: Outline) -> int:
    return min(outline.width, outline.below + outline.above + 1)


@inlined
def _cell_size(softness: Softness) -> int:
    """On the tape: the shares of the diagonal and of the row above, and under `gak` the slope."""
    return (3 if softness.normalised else 2) * LANES


@inlined
def _two_to(power: Any) -> Any:
    """For a whole power that is not positive. Two empty cells give NaN, which counts as least."""
    power = where(power > _LEAST_POWER, power, _LEAST_POWER)
    return reinterpret(reinterpret(power + _BIAS, np.int64) << 52, np.float64)


@inlined
def _normalised(mantissa: Any, power: Any) -> tuple[Any, Any]:
    bits = reinterpret(mantissa, np.int64)
    excess = reinterpret(bits >> 52 | _BITS_OF_2_TO_52, np.float64) - _BIAS
    return reinterpret(bits & (2**52 - 1) | _BITS_OF_ONE, np.float64), power + excess


@inlined
def _exponential(x: Any) -> tuple[Any, Any]:
    """2ˣ, as a mantissa near 1 and a power. Odd and even terms make two short chains."""
    power = nearest_integer(x)
    rest = x - power
    square, even, odd = rest * rest, spread(_SERIES[0], x), spread(_SERIES[1], x)
    for term in range(2, 12, 2):
        even, odd = fma(even, square, _SERIES[term]), fma(odd, square, _SERIES[term + 1])
    return fma(odd, rest, fma(even, square, 1.0)), power


@helper
def _sweep(
    lanes: Lanes,
    outline: Outline,
    softness: Softness,
    row: np.ndarray,
    top: int,
    bottom: int,
    found: np.ndarray,
    tape: Any,
) -> None:
    """Move `row` from above `top` down to `bottom`. A table that ends there is noted in `found`."""
    left, right, step = lanes.left, lanes.right, lanes.channels * LANES
    rate, cell_size = -softness.rate / _LOG_TWO, _cell_size(softness)
    for i in range(top, bottom):
        start, stop = max(0, i - outline.below), min(outline.width, i + 1 + outline.above)
        y = load_line(left, i * step)
        diagonal = load_line(row, start * _PLACE)
        diagonal_power = load_line(row, start * _PLACE + LANES)
        cell, power = spread(1.0, y), spread(-np.inf, y)
        store(row, start * _PLACE + LANES, power)
        for j in range(start, stop):
            gap = y - load_line(right, j * step)
            squares = gap * gap
            for channel in range(LANES, step, LANES):
                gap = load_line(left, i * step + channel) - load_line(right, j * step + channel)
                squares = fma(gap, gap, squares)
            factor, factor_power = _exponential(squares * rate)
            taped = ((i - top) * _pitch(outline) + j - start) * cell_size
            if softness.normalised:
                half_slope = 1.0 / (2.0 - factor * _two_to(factor_power))
                factor = factor * half_slope
                if tape is not None:
                    store(tape, taped + 2 * LANES, half_slope + half_slope)
            if j - i > outline.common_above or i - j > outline.common_below:
                factor_power = where(outside_band(lanes, j - i), -np.inf, factor_power)
            at = (j + 1) * _PLACE
            up, up_power = load_line(row, at), load_line(row, at + LANES)
            highest = greater(greater(up_power, diagonal_power), power)
            from_diagonal = diagonal * _two_to(diagonal_power - highest)
            from_above = up * _two_to(up_power - highest)
            total = fma(cell, _two_to(power - highest), from_diagonal + from_above)
            if tape is not None:
                inverse = 1.0 / total
                store(tape, taped, from_diagonal * inverse)
                store(tape, taped + LANES, from_above * inverse)
            cell, power = total * factor, highest + factor_power
            stored, stored_power = _normalised(cell, power)
            store(row, at, stored)
            store(row, at + LANES, stored_power)
            if j & _DRIFT == 0:
                cell, power = stored, stored_power
            diagonal, diagonal_power = up, up_power
        for lane in range(LANES):
            if lanes.shapes[HEIGHT + lane] == i + 1:
                at = int(lanes.shapes[WIDTH + lane]) * _PLACE + lane
                found[lane] = -softness.gamma * (math.log(row[at]) + row[at + LANES] * _LOG_TWO)


@helper
def _flow_back(
    lanes: Lanes, outline: Outline, softness: Softness, tape: Any, i: int, flow: Any, sums: Any
) -> None:
    """Pass the chances in `flow` through row i to the row above, and put the row's in `sums`."""
    right, step, cell_size = lanes.right, lanes.channels * LANES, _cell_size(softness)
    start, stop = max(0, i - outline.below), min(outline.width, i + 1 + outline.above)
    for lane in range(LANES):
        if lanes.shapes[HEIGHT + lane] == i + 1:
            flow[int(lanes.shapes[WIDTH + lane]) * LANES + lane] = 1.0
    sums[:] = 0.0
    leftward = slanting = first_sum = mass = load_line(sums, 0)
    for j in range(stop - 1, start - 1, -1):
        taped = (j - start) * cell_size
        diagonal, up = load_line(tape, taped), load_line(tape, taped + LANES)
        chance = load_line(flow, (j + 1) * LANES) + leftward
        chance = where(chance > _LEAST_CHANCE, chance, 0.0)
        store(flow, (j + 1) * LANES, fma(chance, up, slanting))
        leftward, slanting = chance * (1.0 - diagonal - up), chance * diagonal
        if softness.normalised:
            chance = chance * load_line(tape, taped + 2 * LANES)
        first_sum, mass = fma(chance, load_line(right, j * step), first_sum), mass + chance
        for channel in range(LANES, step, LANES):
            x = load_line(right, j * step + channel)
            store(sums, channel, fma(chance, x, load_line(sums, channel)))
    store(flow, start * LANES, slanting)
    store(sums, 0, first_sum)
    store(sums, step, mass)
