"""The inner product of the vector kernel: a panel of rows against a tile of six centres.

Rows sit in SIMD lanes and centres are broadcast, so nothing is ever reduced across lanes. With
AVX-512 the 64 × 6 float32 scores stay in 24 registers, and the loop runs at the rate of `sgemm`.

What comes out is a *lower bound* on each score. With ρ the row's length, the true score lies in

    [bound, bound + 2 (ρ · spread[j] + slack[j])].
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from gpukm.backends.cpu.source import Panel, Source, inlined, kernel, line_length, prefetch_at
from gpukm.backends.cpu.vectors import (
    absolute,
    fma,
    load_like,
    load_one,
    square_root,
    where,
)
from gpukm.divergences.linear_form import LinearForm

TILE = 6

_SHORTEST = 2.0**-40
"""Added to every length, so that the error bound dwarfs whatever underflow loses."""


class PackedCentres(NamedTuple):
    """A linear form in the working precision, padded to whole tiles with centres that never win."""

    slopes: np.ndarray
    """Negated, and laid out as (tile, column, centre in the tile)."""
    bases: np.ndarray
    spreads: np.ndarray
    slacks: np.ndarray
    manhattan: bool
    longest: float
    """Products of lengths below this cannot overflow."""


def pack_centres(form: LinearForm, manhattan: bool, rounding: float, dtype: Any) -> PackedCentres:
    """Pack `form` in `dtype`, for sums whose relative error is `rounding`."""
    k, d = form.slopes.shape
    padded, longest = -(-k // TILE) * TILE, 2.0**40 if dtype == np.float32 else 2.0**400
    slopes, bounds = np.zeros(padded * d), np.zeros((3, padded))
    _pack(
        np.ascontiguousarray(form.slopes), *form[1:], manhattan, rounding, longest, slopes, bounds
    )
    bounds = bounds.astype(dtype)
    return PackedCentres(slopes.astype(dtype), bounds[0], bounds[1], bounds[2], manhattan, longest)


@kernel
def _pack(
    slopes: np.ndarray,
    intercepts: np.ndarray,
    noise: np.ndarray,
    manhattan: bool,
    rounding: float,
    longest: float,
    packed: np.ndarray,
    bounds: np.ndarray,
) -> None:
    (k, d), bases, spreads, slacks = slopes.shape, bounds[0], bounds[1], bounds[2]
    for j in range(k, len(bases)):
        bases[j] = np.inf
    for j in range(k):
        length = math.sqrt(_squared_length(slopes[j]))
        if rounding and not (
            length < longest and abs(intercepts[j]) + noise[j] < longest * longest
        ):
            # Too large to score: it seems to win every row, and leaves every row undecided.
            bases[j], slacks[j] = -np.inf, np.inf
            continue
        for column in range(d):
            packed[np.uintp((j // TILE * d + column) * TILE + j % TILE)] = -slopes[j, column]
        if manhattan:  # √d times a length bounds the sum of magnitudes.
            spreads[j] = rounding * math.sqrt(d)
            slacks[j] = spreads[j] * length if rounding else 0.0
        else:
            spreads[j] = rounding * (length + _SHORTEST)
            slacks[j] = rounding * (abs(intercepts[j]) + _SHORTEST * _SHORTEST) + noise[j]
        bases[j] = intercepts[j] - slacks[j]


@njit(fastmath={"reassoc"}, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _squared_length(values: np.ndarray) -> float:
    total = 0.0
    for value in values:
        total += value * value
    return total


@inlined
def row_lengths(squares: Any, centres: PackedCentres) -> Any:
    """ρ for each row; infinite for one too long to score, which leaves it undecided."""
    return where(
        squares < centres.longest * centres.longest, square_root(squares) + _SHORTEST, np.inf
    )


@inlined
def tile_scores(
    panel: Panel, lengths: Any, centres: PackedCentres, first: int, source: Source, ahead: int
) -> Any:
    """Lower bounds on the panel's scores for the six centres from `first`.

    Meanwhile it prefetches one cache line a column, from the offset `ahead` in `source`.
    """
    bases, spreads, slopes = centres.bases, centres.spreads, centres.slopes
    s0 = fma(lengths, -load_one(spreads, first), load_one(bases, first))
    s1 = fma(lengths, -load_one(spreads, first + 1), load_one(bases, first + 1))
    s2 = fma(lengths, -load_one(spreads, first + 2), load_one(bases, first + 2))
    s3 = fma(lengths, -load_one(spreads, first + 3), load_one(bases, first + 3))
    s4 = fma(lengths, -load_one(spreads, first + 4), load_one(bases, first + 4))
    s5 = fma(lengths, -load_one(spreads, first + 5), load_one(bases, first + 5))
    lanes, line = len(panel.rows), line_length(source)
    for column in range(source.width):
        prefetch_at(source, ahead + column * line)
        x = load_like(panel.columns, column * lanes, lengths)
        at = first * source.width + column * TILE
        s0 = _add_term(s0, x, load_one(slopes, at), centres.manhattan)
        s1 = _add_term(s1, x, load_one(slopes, at + 1), centres.manhattan)
        s2 = _add_term(s2, x, load_one(slopes, at + 2), centres.manhattan)
        s3 = _add_term(s3, x, load_one(slopes, at + 3), centres.manhattan)
        s4 = _add_term(s4, x, load_one(slopes, at + 4), centres.manhattan)
        s5 = _add_term(s5, x, load_one(slopes, at + 5), centres.manhattan)
    return s0, s1, s2, s3, s4, s5


@inlined
def _add_term(score: Any, x: Any, negated_slope: float, manhattan: bool) -> Any:
    return score + absolute(x + negated_slope) if manhattan else fma(x, negated_slope, score)


@inlined
def prefetch_offset(panel: Panel, source: Source, tile: int) -> int:
    """Where tile number `tile` should prefetch, so that the first few fetch the next panel."""
    lanes, line = len(panel.rows), line_length(source)
    return panel.starts[lanes - 1] + source.row_step + min(tile * line, lanes - line) * source.width
