"""Whatever a user passes as time series, as a matrix with a row for each, padded with NaN."""

import os
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpukm.arrays import Array, namespace, on_device
from gpukm.data import inputs
from gpukm.data.files import is_file
from gpukm.data.inputs import Input
from gpukm.data.tables import index_columns, is_table
from gpukm.data.tensors import as_array, centres_type, is_sparse, is_tensor


@dataclass(frozen=True)
class SeriesInput(Input):
    """A row holds its series step by step, with the channels of a step together."""

    channels: int = 1


def read_series(X: Any, memory_limit: int | None = None, name: str = "X") -> SeriesInput:
    """From an array of two or three axes, a sequence of series, a data frame or a file.

    A data frame has a column for each step, or one column of series for each channel.
    """
    if isinstance(X, SeriesInput):
        return X
    if is_sparse(X):
        raise TypeError(f"{name} is sparse, but time series must be dense. Pass {name}.toarray().")
    if isinstance(X, str | os.PathLike) and Path(X).suffix.lower() == ".npy":
        with suppress(OSError, ValueError):  # The usual reader has the words for these.
            X = np.lib.format.open_memmap(Path(X).expanduser(), "r")
    if is_table(X):
        X = _from_table(X, name)
    elif not is_file(X):
        X = _as_array(X, name)
    channels, axes = 1, len(getattr(X, "shape", ()))
    if axes > 3:
        raise ValueError(f"{name} has shape {X.shape}, but must be (series, steps, channels).")
    if axes == 3:
        with X.device if on_device(X) else nullcontext():
            channels, X = X.shape[2], X.reshape(len(X), X.shape[1] * X.shape[2])
    return SeriesInput(**vars(inputs.read(X, memory_limit)), channels=channels)


def padded(values: Array, lengths: np.ndarray) -> Array:
    """Series that lie end to end along the first axis, with a row for each. None is left out."""
    xp, steps = namespace(values), max(1, int(lengths.max()))
    values = values.astype(centres_type(values.dtype), copy=False)
    if (lengths == steps).all():
        return values.reshape(len(lengths), steps, *values.shape[1:])
    array = xp.full((len(lengths), steps, *values.shape[1:]), np.nan, values.dtype)
    array[xp.asarray(np.arange(steps) < lengths[:, None])] = values
    return array


def from_lists(column: Any, name: str = "X") -> np.ndarray:
    """From an Arrow array of lists of numbers, or of lists of steps. A null is an empty series."""
    import pyarrow as pa
    import pyarrow.compute as pc

    def lengths_of(lists: Any) -> np.ndarray:
        return np.asarray(pc.list_value_length(lists).fill_null(0))

    lengths, values, shape = lengths_of(column), pc.list_flatten(column), (-1, 1)
    if pa.types.is_nested(values.type) and len(values):
        widths = lengths_of(values)
        if (odd := widths != widths[0]).any():
            row = int(lengths.cumsum().searchsorted(odd.argmax(), "right"))
            raise _other_channels(name, row, widths[odd.argmax()], widths[0])
        values, shape = pc.list_flatten(values), (len(widths), widths[0])
    numbers = np.asarray(values) if len(values) else np.empty(0)
    return padded(_real(numbers, name).reshape(shape), lengths)


def _as_array(X: Any, name: str) -> Any:
    if isinstance(X, np.ndarray) and X.dtype == object and X.ndim > 1:
        X = X.astype("float64")
    if isinstance(X, Sequence) or getattr(X, "dtype", None) == np.dtype(object):
        return _from_sequence(X, name)
    if not is_tensor(X):
        inputs.is_known(X)  # It refuses what is lazy.
    return as_array(X)


def _from_sequence(X: Any, name: str) -> Array:
    series = [_real(as_array(() if one is None else one), name) for one in X]
    if not any(one.ndim for one in series):
        return np.array(series)  # Not a matrix, which the usual reader says.
    for row, one in enumerate(series):
        if not 0 < one.ndim < 3:
            raise ValueError(
                f"{name} at row {row} has shape {one.shape}, but a series has shape (steps,) or "
                "(steps, channels)."
            )
    series = [one[:, None] if one.ndim == 1 else one for one in series]
    lengths = np.array([len(one) for one in series])
    first = series[int((lengths > 0).argmax())]
    for row, one in enumerate(series):
        if len(one) and one.shape[1] != first.shape[1]:
            raise _other_channels(name, row, one.shape[1], first.shape[1])
    with first.device if on_device(first) else nullcontext():
        joined = namespace(first).concatenate([one for one in series if len(one)] or [first])
        return padded(joined, lengths)


def _from_table(X: Any, name: str) -> Any:
    """The series in a frame's columns of lists. A frame of numbers is left to the usual reader."""
    import pyarrow as pa

    if type(X).__module__.startswith("cudf"):
        X = X.to_arrow()
    if hasattr(X, "iloc"):
        columns = [X] if X.ndim == 1 else [column for _, column in X.items()]
        if len(X) and columns and all(np.ndim(_first(column)) for column in columns):
            return _as_channels([_from_sequence(column, name) for column in columns], name)
        nullable = not all(isinstance(column.dtype, np.dtype) for column in columns)
        return X.astype("float64") if nullable else X
    if not (hasattr(X, "columns") or hasattr(X, "schema")):
        X = pa.table({"series": pa.chunked_array(X)})
    table = pa.table(X)
    table = table.drop_columns(index_columns(table.schema))
    if (
        table.num_rows
        and table.columns
        and all(hasattr(c.type, "value_field") for c in table.columns)
    ):
        return _as_channels([from_lists(column, name) for column in table.columns], name)
    filled = [c.cast("float64").fill_null(np.nan) if c.null_count else c for c in table.columns]
    return pa.table(filled, table.column_names)


def _first(column: Any) -> Any:
    return next((cell for cell in column if cell is not None), None)


def _as_channels(parts: list[np.ndarray], name: str) -> np.ndarray:
    if len({part.shape[1] for part in parts}) > 1:
        raise ValueError(
            f"The columns of {name} are its channels, but their series differ in length. Give all "
            "the channels of a series the same steps."
        )
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)


def _real(values: Array, name: str) -> Array:
    if values.dtype.kind in "biuf":
        return values
    if values.dtype == object:
        with suppress(TypeError, ValueError):
            return values.astype("float64")
    raise ValueError(f"{name} must hold series of real numbers, but has {values.dtype} in one.")


def _other_channels(name: str, row: int, found: int, usual: int) -> ValueError:
    return ValueError(
        f"{name} at row {row} has a step with {found} channels, but the first step has {usual}. "
        "A series has shape (steps, channels), and only its steps may differ in number."
    )
