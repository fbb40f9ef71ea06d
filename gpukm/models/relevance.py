"""A relevance variable that is given beside X, and its table against the cells of X."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpukm.arrays import on_device, to_host
from gpukm.backends.csr import Csr, arrays_of
from gpukm.data import inputs
from gpukm.data.tensors import is_sparse


class Relevance(NamedTuple):
    """A row of counts for each row of X. A label is one count, in the column of its class."""

    counts: sparse.csr_array
    classes: list[Any] | None

    @classmethod
    def read(cls, given: Any, rows: int) -> "Relevance":
        given = given.to_numpy() if hasattr(given, "to_cupy") else given
        if not is_sparse(given) and on_device(given):
            given = to_host(given)
        shape = given.shape if hasattr(given, "shape") else np.shape(given)
        if len(shape) not in (1, 2) or shape[0] != rows:
            raise ValueError(
                f"relevance has shape {tuple(shape)}, but X has {rows} rows. Give a label, or a "
                "row of counts, for each."
            )
        if len(shape) == 1 or (shape[1] == 1 and not is_sparse(given)):
            return cls.of_labels(np.asarray(given).ravel())
        return cls(_counts(given), None)

    @classmethod
    def of_labels(cls, labels: np.ndarray) -> "Relevance":
        try:
            classes, codes = np.unique(labels, return_inverse=True)
        except TypeError:
            raise ValueError(
                "The labels in relevance are of several types, or some are missing. Fill them in."
            ) from None
        values = [each.item() if isinstance(each, np.generic) else each for each in classes]
        for value in values:
            if value is None or (isinstance(value, Real) and not float(value).is_integer()):
                raise ValueError(
                    f"relevance has the label {value}, but labels must be whole numbers or "
                    "strings. Put a continuous value into bins, and fill in missing ones."
                )
        names = [value if isinstance(value, int | float | str) else str(value) for value in values]
        return cls(_one_hot(codes, len(names), np.ones(len(codes))), names)

    def joint(self, cells: np.ndarray, count: int, weights: Any, prior: str) -> sparse.csr_array:
        """The weight that each of `count` cells has for each value of Y."""
        masses = np.ones(len(cells)) if weights is None else weights
        if prior == "uniform":
            totals = self.counts.sum(axis=1)
            masses = masses / np.where(totals > 0, totals, 1.0)
        return sparse.csr_array(_one_hot(cells, count, masses).T @ self.counts)


def _one_hot(codes: np.ndarray, width: int, values: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((values, codes, np.arange(len(codes) + 1)), (len(codes), width))


def _counts(given: Any) -> sparse.csr_array:
    try:
        matrix = inputs.read(given).matrix
    except ValueError as error:
        raise ValueError(f"relevance is not a matrix of numbers: {error}") from None
    if isinstance(matrix, Csr):
        counts = sparse.csr_array(tuple(map(to_host, arrays_of(matrix)))[::-1], matrix.shape, float)
    else:
        counts = sparse.csr_array(to_host(matrix).astype("float64"))
    if len(bad := np.flatnonzero(~(counts.data >= 0) | np.isinf(counts.data))):
        row = counts.indptr.searchsorted(bad[0], "right") - 1
        raise ValueError(
            f"relevance at row {row}, column {counts.indices[bad[0]]} is {counts.data[bad[0]]}. "
            "Give counts or probabilities, and zeros for a row whose relevance is unknown."
        )
    return counts
