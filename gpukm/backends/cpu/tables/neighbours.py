"""Each row's shortlist for its m nearest centres, from lower bounds on their scores.

A list holds the least bounds so far, in order. Its last is the bar that a score must pass, which
after the first few hundred centres is rare. So the kernel runs at nearly the rate of assignment.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cpu.bounds import Bounds, row_lengths
from gpukm.backends.cpu.scores import TILE, PackedCentres, least_of, prefetch_offset, tile_scores
from gpukm.backends.cpu.source import (
    NO_ROWS,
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
    failing_lanes,
    load_panel,
    lowest_lane,
    store,
)


class _Lists(NamedTuple):
    """A row of `scores` and of `centres` for each lane."""

    scores: np.ndarray
    centres: np.ndarray
    bars: np.ndarray
    tile: np.ndarray


@kernel
def shortlist_rows(
    source: Source,
    frame: Any,
    centres: PackedCentres,
    noise: float,
    names: np.ndarray,
    m: int,
    found: np.ndarray,
    sure: np.ndarray,
) -> None:
    """Fill `found` with the `names` of the centres that may be among the m, and then with -1.

    A row is not `sure` if there may be more of them than it has places.
    """
    (count, length), dtype = found.shape, centres.slopes.dtype
    lanes = PANEL_BYTES // centres.slopes.itemsize
    panel, sizes = new_panel(source, lanes, dtype), aligned(lanes, dtype)
    lists = _Lists(
        np.empty((lanes, length), dtype),
        np.empty((lanes, length), np.int32),
        aligned(lanes, dtype),
        aligned(TILE * lanes, dtype),
    )
    for start in range(0, count, lanes):
        live = min(lanes, count - start)
        choose_rows(panel, start, live, NO_ROWS)
        lengths = row_lengths(fill_panel(panel, source, frame), panel.columns)
        store(sizes, 0, lengths)
        lists.scores.fill(np.inf)
        lists.centres.fill(0)
        for lane in range(lanes):
            lists.bars[lane] = np.inf if lane < live else -np.inf
        for first in range(0, len(centres.bounds.bases), TILE):
            ahead = prefetch_offset(panel, source, first // TILE)
            _offer(lists, tile_scores(panel, lengths, centres, first, source, ahead), first)
        for lane in range(live):
            limit = _limit(lists, lane, centres.bounds, m, np.float64(sizes[lane]), noise)
            whole = length == len(names) or lists.scores[lane, -1] > limit
            sure[start + lane] = whole and limit < np.inf
            for place in range(length):
                near = lists.scores[lane, place] <= limit
                found[start + lane, place] = names[lists.centres[lane, place]] if near else -1


@inlined
def _offer(lists: _Lists, scores: Any, first: int) -> None:
    least, lanes = least_of(scores), len(lists.bars)
    passing = ~failing_lanes(least < load_panel(lists.bars, 0))
    if lanes < 64:
        passing &= (1 << lanes) - 1
    if not passing:
        return
    for i, score in enumerate(scores):
        store(lists.tile, i * lanes, score)
    while passing:
        lane, passing = lowest_lane(passing), passing & (passing - 1)
        beaten = 0
        for i in range(TILE):
            beaten |= (lists.tile[np.uintp(i * lanes + lane)] < lists.bars[np.uintp(lane)]) << i
        while beaten:
            i, beaten = lowest_lane(beaten), beaten & (beaten - 1)
            _insert(lists, np.uintp(lane), lists.tile[np.uintp(i * lanes + lane)], first + i)


@inlined
def _insert(lists: _Lists, lane: Any, score: float, centre: int) -> None:
    if not score < lists.bars[lane]:
        return
    last = place = lists.scores.shape[1] - 1
    while place and score < lists.scores[lane, np.uintp(place - 1)]:
        lists.scores[lane, np.uintp(place)] = lists.scores[lane, np.uintp(place - 1)]
        lists.centres[lane, np.uintp(place)] = lists.centres[lane, np.uintp(place - 1)]
        place -= 1
    lists.scores[lane, np.uintp(place)], lists.centres[lane, np.uintp(place)] = score, centre
    lists.bars[lane] = lists.scores[lane, np.uintp(last)]


@inlined
def _limit(lists: _Lists, lane: int, bounds: Bounds, m: int, size: float, noise: float) -> float:
    """An upper bound on the m-th least score; infinite if the row or a centre is too large."""
    limit = -np.inf
    for place in range(m):
        j = lists.centres[lane, place]
        upper = lists.scores[lane, place] + 2 * (size * bounds.spreads[j] + bounds.slacks[j])
        limit = max(limit, upper) if upper == upper else np.inf
    return limit + size * size * noise
