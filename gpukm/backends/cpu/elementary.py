"""log and exp of float64 vectors, to about a rounding. LLVM would call libm for each lane."""

import math
from typing import Any

import numpy as np

from gpukm.backends.cpu.source import inlined
from gpukm.backends.cpu.vectors import convert, fma, nearest_integer, reinterpret, where

_BITS_OF_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_LOG_TWO = math.log(2)
_ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_LOG_TWO_REST = 2.3190468138462996e-17
_LEAST_POWER = -700.0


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


@inlined
def exponential(x: Any) -> Any:
    """For x = n log 2 + r, which must not be positive: 2ⁿ exp(r). It is zero below -700."""
    n = nearest_integer(where(x > _LEAST_POWER, x, _LEAST_POWER) * (1 / _LOG_TWO))
    r = fma(n, -_LOG_TWO_REST, fma(n, -_LOG_TWO, x))
    series = n * 0.0
    for coefficient in _EXP_SERIES:
        series = fma(series, r, coefficient)
    # Adding 2⁵² leaves a whole number in the low bits.
    power = reinterpret(reinterpret(n + (2.0**52 + 1023), np.int64) << 52, np.float64)
    return where(x < _LEAST_POWER, 0.0, series * power)
