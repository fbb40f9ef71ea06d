"""The vector kernel: each row's best and second-best centre, and whether rounding could matter."""

from typing import Any

import numpy as np

from gpukm.backends.cpu.scores import (
    TILE,
    PackedCentres,
    prefetch_offset,
    row_lengths,
    tile_scores,
)
from gpukm.backends.cpu.source import Panel, Source, fill_panel, inlined, kernel, new_panel
from gpukm.backends.cpu.vectors import PANEL_BYTES, convert, load_one, spread, store, where


@kernel
def assign_rows(
    source: Source,
    frame: Any,
    centres: PackedCentres,
    noise: float,
    rows: np.ndarray,
    labels: np.ndarray,
    undecided: np.ndarray,
) -> int:
    """Label the given `rows`, or all if there are none, and list those that stay undecided.

    A winner is certain when the runner-up's lower bound is above its upper bound, by more than
    the `noise` of the direct formula. With no noise the scores are taken to be exact.
    """
    dtype = centres.bases.dtype
    lanes = PANEL_BYTES // centres.bases.itemsize
    panel = new_panel(source, lanes, dtype)
    winners, gaps, lengths = (
        np.empty(lanes, np.int32),
        np.empty(lanes, dtype),
        np.empty(lanes, dtype),
    )
    count, left = len(rows) or len(labels), 0
    for start in range(0, count, lanes):
        for lane in range(lanes):  # Spare lanes repeat the last row.
            panel.rows[lane] = min(start + lane, count - 1)
        if len(rows):
            for lane in range(lanes):
                panel.rows[lane] = rows[panel.rows[lane]]
        length = row_lengths(fill_panel(panel, source, frame), centres)
        if not noise:
            length = convert(spread(0.0, length), length)
        winner, gap = _best_two(panel, length, centres, source)
        store(winners, 0, winner)
        store(gaps, 0, gap - length * length * noise)
        store(lengths, 0, length)
        for lane in range(min(lanes, count - start)):
            row, j = np.uintp(panel.rows[lane]), winners[lane]
            labels[row] = j
            error = lengths[lane] * load_one(centres.spreads, j) + load_one(centres.slacks, j)
            if not gaps[lane] > error + error and noise:
                undecided[left] = row
                left += 1
    return left


@inlined
def _best_two(panel: Panel, lengths: Any, centres: PackedCentres, source: Source) -> Any:
    """Each row's winner, and how far behind it the runner-up is."""
    infinity = convert(spread(np.inf, lengths), lengths)
    top = infinity, infinity, spread(np.int32(0), lengths)
    for first in range(0, len(centres.bases), TILE):
        ahead = prefetch_offset(panel, source, first // TILE)
        s0, s1, s2, s3, s4, s5 = tile_scores(panel, lengths, centres, first, source, ahead)
        top = _offer(_offer(_offer(top, s0, first), s1, first + 1), s2, first + 2)
        top = _offer(_offer(_offer(top, s3, first + 3), s4, first + 4), s5, first + 5)
    best, second, winner = top
    return winner, second - best


@inlined
def _offer(top: Any, score: Any, centre: int) -> Any:
    best, second, winner = top
    wins = score < best
    loser = where(score > best, score, best)
    return (
        where(wins, score, best),
        where(loser < second, loser, second),
        where(wins, centre, winner),
    )
