"""Scores from 16-bit integers, at twice the rate of float32 and from half of the bytes.

Each row x and slope a is scaled to the length NORM and rounded. By Cauchy-Schwarz their product
then fits int32, where it is exact. With e and f the rounding residuals, the score is off by at most
|e||a| + |x - e||f|: |f| is measured, and each entry of e is at most half a unit.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cpu.bounds import SHORTEST, Bounds, pad_bounds, row_lengths, set_bounds
from gpukm.backends.cpu.scores import TILE, blank_bounds
from gpukm.backends.cpu.source import (
    NO_ROWS,
    Source,
    aligned,
    choose_rows,
    fill_panel,
    inlined,
    kernel,
    new_panel,
    summing,
)
from gpukm.backends.cpu.vectors import (
    PANEL_BYTES,
    convert,
    fma,
    load_like,
    load_one,
    nearest_integer,
    prefetch,
    spread,
    store,
    where,
)
from gpukm.backends.cpu.x86 import add_pair_products
from gpukm.divergences.linear_form import LinearForm, float32_rounding

NORM = 32000.0
WIDEST = 2**16
"""Up to this width, a float32 length is close enough to keep every entry within 16 bits."""

LANES = PANEL_BYTES // 4


class Int16Rows(NamedTuple):
    words: np.ndarray
    """Two columns to an int32, laid out as (panel, pair of columns, row in the panel)."""
    lengths: np.ndarray


class Int16Centres(NamedTuple):
    words: np.ndarray
    """Negated, and laid out as (tile, pair of columns, centre in the tile)."""
    steps: np.ndarray
    """What one unit of the integer product is worth, for a row of length 1."""
    bounds: Bounds
    pairs: int
    k: int


def copy_bytes(count: int, width: int) -> int:
    return 4 * count * ((width + 1) // 2 + 1)


def blank_rows(count: int, width: int) -> Int16Rows:
    padded = -(-count // LANES) * LANES
    words = aligned.py_func(padded * ((width + 1) // 2), np.int32)
    return Int16Rows(words, np.empty(padded, np.float32))


@kernel
def quantise_rows(source: Source, frame: Any, count: int, copy: Int16Rows) -> None:
    panel, pairs = new_panel(source, LANES, np.float32), (source.width + 1) // 2
    for start in range(0, count, LANES):
        choose_rows(panel, start, min(LANES, count - start), NO_ROWS)
        length = row_lengths(fill_panel(panel, source, frame), panel.columns)
        store(copy.lengths, start, length)
        factor = NORM / length
        for pair in range(pairs):
            word = _whole(panel.columns, 2 * pair, factor, copy.words) & 0xFFFF
            if 2 * pair + 1 < source.width:
                word = word | _whole(panel.columns, 2 * pair + 1, factor, copy.words) * 0x10000
            store(copy.words, start * pairs + pair * LANES, word)


@inlined
def _whole(columns: np.ndarray, column: int, factor: Any, like: np.ndarray) -> Any:
    scaled = load_like(columns, column * LANES, factor) * factor
    return convert(nearest_integer(where(factor > 0.0, scaled, 0.0)), like)


def pack_centres(form: LinearForm) -> Int16Centres:
    k, d = form.slopes.shape
    bounds, pairs = blank_bounds(k, np.float32), (d + 1) // 2
    words, steps = np.zeros(len(bounds.bases) * pairs, np.int32), np.zeros_like(bounds.bases)
    packed = Int16Centres(words, steps, bounds, pairs, k)
    # Eight float32 roundings cover all that happens to a score outside its integer product.
    roundings = float32_rounding(8), float32_rounding(d)
    _pack(np.ascontiguousarray(form.slopes), form.intercepts, form.noise, *roundings, packed)
    return packed


@summing
def _pack(
    slopes: np.ndarray,
    intercepts: np.ndarray,
    noise: np.ndarray,
    rounding: float,
    length_error: float,
    packed: Int16Centres,
) -> None:
    k, d = slopes.shape
    row_residual, rounded = 0.5 * math.sqrt(d) / NORM, np.zeros(d + 1, np.int32)
    pad_bounds(packed.bounds, k)
    for j in range(k):
        squares = lost = 0.0
        for column in range(d):
            squares += slopes[j, column] * slopes[j, column]
        length = math.sqrt(squares) + SHORTEST
        unit, factor = length / NORM, NORM / length
        for column in range(d):
            whole = np.rint(slopes[j, column] * factor) if length < np.inf else 0.0
            residual = slopes[j, column] - whole * unit
            lost += residual * residual
            rounded[column] = -np.int32(whole)
        longest_row = 1 + row_residual + length_error
        spread = length * (row_residual + rounding) + math.sqrt(lost) * longest_row
        slack = rounding * (abs(intercepts[j]) + SHORTEST * SHORTEST) + noise[j]
        if set_bounds(packed.bounds, j, length, intercepts[j], spread, slack):
            packed.steps[j] = unit / NORM
            for pair in range(packed.pairs):
                at = np.uintp((j // TILE * packed.pairs + pair) * TILE + j % TILE)
                packed.words[at] = rounded[2 * pair] & 0xFFFF | rounded[2 * pair + 1] << 16


@inlined
def tile_scores(
    rows: Int16Rows, start: int, lengths: Any, centres: Int16Centres, first: int
) -> Any:
    """Lower bounds on the scores of the panel at `start`, for the six centres from `first`."""
    s0 = s1 = s2 = s3 = s4 = s5 = spread(np.int32(0), lengths)
    pairs, words = centres.pairs, centres.words
    # The first few tiles fetch the next panel, a cache line for each pair of columns.
    ahead = np.int64(rows.words.ctypes.data) + 4 * (start + LANES) * pairs
    tile = int(np.intp(np.uintp(first) // np.uintp(TILE)))  # Unsigned, it is a shorter division.
    ahead += min(tile * 64, PANEL_BYTES - 64) * pairs
    for pair in range(pairs):
        prefetch(ahead + 64 * pair)
        x = load_like(rows.words, start * pairs + pair * LANES, lengths)
        at = first * pairs + pair * TILE
        s0 = add_pair_products(s0, x, load_one(words, at))
        s1 = add_pair_products(s1, x, load_one(words, at + 1))
        s2 = add_pair_products(s2, x, load_one(words, at + 2))
        s3 = add_pair_products(s3, x, load_one(words, at + 3))
        s4 = add_pair_products(s4, x, load_one(words, at + 4))
        s5 = add_pair_products(s5, x, load_one(words, at + 5))
    return (
        _score(s0, lengths, centres, first),
        _score(s1, lengths, centres, first + 1),
        _score(s2, lengths, centres, first + 2),
        _score(s3, lengths, centres, first + 3),
        _score(s4, lengths, centres, first + 4),
        _score(s5, lengths, centres, first + 5),
    )


@inlined
def _score(product: Any, lengths: Any, centres: Int16Centres, j: int) -> Any:
    bounds = centres.bounds
    slope = fma(convert(product, lengths), load_one(centres.steps, j), -load_one(bounds.spreads, j))
    return fma(lengths, slope, load_one(bounds.bases, j))
