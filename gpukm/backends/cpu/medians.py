"""Weighted medians of each cluster's columns.

A column is copied out and searched by value. Each step is one branch-free vector pass, which beats
quickselect, whose branches are unpredictable.
"""

import math

import numpy as np

from gpukm.backends.cpu.source import (
    Source,
    aligned,
    helper,
    inlined,
    kernel,
    prefetch_at,
    read_value,
    row_scale,
)
from gpukm.backends.cpu.vectors import BLOCK, lane_max, lane_sum, load_block, spread, where

_ROWS_AHEAD = 24
_GUESSES = 16
_LARGEST, _SMALLEST = float(np.finfo(np.float64).max), math.ulp(0.0)


@kernel
def group_by_cluster(labels: np.ndarray, ballots: np.ndarray, k: int) -> tuple[np.ndarray, ...]:
    """The rows that have votes, in order of cluster, and where each cluster starts among them."""
    starts = np.zeros(k + 2, np.intp)
    for row in range(len(labels)):
        starts[labels[row] + 2] += ballots[row] > 0
    for cluster in range(k):
        starts[cluster + 2] += starts[cluster + 1]
    members = np.empty(starts[-1], np.intp)
    for row in range(len(labels)):
        if ballots[row] > 0:
            members[starts[labels[row] + 1]] = row
            starts[labels[row] + 1] += 1
    return members, starts[:-1]


@kernel
def cluster_medians(
    source: Source,
    members: np.ndarray,
    ballots: np.ndarray,
    strip: int,
    lower: np.ndarray,
    upper: np.ndarray,
) -> None:
    """The lower and upper medians of the rows `members`, taking `strip` columns at a time."""
    # Columns are padded with infinity, and an odd count of blocks spreads them over the cache.
    pitch = (-(-len(members) // BLOCK) | 1) * BLOCK
    values, votes = aligned(min(strip, source.width) * pitch, np.float64), aligned(pitch, np.int64)
    for i in range(pitch):
        votes[i] = ballots[members[i]] if i < len(members) else 0
    for first in range(0, source.width, strip):
        columns = min(strip, source.width - first)
        for i in range(len(members)):
            upcoming = members[min(i + _ROWS_AHEAD, len(members) - 1)] * source.row_step
            prefetch_at(source, upcoming + first * source.column_step)
            prefetch_at(source, upcoming + (first + columns - 1) * source.column_step)
            row, scale = members[i], row_scale(source, members[i])
            for column in range(columns):
                values[np.uintp(column * pitch + i)] = (
                    read_value(source, row, first + column) * scale
                )
        for column in range(columns):
            for i in range(len(members), pitch):
                values[column * pitch + i] = np.inf
            found = _medians(values[column * pitch : (column + 1) * pitch], votes)
            lower[first + column], upper[first + column] = found


@helper
def _medians(values: np.ndarray, votes: np.ndarray) -> tuple[float, float]:
    """The lower and upper medians, by narrowing an interval whose ends are values that occur."""
    total, high, _ = _split(values, votes, _LARGEST)
    _, _, low = _split(values, votes, -np.inf)
    upper, before, through, step = high, 0, total, 0
    while low < high:
        # Guess where the rank lies, but lean to the middle so that both ends close in.
        share = 0.9 * (0.5 * total - before) / (through - before) + 0.05
        pivot = low + share * (high - low)
        step += 1
        if step > _GUESSES:  # Far outliers defeat guessing. This halves the range of exponents.
            pivot = _between(low, high)
        below, last, following = _split(values, votes, pivot if low <= pivot < high else low)
        if below < total - below:
            low, before = following, below
        else:
            high, upper, through = last, (following if below == total - below else last), below
    return high, upper


@inlined
def _between(low: float, high: float) -> float:
    """The geometric mean of ends of one sign, and otherwise a pivot that parts the signs."""
    if low > 0 or high < 0:
        return math.copysign(math.sqrt(abs(low)) * math.sqrt(abs(high)), low)
    return 0.0 if high > 0 else -_SMALLEST


@inlined
def _split(values: np.ndarray, votes: np.ndarray, pivot: float) -> tuple[int, float, float]:
    """The votes of the values up to `pivot`, the last of them, and the first value after it."""
    lanes = load_block(values, 0)
    below, last, following = spread(0, lanes), spread(-np.inf, lanes), spread(np.inf, lanes)
    for i in range(0, len(values), BLOCK):
        block = load_block(values, i)
        after = block > pivot
        below = where(after, below, below + load_block(votes, i))
        early, late = where(after, -np.inf, block), where(after, block, np.inf)
        last = where(early > last, early, last)
        following = where(late < following, late, following)
    return lane_sum(below), lane_max(last), -lane_max(0.0 - following)
