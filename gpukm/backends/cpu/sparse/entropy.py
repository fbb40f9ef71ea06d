"""Hartigan's rule on sparse rows. Its batches are small, so rows are read where they lie."""

import numpy as np

from gpukm.backends.cpu.elementary import logarithm
from gpukm.backends.cpu.source import inlined, kernel
from gpukm.backends.cpu.sparse.staging import Crew, Entries, factor_of, mean_entries, prefetch_row
from gpukm.backends.cpu.vectors import (
    BLOCK,
    PANEL_BYTES,
    convert,
    fma,
    lane_sum,
    load_block,
    load_panel,
    store,
    where,
)
from gpukm.backends.entropy import LAST_ROW, SPARE_COLUMNS, EntropyTable, times_log
from gpukm.backends.fixed_point import FixedPoint
from gpukm.backends.rows import Rows

_SMALLEST_NORMAL = 2.0**-1022
_LANES = PANEL_BYTES // 8
_STAGE = 1024
"""The sums whose logarithms are taken together. They stay in the first-level cache."""
_STRIP = 64


@kernel
def reciprocal_sums(rows: Entries) -> np.ndarray:
    """`Backend.row_scales` under `normalize`. Zeros change no bit of a sum from left to right."""
    scales = np.empty(len(rows.starts) - 1)
    for row in range(len(scales)):
        total = 0.0
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            total += abs(rows.values[np.uintp(entry)])
        scales[row] = 0.0 if total < _SMALLEST_NORMAL else 1.0 / total
    return scales


def best_clusters(
    crew: Crew, rows: Rows, index: np.ndarray, own: np.ndarray, table: EntropyTable
) -> np.ndarray:
    best, terms = np.empty(len(index), np.int32), times_log(table.masses, table.weights)
    clusters = table.cells, table.masses, table.weights, terms, table.tie

    def choose(run: slice) -> None:
        for span, entries, places in crew.read(rows, index[run]):
            _choose(entries, places, own[run][span], *clusters, best[run][span])

    runs = crew.long_runs(rows, len(index), len(table))
    crew.each(choose, runs, len(index) * mean_entries(rows) * len(table))
    return best


@kernel
def _choose(
    rows: Entries,
    index: np.ndarray,
    own: np.ndarray,
    cells: np.ndarray,
    masses: np.ndarray,
    weights: np.ndarray,
    terms: np.ndarray,
    tie: float,
    best: np.ndarray,
) -> None:
    """`Backend.best_clusters`."""
    k = len(masses)
    signs, gains = np.ones(k + BLOCK), np.zeros(k + BLOCK)
    stage, at_once = np.zeros(max(_STAGE, k) + _LANES), max(1, _STAGE // k)
    for i in range(len(index)):
        prefetch_row(rows, index, i)
        row, mass = index[i], 0.0
        weight, stop = factor_of(rows.weights, row), rows.starts[row + 1]
        factor = factor_of(rows.scales, row) * weight
        signs[own[i]] = -1.0
        gains.fill(0.0)
        for start in range(rows.starts[row], stop, at_once):
            end = min(start + at_once, stop)
            mass += _add_changes(rows, start, end, factor, cells, signs, stage, gains)
        for j in range(k):
            new_weight = weights[j] + signs[j] * weight
            stage[j] = new_weight if new_weight > max(LAST_ROW * weight, _SMALLEST_NORMAL) else 1.0
        for first in range(0, k, BLOCK):
            store(stage, first, logarithm(load_block(stage, first)))
        most = -np.inf
        for j in range(k):
            gains[j] = signs[j] * (gains[j] - ((masses[j] + signs[j] * mass) * stage[j] - terms[j]))
            most = max(most, gains[j])
        signs[own[i]], best[i] = 1.0, own[i]
        if gains[own[i]] < most - tie:
            for j in range(k - 1, -1, -1):
                best[i] = j if gains[j] >= most - tie else best[i]


@inlined
def _add_changes(
    rows: Entries,
    start: int,
    end: int,
    factor: float,
    cells: np.ndarray,
    signs: np.ndarray,
    stage: np.ndarray,
    changes: np.ndarray,
) -> float:
    """Add what some entries do to each cluster's Σ S log S, and return their sum.

    The new sums are packed k to an entry, so that the logarithms fill every lane whatever k is.
    """
    k, mass = cells.shape[2], 0.0
    # From the last clusters down, since their spare lanes fall on the next entry's first.
    for first in range((k - 1) // BLOCK * BLOCK, -1, -BLOCK):
        sign, mass = load_block(signs, first), 0.0
        for entry in range(start, end):
            x, column = rows.values[np.uintp(entry)] * factor, rows.columns[np.uintp(entry)]
            sums = load_block(cells, 2 * k * np.intp(column) + first)
            store(stage, (entry - start) * k + first, fma(sign, x, sums))
            mass += x
    _times_own_log(stage, (end - start) * k)
    for first in range(0, k, BLOCK):
        total = load_block(changes, first)
        for entry in range(start, end):
            before = load_block(cells, (2 * np.intp(rows.columns[np.uintp(entry)]) + 1) * k + first)
            total = total + (load_block(stage, (entry - start) * k + first) - before)
        store(changes, first, total)
    return mass


@inlined
def _times_own_log(values: np.ndarray, count: int) -> None:
    """`x_log_x` in place, up to the end of the panel that holds the last value."""
    for at in range(0, count, _LANES):
        x = load_panel(values, at)
        store(values, at, where(x > _SMALLEST_NORMAL, x * logarithm(x), 0.0))


def table_of(number_format: FixedPoint, totals: np.ndarray) -> EntropyTable:
    """From totals of one limb."""
    k, _, pitch = totals.shape
    cells, masses = np.empty((pitch - 1 + SPARE_COLUMNS, 2, k)), np.zeros(k)
    total = _tabulate(totals, number_format.factors, cells, masses)
    return EntropyTable.around(cells, masses, totals[:, 0, -1] / number_format.factors[-1], total)


@kernel
def _tabulate(
    totals: np.ndarray, factors: np.ndarray, cells: np.ndarray, masses: np.ndarray
) -> float:
    k, width = len(totals), len(factors) - 1
    sums, terms, total = np.zeros(_STRIP), np.zeros(_STRIP), 0.0
    cells[width:] = 0.0
    for first in range(0, width, _STRIP):
        count = min(_STRIP, width - first)
        whole = count - count % BLOCK
        sums.fill(0.0)
        for j in range(k):
            for at in range(0, whole, BLOCK):
                digits = convert(load_block(totals, j * (width + 1) + first + at), sums)
                store(sums, at, digits / load_block(factors, first + at))
            for at in range(whole, count):
                sums[at] = totals[j, 0, first + at] / factors[first + at]
            for at in range(0, _STRIP, _LANES):
                store(terms, at, load_panel(sums, at))
                masses[j] += lane_sum(load_panel(sums, at))
            _times_own_log(terms, _STRIP)
            for at in range(0, _STRIP, _LANES):
                total += lane_sum(load_panel(terms, at))
            for at in range(count):
                column, place = np.uintp(first + at), np.uintp(at)
                cells[column, 0, np.uintp(j)] = sums[place]
                cells[column, 1, np.uintp(j)] = terms[place]
    return total
