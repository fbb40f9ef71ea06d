"""CuPy's functions, ufuncs and array methods, as tables over NumPy's.

To add one, check its name and parameters in CuPy, then add a line or a word below. Some that CuPy
has are left out or refused on purpose:

- `einsum` takes longer to parse than a kernel to run, and makes row norms into matrix products.
- `bincount` and `add.at` add floats in an order that changes from run to run.
- `minimum.at` and `maximum.at` compare floats by `fminf` and `fmaxf`, which round to float32.
- `power` does not round floats exactly, though `** 2` and `** 0.5` do.
"""

import inspect
import math

import numpy as np

from tests.emulator.array import SCALARS, flushed, ndarray, unwrap, unwrap_key, unwrap_operand, wrap
from tests.emulator.elementwise import ElementwiseKernel
from tests.emulator.machine import active

# A parameter marked @ takes a device array, ~ a device array or a scalar, & a sequence of device
# arrays; an unmarked one takes no device array. Optional ones end in =, and those after * are
# keyword-only.
FUNCTIONS = {
    "all": "@a axis= @out= keepdims=",
    "allclose": "@a ~b rtol= atol= equal_nan=",
    "any": "@a axis= @out= keepdims=",
    "arange": "start stop= step= dtype=",
    "argmax": "@a axis= * keepdims=",
    "argmin": "@a axis= * keepdims=",
    "argpartition": "@a kth axis=",
    "argsort": "@a axis= kind=",
    "array_equal": "@a1 @a2 equal_nan=",
    "bincount": "@x * minlength=",
    "broadcast_to": "@array shape",
    "clip": "@a ~a_min ~a_max @out=",
    "column_stack": "&tup",
    "concatenate": "&tup axis= @out= * dtype=",
    "copyto": "@dst ~src casting= @where=",
    "count_nonzero": "@a axis=",
    "cumsum": "@a axis= dtype=",
    "diag": "@v k=",
    "diff": "@a n= axis= ~prepend= ~append=",
    "dot": "@a @b @out=",
    "expand_dims": "@a axis",
    "eye": "N M= k= dtype=",
    "flatnonzero": "@a",
    "flip": "@a axis=",
    "hstack": "&tup",
    "isclose": "@a ~b rtol= atol= equal_nan=",
    "isin": "@element @test_elements * invert=",
    "lexsort": "@keys",
    "matmul": "@x1 @x2 * @out=",
    "max": "@a axis= @out= keepdims=",
    "mean": "@a axis= dtype= @out= keepdims=",
    "median": "@a axis= * keepdims=",
    "min": "@a axis= @out= keepdims=",
    "nan_to_num": "@x * nan= posinf= neginf=",
    "nonzero": "@a",
    "outer": "@a @b",
    "partition": "@a kth axis=",
    "prod": "@a axis= dtype= @out= keepdims=",
    "repeat": "@a ~repeats axis=",
    "roll": "@a shift axis=",
    "round": "@a decimals=",
    "searchsorted": "@a @v side= @sorter=",
    "sort": "@a axis= kind=",
    "squeeze": "@a axis=",
    "stack": "&tup axis=",
    "std": "@a axis= dtype= @out= ddof= keepdims=",
    "sum": "@a axis= dtype= @out= keepdims=",
    "swapaxes": "@a axis1 axis2",
    "take": "@a ~indices axis= @out=",
    "take_along_axis": "@a @indices axis",
    "tile": "@A reps",
    "unique": "@ar return_index= return_inverse= return_counts= axis=",
    "var": "@a axis= dtype= @out= ddof= keepdims=",
    "vstack": "&tup",
    "where": "@condition ~x ~y",
}

SYNCHRONISING = {"bincount": 2, "flatnonzero": 1, "nonzero": 1, "unique": 2}
"""The size of their result depends on the data, so the host waits for it so many times."""

METHODS = """all any argmax argmin argpartition argsort cumsum dot max mean min nonzero prod repeat
    round searchsorted squeeze std sum swapaxes take var"""

