"""Cluster metrics that need no rows: only what the last pass of a fit learned of each cluster."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpukm.backends.reference import ReferenceBackend
from gpukm.backends.rows import Rows
from gpukm.divergences.geometry import Geometry


@dataclass
class ClusterStatistics:
    """Host arrays, with an entry for each cluster. Metrics are lazy, and skip empty clusters.

    A cluster's *anchor* is the mean of its rows under squared Euclidean, as in scikit-learn's
    metrics, and its centre otherwise.
    """

    geometry: Geometry
    weights: np.ndarray
    centres: np.ndarray
    """As they are stored."""
    means: np.ndarray | None
    """Where they are the anchors."""
    overall: np.ndarray
    costs: np.ndarray
    distances: np.ndarray
    """The weighted sum of those of a cluster's rows from its anchor."""

    def _used(self, values: np.ndarray) -> np.ndarray:
        return values[self.weights > 0]

    def _points(self) -> np.ndarray:
        return self.geometry.points(self._used(self.centres))

    def _anchors(self) -> np.ndarray:
        return self._points() if self.means is None else self._used(self.means)

    @cached_property
    @np.errstate(all="ignore")
    def between(self) -> float:
        costs = self.geometry.cost(self._anchors(), self.overall)
        return math.fsum(self._used(self.weights) * costs)

    @cached_property
    @np.errstate(all="ignore")
    def calinski_harabasz(self) -> float:
        weights = self._used(self.weights)
        clusters, rows = len(weights), math.fsum(weights)
        if not 1 < clusters < rows:
            return math.nan
        excess = weights * self.geometry.cost(self._anchors(), self._points())
        within = math.fsum(self._used(self.costs) - excess)
        return self.between * (rows - clusters) / (within * (clusters - 1)) if within > 0 else 1.0

    @cached_property
    @np.errstate(all="ignore")
    def davies_bouldin(self) -> float:
        anchors, radii = self._anchors(), self._used(self.distances / self.weights)
        if len(anchors) < 2:
            return math.nan
        backend, worst = ReferenceBackend(), []
        for span in backend.spans(len(anchors), len(anchors) // 64 + 1):
            rows = Rows(anchors[span], None, self.geometry)
            gaps = backend.pairwise(rows, anchors, "float64", True)
            gaps[gaps == 0] = np.inf
            worst.extend(((radii[span, None] + radii) / gaps).max(axis=1))
        return float(np.mean(worst))


class SavedMetrics(NamedTuple):
    between: float
    calinski_harabasz: float
    davies_bouldin: float


Metrics = ClusterStatistics | SavedMetrics
NO_METRICS = SavedMetrics(math.nan, math.nan, math.nan)
"""For clusters that have no means."""
