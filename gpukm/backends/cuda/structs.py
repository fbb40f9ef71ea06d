"""The structs that kernels take by value. Each layout here is the twin of one in `kernels_cuda`.

A struct holds bare addresses, so its arrays must outlive the launch call. They need not outlive the
kernel: CuPy's pool reuses memory only in stream order.
"""

from typing import Any

import numpy as np

from gpukm.arrays import Array
from gpukm.backends.fixed_point import FixedPoint
from gpukm.backends.rows import Rows
from gpukm.divergences.linear_form import Frame


def _layout(pointers: str, longs: str = "", doubles: str = "", ints: str = "") -> np.dtype:
    groups = (pointers, "u8"), (longs, "i8"), (doubles, "f8"), (ints, "i4")
    return np.dtype([(name, kind) for names, kind in groups for name in names.split()], align=True)


_ROWS = _layout(
    "values scales weights",
    "count row_step column_step",
    "offset floor zero_reads_as",
    "width is_double takes_log1p averages_gradients dual",
)
_FRAME = _layout("shift scale")
_ROW_LIST = _layout("rows count halt")
_BOUNDS = _layout("starts slacks")
_ROUNDINGS = _layout("", doubles="tensor single twice")
_HALF_OPERANDS = _layout("rows lengths centres starts", ints="row_count k pitch rows_stay")
_FIXED_POINT = _layout("factors", doubles="radix", ints="limbs")


def _struct(layout: np.dtype, arrays: tuple[Array | None, ...], *numbers: Any) -> np.ndarray:
    addresses = (0 if array is None else array.data.ptr for array in arrays)
    return np.array((*addresses, *numbers), layout)


def rows(source: Rows) -> np.ndarray:
    values, geometry = source.values, source.geometry
    return _struct(
        _ROWS,
        (values, source.scales, source.weights),
        len(values),
        *(stride // values.itemsize for stride in values.strides),
        geometry.smoothing if geometry.transform == "epsilon_shift" else 0.0,
        geometry.floor,
        geometry.zero_reads_as,
        source.width,
        values.itemsize == 8,
        geometry.transform == "log1p",
        geometry.averages_gradients,
        geometry.dual,
    )


def frame(source: Frame) -> np.ndarray:
    return _struct(_FRAME, (source.shift, source.row_scale))


def every_row(halt: Array | None) -> np.ndarray:
    return _struct(_ROW_LIST, (None, None, halt))


def row_list(numbers: Array, count: Array) -> np.ndarray:
    return _struct(_ROW_LIST, (numbers, count, None))


def bounds(starts: Array, slacks: Array) -> np.ndarray:
    return _struct(_BOUNDS, (starts, slacks))


def roundings(tensor: float, single: float, twice: float) -> np.ndarray:
    return _struct(_ROUNDINGS, (), tensor, single, twice)


def half_operands(
    halves: Array, lengths: Array, centres: Array, starts: Array, k: int, rows_stay: bool
) -> np.ndarray:
    return _struct(
        _HALF_OPERANDS,
        (halves, lengths, centres, starts),
        len(halves),
        k,
        halves.shape[1],
        rows_stay,
    )


def fixed_point(source: FixedPoint) -> np.ndarray:
    return _struct(_FIXED_POINT, (source.factors,), source.radix, source.limbs)
