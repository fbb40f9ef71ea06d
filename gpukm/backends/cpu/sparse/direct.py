"""The direct cost of sparse rows, with the bits of the dense formula but not its d additions.

The formula adds a row's terms from left to right. Between two entries, those are the centre's terms
against zero, the same for every row. While a running total stays between two powers of two, its
*binade*, each addition raises it by the term rounded to that binade's last place, whatever the
total is. Such amounts add up exactly, so a table of their sums crosses any gap in one step.

The exceptions are added one by one: a term that ends halfway between two places, where rounding
depends on the total; one that is negative; and the one that leaves the binade. A row meets few.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cpu.medians import group_by_cluster
from gpukm.backends.cpu.source import NO_VALUES, inlined, kernel, read_only
from gpukm.backends.cpu.sparse.staging import (
    Crew,
    Entries,
    cuts,
    factor_of,
    mean_entries,
    prefetch_row,
)
from gpukm.backends.rows import Rows

_TABLES = 16
_PLAIN_STEPS, _STEPS_A_MISS = 64, 8
_NO_BINADE = 2**12
_SMALLEST, _LARGEST = 2.0**-900, 2.0**1000


class _Gaps(NamedTuple):
    """One centre's terms against zero, and the tables that have been made of them."""

    terms: np.ndarray
    """Those that are not zero, in order."""
    before: np.ndarray
    """For each column, and for the end: how many of `terms` lie to its left."""
    heads: np.ndarray
    """The running totals of `terms`, which serve up to a row's first entry."""
    exceptions: np.ndarray
    """For each table and term: the next term that must be added by itself."""
    sums: np.ndarray
    """For each table and term: the rounded terms from there up to that exception."""
    binades: np.ndarray
    """The exponent that each table is for."""
    missed: np.ndarray
    """For each table, the additions made for want of it."""


def paired(
    crew: Crew,
    rows: Rows,
    centres: np.ndarray,
    labels: np.ndarray | None,
    index: np.ndarray | None,
    costs: np.ndarray,
) -> None:
    """Fill `costs` as `Backend.paired` does, a centre at a time."""
    formula, manhattan = rows.geometry.separable, rows.geometry.manhattan
    jobs = _by_centre(labels, len(costs), len(centres), crew.threads)

    def work(queue: Iterator[tuple[int, np.ndarray]]) -> None:
        gaps = _blank_gaps(rows.width)
        for j, pairs in queue:
            centre = read_only(np.ascontiguousarray(centres[j]))
            _begin(gaps, read_only(formula.terms_at_zero(centre)))
            chosen = pairs if index is None else index[pairs]
            for span, entries, places in crew.read(rows, chosen, staged=formula.logarithmic):
                terms = NO_VALUES
                if formula.logarithmic:
                    terms = formula.terms(entries.values, centre.take(entries.columns))
                totals = _totals(entries, places, centre, manhattan, terms, gaps)
                costs[pairs[span]] = np.maximum(formula.share * totals, 0.0)

    crew.share(work, jobs, 4 * len(costs) * mean_entries(rows) + len(jobs) * rows.width)


