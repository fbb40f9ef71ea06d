"""How the kernels read rows: in place, through any strides, and as points."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from gpukm.backends.compiling import can_cache
from gpukm.backends.cpu.vectors import (
    BLOCK,
    SINGLES,
    convert,
    fma,
    load_block,
    load_like,
    load_one,
    load_panel,
    load_some,
    prefetch,
    spread,
    store,
    transpose_block,
    transpose_singles,
    where,
)
from gpukm.divergences.linear_form import Frame

kernel = njit(nogil=True, cache=can_cache(), error_model="numpy", no_cfunc_wrapper=True)
"""For functions that Python calls."""
summing = njit(nogil=True, cache=can_cache(), error_model="numpy", fastmath={"reassoc"})
"""For those whose sums feed only error bounds, and so may be reordered to vectorise."""

# Wrappers for calls from Python would take as long to compile as these functions themselves.
_UNWRAPPED = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
helper = njit(**_UNWRAPPED)
inlined = njit(**_UNWRAPPED, forceinline=True, _nrt=False)
"""For functions that allocate nothing, and so need no reference counts."""

STRIP = 16
"""Columns transposed at a time: a cache line of float32."""

NO_VALUES = np.empty(0)
_LANE_NUMBERS = np.arange(64)
NO_ROWS = np.empty(0, np.intp)


class Source(NamedTuple):
    """Rows in memory. Every layout and dtype has this one type, so a kernel is compiled once."""

    singles: np.ndarray
    """The first element alone, if it is float32. Offsets count from it, and may be negative."""
    doubles: np.ndarray
    """The same if it is float64. One of the two is empty."""
    row_step: int
    column_step: int
    width: int
    scales: np.ndarray
    """A factor for each row; empty if there are none."""

    @classmethod
    def of(cls, values: np.ndarray, scales: np.ndarray | None = None) -> "Source":
        first = read_only(values[:1, 0])
        starts = (first, _NO_DOUBLES) if values.itemsize == 4 else (_NO_SINGLES, first)
        row_step, column_step = (stride // values.itemsize for stride in values.strides)
        scales = NO_VALUES if scales is None else scales
        return cls(starts[0], starts[1], row_step, column_step, values.shape[1], scales)


def read_only(view: np.ndarray) -> np.ndarray:
    view.flags.writeable = False
    return view


_NO_SINGLES, _NO_DOUBLES = read_only(np.empty(0, np.float32)), read_only(np.empty(0))


@inlined
def is_usual(source: Source) -> bool:
    """Whether the rows are float32 points, with their columns side by side."""
    return len(source.singles) == 1 and source.column_step == 1 and not len(source.scales)


@inlined
def line_length(source: Source) -> int:
    """The elements in a cache line."""
    return 16 if len(source.singles) else 8


@inlined
def address_of(source: Source, offset: int) -> Any:
    start = source.singles.ctypes.data if len(source.singles) else source.doubles.ctypes.data
    return np.int64(start) + offset * (4 if len(source.singles) else 8)


@inlined
def prefetch_at(source: Source, offset: int) -> None:
    prefetch(address_of(source, offset))


@inlined
def prefetch_in(array: np.ndarray, offset: int) -> None:
    prefetch(np.int64(array.ctypes.data) + offset * array.itemsize)


@inlined
def read_at(source: Source, offset: int) -> Any:
    if len(source.singles):
        return np.float64(load_one(source.singles, offset))
    return load_one(source.doubles, offset)


@inlined
def row_scale(source: Source, row: int) -> float:
    return source.scales[np.uintp(row)] if len(source.scales) else 1.0


@inlined
def read_value(source: Source, row: int, column: int) -> Any:
    """One entry in float64, before its row's scale."""
    return read_at(source, row * source.row_step + column * source.column_step)


@inlined
def whole_blocks(source: Source) -> int:
    """How many leading columns can be loaded as vectors."""
    return source.width - source.width % BLOCK if source.column_step == 1 else 0


@inlined
def read_block(source: Source, row: int, column: int, scale: float) -> Any:
    """BLOCK entries of a row as a point. Lanes past the last column hold 1."""
    if column < whole_blocks(source):
        offset = row * source.row_step + column
        if len(source.singles):
            return convert(load_block(source.singles, offset), np.float64) * scale
        return load_block(source.doubles, offset) * scale
    lanes, left = load_block(_LANE_NUMBERS, 0), source.width - column
    block = spread(1.0, lanes)
    if source.column_step == 1:
        offset = row * source.row_step + column
        if len(source.singles):
            block = convert(load_some(source.singles, offset, left), np.float64)
        else:
            block = load_some(source.doubles, offset, left)
        return where(lanes < left, block * scale, 1.0)
    for lane in range(min(BLOCK, left)):
        block = where(lanes == lane, read_value(source, row, column + lane) * scale, block)
    return block


class Panel(NamedTuple):
    """Room for as many rows as a panel vector has lanes, stored column by column."""

    columns: np.ndarray
    rows: np.ndarray
    starts: np.ndarray
    scales: np.ndarray
    strip: np.ndarray


@helper
def aligned(size: int, dtype: Any) -> np.ndarray:
    """An array that begins on a cache line, so that no vector straddles two."""
    spare = np.empty(size + 16, dtype)
    skip = -np.int64(spare.ctypes.data) % 64 // spare.itemsize
    return spare[skip : skip + size]


