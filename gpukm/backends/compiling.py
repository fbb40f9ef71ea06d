"""Numba for the few loops that run on the host, whichever device has the rows."""

from collections.abc import Callable
from functools import cache
from typing import Any


@cache
def jitted(function: Callable[..., Any]) -> Any:
    """`function` compiled, or as it is where Numba cannot load."""
    try:
        from numba import njit
    except (ImportError, OSError):
        return function
    return njit(nogil=True, cache=True, error_model="numpy")(function)
