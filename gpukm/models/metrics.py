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
    """Host arrays, with an entry for each cluster that has weight. Metrics are lazy.

    A cluster's *anchor* is the mean of its rows under squared Euclidean, as in scikit-learn's
    metrics, and its centre otherwise.
    """

    geometry: Geometry
    weights: np.ndarray
    centres: np.ndarray
    anchors: np.ndarray
    overall: np.ndarray
    costs: np.ndarray
    radii: np.ndarray
    """The mean distance of a cluster's rows from its anchor."""

    @cached_property
    @np.errstate(all="ignore")
    def between(self) -> float:
        return math.fsum(self.weights * self.geometry.cost(self.anchors, self.overall))

    @cached_property
    @np.errstate(all="ignore")
    def calinski_harabasz(self) -> float:
        clusters, rows = len(self.weights), math.fsum(self.weights)
        if not 1 < clusters < rows:
            return math.nan
        excess = self.weights * self.geometry.cost(self.anchors, self.centres)
        within = math.fsum(self.costs - excess)
        return self.between * (rows - clusters) / (within * (clusters - 1)) if within > 0 else 1.0

    @cached_property
    @np.errstate(all="ignore")
    def davies_bouldin(self) -> float:
        if len(self.weights) < 2:
            return math.nan
        backend, worst = ReferenceBackend(), []
        for span in backend.spans(len(self.anchors), len(self.anchors) // 64 + 1):
            rows = Rows(self.anchors[span], None, self.geometry)
            gaps = backend.pairwise(rows, self.anchors, "float64", True)
            gaps[gaps == 0] = np.inf
            worst.extend(((self.radii[span, None] + self.radii) / gaps).max(axis=1))
        return float(np.mean(worst))


class SavedMetrics(NamedTuple):
    between: float
    calinski_harabasz: float
    davies_bouldin: float


Metrics = ClusterStatistics | SavedMetrics
NO_METRICS = SavedMetrics(math.nan, math.nan, math.nan)
"""For clusters that have no means."""
