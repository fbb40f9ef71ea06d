"""A linear form in 8 bits, laid out for `filter.py`, with its rounding errors measured."""

import math
from typing import NamedTuple

import numpy as np

from gpukm.backends.cpu.bounds import SHORTEST
from gpukm.backends.cpu.int8 import LARGEST_CODE, pitch_for
from gpukm.backends.cpu.source import (
    aligned,
    summing,
)
from gpukm.backends.cpu.vectors import (
    PANEL_BYTES,
)
from gpukm.divergences.linear_form import LinearForm, float32_rounding, float64_noise

LANES = PANEL_BYTES // 4
MOST_CENTRES = 2**12 * LANES
NEVER = 2.0**100
"""A score that never wins. An infinity with a tile's number in it would be NaN."""
BASE, LENGTH, LOST, UNIT = range(4)


class Int8Centres(NamedTuple):
    words: np.ndarray
    """Codes plus 128, four columns to an int32, laid out as (tile, four columns, centre)."""
    terms: np.ndarray
    """Laid out as (tile, term, centre): the score at zero, |a|, |f| and the negated unit."""
    slacks: np.ndarray
    tags: int
    """The mask of the bits that hold a tile's number."""
    singles: np.ndarray
    """The slopes in float32, with a panel to spare."""
    form: LinearForm
    roundings: tuple[float, float]


def pack_centres(form: LinearForm) -> Int8Centres | None:
    """None if a centre is too large for float32."""
    (k, d), form = form.slopes.shape, form._replace(slopes=np.ascontiguousarray(form.slopes))
    tiles = -(-k // LANES)
    bits = (tiles - 1).bit_length()
    packed = Int8Centres(
        aligned.py_func(tiles * LANES * pitch_for(d) // 4, np.int32),
        aligned.py_func(4 * tiles * LANES, np.float32),
        np.empty(tiles * LANES, np.float32),
        2**bits - 1,
        _with_spare(k, d),
        form,
        (float32_rounding(d), float64_noise(d)),
    )
    return packed if _pack(packed, float32_rounding(8) + 2.0 ** (bits - 22)) else None


def _with_spare(k: int, d: int) -> np.ndarray:
    values: np.ndarray = aligned.py_func(k * d + LANES, np.float32)
    values[k * d :] = 0
    return values[: k * d].reshape(k, d)


@summing
def _pack(packed: Int8Centres, rounding: float) -> bool:
    """`rounding` covers all that happens to a score outside its integer product."""
    (slopes, intercepts, noise), (k, d) = packed.form, packed.singles.shape
    quads = len(packed.words) // len(packed.slacks)
    codes = np.full(4 * quads, 128, np.uint8)
    words, sizes = codes.view(np.int32), packed.singles.view(np.int32)
    for j in range(len(packed.slacks)):
        at, own = j // LANES * 4 * LANES + j % LANES, min(j, k - 1)
        squares, lost, top = 0.0, 0.0, np.int32(0)
        for column in range(d):
            squares += slopes[own, column] * slopes[own, column]
            packed.singles[own, column] = slopes[own, column]
        for column in range(d):  # Magnitudes sort as integers do, and those vectorise.
            top = max(top, np.int32(sizes[own, column] & 0x7FFFFFFF))
        length = math.sqrt(squares) + SHORTEST
        if not (length < 1 / SHORTEST and abs(intercepts[own]) + noise[own] < SHORTEST**-2):
            return False
        unit = np.float64(np.float32((np.int32(top).view(np.float32) + SHORTEST) / LARGEST_CODE))
        for column in range(d):
            code = np.rint(slopes[own, column] * (1 / unit))
            residual = slopes[own, column] - code * unit
            lost += residual * residual
            codes[column] = np.int32(code) + 128
        for quad in range(quads):
            packed.words[np.uintp((j // LANES * quads + quad) * LANES + j % LANES)] = words[quad]
        packed.slacks[j] = slack = rounding * (abs(intercepts[own]) + SHORTEST**2) + noise[own]
        packed.terms[at + BASE * LANES] = intercepts[own] - slack if j < k else NEVER
        packed.terms[at + LENGTH * LANES] = length
        packed.terms[at + LOST * LANES] = math.sqrt(lost) + 4 * rounding * length
        packed.terms[at + UNIT * LANES] = -unit
    return True
