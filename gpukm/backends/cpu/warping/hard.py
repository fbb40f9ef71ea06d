"""DTW and its paths. Four rows are filled at once, so that their chains of additions overlap.

A cell that is above its limit in every lane is dead: no wanted path goes through it. Each strip
keeps to the columns that living cells can reach (Herrmann and Webb, 2021), which changes no result.
"""

from typing import Any

import numpy as np

from gpukm.backends.cpu.source import helper, inlined, kernel
from gpukm.backends.cpu.vectors import failing_lanes, load_line, spread, store, where
from gpukm.backends.cpu.warping.lanes import (
    HEIGHT,
    LANES,
    STRIP,
    WIDTH,
    Lanes,
    Outline,
    aligned,
    copy,
    lanes_for,
    lesser,
    load_group,
    outside_band,
    segment_height,
)

_LARGEST = float(np.finfo(np.float64).max)
_COLUMN_BYTES = 2 * STRIP
"""A strip's column on the tape. Each cell has two bytes, with a bit for each lane."""


@kernel
def costs(pairs: Any, radius: int, results: np.ndarray) -> None:
    """Replace each limit in `results` by the pair's cost, or by infinity if that is above it."""
    lanes, row = lanes_for(pairs), aligned(pairs.right.values.shape[1] + 1)
    limits, found = aligned(1), aligned(1)
    for first in range(0, len(results), LANES):
        for lane in range(LANES):
            limits[lane] = min(results[min(first + lane, len(results) - 1)], _LARGEST)
        found[:] = np.inf
        if limits.max() >= 0:
            outline = load_group(lanes, pairs, first, radius, np.inf)
            _reset(row)
            _sweep(lanes, outline, row, 0, outline.height, limits, found, None)
        for lane in range(min(LANES, len(results) - first)):
            results[first + lane] = found[lane] if found[lane] <= limits[lane] else np.inf


