"""The cost and the movement at each iteration, without a pass over the rows.

For a Bregman divergence, rows with weight W and mean μ cost W · D(μ, c) more at a centre c than
at μ (Banerjee et al., JMLR 2005). So an assignment's cost is a constant of the data, plus
Σ W (D(μ, c) - D(μ, o)) over its clusters, for any fixed point o. The constant comes from the exact
cost at the end of the fit.
"""

from typing import NamedTuple

import numpy as np

from gpukm.algorithms.problem import Update
from gpukm.arrays import Array, namespace, to_host
from gpukm.backends import Backend
from gpukm.divergences.geometry import Geometry


class Course(NamedTuple):
    costs: np.ndarray
    movements: np.ndarray


_BATCH_ENTRIES, _MOST_HELD = 2**14, 2**18
_ORIGIN_SAMPLE = 32
_MOST_CANCELLATION = 1e7
"""Terms this much larger than the cost still leave it nine digits."""


class History:
    """Iterations are evaluated in batches, since for small centres the calls cost the most."""

    def __init__(self, geometry: Geometry, backend: Backend) -> None:
        self.geometry, self.backend = geometry, backend
        self.measured: list[float] = []
        """Exact costs, where the loop takes them."""
        self._origin: Array | None = None
        self._pending: list[tuple[Array, ...]] = []
        self._reviews: list[Array] = []
        """Of shape (iteration, figure, cluster). Fetching them waits for the device."""
        self._movements: list[Array] = []
        self._falls: list[np.ndarray] = []
        self._cancelled: list[np.ndarray] = []
        self._last_terms: np.ndarray | None = None

    def add(self, centres: Array, update: Update, moved_to: Array) -> None:
        """Note an assignment to `centres`, and where they then moved."""
        if self._pending and self._pending[0][0].shape != centres.shape:
            self._evaluate()
        self._pending.append((centres, moved_to, update.weights, update.means))
        if centres.size * len(self._pending) >= _BATCH_ENTRIES:
            self._evaluate()

    def add_reviews(self, reviews: Array) -> None:
        """Note iterations that a device has evaluated."""
        self._evaluate()
        if len(reviews):
            self._hold(reviews)

    def origin(self, centres: Array) -> Array:
        """The fixed point, which is chosen among the first centres that are given."""
        if self._origin is None:
            sample = to_host(centres[:: -(-len(centres) // _ORIGIN_SAMPLE)])
            middle = self.geometry.middle(self.geometry.points(sample))
            self._origin = self.backend.xp.asarray(middle)
        return self._origin

    def finish(self, centres: Array, update: Update, cost: float) -> Course | None:
        """The whole course, given the last assignment and its exact cost.

        None if rows moved among clusters so far from the rest that the identity lost its digits.
        """
        self.add(centres, update, centres)
        self._evaluate()
        self._fold()
        movements = to_host(namespace(self._movements[0]).concatenate(self._movements))[:-1]
        if self.measured:
            return Course(np.array(self.measured), movements)
        falls = np.maximum(np.concatenate(self._falls)[1:], 0.0)
        costs = cost + falls[::-1].cumsum()[::-1]
        cancelled = np.concatenate(self._cancelled)[1:]
        return Course(costs, movements) if (cancelled <= _MOST_CANCELLATION * costs).all() else None

    def _evaluate(self) -> None:
        if not self._pending:
            return None
        backend, count = self.backend, len(self._pending)
        before, after, weights, means = (
            arrays[0] if count == 1 else backend.xp.concatenate(arrays)
            for arrays in zip(*self._pending, strict=True)
        )
        self._pending.clear()
        if self.measured:
            shape = count, -1, before.shape[-1]
            moves = largest_movement(backend, before.reshape(shape), after.reshape(shape))
            return self._movements.append(moves)
        origin = self.origin(before[: len(before) // count])
        figures = backend.review(self.geometry, before, after, weights, means, origin)
        return self._hold(figures.reshape(3, count, -1).swapaxes(0, 1))

    def _hold(self, reviews: Array) -> None:
        self._reviews.append(reviews)
        if sum(each.size for each in self._reviews) > _MOST_HELD:
            self._fold()

    def _fold(self) -> None:
        for held in self._reviews:
            review = to_host(held).swapaxes(0, 1)
            self._movements.append(np.sqrt(review[0].max(axis=1)))
            terms = review[1:]
            before = terms[:, :1] if self._last_terms is None else self._last_terms
            self._last_terms = terms[:, -1:]
            if before.shape[2] != terms.shape[2]:  # Clusters were dropped, so they do not pair up.
                self._note_falls(*(t.sum(axis=2, keepdims=True) for t in (before, terms[:, :1])))
                self._note_falls(terms[:, :-1], terms[:, 1:])
            else:
                self._note_falls(np.concatenate([before, terms[:, :-1]], axis=1), terms)
        self._reviews.clear()

    def _note_falls(self, before: np.ndarray, after: np.ndarray) -> None:
        """From terms of shape (centre or origin, iteration, cluster).

        They are subtracted one by one, so that a cluster which keeps its rows cancels exactly,
        however far off it is.
        """
        change = before - after
        self._falls.append((change[0] - change[1]).sum(axis=1))
        self._cancelled.append((after[1] * (change[1] != 0)).sum(axis=1))


def largest_movement(backend: Backend, before: Array, after: Array) -> Array:
    """The longest Euclidean step among centres, which lie along the last two axes."""
    squares = backend.squared_steps(_as_rows(before), _as_rows(after))
    return backend.xp.sqrt(squares.reshape(before.shape[:-1]).max(axis=-1))


def _as_rows(centres: Array) -> Array:
    return centres.reshape(-1, centres.shape[-1])
