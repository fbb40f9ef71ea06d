"""The cost and the movement at each iteration, without a pass over the rows.

For a Bregman divergence, rows with weight W and mean μ cost W · D(μ, c) more at a centre c than
at μ (Banerjee et al., JMLR 2005). So an assignment's cost is a constant of the data, plus
Σ W (D(μ, c) - D(μ, o)) over its clusters, for any fixed point o. The constant comes from the exact
cost at the end of the fit.
"""

import numpy as np

from gpukm.algorithms.problem import Update
from gpukm.arrays import Array, namespace, to_host
from gpukm.divergences.geometry import Geometry

_BATCH_ENTRIES = 2**14


class History:
    """Iterations are evaluated in batches, since for small centres the calls cost the most."""

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        self.measured: list[float] = []
        """Exact costs, where the loop takes them."""
        self._pending: list[tuple[Array, ...]] = []
        self._movements: list[Array] = []
        self._falls: list[Array] = []
        self._origin: Array | None = None
        self._last_terms: Array | None = None

    def add(self, centres: Array, update: Update, moved_from: Array, moved_to: Array) -> None:
        """Note an assignment to `centres`, and the movement that followed."""
        if self._pending and self._pending[0][-1].shape != moved_to.shape:
            self._evaluate()
        self._pending.append((centres, update.weights, update.means, moved_from, moved_to))
        if centres.shape != moved_to.shape or centres.size * len(self._pending) >= _BATCH_ENTRIES:
            self._evaluate()

    def finish(self, centres: Array, update: Update, cost: float) -> tuple[np.ndarray, np.ndarray]:
        """The costs and movements, given the last assignment and its exact cost."""
        self.add(centres, update, centres, centres)
        self._evaluate()
        xp = namespace(centres)
        movements = to_host(xp.concatenate(self._movements))[:-1]
        if self.measured:
            return np.array(self.measured), movements
        falls = np.maximum(to_host(xp.concatenate(self._falls))[1:], 0.0)
        return cost + falls[::-1].cumsum()[::-1], movements

    def _evaluate(self) -> None:
        if not self._pending:
            return
        xp, geometry = namespace(self._pending[0][0]), self.geometry
        centres, weights, means, moved_from, moved_to = (
            arrays[0][None] if len(arrays) == 1 else xp.stack(arrays)
            for arrays in zip(*self._pending, strict=True)
        )
        self._pending.clear()
        self._movements.append(largest_movement(moved_from, moved_to))
        if self.measured:
            return
        if self._origin is None:
            self._origin = geometry.middle(means[0])
        excess = geometry.cost(means, geometry.points(centres)) - geometry.cost(means, self._origin)
        terms = xp.where(weights > 0, weights * excess, 0.0)
        before = terms[0] if self._last_terms is None else self._last_terms
        # Cluster by cluster, so that one which stands still cancels exactly, however far off.
        same_clusters = before.shape == terms[0].shape
        first = (before - terms[0]).sum() if same_clusters else before.sum() - terms[0].sum()
        self._falls += [first[None], (terms[:-1] - terms[1:]).sum(axis=1)]
        self._last_terms = terms[-1]


def largest_movement(before: Array, after: Array) -> Array:
    """The longest Euclidean step among centres, which lie along the last two axes."""
    step = after.astype("float64") - before
    step *= step
    return namespace(step).sqrt(step.sum(axis=-1).max(axis=-1))
