"""Arrays of any library, dense or sparse, as matrices that the back ends read where they are."""

import sys
from contextlib import nullcontext
from typing import Any

import numpy as np

from gpukm.arrays import Array, on_device
from gpukm.backends.csr import Csr
from gpukm.errors import DeviceError

_DLPACK_HOST, _DLPACK_CUDA = (1, 3), (2, 13)
"""DLPack's device types: plain and pinned memory; device and managed memory."""

_WHOLE_IN_FLOAT32 = 2**24


def is_sparse(X: Any) -> bool:
    """Whether X is SciPy's or cupyx's. If neither has been imported, it cannot be."""
    modules = (sys.modules.get(name) for name in ("scipy.sparse", "cupyx.scipy.sparse"))
    return any(module is not None and module.issparse(X) for module in modules)


def is_tensor(X: Any) -> bool:
    """Whether X is an array that NumPy or CuPy can share."""
    return hasattr(X, "__dlpack_device__") or on_device(X)


def as_array(X: Any) -> Array:
    """X as a NumPy or CuPy array that shares its memory, if it is an array of any library."""
    if isinstance(X, np.ma.MaskedArray):  # NaN, so that a masked value is refused by name.
        return np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
    if hasattr(X, "detach"):  # PyTorch lends no tensor that records gradients.
        X = X.detach()
    if _is_bfloat16(getattr(X, "dtype", None)):
        X = X.float() if hasattr(X, "float") else X.astype("float32")  # NumPy has no such type.
    if isinstance(X, np.ndarray) or not is_tensor(X) or hasattr(X, "__arrow_c_array__"):
        return np.asarray(X)
    if not hasattr(X, "__dlpack_device__"):
        return _cupy().asarray(X)  # It waits for the stream that made X, as DLPack does.
    kind, index = X.__dlpack_device__()
    if kind in _DLPACK_HOST:
        return np.from_dlpack(X)
    if kind not in _DLPACK_CUDA:
        raise ValueError("X is on a device that is not an NVIDIA GPU. Move it to the CPU first.")
    with _cupy().cuda.Device(index):
        return X if isinstance(X, _cupy().ndarray) else _cupy().from_dlpack(X)


def _is_bfloat16(dtype: Any) -> bool:
    return getattr(dtype, "kind", "V") == "V" and str(dtype).endswith("bfloat16")


def as_matrix(X: Any) -> Array | Csr:
    """X as a matrix of real numbers. One that the kernels can read is not copied."""
    sparse = type(X) is not np.ndarray and is_sparse(X)
    if not sparse:
        X = as_array(X)
    if len(X.shape) != 2 or 0 in X.shape:
        raise ValueError(
            f"X must be a matrix with at least one row and column, but its shape is {X.shape}. "
            "For a single feature use X.reshape(-1, 1), and for a single row X.reshape(1, -1)."
        )
    if X.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers, but its dtype is {X.dtype}. Convert it first.")
    if sparse:
        stored = getattr(X, "data", None)
        with stored.device if stored is not None and on_device(stored) else nullcontext():
            return _as_csr(X)
    if on_device(X):
        return X
    return np.require(X, X.dtype.newbyteorder("=") if X.itemsize <= 8 else "float64", "A")


def centres_type(dtype: np.dtype) -> np.dtype:
    """The type of the centres, for input of type `dtype`."""
    return np.dtype("float32" if dtype.kind == "f" and dtype.itemsize <= 4 else "float64")


def fits_float32(whole_numbers: Array) -> bool:
    return max(int(whole_numbers.max()), -int(whole_numbers.min())) <= _WHOLE_IN_FLOAT32


def _as_csr(X: Any) -> Csr:
    X = X.tocsr()
    rows = _floats_of(X)
    # Not the library's own flag, which is stale once the arrays have been written to.
    if rows.is_canonical():
        return rows
    X = X.copy()
    X.has_sorted_indices = X.has_canonical_format = False
    X.sum_duplicates()  # In X's own type, as `toarray` does it.
    return _floats_of(X)


def _floats_of(X: Any) -> Csr:
    values, dtype = X.data, centres_type(X.dtype)
    if values.dtype.kind != "f" and len(values) and fits_float32(values):
        dtype = np.dtype("float32")
    values = (
        values.astype(dtype, copy=False) if on_device(values) else np.require(values, dtype, "A")
    )
    return Csr(X.indptr, X.indices, values, X.shape[1])


def _cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(
            "X is on a GPU, but CuPy is not installed. Install gpukm's cuda12 or cuda13 extra."
        ) from error
    return cupy
