"""What reads each stored entry once: the columns' extents, and the clusters' digits."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from gpukm.backends.cpu.jobs import part
from gpukm.backends.cpu.medians import group_by_cluster
from gpukm.backends.cpu.source import kernel
from gpukm.backends.cpu.sparse.staging import Crew, Entries, mean_entries
from gpukm.backends.fixed_point import Extent, FixedPoint
from gpukm.backends.rows import Rows


def survey(crew: Crew, rows: Rows) -> Extent:
    def work(queue: Iterator[slice]) -> np.ndarray:
        found = np.full((rows.width, 4), np.inf)
        found[:, 3] = 0
        for run in queue:
            for span, entries in crew.tiles(rows, run):
                _survey(entries, part(rows.weights, run)[span], found)
        return found

    shares = crew.share(work, crew.runs(rows, len(rows)), rows.values.entries)
    low, negated_high, tiny, _ = reduce(np.minimum, shares).T
    stored = np.sum([found[:, 3] for found in shares], axis=0)
    return Extent(low, -negated_high, tiny.copy()).with_zeros(stored < len(rows))


@kernel
def _survey(entries: Entries, weights: np.ndarray, found: np.ndarray) -> None:
    """For each column: the least value, negated value and magnitude, and a count of entries."""
    starts, columns, points = entries
    for row in range(len(starts) - 1):
        counts = not len(weights) or weights[row] != 0
        for entry in range(starts[row], starts[row + 1]):
            x, column = points[np.uintp(entry)], columns[np.uintp(entry)]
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
    moved = np.ones(len(rows), np.int64) if previous is None else (labels != previous).astype("i8")
    sides = [(1, labels)] if previous is None else [(1, labels), (-1, previous)]
    groups = [group_by_cluster(side, moved, k) for _, side in sides]
    count = sum(len(members) for members, _ in groups)

    def work(clusters: range) -> None:
        result[clusters.start : clusters.stop] = totals[clusters.start : clusters.stop]
        for (sign, side), (members, starts) in zip(sides, groups, strict=True):
            index = members[starts[clusters.start] : starts[clusters.stop]]
            for span, entries in crew.tiles(rows, index):
                moves = part(rows.weights, index[span]), side[index[span]], sign
                _add_digits(entries, *moves, number_format.factors, number_format.radix, result)

    size = max(1, min(crew.tile // totals[0].size, k // crew.threads))
    jobs = [range(j, min(j + size, k)) for j in range(0, k, size)]
    crew.each(work, jobs, count * mean_entries(rows) + totals.size // 4)
    return result


@kernel
def _add_digits(
    entries: Entries,
    weights: np.ndarray,
    clusters: np.ndarray,
    sign: int,
    factors: np.ndarray,
    radix: float,
    totals: np.ndarray,
) -> None:
    """`FixedPoint.digits`, operation for operation. A zero has none."""
    (starts, columns, points), (_, limbs, pitch) = entries, totals.shape
    for row in range(len(clusters)):
        weight, j = weights[row] if len(weights) else 1.0, np.uintp(clusters[row])
        # One place past the row's entries stands for the 1 that sums the weights.
        for entry in range(starts[row], starts[row + 1] + 1):
            at, stored = np.uintp(entry), entry < starts[row + 1]
            column = np.uintp(columns[at] if stored else pitch - 1)
            rest = (points[at] if stored else 1.0) * weight * factors[column]
            for limb in range(limbs):
                digit = np.rint(rest)
                rest = (rest - digit) * radix
                totals[j, limb, column] += sign * np.int64(digit)
