"""Choosing between two centres for each row: one inner product, with the columns in the lanes.

That is so little work that reading the rows is all the time. So rows that are compared again and
again get a copy in 8 bits, and only those that it cannot decide are read in full.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cpu.int8 import LARGEST_CODE, Axes, Int8Rows, framed, pitch_for
from gpukm.backends.cpu.source import Source, inlined, kernel, prefetch_at, row_scale
from gpukm.backends.cpu.vectors import (
    BLOCK,
    LINE_BYTES,
    convert,
    fma,
    lane_sum,
    load_block,
    load_like,
    load_line,
    spread,
)
from gpukm.divergences.linear_form import Frame, float64_noise

_ROWS_AHEAD = 6
_LINE = LINE_BYTES // 4
_RANGE = 1e30
"""Float32 is trusted with sizes up to this, and down to its reciprocal."""


class Planes(NamedTuple):
    """For each centre j, the linear form of j + 1 less that of j. Rows are padded."""

    axes: Axes
    normals: np.ndarray
    singles: np.ndarray
    """The normals in float32."""
    lengths: np.ndarray
    offsets: np.ndarray
    spreads: np.ndarray
    slacks: np.ndarray
    noise: float

    @classmethod
    def of(cls, frame: Frame, centres: np.ndarray) -> "Planes":
        (slopes, intercepts, slack), d = frame.form(centres), centres.shape[1]
        normals, noise = np.zeros((len(centres) - 1, pitch_for(d))), float64_noise(d)
        normals[:, :d] = slopes[1:] - slopes[:-1]
        lengths = np.sqrt(np.einsum("ij,ij->i", normals, normals)) + 1 / _RANGE
        lengths[lengths > _RANGE] = np.inf
        sizes = noise * np.sqrt(np.einsum("ij,ij->i", slopes, slopes))
        slack = noise * abs(intercepts) + slack
        errors = sizes[1:] + sizes[:-1], slack[1:] + slack[:-1], 2 * noise
        offsets = intercepts[1:] - intercepts[:-1]
        return cls(Axes.of(frame), normals, normals.astype(np.float32), lengths, offsets, *errors)


@inlined
def _allowance(planes: Planes, j: int, length: float) -> Any:
    """What float64 can be off by, here and in the direct formula, for a row of this length."""
    return length * (planes.spreads[j] + length * planes.noise) + planes.slacks[j]


@kernel
def compare_coarsely(
    rows: Int8Rows, planes: Planes, pairs: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Fill `second`, and return the rows that are too close to their planes to tell."""
    pitch, close, found = len(planes.axes.shift), np.empty(len(pairs), np.intp), 0
    longest = (LARGEST_CODE + 1) * np.sqrt(pitch)
    for row in range(len(pairs)):
        j = pairs[row]
        if j < 0:
            continue
        products = spread(np.float32(0), load_line(planes.singles, 0))
        for column in range(0, pitch, _LINE):
            codes = convert(load_like(rows.codes, row * pitch + column, products), products)
            products = fma(codes, load_line(planes.singles, j * pitch + column), products)
        step = np.float64(rows.steps[row])
        lead = lane_sum(products) * step - planes.offsets[j]
        error = rows.errors[row] * planes.lengths[j] + _allowance(planes, j, step * longest)
        second[row], close[found] = lead > 0, row
        found += not abs(lead) > error
    return close[:found]


@kernel
def compare_finely(
    source: Source, planes: Planes, pairs: np.ndarray, listed: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """The same in float64, for the `listed` rows."""
    pitch, close, found = len(planes.axes.shift), np.empty(len(listed), np.intp), 0
    for place, row in enumerate(listed):
        j, upcoming = pairs[row], listed[min(place + _ROWS_AHEAD, len(listed) - 1)]
        scale, products = row_scale(source, row), spread(0.0, load_block(planes.axes.shift, 0))
        squares = products
        for column in range(0, source.width, BLOCK):
            prefetch_at(source, upcoming * source.row_step + column)
            x = framed(source, planes.axes, row, column, scale)
            products = fma(x, load_block(planes.normals, j * pitch + column), products)
            squares = fma(x, x, squares)
        lead = lane_sum(products) - planes.offsets[j]
        second[row], close[found] = lead > 0, row
        found += not abs(lead) > _allowance(planes, j, np.sqrt(lane_sum(squares)))
    return close[:found]
