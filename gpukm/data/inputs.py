"""Whatever a user passes as X, as one matrix."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukm.arrays import Array, on_device, to_host
from gpukm.backends import selection
from gpukm.backends.csr import Csr, arrays_of
from gpukm.backends.workbench import free_host_memory
from gpukm.data import mapped
from gpukm.data.files import is_file, read_file
from gpukm.data.tables import Named, is_table, joined, read_table
from gpukm.data.tensors import as_array, as_matrix, centres_type, is_sparse, is_tensor

_TILE_BYTES = 2**21


@dataclass(frozen=True)
class Input:
    """Rows on the host, in a mapped file or on a GPU. `dtype` is the type of their centres."""

    matrix: Array | Csr
    dtype: np.dtype
    names: list[str] | None = None
    widths: list[int] | None = None
    """Those of the inputs that lie side by side in it, if several do."""

    def beside(self, result: Array) -> Array:
        """`result` on the host if the rows are there, and otherwise on their GPU."""
        if (card := selection.card_of(self.matrix)) is None:
            return to_host(result)
        if selection.card_of(result) == card:
            return result
        import cupy

        with cupy.cuda.Device(card):
            return cupy.asarray(to_host(result))


def is_known(X: Any) -> bool:
    """Whether X is of a kind that `read` takes as it is. Anything else must first be an array."""
    if isinstance(X, np.ndarray):
        return (X.ndim == 2 and X.size > 0 and X.dtype.kind in "biufV") or _holds_vectors(X)
    for method in ("collect", "to_table", "compute"):
        if hasattr(type(X), method) and not hasattr(type(X), "__array__"):
            remedy = "use gpukm.spark" if hasattr(type(X), "mapInArrow") else f"pass X.{method}()"
            raise ValueError(
                f"X is a lazy {type(X).__name__}. Pass the path of its files, or {remedy}."
            )
    return isinstance(X, Input) or is_file(X) or is_table(X) or is_sparse(X) or is_tensor(X)


def _holds_vectors(X: Any) -> bool:
    cells = isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1
    return cells and len(X) > 0 and np.ndim(X[0]) == 1


def read(X: Any, memory_limit: int | None = None) -> Input:
    """Values are not looked at here: the first pass does that, and names the one at fault."""
    if isinstance(X, Input):
        return X
    named = Named(X)
    if is_file(X):
        named = read_file(X, memory_limit or free_host_memory())
    elif _holds_vectors(X):
        import pyarrow as pa

        named = read_table(pa.array(X))
    elif is_table(X):
        named = read_table(X)
    matrix = named.matrix if isinstance(named.matrix, Csr) else as_matrix(named.matrix)
    # Whole numbers may have become float32.
    dtype = X.dtype if is_sparse(X) else matrix.dtype if named.dtype is None else named.dtype
    return Input(matrix, centres_type(dtype), named.names)


def side_by_side(parts: Sequence[Input], memory_limit: int | None) -> Input:
    """A copy of several inputs as the columns of one. That of files goes to a file, if it must."""
    matrices = [part.matrix for part in parts]
    if len({*map(len, matrices)}) > 1:
        raise ValueError(
            f"The views must have the same rows, but they have {[*map(len, matrices)]}."
        )
    if len({*map(selection.card_of, matrices)}) > 1:
        raise ValueError("The views must all be on the host, or all on one GPU.")

    def tiles() -> Iterator[Array | Csr]:
        size = max(1, _TILE_BYTES * len(matrices[0]) // sum(matrix.nbytes for matrix in matrices))
        for start in range(0, len(matrices[0]), size):
            yield joined(pieces := [matrix[start : start + size] for matrix in matrices])
            for piece in pieces:
                mapped.release(piece)

    if any(map(mapped.is_mapped, matrices)):
        whole = mapped.collected(tiles(), (memory_limit or free_host_memory()) // 4)
    else:
        stored = arrays_of(matrices[0])[0]
        with stored.device if on_device(stored) else nullcontext():
            whole = joined(matrices)
    named = all(part.names for part in parts)
    names = [name for part in parts for name in part.names or ()] if named else None
    widths = [matrix.shape[1] for matrix in matrices]
    return Input(whole, np.result_type(*(part.dtype for part in parts)), names, widths)


def as_weights(weights: Any, rows: int) -> Array | None:
    """One float64 weight for each row, on the host or the GPU where they were."""
    if weights is None:
        return None
    weights = as_array(weights.to_cupy() if hasattr(weights, "to_cupy") else weights)
    if weights.ndim == 0:
        return np.full(rows, float(weights))
    if weights.shape != (rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {rows} rows. "
            "Give one weight for each row."
        )
    if not on_device(weights):
        return np.require(weights, "float64", ["C", "A", "W"])
    with weights.device:
        return weights.astype("float64", order="C", copy=False)
