"""The structs that kernels take by value. Each layout here is the twin of one in `kernels_cuda`.

A struct holds bare addresses, so its arrays must outlive the launch call. They need not outlive the
kernel: CuPy's pool reuses memory only in stream order.
"""

from typing import Any

import numpy as np

from gpukm.arrays import Array
from gpukm.backends.csr import Csr
from gpukm.backends.fixed_point import FixedPoint
from gpukm.backends.rows import Rows
from gpukm.divergences.entry_form import Tolerances
from gpukm.divergences.linear_form import Frame

VALUE_TYPES = "f4", "f8", "f2", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"


def _layout(pointers: str, longs: str = "", doubles: str = "", ints: str = "") -> np.dtype:
    groups = (pointers, "u8"), (longs, "i8"), (doubles, "f8"), (ints, "i4")
    return np.dtype([(name, kind) for names, kind in groups for name in names.split()], align=True)


_ROWS = _layout(
    "values scales weights",
    "count row_step column_step",
    "offset floor zero_reads_as",
    "width type takes_log1p averages_gradients dual",
)
_ENTRIES = _layout("indptr indices", ints="long_indices")
_ENTRY_TABLE = _layout("slopes intercepts", doubles="rounding summation an_entry", ints="k")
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
    """Sparse rows have no steps: their `entries` give each value's place."""
    values, geometry = source.values.values if source.sparse else source.values, source.geometry
    steps = (0, 0) if source.sparse else (stride // values.itemsize for stride in values.strides)
    return _struct(
        _ROWS,
        (values, source.scales, source.weights),
        len(source),
        *steps,
        geometry.smoothing if geometry.transform == "epsilon_shift" else 0.0,
        geometry.floor,
        geometry.zero_reads_as,
        source.width,
        VALUE_TYPES.index(values.dtype.str[1:].replace("b", "u")),
        geometry.transform == "log1p",
        geometry.averages_gradients,
        geometry.dual,
    )


def entries(source: Csr) -> np.ndarray:
    return _struct(_ENTRIES, (source.indptr, source.indices), source.indices.itemsize == 8)


def entry_table(slopes: Array, intercepts: Array, tolerances: Tolerances) -> np.ndarray:
    return _struct(_ENTRY_TABLE, (slopes, intercepts), *tolerances, len(intercepts))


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
