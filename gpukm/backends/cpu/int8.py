"""Rows in 8 bits, each with a step of its own, and with its rounding error measured."""

from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cpu.bounds import SHORTEST
from gpukm.backends.cpu.source import (
    Source,
    aligned,
    inlined,
    kernel,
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
_LINE = LINE_BYTES // 4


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
    """In float32: the shift, what rounding lost of it, and the stretch."""

    @classmethod
    def of(cls, frame: Frame) -> "Axes":
        table = np.zeros((2, pitch_for(d := len(frame.shift))))
        table[:, :d] = frame.shift, frame.row_scale
        singles = table[[0, 0, 1]].astype(np.float32)
        singles[1] = table[0] - singles[0]
        return cls(table[0], table[1], frame.geometry.zero_reads_as, singles)


@inlined
def framed(source: Source, axes: Axes, row: int, column: int, scale: float) -> Any:
    x = read_block(source, row, column, scale)
    x = where(x == 0.0, axes.zero_reads_as, x) - load_block(axes.shift, column)
    return x * load_block(axes.stretch, column)


@inlined
def frame_row(source: Source, axes: Axes, row: int, out: np.ndarray) -> None:
    """Plain float32 rows stay in float32, where each value is off by four roundings at most."""
    pitch, scale, done = len(axes.shift), row_scale(source, row), 0
    plain = len(source.singles) and not (len(source.scales) or axes.zero_reads_as)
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
    count, pitch = out.codes.shape
    values, up = aligned(pitch, np.float64), 1 + 2.0**-20
    for row in range(count):
        scale, largest = row_scale(source, row), spread(0.0, load_block(values, 0))
        lost = squares = total = largest
        for column in range(0, pitch, BLOCK):
            prefetch_at(source, (row + 4) * source.row_step + column)
            x = framed(source, axes, row, column, scale)
            store(values, column, x)
            largest, squares = (
                where(absolute(x) > largest, absolute(x), largest),
                fma(x, x, squares),
            )
        top, length = lane_max(largest), np.sqrt(lane_sum(squares))
        if not SHORTEST < length < 1 / SHORTEST:
            out.codes[row], out.steps[row], out.sums[row] = 0, 0.0, 0
            out.errors[row] = out.lengths[row] = np.inf
            continue
        out.steps[row] = top / LARGEST_CODE
        step = np.float64(out.steps[row])
        for column in range(0, pitch, BLOCK):
            x = load_block(values, column)
            code = nearest_integer(x * (1 / step))
            store(out.codes, row * pitch + column, convert(code, out.codes))
            rest = fma(code, -step, x)
            lost, total = fma(rest, rest, lost), total + code
        out.errors[row] = (np.sqrt(lane_sum(lost)) + rounding * top * np.sqrt(pitch)) * up
        out.lengths[row], out.sums[row] = length * up, lane_sum(total)
