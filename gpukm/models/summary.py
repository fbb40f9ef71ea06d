"""What a fit did, and how good its clusters are."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpukm.models.metrics import Metrics, SavedMetrics
from gpukm.models.parameters import draw_seed, random_source

SILHOUETTE_ROWS = 100, 10_000
"""The fewest and the most rows that a fraction is taken to mean. The time is their square."""

Silhouette = Callable[[Any, Callable[[int], int], int], float]
"""From rows, the size of the sample for a number of rows, and a seed."""


@dataclass(eq=False)
class Summary:
    """Costs are in the divergence's units, so they carry the ½ of squared Euclidean."""

    iterations: int
    stop_reason: str
    """`labels_unchanged`, `max_iter`, the convergence test that passed, or an estimator's own."""
    distortion_history: np.ndarray = field(repr=False)
    """The cost of each iteration's assignment, before its centres moved."""
    movement_history: np.ndarray = field(repr=False)
    """The longest Euclidean step that a centre took in each iteration."""
    elapsed_millis: float
    device: str
    backend: str
    init: str
    """The seeding that ran, or `given`."""
    init_steps: int
    """The rounds that k-means|| made, if it ran, and otherwise the parameter."""
    seed: int
    wcss: float
    cluster_sizes: np.ndarray
    """The number of rows in each cluster, whatever their weights."""
    metrics: Metrics = field(repr=False)
    refined: bool = False
    """Whether Hartigan's rule found the start, or `refine=True` ran."""
    streamed: bool = False
    """Whether the rows took turns on their device."""
    method: str = "exact"
    """What ran, where an estimator turns to an approximation for many rows."""
    rows_used: int | None = None
    """The size of the sample that the clusters were found in, if they were found in one."""
    _silhouette: Silhouette | None = field(default=None, repr=False)

    @property
    def converged(self) -> bool:
        return self.stop_reason not in ("max_iter", "thresholds_conflict")

    @property
    def bcss(self) -> float:
        """The clusters' weighted divergence from the centre of all rows."""
        return self.metrics.between

    @property
    def calinski_harabasz_index(self) -> float:
        """Between-cluster over within-cluster cost, each per degree of freedom; high is good."""
        return self.metrics.calinski_harabasz

    @property
    def davies_bouldin_index(self) -> float:
        """The mean overlap of each cluster with its worst neighbour; low is good."""
        return self.metrics.davies_bouldin

    def silhouette(self, X: Any, sample: float = 0.1, random_state: Any = 0) -> float:
        """The mean silhouette of a random sample of the rows X, labelled as `predict` would.

        `sample` is a fraction, kept between 100 and 10,000 rows, or a whole number of rows.
        """
        is_count = isinstance(sample, Integral) and sample > 1
        if not is_count and not (isinstance(sample, Real) and 0 < sample <= 1):
            raise ValueError(f"sample must be a fraction in (0, 1] or a count, but is {sample!r}.")
        fewest, most = SILHOUETTE_ROWS

        def size(rows: int) -> int:
            return int(sample) if is_count else min(max(math.ceil(sample * rows), fewest), most)

        assert self._silhouette is not None
        return self._silhouette(X, size, draw_seed(random_source(random_state)))

    def with_silhouette(self, silhouette: Silhouette) -> "Summary":
        """A copy that can reach rows, as each interface does in its own way."""
        return replace(self, _silhouette=silhouette)

    def to_json(self) -> dict[str, Any]:
        values = {spec.name: getattr(self, spec.name) for spec in fields(self)[:-1]}
        values["metrics"] = {name: getattr(self.metrics, name) for name in SavedMetrics._fields}
        return {name: v.tolist() if isinstance(v, np.ndarray) else v for name, v in values.items()}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Summary":
        values = {name: np.array(v) if isinstance(v, list) else v for name, v in values.items()}
        values["metrics"] = SavedMetrics(**values["metrics"])
        return cls(**values)
