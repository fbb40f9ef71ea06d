"""The structs that kernels take by value. Each layout here is the twin of one in `kernels_cuda`.

A struct holds bare addresses, so its arrays must outlive the launch call. They need not outlive the
kernel: CuPy's pool reuses memory only in stream order.
"""

from typing import Any

import numpy as np

from gpukm.arrays import Array
from gpukm.backends.csr import Csr
from gpukm.backends.descent import MEASURES, Stop
from gpukm.backends.fixed_point import FixedPoint
from gpukm.backends.rows import Rows
from gpukm.divergences.entry_form import Tolerances
from gpukm.divergences.linear_form import Frame, LinearForm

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
_HALF_MATRIX = _layout("pieces", ints="count width tile")
_SHORTLISTS = _layout("notes", ints="positions longest")
_LINEAR_FORM = _layout("slopes intercepts noise")
_FORM_SOURCE = _layout("centres origin slope_scale unit", doubles="floor")
_MEMBERSHIP = _layout("labels previous halt", ints="batch remembers")
_STORED_CENTRES = _layout("values", ints="is_double")
_SEQUEL = _layout("points before")
_WATCH = _layout("state", doubles="limit", ints="measure most_iterations")
_FIXED_POINT = _layout("factors", doubles="radix", ints="limbs")


def _struct(layout: np.dtype, arrays: tuple[Array | None, ...], *numbers: Any) -> np.ndarray:
    addresses = [0 if array is None else array.data.ptr for array in arrays]
    return np.array((*addresses, *numbers), layout)


def rows(source: Rows) -> np.ndarray:
    """For sparse rows, their `entries` give each value's place."""
    values, geometry = source.values.values if source.sparse else source.values, source.geometry
    steps = (0, values.itemsize) if source.sparse else values.strides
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


def row_lists(numbers: Array, sizes: Array) -> list[np.ndarray]:
    """A list for each row of `numbers`. Their int32 sizes lead `sizes`."""
    start, step, counts = numbers.data.ptr, numbers.strides[0], sizes.data.ptr
    return [np.array((start + i * step, counts + 4 * i, 0), _ROW_LIST) for i in range(len(numbers))]


def bounds(tables: Array, count: int) -> tuple[np.ndarray, ...]:
    """Those of `count` centres in float32, float32 and float64, which together fill `tables`."""
    start = tables.data.ptr
    return tuple(
        np.array((start + count * first, start + count * (first + 2 * size)), _BOUNDS)
        for first, size in ((0, 4), (12, 4), (24, 8))
    )


def roundings(tensor: float, single: float, twice: float) -> np.ndarray:
    return _struct(_ROUNDINGS, (), tensor, single, twice)


def half_matrix(halves: Array | None, count: int) -> np.ndarray:
    """`halves` has the shape (tiles, pieces, vectors in a tile, 8)."""
    return _struct(
        _HALF_MATRIX, (halves,), count, *(halves.shape[1:3] if halves is not None else (0, 0))
    )


def shortlists(notes: Array | None = None, positions: int = 0, longest: int = 0) -> np.ndarray:
    return _struct(_SHORTLISTS, (notes,), positions, longest)


def linear_form(form: LinearForm) -> np.ndarray:
    return _struct(_LINEAR_FORM, form)


def form_source(centres: Array | None, source: Frame) -> np.ndarray:
    arrays = centres, source.origin, source.slope_scale, source.unit
    return _struct(_FORM_SOURCE, arrays, source.geometry.floor)


def membership(
    labels: Array, previous: Array | None, halt: Array | None, batch: int, remembers: bool
) -> np.ndarray:
    return _struct(_MEMBERSHIP, (labels, previous, halt), batch, remembers)


def stored_centres(values: Array) -> np.ndarray:
    return _struct(_STORED_CENTRES, (values,), values.itemsize == 8)


def sequel(points: Array | None = None, before: Array | None = None) -> np.ndarray:
    return _struct(_SEQUEL, (points, before))


def watch(state: Array | None = None, stop: Stop | None = None, most: int = 0) -> np.ndarray:
    terms = (stop.generous_limit, MEASURES.index(stop.measure)) if stop else (0.0, 0)
    return _struct(_WATCH, (state,), *terms, most)


def fixed_point(source: FixedPoint) -> np.ndarray:
    return _struct(_FIXED_POINT, (source.factors,), source.radix, source.limbs)
