"""Numba for the few loops that run on the host, whichever device has the rows."""

from collections.abc import Callable
from functools import cache
from typing import Any


@cache
def can_cache() -> bool:
    """Make Numba ready, and say whether it has a folder for its cache. It works without one."""
    from numba import njit

    from gpukm.backends.interrupts import guard_the_compiler

    guard_the_compiler()
    try:
        njit(cache=True)(can_cache.__wrapped__)
    except RuntimeError:
        return False
    return True


@cache
def jitted(function: Callable[..., Any]) -> Any:
    """`function` compiled, or as it is where Numba cannot load."""
    try:
        from numba import njit
    except (ImportError, OSError):
        return function
    return njit(nogil=True, cache=can_cache(), error_model="numpy")(function)
