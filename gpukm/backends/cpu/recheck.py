"""Choosing among the few centres that 8 bits could not tell apart for a row."""

from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cpu.bounds import Margins, note_slack
from gpukm.backends.cpu.int8 import Axes, Int8Rows, frame_row
from gpukm.backends.cpu.int8_centres import LANES, LENGTH, Int8Centres
from gpukm.backends.cpu.source import (
    Source,
    inlined,
)
from gpukm.backends.cpu.vectors import (
    convert,
    fma,
    lane_sum,
    load_one,
    load_panel,
    spread,
)


class Scratch(NamedTuple):
    candidates: np.ndarray
    singles: np.ndarray
    doubles: np.ndarray


@inlined
def recheck(
    source: Source,
    axes: Axes,
    centres: Int8Centres,
    scratch: Scratch,
    found: int,
    row: int,
    rows: Int8Rows,
    limit: float,
    labels: np.ndarray,
    margins: Margins,
) -> bool:
    """Choose among the candidates in float32, and failing that in float64."""
    length, (single, double) = np.float64(rows.lengths[row]), centres.roundings
    winner, gap, upper = labels[row], -1.0, 0.0
    if found < len(scratch.candidates):
        common = source, axes, row, length, centres, scratch.candidates[:found]
        winner, gap, upper = _best_of(*common, scratch.singles, centres.singles, single)
        if not 0 < gap < np.inf:  # An infinite lead means that float32 overflowed.
            winner, gap, upper = _best_of(*common, scratch.doubles, centres.form.slopes, double)
    labels[row] = winner
    if len(margins.slack):  # The other centres are known only to be beyond the limit.
        note_slack(margins, row, min(gap, limit - upper - double * length * length), upper, length)
    return gap > 0


@inlined
def _best_of(
    source: Source,
    axes: Axes,
    row: int,
    length: float,
    centres: Int8Centres,
    candidates: np.ndarray,
    x: np.ndarray,
    slopes: np.ndarray,
    rounding: float,
) -> tuple[int, float, float]:
    """The winner, the least that it can lead by, and the most that it can score."""
    (_, intercepts, noise) = centres.form
    frame_row(source, axes, row, x)
    winner, best, second, upper = 0, np.inf, np.inf, np.inf
    for j in candidates:
        size = load_one(centres.terms, (j // LANES * 4 + LENGTH) * LANES + j % LANES)
        error = rounding * (length * size + abs(load_one(intercepts, j))) + load_one(noise, j)
        lower = load_one(intercepts, j) - _product(x, slopes, j) - error
        second = min(second, max(lower, best))
        winner, upper = (j, lower + 2 * error) if lower < best else (winner, upper)
        best = min(best, lower)
    return winner, second - upper - centres.roundings[1] * length * length, upper


@inlined
def _product(x: np.ndarray, slopes: np.ndarray, j: int) -> Any:
    """Past its last column x is zero. Only float32 is worth vectors, and has the room for them."""
    width, sums = slopes.shape[1], convert(spread(0.0, load_panel(x, 0)), x)
    if x.itemsize == 8:
        total = 0.0
        for column in range(width):
            total += x[column] * slopes[j, column]
        return total
    for column in range(0, width, LANES):
        sums = fma(load_panel(x, column), load_panel(slopes, j * width + column), sums)
    return lane_sum(sums)
