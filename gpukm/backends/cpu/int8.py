"""Rows in 8 bits, each with a step of its own, and with its rounding error measured."""

from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cpu.bounds import SHORTEST
from gpukm.backends.cpu.source import (
    Source,
    aligned,
    inlined,
    is_usual,
    kernel,
    line_length,
    prefetch_at,
    read_block,
    row_scale,
    whole_blocks,
)
from gpukm.backends.cpu.vectors import (
    BLOCK,
    LINE_BYTES,
    absolute,
    convert,
    fma,
    lane_max,
    lane_sum,
    load_block,
    load_line,
    nearest_integer,
    spread,
    store,
    where,
)
from gpukm.divergences.linear_form import Frame, float32_rounding

LARGEST_CODE = 127
_LINE, _ROWS_AHEAD = LINE_BYTES // 4, 4
_FRAMING = 2.0**-20


def pitch_for(width: int) -> int:
    return -(-width // 16) * 16


def copy_bytes(count: int, width: int) -> int:
    return count * (pitch_for(width) + 16)


class Axes(NamedTuple):
    """A frame, padded with zeros to the pitch."""

    shift: np.ndarray
    stretch: np.ndarray
    zero_reads_as: float
    singles: np.ndarray
    """In float32: the shift, what rounding lost of it, and the stretch. Empty if out of range."""

    @classmethod
    def of(cls, frame: Frame) -> "Axes":
        table = np.zeros((2, pitch_for(d := len(frame.shift))))
        table[:, :d] = frame.shift, frame.row_scale
        singles = table[[0, 0, 1]].astype(np.float32)
        singles[1] = table[0] - singles[0]
        in_range = frame.row_scale.min() > 2.0**-60 and frame.row_scale.max() < 2.0**60
        return cls(table[0], table[1], frame.geometry.zero_reads_as, singles[: 3 * in_range])


@inlined
def framed(source: Source, axes: Axes, row: int, column: int, scale: float) -> Any:
    x = read_block(source, row, column, scale)
    x = where(x == 0.0, axes.zero_reads_as, x) - load_block(axes.shift, column)
    return x * load_block(axes.stretch, column)


@inlined
def frame_row(source: Source, axes: Axes, row: int, out: np.ndarray) -> None:
    """Plain float32 rows stay in float32, where each value is off by four roundings at most."""
    pitch, scale, done = len(axes.shift), row_scale(source, row), 0
    plain = is_usual(source) and len(axes.singles) and not axes.zero_reads_as
    if plain and out.itemsize == 4:
        done = whole_blocks(source) // _LINE * _LINE
    for column in range(0, done, _LINE):
        x = load_line(source.singles, row * source.row_step + column)
        x = x - load_line(axes.singles, column) - load_line(axes.singles, pitch + column)
        store(out, column, convert(x * load_line(axes.singles, 2 * pitch + column), out))
    for column in range(done, pitch, BLOCK):
        store(out, column, convert(framed(source, axes, row, column, scale), out))


class Int8Rows(NamedTuple):
    """Row i, in the frame, is `steps[i]` times its codes, to within a length of `errors[i]`.

    That is infinite for a row that is too long or too short for float32.
    """

    codes: np.ndarray
    steps: np.ndarray
    errors: np.ndarray
    lengths: np.ndarray
    """No less than the row's length."""
    sums: np.ndarray
    """Of the codes."""

    @classmethod
    def of(cls, source: Source, count: int, axes: Axes) -> "Int8Rows":
        pitch = len(axes.shift)
        codes = aligned.py_func(count * pitch // 4, np.int32).view(np.int8).reshape(count, pitch)
        steps, errors, lengths = np.empty((3, count), np.float32)
        rows = cls(codes, steps, errors, lengths, np.empty(count, np.int32))
        _quantise(source, axes, float32_rounding(source.width), rows)
        return rows


@kernel
def _quantise(source: Source, axes: Axes, rounding: float, out: Int8Rows) -> None:
    """In float32. `rounding` covers the sums, and `_FRAMING` the roundings of each value."""
    count, pitch = out.codes.shape
    values, up = aligned(pitch, np.float32), 1 + rounding + _FRAMING
    for row in range(count):
        for column in range(0, pitch, line_length(source)):
            prefetch_at(source, (row + _ROWS_AHEAD) * source.row_step + column)
        frame_row(source, axes, row, values)
        largest = lost = squares = total = zeros = spread(np.float32(0), load_line(values, 0))
        for column in range(0, pitch, _LINE):
            x = load_line(values, column)
            largest, squares = (
                where(absolute(x) > largest, absolute(x), largest),
                fma(x, x, squares),
            )
        top, length = lane_max(largest), np.sqrt(lane_sum(squares))
        usable = SHORTEST < length < 1 / SHORTEST
        step = np.float32(top / LARGEST_CODE if usable else 0.0)
        for column in range(0, pitch, _LINE):
            x = load_line(values, column)
            code = nearest_integer(x * (np.float32(1) / step)) if usable else zeros
            store(out.codes, row * pitch + column, convert(code, out.codes))
            rest = fma(code, -step, x)
            lost, total = fma(rest, rest, lost), total + code
        error = np.sqrt(lane_sum(lost)) + (rounding + _FRAMING) * top * np.sqrt(pitch)
        out.steps[row], out.sums[row] = step, lane_sum(total)
        out.errors[row] = error * up if usable else np.inf
        out.lengths[row] = length * up if usable else np.inf
