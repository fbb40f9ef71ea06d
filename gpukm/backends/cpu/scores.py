"""The inner product of the vector kernel: a panel of rows against a tile of six centres.

Rows sit in SIMD lanes and centres are broadcast, so nothing is ever reduced across lanes. With
AVX-512 the 64 × 6 float32 scores stay in 24 registers, and the loop runs at the rate of `sgemm`.
What comes out are lower bounds, as `bounds` defines them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cpu.bounds import SHORTEST, Bounds, pad_bounds, set_bounds
from gpukm.backends.cpu.source import Panel, Source, inlined, line_length, prefetch_at, summing
from gpukm.backends.cpu.vectors import absolute, failing_lanes, fma, load_like, load_one, where
from gpukm.divergences.linear_form import LinearForm

TILE = 6
_COLUMNS_A_LOOK = 16


class PackedCentres(NamedTuple):
    """A linear form in the working precision."""

    slopes: np.ndarray
    """Negated, and laid out as (tile, column, centre in the tile)."""
    bounds: Bounds
    manhattan: bool


def blank_bounds(k: int, dtype: Any) -> Bounds:
    padded = -(-k // TILE) * TILE
    return Bounds(np.empty(padded, dtype), np.empty(padded, dtype), np.empty(padded, dtype))


def pack_centres(form: LinearForm, manhattan: bool, rounding: float, dtype: Any) -> PackedCentres:
    """Pack `form` in `dtype`, for sums whose relative error is `rounding`."""
    bounds = blank_bounds(len(form.slopes), dtype)
    slopes = np.zeros(len(bounds.bases) * form.slopes.shape[1], dtype)
    packed = PackedCentres(slopes, bounds, manhattan)
    _pack(np.ascontiguousarray(form.slopes), form.intercepts, form.noise, rounding, packed)
    return packed


@summing
def _pack(
    slopes: np.ndarray,
    intercepts: np.ndarray,
    noise: np.ndarray,
    rounding: float,
    packed: PackedCentres,
) -> None:
    k, d = slopes.shape
    pad_bounds(packed.bounds, k)
    for j in range(k):
        squares = 0.0
        for column in range(d):
            squares += slopes[j, column] * slopes[j, column]
        length = math.sqrt(squares) + SHORTEST
        if packed.manhattan:  # √d times a length bounds the sum of magnitudes.
            spread, slack = rounding * math.sqrt(d), rounding * math.sqrt(d) * length
        else:
            spread = rounding * length
            slack = rounding * (abs(intercepts[j]) + SHORTEST * SHORTEST) + noise[j]
        if set_bounds(packed.bounds, j, length, intercepts[j], spread, slack):
            for column in range(d):
                at = np.uintp((j // TILE * d + column) * TILE + j % TILE)
                packed.slopes[at] = -slopes[j, column]


@inlined
def tile_scores(
    panel: Panel, lengths: Any, centres: PackedCentres, first: int, source: Source, ahead: int
) -> Any:
    """Lower bounds on the panel's scores for the six centres from `first`.

    Meanwhile it prefetches one cache line a column, from the offset `ahead` in `source`.
    """
    scores, line = _starts(lengths, centres, first), line_length(source)
    for column in range(source.width):
        prefetch_at(source, ahead + column * line)
        scores = _add_column(
            scores, panel, centres, first * source.width, column, centres.manhattan
        )
    return scores


@inlined
def partial_sums(
    panel: Panel, lengths: Any, centres: PackedCentres, first: int, width: int, bar: Any
) -> Any:
    """`tile_scores` under L1, which stops early if they are all above `bar`."""
    scores = _starts(lengths, centres, first)
    for start in range(0, width, _COLUMNS_A_LOOK):
        for column in range(start, min(start + _COLUMNS_A_LOOK, width)):
            scores = _add_column(scores, panel, centres, first * width, column, True)
        if not failing_lanes(least_of(scores) > bar):
            break
    return scores


@inlined
def least_of(scores: Any) -> Any:
    s0, s1, s2, s3, s4, s5 = scores
    return lesser(lesser(lesser(s0, s1), lesser(s2, s3)), lesser(s4, s5))


@inlined
def lesser(a: Any, b: Any) -> Any:
    return where(a < b, a, b)


@inlined
def _starts(lengths: Any, centres: PackedCentres, first: int) -> Any:
    bases, spreads, _ = centres.bounds
    return (
        fma(lengths, -load_one(spreads, first), load_one(bases, first)),
        fma(lengths, -load_one(spreads, first + 1), load_one(bases, first + 1)),
        fma(lengths, -load_one(spreads, first + 2), load_one(bases, first + 2)),
        fma(lengths, -load_one(spreads, first + 3), load_one(bases, first + 3)),
        fma(lengths, -load_one(spreads, first + 4), load_one(bases, first + 4)),
        fma(lengths, -load_one(spreads, first + 5), load_one(bases, first + 5)),
    )


@inlined
def _add_column(
    scores: Any, panel: Panel, centres: PackedCentres, tile: int, column: int, manhattan: bool
) -> Any:
    (s0, s1, s2, s3, s4, s5), slopes, at = scores, centres.slopes, tile + column * TILE
    x = load_like(panel.columns, column * len(panel.rows), s0)
    return (
        _add_term(s0, x, load_one(slopes, at), manhattan),
        _add_term(s1, x, load_one(slopes, at + 1), manhattan),
        _add_term(s2, x, load_one(slopes, at + 2), manhattan),
        _add_term(s3, x, load_one(slopes, at + 3), manhattan),
        _add_term(s4, x, load_one(slopes, at + 4), manhattan),
        _add_term(s5, x, load_one(slopes, at + 5), manhattan),
    )


@inlined
def _add_term(score: Any, x: Any, negated_slope: float, manhattan: bool) -> Any:
    return score + absolute(x + negated_slope) if manhattan else fma(x, negated_slope, score)


@inlined
def prefetch_offset(panel: Panel, source: Source, tile: int) -> int:
    """Where tile number `tile` should prefetch, so that the first few fetch the next panel."""
    lanes, line = len(panel.rows), line_length(source)
    return panel.starts[lanes - 1] + source.row_step + min(tile * line, lanes - line) * source.width
