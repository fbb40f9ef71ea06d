"""A group of pairs turned on its side, so that one vector holds the same step of them all."""

from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cpu.source import helper, inlined
from gpukm.backends.cpu.vectors import LINE_BYTES, load_line, where

LANES = LINE_BYTES // 8
STRIP = 4
"""The rows of a table that a kernel may fill at once. The left series are padded to match."""

HEIGHT, WIDTH, BELOW, ABOVE = (LANES * place for place in range(4))


class Lanes(NamedTuple):
    left: np.ndarray
    """By step, channel and lane."""
    right: np.ndarray
    shapes: np.ndarray
    """A vector each of the tables' heights and widths, and of their bands' reach on either side."""
    held: np.ndarray
    """For the left and the right: the series in each lane."""
    channels: int


class Outline(NamedTuple):
    """What covers the tables and the bands of all the lanes."""

    height: int
    width: int
    below: int
    above: int
    common_below: int
    """With the next, the band that they all have."""
    common_above: int


@helper
def aligned(vectors: int) -> np.ndarray:
    """Room for some vectors, none of which straddles two cache lines."""
    room = np.empty((vectors + 1) * LANES)
    first = -np.int64(room.ctypes.data) % LINE_BYTES // 8
    return room[first : first + vectors * LANES]


@helper
def lanes_for(pairs: Any) -> Lanes:
    _, height, channels = pairs.left.values.shape
    left, right = aligned((height + STRIP) * channels), aligned(pairs.right.values[0].size)
    return Lanes(left, right, aligned(4), np.full((2, LANES), -1), channels)


@helper
def load_group(lanes: Lanes, pairs: Any, first: int, radius: int, padding: float) -> Outline:
    """Fill the lanes with the pairs from `first` on. Spare lanes repeat the last pair."""
    height = width = below = above = 0
    common_below = common_above = 2**40
    for lane in range(LANES):
        pair = min(first + lane, len(pairs.lefts) - 1)
        n = _load(pairs.left, pairs.lefts[pair], lanes.left, lanes.held[0], lane, -padding)
        m = _load(pairs.right, pairs.rights[pair], lanes.right, lanes.held[1], lane, padding)
        under, over = radius + max(n - m, 0), radius + max(m - n, 0)
        lanes.shapes[HEIGHT + lane], lanes.shapes[WIDTH + lane] = n, m
        lanes.shapes[BELOW + lane], lanes.shapes[ABOVE + lane] = under, over
        height, width, below, above = (
            max(height, n),
            max(width, m),
            max(below, under),
            max(above, over),
        )
        common_below, common_above = min(common_below, under), min(common_above, over)
    return Outline(height, width, below, above, common_below, common_above)


@inlined
def _load(series: Any, number: int, target: Any, held: Any, lane: int, padding: float) -> int:
    length = np.int64(series.lengths[number])
    if held[lane] != number:
        held[lane], values = number, series.values[number]
        count = length * values.shape[1]
        for at in range(count):
            target[np.uint64(at * LANES + lane)] = values.flat[at]
        for at in range(count, len(target) // LANES):
            target[np.uint64(at * LANES + lane)] = padding
    return int(length)


@inlined
def outside_band(lanes: Lanes, ahead: int) -> Any:
    """The lanes whose band leaves out the cells with j - i = `ahead`."""
    return (load_line(lanes.shapes, ABOVE) < ahead) | (load_line(lanes.shapes, BELOW) < -ahead)


@inlined
def lesser(a: Any, b: Any) -> Any:
    return where(a < b, a, b)


@inlined
def greater(a: Any, b: Any) -> Any:
    return where(a > b, a, b)


@inlined
def segment_height(outline: Outline, row_bytes: int, tape_bytes: int) -> int:
    """The rows that are taped at a time, in whole strips.

    Where that is not all, the row above each segment is kept, and the segment is filled again on
    the way back. Below a few times the root of the height, those rows would outweigh the tape.
    """
    rows = max(tape_bytes // row_bytes, int(np.sqrt(outline.height)))
    return (min(rows, outline.height) + STRIP - 1) // STRIP * STRIP


@inlined
def copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    """Assigning to a slice would take seconds to compile."""
    for at in range(count):
        target[at] = source[at]
