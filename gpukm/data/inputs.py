"""From a user's arrays to a Dataset, and from its results back to where the input was."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukm.arrays import Array, on_device, to_host
from gpukm.backends import selection
from gpukm.backends.csr import Csr
from gpukm.data.block import Block
from gpukm.data.dataset import LocalDataset
from gpukm.errors import DeviceError


@dataclass(frozen=True)
class Placement:
    """The parameters that say where a job may run."""

    device: str = "auto"
    memory_limit: int | None = None


def is_sparse(X: Any) -> bool:
    """Whether X is SciPy's or cupyx's. If neither has been imported, it cannot be."""
    modules = (sys.modules.get(name) for name in ("scipy.sparse", "cupyx.scipy.sparse"))
    return any(module is not None and module.issparse(X) for module in modules)


def as_matrix(X: Any) -> Array | Csr:
    """X as a float32 or float64 matrix, where it is. One that already is so is not copied."""
    sparse = type(X) is not np.ndarray and is_sparse(X)
    if not sparse:
        X = _as_cupy(X) if on_device(X) else np.asarray(X)
    if len(X.shape) != 2 or 0 in X.shape:
        raise ValueError(
            f"X must be a matrix with at least one row and column, but its shape is {X.shape}. "
            "For a single feature use X.reshape(-1, 1), and for a single row X.reshape(1, -1)."
        )
    if X.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers, but its dtype is {X.dtype}. Convert it first.")
    dtype = "float32" if X.dtype.kind == "f" and X.dtype.itemsize <= 4 else "float64"
    stored: Any = getattr(X, "data", None) if sparse else X
    with stored.device if on_device(stored) else nullcontext():
        return _as_csr(X, dtype) if sparse else _as_floats(X, dtype)


def _as_floats(values: Array, dtype: str) -> Array:
    return values.astype(dtype, copy=False) if on_device(values) else np.require(values, dtype, "A")


def _as_csr(X: Any, dtype: str) -> Csr:
    X = X.tocsr()
    rows = _floats_of(X, dtype)
    # Not the library's own flag, which is stale once the arrays have been written to.
    if rows.is_canonical():
        return rows
    X = X.copy()
    X.has_sorted_indices = X.has_canonical_format = False
    X.sum_duplicates()  # In X's own type, as `toarray` does it.
    return _floats_of(X, dtype)


def _floats_of(X: Any, dtype: str) -> Csr:
    return Csr(X.indptr, X.indices, _as_floats(X.data, dtype), X.shape[1])


def unmasked(values: Any) -> Any:
    """A masked array with NaN for each masked value, so that it is refused by name."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    return np.ma.filled(values.astype(np.result_type(values.dtype, np.float32)), np.nan)


def _as_cupy(X: Any) -> Array:
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(
            "X is on a GPU, but CuPy is not installed. Install gpukm's cuda12 or cuda13 extra."
        ) from error
    # For another library's array, CuPy waits for the stream that produced it.
    return X if isinstance(X, cupy.ndarray) else cupy.asarray(X)


@contextmanager
def open_dataset(
    X: Array, weights: Any, placement: Placement, clusters: int, passes: int, linear: bool
) -> Iterator[LocalDataset]:
    """The matrix X as a Dataset, on the device that suits `passes` passes over `clusters` centres.

    Inside the context that device is current, and NumPy is silent about the divisions by zero
    that empty clusters and massless rows cause by design.
    """
    job = selection.Job.on(X, clusters, passes, linear)
    backend = selection.select(placement.device, job, placement.memory_limit)
    with backend.activate(), np.errstate(all="ignore"):
        weights = _as_weights(weights, len(X), backend.xp)
        yield LocalDataset([Block(backend, backend.put(X), weights)])


def _as_weights(weights: Any, rows: int, xp: Any) -> Array | None:
    if weights is None:
        return None
    if xp is np or not on_device(weights):
        weights = unmasked(weights)
        weights = np.require(to_host(weights), "float64", ["A", "W"])
    weights = xp.asarray(weights, dtype="float64")
    if weights.ndim == 0:
        return xp.full(rows, float(weights))
    if weights.shape != (rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {rows} rows. "
            "Give one weight for each row."
        )
    return xp.ascontiguousarray(weights)


def beside(X: Array, result: Array) -> Array:
    """`result` on the host if X is there, and otherwise left on X's device."""
    return to_host(result) if selection.card_of(X) is None else result
