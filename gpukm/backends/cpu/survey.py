"""The extent of plain rows that lie end to end, at the speed of memory.

The lanes of successive vectors come round to the same columns after a *period* of a few rows. So
the rows are read as one run of values, and the period's columns are folded together afterwards.
"""

import math

import numpy as np

from gpukm.backends.cpu.jobs import in_place
from gpukm.backends.cpu.source import kernel, prefetch_in, read_only
from gpukm.backends.cpu.vectors import LINE_BYTES, absolute, load_line, store, where
from gpukm.backends.rows import Rows

_LONGEST_PERIOD, _RUN_VALUES, _FEWEST_PERIODS_A_RUN = 2**14, 4096, 4
_FEWEST_VALUES, _FEWEST_PERIODS = 2**15, 8


def rows_a_period(rows: Rows) -> int:
    """Zero for rows that are not of that kind, or too few to repay it."""
    values = rows.values
    plain = rows.weights is None and rows.scales is None and rows.geometry.transform is None
    if not (plain and in_place(rows)) or values.size < _FEWEST_VALUES:
        return 0
    lanes = LINE_BYTES // values.itemsize
    count = lanes // math.gcd(rows.width, lanes)
    short = count * rows.width <= _LONGEST_PERIOD and count * _FEWEST_PERIODS <= len(rows)
    return count if short and values.flags.c_contiguous else 0


def survey_periods(values: np.ndarray, count: int) -> np.ndarray:
    """As `survey_rows`, for a whole number of periods of `count` rows."""
    found = np.full((3, count * values.shape[1]), np.inf, values.dtype)
    _lower(read_only(np.asarray(values).reshape(-1)), found)
    return found.reshape(3, count, -1).min(axis=1).astype(np.float64)


@kernel
def _lower(values: np.ndarray, extent: np.ndarray) -> None:
    period = extent.shape[1]
    run = period * max(1 + _RUN_VALUES // period, _FEWEST_PERIODS_A_RUN)
    for first in range(0, len(values), run):
        for place in range(0, period, LINE_BYTES // values.itemsize):
            low, negated_high = load_line(extent, place), load_line(extent, period + place)
            tiny = load_line(extent, 2 * period + place)
            for at in range(first + place, min(first + run, len(values)), period):
                prefetch_in(values, at + run)
                x = load_line(values, at)
                negated, size = (
                    where(x == x, 0.0 - x, -np.inf),
                    where(x == 0.0, np.inf, absolute(x)),
                )
                low, tiny = where(x < low, x, low), where(size < tiny, size, tiny)
                negated_high = where(negated < negated_high, negated, negated_high)
            store(extent, place, low)
            store(extent, period + place, negated_high)
            store(extent, 2 * period + place, tiny)
