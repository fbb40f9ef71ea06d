"""Soft assignment and its sums in one pass. A panel's shares never leave the first-level cache."""

from typing import Any

import numpy as np

from gpukm.backends.cpu.bounds import row_lengths
from gpukm.backends.cpu.elementary import exponential, logarithm
from gpukm.backends.cpu.scores import TILE, PackedCentres, prefetch_offset, tile_scores
from gpukm.backends.cpu.source import (
    NO_ROWS,
    Panel,
    Source,
    aligned,
    choose_rows,
    fill_panel,
    inlined,
    kernel,
    lanes_of,
    new_panel,
    read_block,
    row_scale,
)
from gpukm.backends.cpu.vectors import (
    BLOCK,
    PANEL_BYTES,
    failing_lanes,
    fma,
    lane_sum,
    load_one,
    load_panel,
    spread,
    store,
    where,
)

LANES = PANEL_BYTES // 8
_MOST_ERROR = 1e-7
"""In the exponent. A row whose scores could be further off is left to the direct formula."""


@kernel
def soft_sums(
    source: Source,
    frame: Any,
    centres: PackedCentres,
    k: int,
    beta: float,
    weights: np.ndarray,
    own_terms: np.ndarray,
    doubtful: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each cluster's sums and weight, and the free energy, of the rows not marked in `doubtful`.

    `beta`, `own_terms` and the energy are in the units of scores. `weights` is never empty.
    """
    count, padded, pitch = (
        len(weights),
        len(centres.bounds.bases),
        -(-source.width // LANES) * LANES,
    )
    panel, stage = new_panel(source, LANES, np.float64), aligned(LANES, np.float64)
    shares, points = aligned(padded * LANES, np.float64), aligned(LANES * pitch, np.float64)
    sums, masses = aligned(padded * pitch, np.float64), aligned(padded * LANES, np.float64)
    for array in (shares, points, sums, masses):
        array.fill(0.0)
    energy = 0.0
    for start in range(0, count, LANES):
        live = min(LANES, count - start)
        choose_rows(panel, start, live, NO_ROWS)
        lengths = row_lengths(fill_panel(panel, source, frame), panel.columns)
        least = _store_scores(panel, lengths, centres, k, source, shares)
        total, error = _exponentiate(lengths, least, centres, k, beta, shares)
        sure = error * beta < total * _MOST_ERROR
        flags = failing_lanes(sure)
        for lane in range(live):
            doubtful[start + lane] = flags >> lane & 1
        weight = where(sure, lanes_of(weights, start, live, stage, least), 0.0)
        free = lanes_of(own_terms, start, live, stage, least) + least - logarithm(total) / beta
        energy += lane_sum(where(sure, weight * free, 0.0))
        factor = weight / total
        for j in range(k):
            share = where(sure, load_panel(shares, j * LANES) * factor, 0.0)
            store(shares, j * LANES, share)
            store(masses, j * LANES, load_panel(masses, j * LANES) + share)
        for lane in range(live):
            scale = row_scale(source, start + lane)
            for column in range(0, source.width, BLOCK):
                store(
                    points, lane * pitch + column, read_block(source, start + lane, column, scale)
                )
        for first in range(0, k, TILE):
            for column in range(0, pitch, LANES):
                _add_products(shares, first, points, column, pitch, live, sums)
    by_cluster = masses.reshape(padded, LANES).sum(axis=1)
    return sums.reshape(padded, pitch)[:k, : source.width], by_cluster[:k], energy


@inlined
def _store_scores(
    panel: Panel, lengths: Any, centres: PackedCentres, k: int, source: Source, out: np.ndarray
) -> Any:
    """Returns each row's least score."""
    least = spread(np.inf, lengths)
    for first in range(0, k, TILE):
        ahead = prefetch_offset(panel, source, first // TILE)
        scores = tile_scores(panel, lengths, centres, first, source, ahead)
        for i in range(TILE):
            if first + i < k:
                store(out, (first + i) * LANES, scores[i])
                least = where(scores[i] < least, scores[i], least)
    return least


@inlined
def _exponentiate(
    lengths: Any, least: Any, centres: PackedCentres, k: int, beta: float, scores: np.ndarray
) -> Any:
    """Turn scores into exp(β (least - score)). Returns their sum, and that of their errors."""
    total = error = spread(0.0, least)
    for j in range(k):
        share = exponential((least - load_panel(scores, j * LANES)) * beta)
        store(scores, j * LANES, share)
        bound = fma(
            lengths, load_one(centres.bounds.spreads, j), load_one(centres.bounds.slacks, j)
        )
        total, error = total + share, fma(share, bound, error)
    return total, error


@inlined
def _add_products(
    shares: np.ndarray,
    first: int,
    points: np.ndarray,
    column: int,
    pitch: int,
    live: int,
    sums: np.ndarray,
) -> None:
    """Six clusters' shares of a strip of the rows. Here the columns are in the lanes."""
    to, at = first * pitch + column, first * LANES
    s0, s1 = load_panel(sums, to), load_panel(sums, to + pitch)
    s2, s3 = load_panel(sums, to + 2 * pitch), load_panel(sums, to + 3 * pitch)
    s4, s5 = load_panel(sums, to + 4 * pitch), load_panel(sums, to + 5 * pitch)
    for row in range(live):
        x = load_panel(points, row * pitch + column)
        s0 = fma(x, load_one(shares, at + row), s0)
        s1 = fma(x, load_one(shares, at + LANES + row), s1)
        s2 = fma(x, load_one(shares, at + 2 * LANES + row), s2)
        s3 = fma(x, load_one(shares, at + 3 * LANES + row), s3)
        s4 = fma(x, load_one(shares, at + 4 * LANES + row), s4)
        s5 = fma(x, load_one(shares, at + 5 * LANES + row), s5)
    for i, strip in enumerate((s0, s1, s2, s3, s4, s5)):
        store(sums, to + i * pitch, strip)
