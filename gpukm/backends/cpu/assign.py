"""The vector kernels: each row's best and second-best centre, and whether rounding could matter.

A score is not ranked by itself. It lowers the minimum of its tile, and that of its place in all
tiles. The runner-up differs from the winner in one or the other, so ranking those minima finds it.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cpu import int16
from gpukm.backends.cpu.bounds import Bounds, Margins, compiled_slack, row_lengths
from gpukm.backends.cpu.scores import (
    TILE,
    PackedCentres,
    least_of,
    lesser,
    partial_sums,
    prefetch_offset,
    tile_scores,
)
from gpukm.backends.cpu.source import (
    Panel,
    Source,
    aligned,
    choose_rows,
    fill_panel,
    helper,
    inlined,
    kernel,
    line_length,
    new_panel,
    prefetch_at,
)
from gpukm.backends.cpu.vectors import (
    PANEL_BYTES,
    absolute,
    convert,
    failing_lanes,
    fma,
    load_like,
    load_panel,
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
    margins: Margins,
    earlier: np.ndarray | None,
) -> int:
    """Label the given `rows`, or all if there are none, and list those that stay undecided.

    `noise` allows for the float64 rounding of the direct formula, which has the last word. Under
    L1, `earlier` labels let sums be abandoned. Without them, that code is not compiled.
    """
    lanes = PANEL_BYTES // centres.slopes.itemsize
    panel, judge = new_panel(source, lanes, centres.slopes.dtype), _judge(centres.bounds, lanes)
    count, left = len(rows) or len(labels), 0
    for start in range(0, count, lanes):
        live = min(lanes, count - start)
        choose_rows(panel, start, live, rows)
        lengths = row_lengths(fill_panel(panel, source, frame), panel.columns)
        if len(rows):
            _prefetch_listed(source, rows[start + lanes : start + 2 * lanes])
        if earlier is not None:
            minima = _best_abandoning(panel, lengths, centres, source.width, earlier[panel.rows[0]])
        else:
            minima = _no_minima(lengths)
            for first in range(0, len(centres.bounds.bases), TILE):
                ahead = prefetch_offset(panel, source, first // TILE)
                scores = tile_scores(panel, lengths, centres, first, source, ahead)
                minima = _offer_tile(minima, scores, first)
        top = _leaders(minima)
        doubtful = _doubtful_lanes(judge, top, lengths, noise, live)
        if len(margins.slack):
            _find_slack(judge, top, margins)
            for lane in range(live):
                margins.slack[np.uintp(panel.rows[lane])] = judge.gaps[lane]
        if len(rows):
            for lane in range(live):
                labels[panel.rows[lane]] = judge.winners[lane]
        else:
            _write_labels(labels, start, live, judge)
        while doubtful:
            undecided[left] = panel.rows[lowest_lane(doubtful)]
            left, doubtful = left + 1, doubtful & (doubtful - 1)
    return left


@kernel
def assign_int16_rows(
    rows: int16.Int16Rows,
    centres: int16.Int16Centres,
    noise: float,
    labels: np.ndarray,
    undecided: np.ndarray,
    margins: Margins,
) -> int:
    """Label every row of a 16-bit copy, and list those that stay undecided."""
    judge, left = _judge(centres.bounds, int16.LANES), 0
    for start in range(0, len(labels), int16.LANES):
        live, lengths = min(int16.LANES, len(labels) - start), load_panel(rows.lengths, start)
        minima, first = _no_minima(lengths), 0
        while first + 4 < centres.k:
            scores = int16.tile_scores(rows, start, lengths, centres, first)
            minima, first = _offer_tile(minima, scores, first), first + TILE
        # The compiler drops the work for scores that go unused, so a short last tile is cheaper.
        never = _infinity(lengths)
        if first + 2 < centres.k:
            s0, s1, s2, s3, _, _ = int16.tile_scores(rows, start, lengths, centres, first)
            minima = _offer_tile(minima, (s0, s1, s2, s3, never, never), first)
        elif first < centres.k:
            s0, s1, _, _, _, _ = int16.tile_scores(rows, start, lengths, centres, first)
            minima = _offer_tile(minima, (s0, s1, never, never, never, never), first)
        top = _leaders(minima)
        doubtful = _doubtful_lanes(judge, top, lengths, noise, live)
        _write_labels(labels, start, live, judge)
        if len(margins.slack):
            _find_slack(judge, top, margins)
            for lane in range(live):
                margins.slack[np.uintp(start + lane)] = judge.gaps[lane]
        while doubtful:
            undecided[left] = start + lowest_lane(doubtful)
            left, doubtful = left + 1, doubtful & (doubtful - 1)
    return left


@inlined
def _prefetch_listed(source: Source, rows: np.ndarray) -> None:
    for row in rows:
        for column in range(0, min(source.width, 64), line_length(source)):
            prefetch_at(source, row * source.row_step + column)


@inlined
def _best_abandoning(
    panel: Panel, lengths: Any, centres: PackedCentres, width: int, earlier: int
) -> Any:
    """Under L1, from the tile of the rows' earlier centre on. Their best scores are then low.

    A tile is given up once every sum has passed the runner-up, or twice the best. That leaves a
    winner slack.
    """
    minima, padded = _no_minima(lengths), len(centres.bounds.bases)
    for step in range(0, padded, TILE):
        first, (best, second, _) = (earlier - earlier % TILE + step) % padded, minima[0]
        bar = lesser(best + absolute(best), second)
        sums = partial_sums(panel, lengths, centres, first, width, bar)
        minima = _offer_tile(minima, sums, first)
    return minima


@inlined
def _infinity(like: Any) -> Any:
    return convert(spread(np.inf, like), like)


@inlined
def _no_minima(like: Any) -> Any:
    """The best score, second best and winner among the tiles; and each place's least score."""
    never = _infinity(like)
    return (never, never, spread(np.int32(0), like)), (never, never, never, never, never, never)


