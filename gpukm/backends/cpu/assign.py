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
from gpukm.backends.cpu.source import (
    Panel,
    Source,
    aligned,
    choose_rows,
    fill_panel,
    inlined,
    kernel,
    new_panel,
)
from gpukm.backends.cpu.vectors import (
    PANEL_BYTES,
    convert,
    failing_lanes,
    fma,
    lowest_lane,
    spread,
    store,
    where,
)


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
    dtype, lanes = centres.bases.dtype, PANEL_BYTES // centres.bases.itemsize
    panel, winners = new_panel(source, lanes, dtype), aligned(lanes, np.int32)
    gaps, lengths = aligned(lanes, dtype), aligned(lanes, dtype)
    widest_spread = widest_slack = 0.0
    for j in range(len(centres.bases)):
        widest_spread = max(widest_spread, centres.spreads[j])
        widest_slack = max(widest_slack, centres.slacks[j])

    count, left = len(rows) or len(labels), 0
    for start in range(0, count, lanes):
        live = min(lanes, count - start)
        choose_rows(panel, start, live, rows)
        length = row_lengths(fill_panel(panel, source, frame), centres)
        if not noise:
            length = convert(spread(0.0, length), length)
        winner, gap = _best_two(panel, length, centres, source)
        store(winners, 0, winner)
        if live == lanes and not len(rows):
            store(labels, start, winner)
        else:
            for lane in range(live):
                labels[panel.rows[lane]] = winners[lane]

        # Most rows pass even under the widest bound of any centre. The rest use their winner's.
        gap = gap - length * length * noise
        doubtful = failing_lanes(gap > fma(length, 2 * widest_spread, 2 * widest_slack))
        store(gaps, 0, gap)
        store(lengths, 0, length)
        while doubtful and noise:
            lane, doubtful = lowest_lane(doubtful), doubtful & (doubtful - 1)
            error = lengths[lane] * centres.spreads[winners[lane]] + centres.slacks[winners[lane]]
            if lane < live and not gaps[lane] > error + error:
                undecided[left] = panel.rows[lane]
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
