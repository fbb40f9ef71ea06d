"""The logarithm of a float64 vector, to about a rounding. LLVM would call libm for each lane."""

import math
from typing import Any

import numpy as np

from gpukm.backends.cpu.source import inlined
from gpukm.backends.cpu.vectors import convert, fma, reinterpret

_BITS_OF_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_LOG_TWO = math.log(2)
_ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))


@inlined
def logarithm(x: Any) -> Any:
    """For normal, positive x = 2ᵉ m, with m near 1: e log 2 + 2 atanh((m - 1) / (m + 1))."""
    bits = reinterpret(x, np.int64)
    exponent = (bits - _BITS_OF_ROOT_HALF) >> 52
    m = reinterpret(bits - (exponent << 52), np.float64)
    z = (m - 1.0) / (m + 1.0)
    square = z * z
    series = square * 0.0
    for coefficient in _ATANH_SERIES:
        series = fma(series, square, coefficient)
    return fma(convert(exponent, np.float64), _LOG_TWO, series * z)
