"""Small loops over CuPy arrays, where CuPy's own routine is slow or gives other bits than NumPy's.

They are CuPy's elementwise kernels, so they need no back end, and run on the current card.
"""

import functools
import sys
from typing import Any

_FOLD = """
    const auto at = [&](long long column) {{ return values[i * width + column]; }};
    double x = at(0), so_far = {first};
    for (long long column = 1; column < width; ++column) {{
        x = at(column);
        so_far = {step};
    }}
    result = so_far
"""
_FOLDS = {
    "sum": _FOLD.format(first="x", step="so_far + x"),
    "squares": _FOLD.format(first="x * x", step="so_far + x * x"),
    "least": _FOLD.format(first="x", step="x < so_far || x != x ? x : so_far"),
}

# CuPy compiles with subnormal float32 numbers flushed to zero, so those go by their bits.
_WIDEN = """
    const double small = (bits & 0x7fffff) * 0x1p-149;
    y = bits & 0x7f800000 ? double(__int_as_float(bits)) : bits < 0 ? -small : small
"""
_NARROW = """
    bits = __float_as_int(float(x));
    if (fabs(x) < 0x1p-126) bits = (bits & ~0x7fffffff) | int(rint(fabs(x) * 0x1p149))
"""


def fold_rows(kind: str, values: Any) -> Any:
    """The `sum`, sum of `squares` or `least` of the last axis, from left to right, in float64."""
    results = sys.modules["cupy"].empty(values.shape[:-1])
    loop = _loop(f"row_{kind}", "raw float64 values, int64 width", "float64 result", _FOLDS[kind])
    return loop(values.astype("float64", copy=False).ravel(), values.shape[-1], results)


def widened(values: Any) -> Any:
    """float32 values in float64."""
    return _loop("widen", "int32 bits", "float64 y", _WIDEN)(values.view("int32"))


def narrowed(values: Any) -> Any:
    """float64 values, rounded to float32."""
    return _loop("narrow", "float64 x", "int32 bits", _NARROW)(values).view("float32")


def _loop(name: str, inputs: str, outputs: str, body: str) -> Any:
    return _built(sys.modules["cupy"].ElementwiseKernel, inputs, outputs, body, f"gpukm_{name}")


@functools.cache
def _built(kind: Any, *definition: str) -> Any:
    return kind(*definition)
