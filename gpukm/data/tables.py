"""Data frames as matrices. Numeric columns, and columns of vectors, are laid side by side."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from gpukm.arrays import Array, namespace
from gpukm.backends.csr import Csr
from gpukm.data.tensors import as_matrix, centres_type, fits_float32

_ML_VECTOR = ["type", "size", "indices", "values"]
_TILE_VALUES, _FEWEST_TILE_ROWS = 2**16, 1024


class Named(NamedTuple):
    """A matrix, and a name for each of its columns if all have one."""

    matrix: Array | Csr
    names: list[str] | None = None
    dtype: Any = None
    """The columns' common type, where the matrix holds them in a narrower one."""


def is_table(X: Any) -> bool:
    arrow = hasattr(X, "__arrow_c_stream__") or hasattr(X, "__arrow_c_array__")
    return arrow or _is_of("pandas", X) or _is_of("cudf", X)


def read_table(X: Any) -> Named:
    """A frame of pandas, polars, cuDF or anything that speaks Arrow, or one column of vectors."""
    if _is_of("cudf", X):
        return _side_by_side(_columns_of(X), _from_cudf)
    if _is_of("pandas", X):
        return _from_pandas(X)
    import pyarrow as pa

    if hasattr(X, "columns") or hasattr(X, "schema"):
        table = pa.table(X)
        table = table.drop_columns(index_columns(table.schema))
        return _side_by_side(zip(table.column_names, table.columns, strict=True), _from_arrow)
    return _side_by_side([(None, pa.chunked_array(X))], _from_arrow)


def from_arrow(table: Any, first_row: int = 0) -> Named:
    """One of a file's batches, which must all get one type. Its rows count from `first_row`."""
    columns = zip(table.column_names, table.columns, strict=True)
    return _side_by_side(columns, lambda name, column: _from_arrow(name, column, first_row), False)


def index_columns(schema: Any) -> list[str]:
    """The columns in which pandas has stored its index. They are not features."""
    listed = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in listed if isinstance(name, str) and name in schema.names]


def _is_of(library: str, X: Any) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(X, module.DataFrame | module.Series)


def _columns_of(frame: Any) -> Iterable[tuple[Any, Any]]:
    return [(None, frame)] if frame.ndim == 1 else frame.items()


def _from_pandas(frame: Any) -> Named:
    import pyarrow as pa

    kinds = set(frame.dtypes) if frame.ndim == 2 else set()
    if len(kinds) == 1 and all(
        isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds
    ):
        return Named(frame.to_numpy(), _strings(list(frame.columns)))
    if kinds and all(getattr(kind, "fill_value", None) == 0 for kind in kinds):
        return Named(
            as_matrix(rows := frame.sparse.to_coo()), _strings(list(frame.columns)), rows.dtype
        )

    def convert(name: Any, column: Any) -> Array | Csr | None:
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
            return column.to_numpy()
        if getattr(column.dtype, "fill_value", None) == 0:
            rows = as_matrix(column.to_frame().sparse.to_coo())
            return replace(rows, values=rows.values.astype(centres_type(column.dtype.subtype)))
        try:
            values = pa.array(np.asarray(column) if hasattr(column, "sparse") else column)
        except (pa.ArrowException, TypeError):
            return None
        return _from_arrow(name, values)

    return _side_by_side(_columns_of(frame), convert)


def _from_arrow(name: Any, column: Any, first_row: int = 0) -> Array | Csr | None:
    """A vector for a column of numbers, a matrix for one of vectors, and otherwise None."""
    import pyarrow as pa

    from gpukm.data import vectors

    if isinstance(column, pa.ChunkedArray):
        if column.num_chunks > 1 and pa.types.is_list(column.type):  # Or offsets could overflow.
            column = column.cast(pa.large_list(column.type.value_type))
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    column = getattr(column, "storage", column)
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64())
    if pa.types.is_struct(column.type) and [field.name for field in column.type] == _ML_VECTOR:
        parts = dict(zip(_ML_VECTOR, column.flatten(), strict=True))
    elif pa.types.is_nested(column.type) and _is_number(getattr(column.type, "value_type", None)):
        parts = {"values": column}
    elif _is_number(column.type):
        parts = {}
    else:
        return None
    if column.null_count:
        raise _missing(name, first_row + column.is_null().index(True).as_py())
    if not parts or not len(column):
        return column.to_numpy(zero_copy_only=False) if not parts else np.empty((0, 1))
    widths = vectors.widths(parts)
    _require_one_width(name, widths, first_row)
    if (values := parts["values"].flatten()).null_count:
        rows = parts["values"].cast(pa.large_list(values.type)).value_parent_indices()
        raise _missing(name, first_row + rows[values.is_null().index(True).as_py()].as_py())
    return vectors.matrix(parts, widths > 0, int(widths[0]))