@inlined
def _offer_tile(minima: Any, scores: Any, first: int) -> Any:
    (top, (p0, p1, p2, p3, p4, p5)), (s0, s1, s2, s3, s4, s5) = minima, scores
    p0, p1, p2 = lesser(s0, p0), lesser(s1, p1), lesser(s2, p2)
    p3, p4, p5 = lesser(s3, p3), lesser(s4, p4), lesser(s5, p5)
    return _offer(top, least_of(scores), first), (p0, p1, p2, p3, p4, p5)


@inlined
def _leaders(minima: Any) -> Any:
    """The best score, the second best and the winner. On a tie, the winner can be any centre."""
    (best, second, first), places = minima
    top = places[0], _infinity(best), spread(np.int32(0), best)
    for place in range(1, TILE):
        top = _offer(top, places[place], place)
    return best, lesser(top[1], second), first + top[2]


@inlined
def _offer(top: Any, score: Any, centre: int) -> Any:
    best, second, winner = top
    wins, loser = score < best, where(score > best, score, best)
    second = where(loser < second, loser, second)
    return where(wins, score, best), second, where(wins, centre, winner)


class _Judge(NamedTuple):
    """The bounds, the widest of them, and room to look at a panel's results lane by lane."""

    bounds: Bounds
    widest_spread: float
    widest_slack: float
    winners: np.ndarray
    gaps: np.ndarray
    lengths: np.ndarray
    bests: np.ndarray


@helper
def _judge(bounds: Bounds, lanes: int) -> _Judge:
    widest_spread = widest_slack = 0.0
    for j in range(len(bounds.bases)):
        widest_spread = max(widest_spread, bounds.spreads[j])
        widest_slack = max(widest_slack, bounds.slacks[j])
    gaps, lengths = aligned(lanes, bounds.bases.dtype), aligned(lanes, bounds.bases.dtype)
    winners, bests = aligned(lanes, np.int32), aligned(lanes, bounds.bases.dtype)
    return _Judge(bounds, widest_spread, widest_slack, winners, gaps, lengths, bests)


@inlined
def _doubtful_lanes(judge: _Judge, top: Any, lengths: Any, noise: float, live: int) -> int:
    """A bit for each live row whose runner-up is too close. It also fills `judge.winners`."""
    best, second, winner = top
    gaps = second - best - lengths * lengths * noise
    store(judge.winners, 0, winner)
    store(judge.gaps, 0, gaps)
    store(judge.lengths, 0, lengths)
    # Most rows pass even under the widest bound of any centre. The rest try their winner's own.
    close = failing_lanes(gaps > fma(lengths, 2 * judge.widest_spread, 2 * judge.widest_slack))
    doubtful = 0
    while close:
        lane, close = lowest_lane(close), close & (close - 1)
        j = judge.winners[lane]
        error = judge.lengths[lane] * judge.bounds.spreads[j] + judge.bounds.slacks[j]
        if lane < live and not judge.gaps[lane] > error + error:
            doubtful |= 1 << lane
    return doubtful


@inlined
def _find_slack(judge: _Judge, top: Any, margins: Margins) -> None:
    """Turn `judge.gaps` into slack, under the widest bound of any centre."""
    store(judge.bests, 0, top[0])
    for lane in range(len(judge.gaps)):
        length = np.float64(judge.lengths[lane])
        error = 2 * (length * judge.widest_spread + judge.widest_slack)
        gap, upper = judge.gaps[lane] - error, judge.bests[lane] + error
        judge.gaps[lane] = compiled_slack(margins.gauge, gap, upper, length)


@inlined
def _write_labels(labels: np.ndarray, start: int, live: int, judge: _Judge) -> None:
    if live == len(judge.winners):
        store(labels, start, load_like(judge.winners, 0, load_panel(judge.gaps, 0)))
    else:
        for lane in range(live):
            labels[start + lane] = judge.winners[lane]
