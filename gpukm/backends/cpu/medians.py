"""Weighted medians of each cluster's columns.

A column is copied out as ordered integers and bisected. Each step is one branch-free pass that
the compiler vectorises, which beats quickselect, whose branches are unpredictable.
"""

import numpy as np

from gpukm.backends.cpu.source import Source, helper, kernel, prefetch_at, read_value, row_scale
from gpukm.backends.ordering import HIGHEST_KEY, LOWEST_KEY

_ROWS_AHEAD = 16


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
    """Keys of the lower and upper medians of the rows `members`, `strip` columns at a time."""
    values = np.empty((min(strip, source.width), len(members)))
    votes = np.empty(len(members), np.int64)
    for first in range(0, source.width, strip):
        columns = min(strip, source.width - first)
        for i, row in enumerate(members):
            upcoming = members[min(i + _ROWS_AHEAD, len(members) - 1)]
            prefetch_at(source, upcoming * source.row_step + first * source.column_step)
            votes[i], scale = ballots[row], row_scale(source, row)
            for column in range(columns):
                values[column, i] = read_value(source, row, first + column) * scale + 0.0
        for column in range(columns):
            keys = values[column].view(np.int64)
            for i in range(len(keys)):
                keys[i] ^= (keys[i] >> 63) & HIGHEST_KEY
            lower[first + column], upper[first + column] = _bisect(keys, votes)


@helper
def _bisect(keys: np.ndarray, votes: np.ndarray) -> tuple[int, int]:
    total, high, _ = _split(keys, votes, HIGHEST_KEY)
    _, _, low = _split(keys, votes, LOWEST_KEY)
    upper = high
    while low < high:
        below, last, following = _split(keys, votes, (low >> 1) + (high >> 1) + (low & high & 1))
        if below < total - below:
            low = following
        else:
            high, upper = last, (following if below == total - below else last)
    return high, upper


@helper
def _split(keys: np.ndarray, votes: np.ndarray, pivot: int) -> tuple[int, int, int]:
    """The votes of the keys up to `pivot`, the last of them, and the first key after it."""
    below, last, following = 0, LOWEST_KEY, HIGHEST_KEY
    for i in range(len(keys)):
        key, vote = keys[i], votes[i]
        below += vote if key <= pivot else 0
        last = max(last, key if key <= pivot else LOWEST_KEY)
        following = min(following, HIGHEST_KEY if key <= pivot else key)
    return below, last, following