@helper
def new_panel(source: Source, lanes: int, dtype: Any) -> Panel:
    return Panel(
        aligned(source.width * lanes, dtype),
        aligned(lanes, np.intp),
        aligned(lanes, np.intp),
        aligned(lanes, np.float64),
        aligned(STRIP * lanes, np.float64),
    )


@inlined
def choose_rows(panel: Panel, start: int, live: int, listed: np.ndarray) -> None:
    """Take `live` rows from `start`, or from there in a list. Spare lanes repeat the last."""
    numbers = load_like(_LANE_NUMBERS, 0, load_panel(panel.columns, 0))
    store(panel.rows, 0, where(numbers < live, numbers, live - 1) + start)
    if len(listed):
        for lane in range(len(panel.rows)):
            panel.rows[lane] = listed[panel.rows[lane]]


@inlined
def lanes_of(values: np.ndarray, start: int, live: int, stage: np.ndarray, like: Any) -> Any:
    """A panel's worth of `values`, with zeros past the end."""
    if live == len(stage):
        return load_like(values, start, like)
    for lane in range(len(stage)):
        stage[lane] = values[start + lane] if lane < live else 0.0
    return load_like(stage, 0, like)


@inlined
def fill_panel(panel: Panel, source: Source, frame: Any) -> Any:
    """Load the rows numbered in `panel.rows`, in `frame_terms`. Returns their squared lengths."""
    shift, stretch, zero_reads_as, singles = frame
    lanes, squares = len(panel.rows), load_panel(panel.columns, 0)
    store(panel.starts, 0, load_like(panel.rows, 0, squares) * source.row_step)
    if _transposed_as_singles(panel, source, singles):
        return _framed_in_place(panel, singles)
    if len(source.scales):
        for lane in range(lanes):
            panel.scales[lane] = source.scales[panel.rows[lane]]
    squares = convert(spread(0.0, squares), squares)
    for first in range(0, source.width, STRIP):
        last = min(first + STRIP, source.width)
        _transpose_strip(panel, source, first, last)
        for column in range(first, last):
            # In float64, so that the only rounding that matters comes after the centring.
            value = load_like(panel.strip, (column - first) * lanes, squares)
            if len(source.scales):
                value = value * load_like(panel.scales, 0, value)
            if zero_reads_as:
                value = where(value == 0.0, zero_reads_as, value)
            feature = convert((value - shift[column]) * stretch[column], squares)
            store(panel.columns, column * lanes, feature)
            squares = fma(feature, feature, squares)
    return squares


def frame_terms(frame: Frame, dtype: Any) -> tuple[Any, ...]:
    """What `fill_panel` needs of a frame, for panels of `dtype`.

    Float32 rows need not be widened if the shift is a float32 and the scales are powers of two:
    the subtraction is then their only rounding.
    """
    shift, stretch, zero, singles = frame.shift, frame.row_scale, frame.geometry.zero_reads_as, None
    if dtype is np.float32:
        exact = frame.geometry.quadratic and 2.0**-60 < stretch[0] < 2.0**60
        singles = np.array([shift, stretch], np.float32)
        singles = singles if exact and (singles[0] == shift).all() else singles[:0]
    return shift, stretch, zero, singles


@inlined
def _transposed_as_singles(panel: Panel, source: Source, singles: np.ndarray | None) -> bool:
    if singles is None:
        return False
    if not (len(singles) and is_usual(source) and source.width >= SINGLES):
        return False
    lanes = len(panel.rows)
    for lane in range(0, lanes, SINGLES):
        for start in range(0, source.width, SINGLES):
            column = min(start, source.width - SINGLES)
            to = column * lanes + lane
            transpose_singles(source.singles, panel.starts, lane, column, panel.columns, to, lanes)
    return True


@inlined
def _framed_in_place(panel: Panel, singles: np.ndarray | None) -> Any:
    lanes, squares = len(panel.rows), load_panel(panel.columns, 0)
    squares = convert(spread(0.0, squares), squares)
    if singles is not None:
        for column in range(singles.shape[1]):
            value = load_panel(panel.columns, column * lanes)
            feature = (value - singles[0, column]) * singles[1, column]
            store(panel.columns, column * lanes, feature)
            squares = fma(feature, feature, squares)
    return squares


@inlined
def _transpose_strip(panel: Panel, source: Source, first: int, last: int) -> None:
    lanes = len(panel.rows)
    middle = max(first, min(last, whole_blocks(source)))
    if middle > first:  # A last block can overlap the one before it.
        middle = last
    for lane in range(0, lanes, BLOCK):
        for start in range(first, middle, BLOCK):
            column = min(start, last - BLOCK)
            to = (column - first) * lanes + lane
            if len(source.singles):
                transpose_block(source.singles, panel.starts, lane, column, panel.strip, to, lanes)
            else:
                transpose_block(source.doubles, panel.starts, lane, column, panel.strip, to, lanes)
    for column in range(middle, last):
        to, offset = (column - first) * lanes, column * source.column_step
        for group in range(0, lanes, BLOCK):  # A fixed count, so that the inner loop is unrolled.
            for lane in range(BLOCK):
                start = load_one(panel.starts, group + lane)
                panel.strip[np.uintp(to + group + lane)] = read_at(source, start + offset)