@kernel
def alignments(pairs: Any, radius: int, results: np.ndarray, tape_bytes: int) -> None:
    lanes, row = lanes_for(pairs), aligned(pairs.right.values.shape[1] + 1)
    limits, found, places = aligned(1), aligned(1), np.empty((LANES, 2), np.int64)
    limits[:], tape, kept = _LARGEST, np.empty(0, np.uint8), np.empty(0)
    for first in range(0, len(results), LANES):
        outline = load_group(lanes, pairs, first, radius, np.inf)
        row_bytes = 2 * _pitch(outline)
        height = segment_height(outline, row_bytes, tape_bytes)
        last_top = (outline.height - 1) // height * height
        if len(tape) < height * row_bytes:
            tape = np.empty(height * row_bytes, np.uint8)
        if len(kept) < last_top // height * len(row):
            kept = np.empty(last_top // height * len(row))
        _reset(row)
        for top in range(0, last_top, height):
            copy(row, kept[top // height * len(row) :], len(row))
            _sweep(lanes, outline, row, top, top + height, limits, found, None)
        group = results[first : first + LANES]
        group[:] = 0.0
        for lane in range(LANES):
            places[lane, 0] = lanes.shapes[HEIGHT + lane] - 1
            places[lane, 1] = lanes.shapes[WIDTH + lane] - 1
        for top in range(last_top, -1, -height):
            if top < last_top:
                copy(kept[top // height * len(row) :], row, len(row))
            _sweep(lanes, outline, row, top, min(top + height, outline.height), limits, found, tape)
            _trace(lanes, outline, tape, top, places, group)
        for lane in range(len(group)):
            group[lane, -1] = found[lane]


@inlined
def _reset(row: np.ndarray) -> None:
    """The row above the table. Place j + 1 is for column j, and paths start at place 0."""
    for at in range(len(row)):
        row[at] = 0.0 if at < LANES else np.inf


@inlined
def _pitch(outline: Outline) -> int:
    return min(outline.width, outline.below + outline.above + STRIP)


@inlined
def _tape_offset(outline: Outline, top: int, i: int) -> int:
    """Where column 0 would be, for the strip that starts at row i."""
    return 2 * (i - top) * _pitch(outline) - max(0, i - outline.below) * _COLUMN_BYTES


@inlined
def _cell(cost: Any, diagonal: Any, up: Any, left: Any, tape: Any, at: int) -> Any:
    higher = lesser(up, diagonal)
    if tape is not None:
        tape[np.uint64(at)] = failing_lanes(up < diagonal)
        tape[np.uint64(at + 1)] = failing_lanes(left < higher)
    return cost + lesser(left, higher)


@inlined
def _square(a: Any, b: Any) -> Any:
    return (a - b) * (a - b)


@inlined
def _dead(cells: Any, limit: Any) -> bool:
    return bool(failing_lanes(cells > limit) == 0)


@helper
def _sweep(
    lanes: Lanes,
    outline: Outline,
    row: np.ndarray,
    top: int,
    bottom: int,
    limits: np.ndarray,
    found: np.ndarray,
    tape: Any,
) -> None:
    """Move `row` from above `top` down to `bottom`. A table that ends there is noted in `found`."""
    left, right, step = lanes.left, lanes.right, lanes.channels * LANES
    limit, last_columns = load_line(limits, 0), load_line(lanes.shapes, WIDTH) - 1.0
    never = spread(np.inf, limit)
    start, reach = 0, outline.width if top else 0
    for i in range(top, bottom, STRIP):
        start, stop = max(start, i - outline.below), min(outline.width, i + STRIP + outline.above)
        last_rows = load_line(lanes.shapes, HEIGHT) - (i + 1)
        going_on = (last_rows < 0) | (last_rows > STRIP - 1)
        ending, at = failing_lanes(going_on) != 0, i * step
        plain_from = stop if ending else i + STRIP - 1 - outline.common_below
        plain_to = i + outline.common_above
        y0, y1 = load_line(left, at), load_line(left, at + step)
        y2, y3 = load_line(left, at + 2 * step), load_line(left, at + 3 * step)
        diagonal, a, b, c, d = load_line(row, start * LANES), never, never, never, never
        store(row, start * LANES, never)
        j, offset = start, _tape_offset(outline, top, i)
        while j < stop:
            x = load_line(right, j * step)
            d0, d1, d2, d3 = _square(y0, x), _square(y1, x), _square(y2, x), _square(y3, x)
            for channel in range(LANES, step, LANES):
                x = load_line(right, j * step + channel)
                d0 = d0 + _square(load_line(left, at + channel), x)
                d1 = d1 + _square(load_line(left, at + step + channel), x)
                d2 = d2 + _square(load_line(left, at + 2 * step + channel), x)
                d3 = d3 + _square(load_line(left, at + 3 * step + channel), x)
            special = j < plain_from or j > plain_to
            if special:
                d0 = where(outside_band(lanes, j - i), never, d0)
                d1 = where(outside_band(lanes, j - i - 1), never, d1)
                d2 = where(outside_band(lanes, j - i - 2), never, d2)
                d3 = where(outside_band(lanes, j - i - 3), never, d3)
            up, place = load_line(row, (j + 1) * LANES), offset + j * _COLUMN_BYTES
            new_a = _cell(d0, diagonal, up, a, tape, place)
            new_b = _cell(d1, a, new_a, b, tape, place + 2)
            new_c = _cell(d2, b, new_b, c, tape, place + 4)
            diagonal, a, b, c, d = up, new_a, new_b, new_c, _cell(d3, c, new_c, d, tape, place + 6)
            store(row, (j + 1) * LANES, d)
            if special and ending:
                last = where(last_rows < 2, where(last_rows < 1, a, b), where(last_rows < 3, c, d))
                here = where(going_on, -1.0, last_columns) == j
                store(found, 0, where(here, last, load_line(found, 0)))
            j += 1
            if j > reach and _dead(lesser(lesser(a, b), lesser(c, d)), limit):
                break
        reach = j
        while reach > start and _dead(load_line(row, reach * LANES), limit):
            reach -= 1
        while start < reach and _dead(load_line(row, (start + 1) * LANES), limit):
            start += 1
        if start == reach:
            return


@inlined
def _trace(lanes: Lanes, outline: Outline, tape: Any, top: int, places: Any, sums: Any) -> None:
    """Follow the paths back from `places` until they leave the segment, adding to `sums`.

    The lanes take turns, since each step of one path has to wait for the last.
    """
    channels, going = lanes.channels, True
    while going:
        going = False
        for lane in range(len(sums)):
            i, j = places[lane, 0], places[lane, 1]
            if i < top:
                continue
            step, value = np.uint64(i * (channels + 1)), np.uint64(j * channels * LANES + lane)
            sums[lane, step] += lanes.right[value]
            for channel in range(1, channels):
                other = value + np.uint64(channel * LANES)
                sums[lane, step + np.uint64(channel)] += lanes.right[other]
            sums[lane, step + np.uint64(channels)] += 1.0
            within = i & (STRIP - 1)
            at = np.uint64(_tape_offset(outline, top, i - within) + j * _COLUMN_BYTES + 2 * within)
            not_up, not_left = tape[at] >> lane & 1, tape[at + np.uint64(1)] >> lane & 1
            places[lane, 0], places[lane, 1], going = (
                i - not_left,
                j - (not_up | 1 - not_left),
                True,
            )
