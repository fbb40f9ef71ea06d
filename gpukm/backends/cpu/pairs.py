"""Choosing between two centres for each row: one inner product, with the columns in the lanes."""

from typing import NamedTuple

import numpy as np

from gpukm.backends.cpu.source import Source, kernel, prefetch_at, read_block, row_scale
from gpukm.backends.cpu.sums import padded
from gpukm.backends.cpu.vectors import BLOCK, fma, lane_sum, load_block, spread, where
from gpukm.divergences.linear_form import Frame, float64_noise

_ROWS_AHEAD = 8


class Planes(NamedTuple):
    """For each centre j, the linear form of j + 1 less that of j. Rows are padded."""

    shift: np.ndarray
    stretch: np.ndarray
    zero_reads_as: float
    normals: np.ndarray
    offsets: np.ndarray
    spreads: np.ndarray
    slacks: np.ndarray
    noise: float

    @classmethod
    def of(cls, frame: Frame, centres: np.ndarray) -> "Planes":
        (slopes, intercepts, slack), d = frame.form(centres), centres.shape[1]
        table, noise = np.zeros((len(centres) + 1, padded(d))), float64_noise(d)
        table[0, :d], table[1, :d], table[2:, :d] = (
            frame.shift,
            frame.row_scale,
            np.diff(slopes, axis=0),
        )
        sizes = noise * np.sqrt(np.einsum("ij,ij->i", slopes, slopes))
        slack = noise * abs(intercepts) + slack
        errors = sizes[1:] + sizes[:-1], slack[1:] + slack[:-1], 2 * noise
        zero = frame.geometry.zero_reads_as
        return cls(table[0], table[1], zero, table[2:], np.diff(intercepts), *errors)


@kernel
def compare_pairs(
    source: Source, planes: Planes, pairs: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Fill `second`, and return the rows that are too close to their planes to tell."""
    pitch, close, found = len(planes.shift), np.empty(len(pairs), np.intp), 0
    for row in range(len(pairs)):
        j = pairs[row]
        if j < 0:
            continue
        scale, products = row_scale(source, row), spread(0.0, load_block(planes.shift, 0))
        squares = products
        for column in range(0, pitch, BLOCK):
            prefetch_at(source, (row + _ROWS_AHEAD) * source.row_step + column)
            x = read_block(source, row, column, scale)
            x = where(x == 0.0, planes.zero_reads_as, x) - load_block(planes.shift, column)
            x = x * load_block(planes.stretch, column)
            products = fma(x, load_block(planes.normals, j * pitch + column), products)
            squares = fma(x, x, squares)
        lead, size = lane_sum(products) - planes.offsets[j], lane_sum(squares)
        second[row] = lead > 0
        if (
            not abs(lead)
            > np.sqrt(size) * planes.spreads[j] + planes.slacks[j] + size * planes.noise
        ):
            close[found] = row
            found += 1
    return close[:found]
