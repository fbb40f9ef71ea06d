"""k-medoids by swaps: FasterPAM (Schubert and Rousseeuw, Information Systems 2021).

One sweep of a candidate's distances gives the gain of swapping it for each of the k medoids. Here
candidates come in batches, which suits threads and GPUs: the best of a batch is swapped in, and
those that also gained are tried again. The table stays on its device, and the rest is on the host.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpukm.algorithms.history import Course
from gpukm.arrays import Array, to_host
from gpukm.backends import Backend

_BATCH_ENTRIES, _LARGEST_BATCH = 2**22, 1024
_RETRIED = 32
_TIE = 2.0**-40
"""Gains that differ by less than this share of the terms in them are equal."""


class Swapped(NamedTuple):
    medoids: np.ndarray
    cost: float
    stop_reason: str
    course: Course


def faster_pam(
    backend: Backend,
    table: Array,
    weights: np.ndarray,
    medoids: np.ndarray,
    passes: int,
    on_pass: Callable[[], object],
) -> Swapped:
    """Swap until no swap gains. `table[c, i]` is the distance of row i from the candidate c."""
    state, count = _Medoids(backend, table, weights, medoids), len(table)
    size = max(_RETRIED, min(_BATCH_ENTRIES // count, _LARGEST_BATCH))
    batches = np.array_split(np.arange(count), -(-count // size))
    costs: list[float] = []
    movements, idle = [], 0
    while idle < len(batches) and len(costs) < passes:
        before = state.medoids.copy()
        costs.append(state.cost)
        for batch in batches:
            idle = 0 if state.swap_in(batch) else idle + 1
            if idle == len(batches):
                break
        movements.append(state.distances[np.arange(len(before)), before].max())
        on_pass()
    reason = "no_swap_gains" if idle == len(batches) else "max_iter"
    course = Course(np.array(costs), np.array(movements, dtype="float64"))
    return Swapped(state.medoids, state.cost, reason, course)


class _Medoids:
    """The medoids, and each row's distances from its nearest two."""

    def __init__(
        self, backend: Backend, table: Array, weights: np.ndarray, medoids: np.ndarray
    ) -> None:
        self.backend, self.table, self.medoids = backend, table, medoids.copy()
        self.weights, self._device_weights = weights, backend.xp.asarray(weights)
        self.distances = to_host(table[backend.xp.asarray(medoids)])
        if len(medoids) == 1:  # Any distance that no candidate exceeds can stand for a second's.
            self.distances = np.vstack([self.distances, to_host(table.max(axis=0))])
        self.labels = np.empty(len(weights), np.int32)
        self.nearest, self.second = np.empty((2, len(weights)), table.dtype)
        self._rank(np.arange(len(weights)))

    def swap_in(self, candidates: np.ndarray) -> bool:
        """Make the best swap among these, for as long as one gains. Returns whether any did."""
        swapped = False
        while len(candidates):
            gains = self._gains(candidates)
            best = gains.max(axis=1)
            if best.max() <= 0:
                break
            good = best.max() * (1 - _TIE)
            first = int(np.argmax(best >= good))
            self._swap(int(np.argmax(gains[first] >= good)), int(candidates[first]))
            best[first], swapped = 0.0, True
            hopeful = np.argsort(-best, kind="stable")[:_RETRIED]
            candidates = candidates[np.sort(hopeful[best[hopeful] > 0])]
        return swapped

    def _gains(self, candidates: np.ndarray) -> np.ndarray:
        index, k = self.backend.xp.asarray(candidates), len(self.medoids)
        gains = to_host(self.backend.swap_gains(self.table, index, *self._on_device, k))
        gains -= self._losses
        return gains

    def _swap(self, place: int, candidate: int) -> None:
        new = to_host(self.table[candidate])
        touched = np.flatnonzero(np.minimum(self.distances[place], new) <= self.second)
        self.medoids[place], self.distances[place] = candidate, new
        self._rank(touched)

    def _rank(self, columns: np.ndarray) -> None:
        distances, each = self.distances.take(columns, axis=1), np.arange(len(columns))
        self.labels[columns] = labels = distances.argmin(axis=0)
        self.nearest[columns] = distances[labels, each]
        distances[labels, each] = math.inf
        self.second[columns] = distances.min(axis=0)
        nearest = self.nearest.astype("float64")
        self.cost = float((self.weights * nearest).sum())
        losses = np.bincount(self.labels, self.weights * (self.second - nearest), len(self.medoids))
        self._losses = losses + _TIE * (losses + self.cost)
        put = self.backend.xp.asarray
        self._on_device = (
            put(self.labels),
            put(self.nearest),
            put(self.second),
            self._device_weights,
        )
