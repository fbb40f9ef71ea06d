"""Every row's cost under every centre, from float64 scores."""

from typing import Any

import numpy as np

from gpukm.backends.cpu.bounds import row_lengths
from gpukm.backends.cpu.scores import TILE, PackedCentres, prefetch_offset, tile_scores
from gpukm.backends.cpu.source import (
    NO_ROWS,
    Source,
    aligned,
    choose_rows,
    fill_panel,
    kernel,
    lanes_of,
    new_panel,
)
from gpukm.backends.cpu.vectors import PANEL_BYTES, absolute, fma, load_one, store, where


@kernel
def pairwise_costs(
    source: Source,
    frame: Any,
    centres: PackedCentres,
    noise: float,
    unit: float,
    precision: float,
    row_costs: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Fill the matrix `costs`, with NaN wherever the relative error could pass `precision`."""
    (count, k), lanes, bounds = costs.shape, PANEL_BYTES // 8, centres.bounds
    panel, stage = new_panel(source, lanes, np.float64), aligned(lanes, np.float64)
    by_centre = aligned(TILE * lanes, np.float64)
    for start in range(0, count, lanes):
        live = min(lanes, count - start)
        choose_rows(panel, start, live, NO_ROWS)
        lengths = row_lengths(fill_panel(panel, source, frame), panel.columns)
        base = lanes_of(row_costs, start, live, stage, lengths) * unit
        row_error = fma(lengths, lengths, absolute(base)) * noise
        for first in range(0, k, TILE):
            ahead = prefetch_offset(panel, source, first // TILE)
            scores = tile_scores(panel, lengths, centres, first, source, ahead)
            for i in range(TILE):
                error = fma(lengths, bounds.spreads[first + i], bounds.slacks[first + i])
                cost = base + (scores[i] + error)
                doubtful = cost * precision < error + row_error
                store(by_centre, i * lanes, where(doubtful, np.nan, cost * (1 / unit)))
            for lane in range(live):
                for i in range(min(TILE, k - first)):
                    at = np.uintp(start + lane), np.uintp(first + i)
                    costs[at] = load_one(by_centre, i * lanes + lane)
