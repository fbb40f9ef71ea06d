"""Which library an array belongs to, and moving one to the host."""

import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy or a CuPy array. CuPy is optional, so its type cannot be named."""

_MANY_ROWS = 16


def on_device(array: object) -> bool:
    """Whether `array` lives in a GPU's memory."""
    return not isinstance(array, np.ndarray) and hasattr(array, "__cuda_array_interface__")


def namespace(array: Array) -> Any:
    """The module whose functions work on `array`: `numpy` or `cupy`."""
    return np if type(array) is np.ndarray or not on_device(array) else sys.modules["cupy"]


def to_host(array: Array) -> np.ndarray:
    """`array` as a NumPy array. For device arrays this waits for the device."""
    return array.get() if on_device(array) else np.asarray(array)


def squared_lengths(vectors: Array) -> Array:
    """Along the last axis, in any order, and with no temporary."""
    return namespace(vectors).einsum("...j,...j->...", vectors, vectors)


def ordered_sum(terms: Array) -> Array:
    """Sum the last axis from left to right.

    The order decides how a tie rounds, so every back end adds a row's terms in this one.
    """
    width = terms.shape[-1]
    if terms.size < _MANY_ROWS * width or on_device(terms):
        return terms.cumsum(axis=-1)[..., -1]
    # Stored by columns, the rows are summed side by side. That is the same order, and faster.
    return np.asfortranarray(terms.reshape(-1, width)).sum(axis=1).reshape(terms.shape[:-1])
