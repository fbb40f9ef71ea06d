"""Aligning time series. Tables are filled by anti-diagonals, for many pairs at once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpukm.arrays import Array
from gpukm.backends.series import Pairs, Series
from gpukm.backends.workbench import TILE_ARRAYS, Workbench
from gpukm.divergences.elastic import Elastic


class Warping(Workbench):
    def warp_costs(self, pairs: Pairs, geometry: Elastic, limits: Array | None = None) -> Array:
        """The cost of each pair. Under `dtw`, one that is above its limit is given as infinite."""
        costs = np.empty(pairs.size)
        for span in self.spans(pairs.size, pairs.left.values[0].size + pairs.right.steps):
            table = _Table(pairs.part(span), geometry)
            for _ in table.fill(with_shares=False):
                pass
            costs[span] = table.costs
        return costs if limits is None else np.where(costs > limits, np.inf, costs)

    def alignments(self, pairs: Pairs, geometry: Elastic) -> Array:
        """A row for each pair: what is aligned with each step of its left series, then its cost.

        A step has the weighted sum of the right series' values in each channel, and the sum of the
        weights. A cell weighs the chance that the path takes it, times the slope of its cost in the
        squared distance (in u under `gak`). Of tied paths, `dtw` takes the diagonal, then the row
        above.
        """
        found = np.empty((pairs.size, pairs.alignment_width))
        size = max(1, TILE_ARRAYS * self.tile // (pairs.left.steps * pairs.right.steps))
        for start in range(0, pairs.size, size):
            span = slice(start, start + size)
            table = _Table(pairs.part(span), geometry)
            sums = table.trace(list(table.fill(with_shares=True)))
            found[span, :-1], found[span, -1] = sums.reshape(-1, sums.shape[-1]).T, table.costs
        return found


class _Diagonal(NamedTuple):
    rows: np.ndarray
    shares: np.ndarray
    """Of the paths into each cell: those from the diagonal, from above, and from the left."""
    slopes: np.ndarray | float


class _Table:
    """Arrays have the pairs along their last axis. In a diagonal, place i + 1 is for row i."""

    def __init__(self, pairs: Pairs, geometry: Elastic) -> None:
        self.geometry, self.costs = geometry, np.empty(pairs.size)
        self.left, self.heights = _side_by_side(pairs.left, pairs.lefts)
        self.right, widths = _side_by_side(pairs.right, pairs.rights)
        self.below = pairs.radius(geometry) + np.maximum(self.heights - widths, 0)
        self.above = pairs.radius(geometry) + np.maximum(widths - self.heights, 0)
        self.last_diagonals = self.heights + widths - 2

    def fill(self, with_shares: bool) -> Iterator[_Diagonal]:
        geometry, (n, _, count), m = self.geometry, self.left.shape, len(self.right)
        older, old = np.full((2, n + 1, count), np.inf)
        older[0], below, above = 0.0, self.below.max(), self.above.max()
        for s in range(n + m - 1):
            first = max(0, s - m + 1, (s - above + 1) // 2)
            i = np.arange(first, min(n - 1, s, (s + below) // 2) + 1)
            cells, slopes = self._cells(i, s - i)
            entries = np.stack([older[i], old[i], old[i + 1]])
            least, shares = _hard_min(entries, with_shares) if geometry.hard else _soft_min(entries)
            older, old = old, np.full_like(old, np.inf)
            old[i + 1] = cells + least
            ending = np.flatnonzero(self.last_diagonals == s)
            self.costs[ending] = old[self.heights[ending], ending] * geometry.gamma
            yield _Diagonal(i, shares, slopes)

    def _cells(self, i: np.ndarray, j: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """The costs of some cells, in units of γ, and their slopes."""
        geometry, gaps, slopes = self.geometry, self.left[i] - self.right[j], 1.0
        cells = sum(gaps[:, channel] ** 2 for channel in range(gaps.shape[1])) * geometry.rate
        if geometry.normalised:
            rest = -np.expm1(-cells)
            cells, slopes = cells + np.log1p(rest), 2 / (1 + rest)
        if geometry.window is not None:
            ahead = (j - i)[:, None]
            cells = np.where((ahead > self.above) | (-ahead > self.below), np.inf, cells)
        return np.asarray(cells), slopes

    def trace(self, diagonals: list[_Diagonal]) -> np.ndarray:
        """Send a unit of weight back from each pair's last cell, and add up what it passes."""
        n, channels, count = self.left.shape
        sums = np.zeros((n, channels + 1, count))
        now, previous = np.zeros((2, n + 1, count))
        for s, (i, shares, slopes) in reversed(list(enumerate(diagonals))):
            ending = np.flatnonzero(self.last_diagonals == s)
            now[self.heights[ending], ending] = 1.0
            chances, earlier = now[i + 1], np.zeros_like(now)
            sums[i, :-1] += (chances * slopes)[:, None] * self.right[s - i]
            sums[i, -1] += chances * slopes
            earlier[i] = chances * shares[0]
            previous[i] += chances * shares[1]
            previous[i + 1] += chances * shares[2]
            now, previous = previous, earlier
        return sums


def _side_by_side(series: Series, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lengths = series.lengths[numbers].astype("int64")
    values = series.values[numbers, : lengths.max()].transpose(1, 2, 0)
    return np.nan_to_num(np.ascontiguousarray(values), copy=False), lengths


def _hard_min(entries: np.ndarray, with_shares: bool) -> tuple[np.ndarray, np.ndarray]:
    least = entries.min(axis=0)
    if not with_shares:
        return least, entries
    shares = entries == least
    shares[1] &= ~shares[0]
    shares[2] &= ~(shares[0] | shares[1])
    return least, shares


def _soft_min(entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    least = entries.min(axis=0)
    terms = np.exp(np.where(least < np.inf, least, 0.0) - entries)
    totals = np.maximum(terms.sum(axis=0), 1.0)  # It is less only where no path arrives.
    return least - np.log(totals), terms / totals
