"""What reads each stored entry once: the columns' extents, and the clusters' digits."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from gpukm.backends.cpu.jobs import part
from gpukm.backends.cpu.medians import group_by_cluster
from gpukm.backends.cpu.source import inlined, kernel
from gpukm.backends.cpu.sparse.staging import (
    Crew,
    Entries,
    cuts,
    factor_of,
    mean_entries,
    prefetch_row,
)
from gpukm.backends.fixed_point import Extent, FixedPoint
from gpukm.backends.rows import Rows

_FEW_ENTRIES = 2**18
"""One thread moves these sooner than they can be shared out."""
_NO_CLUSTERS = np.empty(0, np.int32)


def survey(crew: Crew, rows: Rows) -> Extent:
    def work(queue: Iterator[slice]) -> np.ndarray:
        found = np.full((rows.width, 4), np.inf)
        found[:, 3] = 0
        for run in queue:
            for _, entries, places in crew.read(rows, run):
                _survey(entries, places, found)
        return found

    shares = crew.share(work, crew.long_runs(rows, len(rows)), rows.values.entries)
    low, negated_high, tiny, _ = reduce(np.minimum, shares).T
    stored = np.sum([found[:, 3] for found in shares], axis=0)
    return Extent(low, -negated_high, tiny.copy()).with_zeros(stored < len(rows))


@kernel
def _survey(entries: Entries, places: np.ndarray, found: np.ndarray) -> None:
    """For each column: the least value, negated value and magnitude, and a count of entries."""
    starts, columns, values, scales, weights = entries
    for row in places:
        scale, counts = factor_of(scales, row), factor_of(weights, row) != 0
        for entry in range(starts[row], starts[row + 1]):
            x, column = values[np.uintp(entry)] * scale, np.uintp(columns[np.uintp(entry)])
            negated, size = -x if x == x else -np.inf, abs(x) if counts and x != 0 else np.inf
            found[column, 0] = min(found[column, 0], x)
            found[column, 1] = min(found[column, 1], negated)
            found[column, 2] = min(found[column, 2], size)
            found[column, 3] += 1


def accumulate(
    crew: Crew,
    rows: Rows,
    number_format: FixedPoint,
    totals: np.ndarray,
    labels: np.ndarray,
    previous: np.ndarray | None,
) -> np.ndarray:
    """Threads share out the clusters, so that none needs k × d totals of its own."""
    k, result = len(totals), np.empty(totals.shape, np.int64)
    moved = np.arange(len(rows)) if previous is None else np.flatnonzero(labels != previous)

    def move(index: np.ndarray, *sides: np.ndarray | None) -> None:
        for span, entries, places in crew.read(rows, index):
            clusters = (part(side, index[span], _NO_CLUSTERS) for side in sides)
            _move(entries, places, *clusters, number_format.factors, number_format.radix, result)

    work = len(moved) * mean_entries(rows) + totals.size // 4
    if work < _FEW_ENTRIES:
        result[:] = totals
        move(moved, labels, previous)
        return result
    joining, leaving = (
        None if side is None else group_by_cluster(side[moved], np.ones(len(moved), np.int64), k)
        for side in (labels, previous)
    )

    def fill(clusters: slice) -> None:
        result[clusters] = totals[clusters]
        for group, sides in (joining, (labels, None)), (leaving, (None, previous)):
            if group is not None:
                members, starts = group
                move(moved[members[starts[clusters.start] : starts[clusters.stop]]], *sides)

    crew.each(fill, cuts(k, min(crew.tile // totals[0].size, k // crew.threads)), work)
    return result


@kernel
def _move(
    entries: Entries,
    places: np.ndarray,
    joined: np.ndarray,
    left: np.ndarray,
    factors: np.ndarray,
    radix: float,
    totals: np.ndarray,
) -> None:
    """`FixedPoint.digits`, operation for operation. Either list of clusters can be empty."""
    starts, columns, values, scales, weights = entries
    for i, row in enumerate(places):
        prefetch_row(entries, places, i)
        scale, weight = factor_of(scales, row), factor_of(weights, row)
        ends = joined[i] if len(joined) else -1, left[i] if len(left) else -1
        for entry in range(starts[row], starts[row + 1]):
            x, column = values[np.uintp(entry)] * scale, np.uintp(columns[np.uintp(entry)])
            _move_digits(x * weight * factors[column], column, ends, radix, totals)
        _move_digits(weight * factors[-1], np.uintp(len(factors) - 1), ends, radix, totals)


@inlined
def _move_digits(
    rest: float, column: Any, ends: tuple[int, int], radix: float, totals: np.ndarray
) -> None:
    joined, left = ends
    for limb in range(totals.shape[1]):
        digit = np.rint(rest)
        if joined >= 0:
            totals[joined, limb, column] += np.int64(digit)
        if left >= 0:
            totals[left, limb, column] -= np.int64(digit)
        rest = (rest - digit) * radix
        if rest == 0:  # Most float32 values fit their first digit.
            break