def _by_centre(
    labels: np.ndarray | None, count: int, k: int, threads: int
) -> list[tuple[int, np.ndarray]]:
    """Each centre with its pairs, in several jobs if it has more than a thread's share."""
    if labels is None:
        pairs, starts = np.arange(count), np.array([0, count])
    else:
        pairs, starts = group_by_cluster(labels, np.ones(count, np.int64), k)
    longest = max(-(-count // threads), 1024)
    return [
        (j, pairs[starts[j] : starts[j + 1]][span])
        for j in np.flatnonzero(np.diff(starts)).tolist()
        for span in cuts(starts[j + 1] - starts[j], longest)
    ]


def _blank_gaps(width: int) -> _Gaps:
    places, tables = width + 1, (_TABLES, width + 1)
    return _Gaps(
        np.empty(places),
        np.empty(places, np.uint32),
        np.empty(places),
        np.empty(tables, np.uint32),
        np.empty(tables),
        np.empty(_TABLES, np.int64),
        np.empty(_TABLES, np.int64),
    )


@kernel
def _begin(gaps: _Gaps, terms: np.ndarray) -> None:
    count, total = 0, 0.0
    for column in range(len(terms)):
        at = np.uintp(count)
        gaps.before[column], gaps.terms[at], gaps.heads[at] = count, terms[column], total
        count, total = count + (terms[column] != 0), total + terms[column]
    gaps.before[len(terms)], gaps.heads[count] = count, total
    for table in range(_TABLES):
        gaps.binades[table], gaps.missed[table] = _NO_BINADE, 0


@kernel
def _totals(
    entries: Entries,
    places: np.ndarray,
    centre: np.ndarray,
    manhattan: bool,
    terms: np.ndarray,
    gaps: _Gaps,
) -> np.ndarray:
    """Each row's sum of all d terms. Its entries' `terms` are given if they take a logarithm."""
    starts, columns, values, scales, _ = entries
    totals, end = np.empty(len(places)), np.intp(gaps.before[-1])
    table, bottom, top = np.uintp(0), np.inf, 0.0
    for i, row in enumerate(places):
        prefetch_row(entries, places, i)
        first, last, scale = starts[row], starts[row + 1], factor_of(scales, row)
        total = gaps.heads[gaps.before[columns[first]] if first < last else end]
        for entry in range(first, last):
            at, column = np.uintp(entry), np.uintp(columns[np.uintp(entry)])
            start, stop = np.intp(gaps.before[column + np.uintp(1)]), end
            if entry + 1 < last:
                stop = np.intp(gaps.before[np.uintp(columns[np.uintp(entry + 1)])])
            gap = values[at] * scale - centre[column]
            total += terms[at] if len(terms) else abs(gap) if manhattan else gap * gap
            # Most gaps yield to the table that served the last, which need not wait for the total.
            here, there = np.uintp(start), np.uintp(stop)
            crossed = total + (gaps.sums[table, here] - gaps.sums[table, there])
            if bottom <= total and crossed < top and stop <= gaps.exceptions[table, here]:
                total = crossed
            else:
                total = _cross(gaps, total, start, stop)
                table, bottom, top = _table_for(gaps, total)
        totals[i] = total
    return totals


@inlined
def _table_for(gaps: _Gaps, total: float) -> tuple[Any, float, float]:
    """Which table would serve `total`, and its binade's ends; an empty range if it is not made."""
    binade = _binade(total)
    table = np.uintp(binade & (_TABLES - 1))
    if gaps.binades[table] != binade:
        return table, np.inf, 0.0
    return table, _power(binade), _power(binade + 1)


@inlined
def _cross(gaps: _Gaps, total: float, at: Any, stop: Any) -> float:
    """`total`, after the terms from `at` to `stop` have been added to it in turn."""
    while at < stop:
        table, _, top = _table_for(gaps, total)
        if not top:
            steps = min(stop - at, _PLAIN_STEPS)
            for term in range(at, at + steps):
                total += gaps.terms[np.uintp(term)]
            at += steps
            _note_miss(gaps, total, steps)
            continue
        ahead = gaps.sums[table, np.uintp(at)]
        reach: Any = min(stop, np.intp(gaps.exceptions[table, np.uintp(at)]))
        if total + (ahead - gaps.sums[table, np.uintp(reach)]) >= top:
            reach = _last_below(gaps, table, top - total, at, reach)
        total, at = total + (ahead - gaps.sums[table, np.uintp(reach)]), reach
        if at < stop:
            total, at = total + gaps.terms[np.uintp(at)], at + 1
    return total


@inlined
def _note_miss(gaps: _Gaps, total: float, steps: int) -> None:
    """A table is made once going without it has cost as much as making it would."""
    table, _, top = _table_for(gaps, total)
    if not top and _SMALLEST < total < _LARGEST:
        gaps.missed[table] += steps + _STEPS_A_MISS
        if gaps.missed[table] > gaps.before[-1]:
            _tabulate(gaps, table, _binade(total))


@inlined
def _last_below(gaps: _Gaps, table: int, room: float, low: int, high: int) -> int:
    """The farthest place before `high` to which the terms from `low` sum to less than `room`."""
    ahead, span = gaps.sums[table, np.uintp(low)], high - low
    while span > 1:
        half = span >> 1
        low += half * (ahead - gaps.sums[table, np.uintp(low + half)] < room)
        span -= half
    return low


@inlined
def _tabulate(gaps: _Gaps, table: int, binade: int) -> None:
    bottom, end = _power(binade), int(gaps.before[-1])
    halfway, exception, ahead = bottom * 2.0**-53, end, 0.0
    gaps.exceptions[table, end], gaps.sums[table, end] = end, 0.0
    for place in range(end - 1, -1, -1):
        at = np.uintp(place)
        rounded = (gaps.terms[at] + bottom) - bottom
        ahead += rounded
        # A sum that could outgrow the binade is begun afresh, so that it stays exact.
        if not (gaps.terms[at] > 0 and ahead < bottom) or abs(rounded - gaps.terms[at]) == halfway:
            exception, ahead = place, 0.0
        gaps.exceptions[table, at], gaps.sums[table, at] = exception, ahead
    gaps.binades[table], gaps.missed[table] = binade, 0


@inlined
def _binade(value: float) -> Any:
    """The biased exponent; negative for a negative value."""
    return np.float64(value).view(np.int64) >> 52


@inlined
def _power(binade: int) -> float:
    """The least number with this biased exponent."""
    return np.int64(binade << 52).view(np.float64)
