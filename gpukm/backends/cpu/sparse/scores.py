"""Costs of sparse rows under every centre, with bounds on their errors.

Slopes are stored a column at a time, so an entry meets all the centres in consecutive cache lines.
Centres sit in SIMD lanes, and a row's sums stay in registers. The limit is the rate at which the
table comes out of the caches, so many centres are taken in groups, each with a table that fits.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cpu.source import aligned, inlined, kernel, prefetch_in
from gpukm.backends.cpu.sparse.staging import (
    Crew,
    Entries,
    Index,
    count_entries,
    cuts,
    factor_of,
    length,
    within,
)
from gpukm.backends.cpu.vectors import (
    BLOCK,
    LINE_BYTES,
    PANEL_BYTES,
    absolute,
    convert,
    fma,
    lane_max,
    lane_sum,
    load_block,
    load_half_panel,
    load_like,
    load_line,
    load_one,
    load_panel,
    spread,
    store,
    where,
)
from gpukm.backends.rows import Rows
from gpukm.divergences import entry_form
from gpukm.divergences.entry_form import MOST_ENTRIES_IN_FLOAT32, Tolerances

_NEVER_NEAREST = 1e300
_ENTRIES_AHEAD = 16
_LEAST_GROUP_BYTES = 256
_CACHED_BYTES = 2**24
"""A table of this size stays in the last cache, and prefetching it would only take time."""
_ONE_CANDIDATE = 2**32
_TALLIES = _ONE_CANDIDATE + np.arange(BLOCK)
"""Summed over the candidates, these count them and name a sole one, without a branch."""


class _Table(NamedTuple):
    """Consecutive centres, padded to whole vectors with some that never win."""

    slopes: np.ndarray
    """By column and centre, in the working precision."""
    intercepts: np.ndarray
    first: int
    k: int
    manhattan: bool
    tolerances: Tolerances


class Scorer:
    """An `EntryScorer`."""

    def __init__(self, crew: Crew, rows: Rows, centres: np.ndarray) -> None:
        self.crew, self.rows, self.centres, self.geometry = crew, rows, centres, rows.geometry
        self.own = rows.cache.get("own terms", None, self._own_terms)
        self.intercepts = np.empty(len(centres))

        def fill(span: slice) -> None:
            self.intercepts[span] = entry_form.intercepts(self.geometry, centres[span])

        crew.each(fill, cuts(len(centres), crew.tile // rows.width), centres.size)

    def guess(self, halt: Any) -> tuple[np.ndarray, np.ndarray]:
        labels, least = np.full(len(self.rows), -1, np.int32), np.full((len(self.rows), 2), np.inf)
        self._score(slice(0, len(labels)), np.float32, _assign, labels, least)
        return labels, np.flatnonzero(labels < 0)

    def costs(self, index: Index) -> tuple[np.ndarray, np.ndarray]:
        costs, errors = np.empty((2, length(index), len(self.centres)))
        self._score(index, np.float64, _bound, costs, errors)
        return costs, errors

    def _score(self, index: Index, dtype: Any, score: Any, *results: np.ndarray) -> None:
        """Run the kernel `score` on the rows `index`. It fills `results`, which go with them."""
        rows, crew, count = self.rows, self.crew, count_entries(self.rows, index)
        k, geometry = len(self.centres), self.geometry

        def work(whole: _Table | None, run: slice) -> None:
            chosen, staged = within(index, run), whole is None or geometry.zero_reads_as > 0
            for span, entries, places in crew.read(rows, chosen, staged):
                table = whole or self._table(slice(0, k), entries.columns, dtype)
                if staged:
                    starts, columns, points, *factors = entries
                    columns = columns if whole else np.arange(len(columns), dtype=columns.dtype)
                    features = entry_form.features(geometry, points)
                    entries = Entries.around(starts, columns, features, *factors)
                own, parts = self.own[within(chosen, span)], (one[run][span] for one in results)
                score(entries, places, own, table, *parts)

        if 2 * count < rows.width:  # So few entries are better off with tables of their own.
            crew.each(partial(work, None), crew.runs(rows, len(results[0])), count * k)
            return
        panels = max(1, _CACHED_BYTES // (rows.width * _LEAST_GROUP_BYTES))
        for group in cuts(k, panels * _LEAST_GROUP_BYTES // np.dtype(dtype).itemsize):
            table = self._table(group, slice(None), dtype)
            passes = 1 + table.k // 32
            runs = crew.long_runs(rows, len(results[0]), passes)
            crew.each(partial(work, table), runs, count * passes)

    def _table(self, group: slice, columns: slice | np.ndarray, dtype: Any) -> _Table:
        centres, lanes = self.centres[group, columns], LINE_BYTES // np.dtype(dtype).itemsize
        if len(centres) <= (half := PANEL_BYTES // 2 // np.dtype(dtype).itemsize):
            lanes = min(lanes, max(half, BLOCK))
        (count, width), padding = centres.shape, -len(centres) % lanes
        slopes = _aligned_table(width, count + padding, dtype)

        def fill(span: slice) -> None:
            _turn(entry_form.slopes(self.geometry, centres[:, span]), slopes[span])

        self.crew.each(fill, cuts(width, max(self.crew.tile // count, 64)), centres.size)
        intercepts = np.concatenate([self.intercepts[group], np.full(padding, _NEVER_NEAREST)])
        tolerances = Tolerances.of(self.geometry, self.rows.width, dtype is np.float32)
        return _Table(slopes, intercepts, group.start, count, self.geometry.manhattan, tolerances)

    def _own_terms(self) -> np.ndarray:
        """For each row, the part of its costs that no centre changes, and its size."""
        rows, geometry, own = self.rows, self.geometry, np.empty((len(self.rows), 2))

        def fill(run: slice) -> None:
            if not geometry.separable.logarithmic:
                for span, entries, places in self.crew.read(rows, run):
                    _sum_powers(entries, places, geometry.manhattan, own[run][span])
                return
            for span, entries in self.crew.tiles(rows, run):
                terms, sizes = entry_form.own_terms(geometry, entries.values)
                _sum_rows(entries.starts, terms, sizes, own[run][span])

        self.crew.each(fill, self.crew.long_runs(rows, len(rows)), rows.values.entries)
        return own


def _aligned_table(width: int, pitch: int, dtype: Any) -> np.ndarray:
    spare = np.empty(width * pitch + LINE_BYTES, dtype)
    skip = -spare.ctypes.data % LINE_BYTES // spare.itemsize
    return spare[skip : skip + width * pitch].reshape(width, pitch)


@kernel
def _turn(slopes: np.ndarray, table: np.ndarray) -> None:
    k, width = slopes.shape
    for first in range(0, width, BLOCK):
        last = min(first + BLOCK, width)
        for j in range(k):
            for column in range(first, last):
                table[np.uintp(column), j] = slopes[j, np.uintp(column)]
        for column in range(first, last):
            for j in range(k, table.shape[1]):
                table[column, j] = 0.0


@kernel
def _sum_rows(starts: np.ndarray, terms: np.ndarray, sizes: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(sums)):
        total = size = 0.0
        for entry in range(starts[row], starts[row + 1]):
            total, size = total + terms[np.uintp(entry)], size + sizes[np.uintp(entry)]
        sums[row, 0], sums[row, 1] = total, size


@kernel
def _sum_powers(entries: Entries, places: np.ndarray, manhattan: bool, sums: np.ndarray) -> None:
    """Own terms with no logarithm. Then D(x, y) = F(x - y), and F has no parts that cancel."""
    for i, row in enumerate(places):
        total, scale = 0.0, factor_of(entries.scales, row)
        for entry in range(entries.starts[row], entries.starts[row + 1]):
            x = entries.values[np.uintp(entry)] * scale
            total += abs(x) if manhattan else 0.5 * (x * x)
        sums[i, 0] = sums[i, 1] = total


@kernel
def _assign(
    entries: Entries,
    places: np.ndarray,
    own: np.ndarray,
    table: _Table,
    labels: np.ndarray,
    least: np.ndarray,
) -> None:
    """Offer each row a group of centres. A label is -1 where more than one could be nearest.

    `least` holds the least lower and the least upper bound that the row has met in any group.
    """
    pitch = len(table.intercepts)
    costs, errors = aligned(pitch, np.float64), aligned(pitch, np.float64)
    for i, row in enumerate(places):
        _bound_row(entries, row, (own[i, 0], own[i, 1]), table, costs, errors)
        lower, upper = _least_bounds(costs, errors)
        winner = _sole_candidate(costs, errors, upper)
        short = entries.starts[row + 1] - entries.starts[row] <= MOST_ENTRIES_IN_FLOAT32
        sure = (winner >= 0) & (winner < table.k) & (upper < least[i, 0]) & short
        label = table.first + winner if sure else -1
        labels[i] = labels[i] if (lower > least[i, 1]) & short else label
        least[i, 0], least[i, 1] = min(least[i, 0], lower), min(least[i, 1], upper)


@inlined
def _least_bounds(costs: np.ndarray, errors: np.ndarray) -> tuple[float, float]:
    """NaN rules nothing out, and no direct cost is below zero."""
    lowest = least = spread(np.inf, load_block(costs, 0))
    for j in range(0, len(costs), BLOCK):
        cost, error = load_block(costs, j), load_block(errors, j)
        lower, upper = cost - error, cost + error
        lowest = where(lower == lower, where(lower < lowest, lower, lowest), -np.inf)
        least = where(upper < least, upper, least)
    return -lane_max(0.0 - lowest), max(-lane_max(0.0 - least), 0.0)


@inlined
def _sole_candidate(costs: np.ndarray, errors: np.ndarray, limit: float) -> Any:
    """The one centre whose lower bound is within `limit`, or else a number that no centre has."""
    lanes = load_block(_TALLIES, 0)
    tally = spread(0, lanes)
    for j in range(0, len(costs), BLOCK):
        ruled_out = load_block(costs, j) - load_block(errors, j) > limit
        tally = where(ruled_out, tally, tally + lanes + j)
    return lane_sum(tally) - _ONE_CANDIDATE


@kernel
def _bound(
    entries: Entries,
    places: np.ndarray,
    own: np.ndarray,
    table: _Table,
    costs: np.ndarray,
    errors: np.ndarray,
) -> None:
    pitch = len(table.intercepts)
    row_costs, row_errors = aligned(pitch, np.float64), aligned(pitch, np.float64)
    for i, row in enumerate(places):
        _bound_row(entries, row, (own[i, 0], own[i, 1]), table, row_costs, row_errors)
        for j in range(table.k):
            at = np.uintp(table.first + j)
            costs[i, at], errors[i, at] = row_costs[j], row_errors[j]


@inlined
def _bound_row(
    entries: Entries,
    row: int,
    own: tuple[float, float],
    table: _Table,
    costs: np.ndarray,
    errors: np.ndarray,
) -> None:
    """One row's costs and their errors, in the widest vectors that the centres fill."""
    pitch, j = len(table.intercepts), 0
    panel = PANEL_BYTES // table.slopes.itemsize
    while j + panel <= pitch:
        _bound_lanes(entries, row, own, table, j, load_panel(table.slopes, 0), costs, errors)
        j += panel
    if j + panel // 2 <= pitch:
        _bound_lanes(entries, row, own, table, j, load_half_panel(table.slopes, 0), costs, errors)
        j += panel // 2
    if j < pitch:
        _bound_lanes(entries, row, own, table, j, load_line(table.slopes, 0), costs, errors)


