"""The one float64 routine that judges every library's result, on NumPy or CuPy arrays.

It shares no mathematics with gpukm, so that a fault there cannot vouch for itself. Under the
logarithmic divergences it needs values strictly inside the domain.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpukm.arrays import Array, namespace, on_device

_HOST_CHUNK_VALUES = 1 << 20
_DEVICE_CHUNK_VALUES = 1 << 27


class _Formulas(NamedTuple):
    terms: Callable[[Any, Array, Array], Array]
    """D(x, c), feature by feature."""
    slope: Callable[[Any, Array], Array] | None
    """The generator's gradient at c. L1 has none."""


_SQUARED = _Formulas(lambda xp, x, c: (x - c) * (x - c) / 2, lambda xp, c: c)
_KL = _Formulas(lambda xp, x, c: x * xp.log(x / c) - x + c, lambda xp, c: xp.log(c))
_FORMULAS = {
    "squared_euclidean": _SQUARED,
    "spherical": _SQUARED,  # On unit rows, 1 - cos is half the squared distance.
    "kl": _KL,
    "generalized_i": _KL,
    "itakura_saito": _Formulas(lambda xp, x, c: x / c - xp.log(x / c) - 1, lambda xp, c: -1 / c),
    "logistic": _Formulas(
        lambda xp, x, c: x * xp.log(x / c) + (1 - x) * xp.log((1 - x) / (1 - c)),
        lambda xp, c: xp.log(c / (1 - c)),
    ),
    "l1": _Formulas(lambda xp, x, c: xp.abs(x - c), None),
}


def cost(
    X: Array,
    centers: Array,
    divergence: str,
    *,
    weights: Array | None = None,
    labels: Array | None = None,
) -> float:
    """The weighted sum of D(row, centre), with the nearest centre unless `labels` names one."""
    if sparse.issparse(X):
        return _sparse_cost(X, centers, divergence, weights, labels)
    total = 0.0
    for rows, x, C in _chunks(X, centers, divergence):
        chosen = _nearest(x, C, divergence) if labels is None else labels[rows]
        values = _divergence(x, C[chosen], divergence)
        total += float((values if weights is None else values * weights[rows]).sum())
    return total


def wrong_labels(X: Array, centers: Array, divergence: str, labels: Array) -> int:
    """How many rows have a centre that is nearer than their label's, beyond float64's rounding."""
    wrong = 0
    for rows, x, C in _chunks(X, centers, divergence):
        best = _divergence(x, C[_nearest(x, C, divergence)], divergence)
        wrong += int((_divergence(x, C[labels[rows]], divergence) > best * (1 + 1e-12)).sum())
    return wrong


def _sparse_cost(
    X: Any, centers: Array, divergence: str, weights: Array | None, labels: Array | None
) -> float:
    if divergence != "squared_euclidean":
        raise ValueError(f"Sparse rows are judged under squared_euclidean only, not {divergence}.")
    X, C = X.astype("float64"), centers.astype("float64")
    scores = (C * C).sum(axis=1) / 2 - X @ C.T
    values = scores.min(axis=1) if labels is None else scores[np.arange(len(scores)), labels]
    values += np.ravel(X.multiply(X).sum(axis=1)) / 2
    return float(np.sum(values if weights is None else values * weights))


def _chunks(X: Array, centers: Array, divergence: str) -> Iterator[tuple[slice, Array, Array]]:
    def widen(rows: Array) -> Array:
        rows = rows.astype("float64")
        if divergence == "spherical":
            rows /= namespace(rows).sqrt((rows * rows).sum(axis=1))[:, None]
        return rows

    C = widen(centers)
    values = _DEVICE_CHUNK_VALUES if on_device(X) else _HOST_CHUNK_VALUES
    step = max(1, values // max(C.shape))
    for start in range(0, len(X), step):
        rows = slice(start, start + step)
        yield rows, widen(X[rows]), C


def _divergence(x: Array, c: Array, divergence: str) -> Array:
    return _FORMULAS[divergence].terms(namespace(x), x, c).sum(axis=1)


def _nearest(x: Array, C: Array, divergence: str) -> Array:
    xp = namespace(x)
    slope = _FORMULAS[divergence].slope
    if slope is None:
        return xp.stack([_divergence(x, c, divergence) for c in C], axis=1).argmin(axis=1)
    # The three-point identity: D(x, c) = D(x, m) + D(m, c) - <x - m, slope(c) - slope(m)>.
    # With m among the centres, no term is large only because the rows are far from the origin.
    m = C.mean(axis=0)
    scores = (m - x) @ (slope(xp, C) - slope(xp, m)).T
    scores += _divergence(m, C, divergence)
    return scores.argmin(axis=1)