def _is_number(kind: Any) -> bool:
    from pyarrow import types

    tests = types.is_integer, types.is_floating, types.is_boolean
    return kind is not None and any(test(kind) for test in tests)


def _from_cudf(name: Any, column: Any) -> Array | None:
    cudf, lengths = sys.modules["cudf"], None
    if isinstance(column.dtype, cudf.ListDtype):
        if isinstance(column.dtype.element_type, cudf.ListDtype):
            return None
        lengths, column = column.list.len().fillna(0).to_cupy(), column.list.leaves
        _require_one_width(name, lengths, 0)
    if not isinstance(column.dtype, np.dtype) or column.dtype.kind not in "biuf":
        return None
    width = 1 if lengths is None else int(lengths[0])
    if column.null_count:
        raise _missing(name, int(column.isna().to_cupy().argmax()) // width)
    return column.to_cupy() if lengths is None else column.to_cupy().reshape(-1, width)


def _place(name: Any, row: int) -> str:
    return f"X at row {row}" + ("" if name is None else f", column {name!r}")


def _missing(name: Any, row: int) -> ValueError:
    return ValueError(f"{_place(name, row)} is null or NaN. Drop such rows, or fill them in.")


def _require_one_width(name: Any, widths: Array, first_row: int) -> None:
    from gpukm.data.vectors import misfit

    if (odd := (widths != widths[0]) | (widths == 0)).any():
        row = int(odd.argmax())
        place = _place(name, first_row + row)
        raise ValueError(misfit(place, int(widths[row]), int(widths[0]), f"row {first_row}"))


def _side_by_side(columns: Iterable[tuple[Any, Any]], convert: Any, narrow: bool = True) -> Named:
    found = [(name, convert(name, column)) for name, column in columns]
    if others := [name for name, values in found if values is None]:
        subject = "X is" if others == [None] else f"The columns {others} of X are"
        raise ValueError(f"{subject} not numeric. Drop or encode such columns.")
    if not found or found[0][0] is None:
        return Named(found[0][1] if found else np.empty((0, 0)))
    names: list[Any] = []
    for name, values in found:
        vector = len(values.shape) == 2 and values.shape[1] > 1 and isinstance(name, str)
        names += [f"{name}[{j}]" for j in range(values.shape[1])] if vector else [name]
    parts = [values[:, None] if len(values.shape) == 1 else values for _, values in found]
    common = np.result_type(*{part.dtype for part in parts})
    if narrow and common == "float64":
        parts = [*map(_narrowed, parts)]
    return Named(parts[0] if len(parts) == 1 else joined(parts), _strings(names), common)


def _narrowed(part: Array) -> Array:
    """Whole numbers in float32, if it holds them, so that they do not widen the other columns."""
    if part.dtype.kind in "iu" and len(part) and fits_float32(part):
        return part.astype("float32")
    return part


def joined(parts: Sequence[Array]) -> Array | Csr:
    """Matrices of the same rows as one. It is sparse if any of them is."""
    if any(isinstance(part, Csr) for part in parts):
        return _joined_sparse(parts)
    xp, count = namespace(parts[0]), len(parts[0])
    dtype = np.result_type(*{part.dtype for part in parts})
    if xp is not np:
        return xp.concatenate(parts, axis=1, dtype=dtype)
    matrix = np.empty((count, sum(part.shape[1] for part in parts)), dtype)
    # In tiles that stay in the cache, since every part writes to every line of them.
    size = max(_TILE_VALUES // matrix.shape[1], _FEWEST_TILE_ROWS)
    for start in range(0, count, size):
        tile = slice(start, start + size)
        np.concatenate([part[tile] for part in parts], axis=1, out=matrix[tile])
    return matrix


def _joined_sparse(parts: Sequence[Array | Csr]) -> Csr:
    own = [part.trimmed() if isinstance(part, Csr) else Csr.of(part) for part in parts]
    xp, indptr = namespace(own[0].indptr), reduce(add, (part.indptr for part in own))
    count, dtype = int(indptr[-1]), np.result_type("float32", *(part.dtype for part in own))
    indices, values = xp.empty(count, dtype="int32"), xp.empty(count, dtype=dtype)
    starts, width = indptr[:-1], 0
    for part in own:
        places = part.for_each_entry(starts - part.indptr[:-1]) + xp.arange(part.entries)
        indices[places], values[places] = part.indices + width, part.values
        starts, width = starts + xp.diff(part.indptr), width + part.width
    return Csr(indptr, indices, values, width)


def _strings(names: list[Any]) -> list[str] | None:
    return names if all(isinstance(name, str) for name in names) else None
