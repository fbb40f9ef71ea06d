"""The cost and the movement at each iteration, without a pass over the rows.

For a Bregman divergence, rows with weight W and mean μ cost W · D(μ, c) more at a centre c than
at μ (Banerjee et al., JMLR 2005). So an assignment's cost is a constant of the data, plus
Σ W (D(μ, c) - D(μ, o)) over its clusters, for any fixed point o. The constant comes from the exact
cost at the end of the fit.
"""

from typing import NamedTuple

import numpy as np

from gpukm.algorithms.problem import Update
from gpukm.arrays import Array, namespace, squared_lengths, to_host
from gpukm.backends import Backend
from gpukm.divergences.geometry import Geometry


class Course(NamedTuple):
    costs: np.ndarray
    movements: np.ndarray


_BATCH_ENTRIES = 2**14
_ORIGIN_SAMPLE = 32
_MOST_CANCELLATION = 1e7
"""Terms this much larger than the cost still leave it nine digits."""


class History:
    """Iterations are evaluated in batches, since for small centres the calls cost the most."""

    def __init__(self, geometry: Geometry, backend: Backend) -> None:
        self.geometry, self.backend = geometry, backend
        self.measured: list[float] = []
        """Exact costs, where the loop takes them."""
        self._pending: list[tuple[Array, ...]] = []
        self._movements: list[Array] = []
        self._falls: list[Array] = []
        self._cancelled: list[Array] = []
        self._origin: Array | None = None
        self._last_terms: Array | None = None

    def add(self, centres: Array, update: Update, moved_from: Array, moved_to: Array) -> None:
        """Note an assignment to `centres`, and the movement that followed."""
        if self._pending and self._pending[0][-1].shape != moved_to.shape:
            self._evaluate()
        self._pending.append((centres, update.weights, update.means, moved_from, moved_to))
        if centres.shape != moved_to.shape or centres.size * len(self._pending) >= _BATCH_ENTRIES:
            self._evaluate()

    def finish(self, centres: Array, update: Update, cost: float) -> Course | None:
        """The whole course, given the last assignment and its exact cost.

        None if rows moved among clusters so far from the rest that the identity lost its digits.
        """
        self.add(centres, update, centres, centres)
        self._evaluate()
        xp = namespace(centres)
        movements = to_host(xp.concatenate(self._movements))[:-1]
        if self.measured:
            return Course(np.array(self.measured), movements)
        falls = np.maximum(to_host(xp.concatenate(self._falls))[1:], 0.0)
        costs = cost + falls[::-1].cumsum()[::-1]
        cancelled = to_host(xp.concatenate(self._cancelled))[1:]
        return Course(costs, movements) if (cancelled <= _MOST_CANCELLATION * costs).all() else None

    def _evaluate(self) -> None:
        if not self._pending:
            return
        xp, geometry = self.backend.xp, self.geometry
        centres, weights, means, moved_from, moved_to = (
            arrays[0][None] if len(arrays) == 1 else xp.concatenate([a[None] for a in arrays])
            for arrays in zip(*self._pending, strict=True)
        )
        self._pending.clear()
        self._movements.append(largest_movement(self.backend, moved_from, moved_to))
        if self.measured:
            return
        if self._origin is None:
            self._origin = geometry.middle(means[0, :: -(-means.shape[1] // _ORIGIN_SAMPLE)])
        costs = self.backend.by_rows(self._costs_of_means, _as_rows(means), _as_rows(centres))
        terms = xp.stack([weights * cost.reshape(weights.shape) for cost in costs], axis=1)
        before = terms[:1] if self._last_terms is None else self._last_terms
        self._last_terms = terms[-1:]
        if before.shape[-1] != terms.shape[-1]:  # Clusters were dropped, so they no longer pair up.
            self._note_falls(before.sum(axis=2)[..., None], terms[:1].sum(axis=2)[..., None])
            self._note_falls(terms[:-1], terms[1:])
        else:
            self._note_falls(xp.concatenate([before, terms[:-1]]), terms)

    def _costs_of_means(self, means: Array, centres: Array) -> tuple[Array, Array]:
        cost = self.geometry.rough_cost
        return cost(means, self.geometry.points(centres)), cost(means, self._origin)

    def _note_falls(self, before: Array, after: Array) -> None:
        """From terms of shape (iteration, centre or origin, cluster).

        They are subtracted one by one, so that a cluster which keeps its rows cancels exactly,
        however far off it is.
        """
        change = before - after
        self._falls.append((change[:, 0] - change[:, 1]).sum(axis=1))
        self._cancelled.append((after[:, 1] * (change[:, 1] != 0)).sum(axis=1))


def largest_movement(backend: Backend, before: Array, after: Array) -> Array:
    """The longest Euclidean step among centres, which lie along the last two axes."""
    (squares,) = backend.by_rows(_squared_steps, _as_rows(before), _as_rows(after))
    return backend.xp.sqrt(squares.reshape(before.shape[:-1]).max(axis=-1))


def _squared_steps(before: Array, after: Array) -> tuple[Array]:
    step = after.astype("float64")
    step -= before
    return (squared_lengths(step),)


def _as_rows(centres: Array) -> Array:
    return centres.reshape(-1, centres.shape[-1])
