"""`cupy.ElementwiseKernel`, for parameters of fixed types and one result. g++ builds its body."""

import ctypes
import functools
import hashlib
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.emulator import toolchain
from tests.emulator.array import ndarray, unwrap, wrap

_C_TYPES = {"float64": "double", "int32": "int", "int64": "long long"}

_SOURCE = """
#include <math.h>
static float __int_as_float(int x) {{ union {{ int from; float to; }} u = {{x}}; return u.to; }}
static int __float_as_int(float x) {{ union {{ float from; int to; }} u = {{x}}; return u.to; }}
extern "C" void loop(long long _size, void** _arrays) {{
    for (long long i = 0; i < _size; ++i) {{
        {declarations}
        {operation};
    }}
}}
"""


class _Parameter(NamedTuple):
    raw: bool
    dtype: str
    name: str

    def declaration(self, place: int) -> str:
        kind = _C_TYPES[self.dtype]
        array = f"static_cast<{kind}*>(_arrays[{place}])"
        return f"auto* {self.name} = {array};" if self.raw else f"auto& {self.name} = {array}[i];"

    def values(self, given) -> np.ndarray:
        if not isinstance(given, ndarray):
            return np.asarray(np.dtype(self.dtype).type(given))
        if given.dtype != self.dtype:
            raise TypeError(f"Type is mismatched. {self.name} {given.dtype} {self.dtype}")
        return unwrap(given)


class ElementwiseKernel:
    def __init__(self, in_params, out_params, operation, name="kernel"):
        words = [each.split() for each in f"{in_params}, {out_params}".split(",")]
        self._parameters = [_Parameter(each[0] == "raw", *each[-2:]) for each in words]
        declarations = " ".join(p.declaration(place) for place, p in enumerate(self._parameters))
        self._source = _SOURCE.format(declarations=declarations, operation=operation)

    def __call__(self, *args):
        given = [(p, p.values(arg)) for p, arg in zip(self._parameters, args, strict=False)]
        shape = np.broadcast_shapes(*(values.shape for p, values in given if not p.raw))
        inputs = given[: len(self._parameters) - 1]
        arrays = [
            np.ascontiguousarray(v if p.raw else np.broadcast_to(v, shape)) for p, v in inputs
        ]
        arrays.append(result := np.empty(shape, self._parameters[-1].dtype))
        addresses = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        _build(self._source).loop(ctypes.c_longlong(result.size), addresses)
        if len(args) < len(arrays):
            return wrap(result)
        given[-1][1][...] = result
        return args[-1]


@functools.cache
def _build(source: str) -> ctypes.CDLL:
    digest = hashlib.sha256(source.encode()).hexdigest()[:20]
    path = toolchain.build_directory() / f"elementwise-{digest}.so"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            command = [
                "g++",
                "-std=c++17",
                "-O1",
                "-fPIC",
                "-shared",
                "-x",
                "c++",
                "-",
                "-o",
                "out",
            ]
            subprocess.run(command, input=source, text=True, cwd=folder, check=True)
            Path(folder, "out").replace(path)
    return ctypes.CDLL(str(path))