UFUNCS = """abs absolute add bitwise_and bitwise_or bitwise_xor ceil copysign cos divide equal exp
    exp2 expm1 floor floor_divide fmax fmin frexp greater greater_equal invert isfinite isinf isnan
    ldexp left_shift less less_equal log log1p log2 logical_and logical_not logical_or maximum
    minimum multiply negative nextafter not_equal positive power reciprocal remainder right_shift
    rint sign signbit sin sqrt square subtract true_divide"""

_SCATTERS, _SCATTER_TYPES = ("add", "maximum", "minimum"), ("int32", "int64", "uint32", "uint64")
"""The ufuncs that have `at`, and the types for which it can be trusted."""

_ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_UNARY = {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}


def _cumsum(a, axis=None, dtype=None):
    """A GPU scans in parallel, so its partial sums round differently from a left-to-right loop."""
    if np.dtype(dtype or a.dtype).kind != "f":
        return np.cumsum(a, axis, dtype)
    result = (a.ravel() if axis is None else a).astype(dtype or a.dtype)
    sums = np.moveaxis(result, axis or 0, 0)
    distance = 1
    while distance < len(sums):
        sums[distance:] = sums[distance:] + sums[:-distance]
        distance *= 2
    return result


def _nonzero(a):
    """CuPy gives the columns of one matrix, which a kernel must not take for contiguous."""
    return tuple(unwrap(wrap(np.argwhere(a))).T)


def _always_stable(sort):
    def stable(a, axis=-1, kind=None):
        if kind not in (None, "stable"):
            raise ValueError("kind can only be None or 'stable'")
        if a.ndim == 1 and a.dtype.kind == "f":  # A radix sort, which puts negative NaNs first.
            order = np.lexsort([a, ~(np.isnan(a) & np.signbit(a))])
            return order if sort is np.argsort else a[order]
        return sort(a, axis, kind="stable")

    return stable


_UNLIKE_NUMPY = {
    "arange": lambda start, stop=None, step=1, dtype=None: np.arange(
        *((0, start) if stop is None else (start, stop)), step, dtype=dtype
    ),
    "argsort": _always_stable(np.argsort),
    "cumsum": _cumsum,
    "nonzero": _nonzero,
    "sort": _always_stable(np.sort),
}


def _host_value(value):
    if isinstance(value, ndarray):
        raise TypeError("a host value is needed here, not a device array")
    return value


_CONVERTERS = {"@": unwrap, "~": unwrap_operand, "&": lambda arrays: [unwrap(a) for a in arrays]}


def _compute(function, *args, **kwargs):
    with np.errstate(all="ignore"):  # A GPU never warns.
        result = function(*args, **kwargs)
    if result is None:
        return None
    return tuple(map(wrap, result)) if isinstance(result, tuple) else wrap(result)


def _function(name: str, parameters: str, implementation):
    kind, converters, declared = inspect.Parameter.POSITIONAL_OR_KEYWORD, {}, []
    for word in parameters.split():
        if word == "*":
            kind = inspect.Parameter.KEYWORD_ONLY
            continue
        default = None if word.endswith("=") else inspect.Parameter.empty
        declared.append(inspect.Parameter(word.strip("@~&="), kind, default=default))
        converters[declared[-1].name] = _CONVERTERS.get(word[0], _host_value)
    signature = inspect.Signature(declared)
    required = [parameter.name for parameter in declared if parameter.default is not None]

    def call(*args, **kwargs):
        try:
            given = signature.bind(*args, **kwargs).arguments
            values = {key: v if v is None else converters[key](v) for key, v in given.items()}
        except TypeError as error:
            raise TypeError(f"cupy.{name}: {error}") from None
        by_counts = name == "repeat" and isinstance(given["repeats"], ndarray)
        active().synchronisations += SYNCHRONISING.get(name, by_counts)
        positional = [values.pop(key) for key in required]
        result = _compute(implementation, *positional, **values)
        return result if given.get("out") is None else given["out"]

    call.__name__, call.__signature__ = name, signature
    return call


def _log1p(values, out=None, dtype=None):
    """On a card, CuPy and the kernels share one `log1p`. Here that is the C library's."""
    results = np.asarray(np.log1p(values, dtype=dtype))
    if results.dtype == np.float64:
        inside = np.isfinite(results)
        results[inside] = [*map(math.log1p, np.asarray(values)[inside].tolist())]
    if out is not None:
        out[...] = results
    return results


