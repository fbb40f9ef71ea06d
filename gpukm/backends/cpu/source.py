"""How the kernels read rows: in place, through any strides, and as points."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from gpukm.backends.cpu.vectors import (
    BLOCK,
    convert,
    fma,
    load_block,
    load_like,
    load_one,
    load_panel,
    spread,
    store,
    transpose_block,
    where,
)

kernel = njit(nogil=True, cache=True, error_model="numpy")
inlined = njit(nogil=True, error_model="numpy", forceinline=True, _nrt=False)

STRIP = 16
"""Columns transposed at a time: a cache line of float32."""

NO_VALUES = np.empty(0)


class Source(NamedTuple):
    """Rows in memory. Every layout has this one type, so each kernel is compiled once a dtype."""

    first: np.ndarray
    """The first element alone. Offsets count from it, and may be negative."""
    row_step: int
    column_step: int
    width: int
    scales: np.ndarray
    """A factor for each row; empty if there are none."""

    @classmethod
    def of(cls, values: np.ndarray, scales: np.ndarray | None = None) -> "Source":
        first = values[:1, 0]
        first.flags.writeable = False
        row_step, column_step = (stride // values.itemsize for stride in values.strides)
        scales = NO_VALUES if scales is None else scales
        return cls(first, row_step, column_step, values.shape[1], scales)


@inlined
def row_scale(source: Source, row: int) -> float:
    return source.scales[row] if len(source.scales) else 1.0


@inlined
def read_value(source: Source, row: int, column: int) -> Any:
    """One entry in float64, before its row's scale."""
    return np.float64(load_one(source.first, row * source.row_step + column * source.column_step))


@inlined
def whole_blocks(source: Source) -> int:
    """How many leading columns `read_block` can read."""
    return source.width - source.width % BLOCK if source.column_step == 1 else 0


@inlined
def read_block(source: Source, row: int, column: int) -> Any:
    """BLOCK entries of a row in float64, before its scale."""
    return convert(load_block(source.first, row * source.row_step + column), np.float64)


class Panel(NamedTuple):
    """Room for as many rows as a panel vector has lanes, stored column by column."""

    columns: np.ndarray
    rows: np.ndarray
    starts: np.ndarray
    scales: np.ndarray
    strip: np.ndarray


@njit(nogil=True)
def aligned(size: int, dtype: Any) -> np.ndarray:
    """Zeros that begin on a cache line, so that no vector straddles two."""
    spare = np.zeros(size + 16, dtype)
    skip = -np.int64(spare.ctypes.data) % 64 // spare.itemsize
    return spare[skip : skip + size]


@njit(nogil=True)
def new_panel(source: Source, lanes: int, dtype: Any) -> Panel:
    return Panel(
        aligned(source.width * lanes, dtype),
        np.zeros(lanes, np.intp),
        np.zeros(lanes, np.intp),
        np.ones(lanes),
        aligned(STRIP * lanes, source.first.dtype),
    )


@inlined
def fill_panel(panel: Panel, source: Source, frame: Any) -> Any:
    """Load the rows numbered in `panel.rows`, in `frame`. Returns their squared lengths."""
    shift, stretch, zero_reads_as = frame
    lanes = len(panel.rows)
    for lane in range(lanes):
        panel.starts[lane] = panel.rows[lane] * source.row_step
    if len(source.scales):
        for lane in range(lanes):
            panel.scales[lane] = source.scales[panel.rows[lane]]
    squares = load_panel(panel.columns, 0)
    squares = convert(spread(0.0, squares), squares)
    for first in range(0, source.width, STRIP):
        last = min(first + STRIP, source.width)
        _transpose_strip(panel, source, first, last)
        for column in range(first, last):
            # In float64, so that the only rounding that matters comes after the centring.
            value = convert(load_like(panel.strip, (column - first) * lanes, squares), np.float64)
            if len(source.scales):
                value = value * load_like(panel.scales, 0, value)
            if zero_reads_as:
                value = where(value == 0.0, zero_reads_as, value)
            feature = convert((value - shift[column]) * stretch[column], squares)
            store(panel.columns, column * lanes, feature)
            squares = fma(feature, feature, squares)
    return squares


@inlined
def _transpose_strip(panel: Panel, source: Source, first: int, last: int) -> None:
    lanes = len(panel.rows)
    middle = max(first, min(last, whole_blocks(source)))
    for lane in range(0, lanes, BLOCK):
        for column in range(first, middle, BLOCK):
            to = (column - first) * lanes + lane
            transpose_block(source.first, panel.starts, lane, column, panel.strip, to, lanes)
    for column in range(middle, last):
        strip, offset = panel.strip[(column - first) * lanes :], column * source.column_step
        for lane in range(lanes):
            strip[lane] = load_one(source.first, panel.starts[lane] + offset)