@inlined
def _bound_lanes(
    entries: Entries,
    row: int,
    own: tuple[float, float],
    table: _Table,
    j: int,
    like: Any,
    costs: np.ndarray,
    errors: np.ndarray,
) -> None:
    first, last = entries.starts[row], entries.starts[row + 1]
    products, sizes = _products(entries, row, table, j, like)
    products, sizes = convert(products, costs), convert(sizes, costs)
    (rounding, summation, an_entry), count = table.tolerances, last - first
    intercepts = load_like(table.intercepts, j, like)
    cost = (intercepts + own[0]) - products
    error = fma(sizes, (count + 8) * rounding, count * an_entry)
    error = fma(sizes + intercepts + own[1], (count + 1024) * 2.0**-50, error)
    store(costs, j, cost)
    store(errors, j, fma(absolute(cost) + intercepts, summation, error))


@inlined
def _products(entries: Entries, row: int, table: _Table, j: int, like: Any) -> Any:
    """The sums of a row's products with the centres from `j`, and of their magnitudes."""
    (starts, columns, features, scales, _), slopes = entries, table.slopes
    scale = factor_of(scales, row)
    pitch, fetches = slopes.shape[1], j == 0 and slopes.size * slopes.itemsize > _CACHED_BYTES
    products = sizes = convert(spread(0.0, like), like)
    for entry in range(starts[row], starts[row + 1]):
        if fetches:
            upcoming = load_one(columns, min(entry + _ENTRIES_AHEAD, len(columns) - 1)) * pitch
            for offset in range(0, pitch, LINE_BYTES // slopes.itemsize):
                prefetch_in(slopes, upcoming + offset)
        x = load_one(features, entry) * scale
        slope = load_like(slopes, load_one(columns, entry) * pitch + j, like)
        if table.manhattan:
            along = slope * np.copysign(2.0, x)
            overlap = where(along > 2 * abs(x), 2 * abs(x), where(along > 0.0, along, 0.0))
            products = sizes = products + overlap
        else:
            products, sizes = fma(slope, x, products), fma(absolute(slope), abs(x), sizes)
    return products, sizes