class _Ufunc:
    """`cupy.ufunc`. It has no `where`."""

    def __init__(self, name: str) -> None:
        self.__name__ = name
        self._numpy = _log1p if name == "log1p" else getattr(np, name)

    def __call__(self, *operands, out=None, dtype=None):
        if len(operands) == getattr(np, self.__name__).nin + 1:
            *operands, out = operands
        values = [flushed(unwrap_operand(operand)) for operand in operands]
        float_power = self._numpy is np.power and np.result_type(*values).kind == "f"
        if float_power and (np.ndim(values[1]) or values[1] not in (2, 0.5)):
            raise TypeError("cupy.power does not round exactly")
        if out is None:
            return _compute(lambda: flushed(self._numpy(*values, dtype=dtype)))
        _compute(self._numpy, *values, out=(target := unwrap(out)), dtype=dtype)
        target[...] = flushed(target)
        return out

    def at(self, a, indices, b):
        if self.__name__ not in _SCATTERS:
            raise NotImplementedError(f"`cupy.{self.__name__}.at` is not supported")
        if a.dtype.name not in _SCATTER_TYPES:
            raise TypeError(f"cupy.{self.__name__}.at does not support {a.dtype}")
        _compute(self._numpy.at, unwrap(a), unwrap_key(indices), a.dtype.type(unwrap_operand(b)))


norm = _function("linalg.norm", "@x ord= axis= keepdims=", np.linalg.norm)

ROUTINES = {
    "ElementwiseKernel": ElementwiseKernel,
    **{name: _Ufunc(name) for name in UFUNCS.split()},
    **{
        name: _function(name, parameters, _UNLIKE_NUMPY.get(name) or getattr(np, name))
        for name, parameters in FUNCTIONS.items()
    },
}


def _numpy_ufunc(self, function, method, *operands, **kwargs):
    """NumPy's ufuncs hand device arrays over to CuPy's, as in `np.float32(2) * array`."""
    if function.__name__ not in ROUTINES or method not in ("__call__", "at"):
        return NotImplemented
    if function.__name__ in _COMPARISONS.values():  # NumPy has made its scalar a 0-d array.
        operands = [x[()] if isinstance(x, np.ndarray) else x for x in operands]
    if "out" in kwargs:
        (kwargs["out"],) = kwargs["out"]
    return getattr(ROUTINES[function.__name__], method)(*operands, **kwargs)


def _numpy_function(self, function, types, args, kwargs):
    if function.__module__ != "numpy" or function.__name__ not in ROUTINES:
        return NotImplemented
    return ROUTINES[function.__name__](*args, **kwargs)


def _comparison(function):
    def compare(self, other):
        comparable = isinstance(other, (ndarray, np.ndarray, list, *SCALARS))
        return function(self, other) if comparable else NotImplemented

    return compare


def _attach_methods() -> None:
    methods = {name: ROUTINES[name] for name in METHODS.split()}
    methods["clip"] = lambda self, min=None, max=None: ROUTINES["clip"](self, min, max)
    methods["sort"] = lambda self, axis=-1: unwrap(self).sort(axis, kind="stable")
    methods["__array_ufunc__"] = _numpy_ufunc
    methods["__array_function__"] = _numpy_function
    for operator, name in _ARITHMETIC.items():
        function = ROUTINES[name]
        methods[f"__{operator}__"] = lambda self, other, f=function: f(self, other)
        methods[f"__r{operator}__"] = lambda self, other, f=function: f(other, self)
        if operator != "matmul":
            methods[f"__i{operator}__"] = lambda self, other, f=function: f(self, other, out=self)
    for operator, name in _COMPARISONS.items():
        methods[f"__{operator}__"] = _comparison(ROUTINES[name])
    for operator, name in _UNARY.items():
        methods[f"__{operator}__"] = lambda self, f=ROUTINES[name]: f(self)
    for name, method in methods.items():
        setattr(ndarray, name, method)


_attach_methods()
