"""Which library an array belongs to, and what NumPy and CuPy must be asked for differently."""

import sys
from typing import Any, TypeAlias

import numpy as np

from gpukm import device_loops

Array: TypeAlias = Any
"""A NumPy or a CuPy array. CuPy is optional, so its type cannot be named."""

_MANY_ROWS = 16
_SHORT_ROW = 256
"""CuPy reduces a row with a whole block of threads. Up to this length, one thread is faster."""


def on_device(array: object) -> bool:
    """Whether `array` lives in a GPU's memory."""
    return not isinstance(array, np.ndarray) and hasattr(array, "__cuda_array_interface__")


def namespace(array: Array) -> Any:
    """The module whose functions work on `array`: `numpy` or `cupy`."""
    return np if type(array) is np.ndarray or not on_device(array) else sys.modules["cupy"]


def to_host(array: Array) -> np.ndarray:
    """`array` as a NumPy array. For device arrays this waits for the device."""
    return array.get() if on_device(array) else np.asarray(array)


def converted(values: Array, dtype: Any) -> Array:
    """`astype`, with no needless copy. CuPy's would flush subnormal float32 numbers to zero."""
    if on_device(values):
        change = values.dtype.name, np.dtype(dtype).name
        if change == ("float32", "float64"):
            return device_loops.widened(values)
        if change == ("float64", "float32"):
            return device_loops.narrowed(values)
    return values.astype(dtype, copy=False)


def squared_lengths(vectors: Array) -> Array:
    """Along the last axis, in any order."""
    if not on_device(vectors):
        return np.einsum("...j,...j->...", vectors, vectors)
    if _has_short_rows(vectors):
        return device_loops.fold_rows("squares", vectors)
    return (vectors * vectors).sum(axis=-1)


def row_sums(table: Array) -> Array:
    """Along the last axis, in any order."""
    return device_loops.fold_rows("sum", table) if _has_short_rows(table) else table.sum(axis=-1)


def column_sums(table: Array) -> Array:
    """In any order. CuPy would leave a few long columns to a single block of threads."""
    return namespace(table).ones(len(table)) @ table if on_device(table) else table.sum(axis=0)


def row_minima(table: Array) -> Array:
    return device_loops.fold_rows("least", table) if _has_short_rows(table) else table.min(axis=-1)


def sums_by_label(values: Array, labels: Array, count: int) -> Array:
    """A weighted `bincount` that is the same in every run. A GPU makes a row for each label."""
    if (xp := namespace(values)) is np:
        return np.bincount(labels, values, count)
    return xp.where(labels == xp.arange(count)[:, None], values, 0.0).sum(axis=1)


def _has_short_rows(table: Array) -> bool:
    if not on_device(table) or table.dtype != np.float64:
        return False
    return bool(table.flags.c_contiguous and 0 < table.shape[-1] <= _SHORT_ROW)


def ordered_sum(terms: Array) -> Array:
    """Sum the last axis from left to right.

    The order decides how a tie rounds, so every back end adds a row's terms in this one.
    """
    if on_device(terms):
        return device_loops.fold_rows("sum", terms)
    width = terms.shape[-1]
    if terms.size < _MANY_ROWS * width:
        return terms.cumsum(axis=-1)[..., -1]
    # Stored by columns, the rows are summed side by side. That is the same order, and faster.
    return np.asfortranarray(terms.reshape(-1, width)).sum(axis=1).reshape(terms.shape[:-1])
