"""Which library an array belongs to, and moving one to the host."""

import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy or a CuPy array. CuPy is optional, so its type cannot be named."""


def on_device(array: object) -> bool:
    """Whether `array` lives in a GPU's memory."""
    return not isinstance(array, np.ndarray) and hasattr(array, "__cuda_array_interface__")


def namespace(array: Array) -> Any:
    """The module whose functions work on `array`: `numpy` or `cupy`."""
    return sys.modules["cupy"] if on_device(array) else np


def to_host(array: Array) -> np.ndarray:
    """`array` as a NumPy array. For device arrays this waits for the device."""
    return array.get() if on_device(array) else np.asarray(array)


def ordered_sum(terms: Array) -> Array:
    """Sum the last axis from left to right.

    The order decides how a tie rounds, so every back end adds a row's terms in this one.
    """
    return terms.cumsum(axis=-1)[..., -1]
