"""A Dataset that has been checked and measured, ready to be clustered."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpukm.algorithms import survey
from gpukm.algorithms.assignment import Centres, cluster_totals
from gpukm.algorithms.medians import weighted_medians
from gpukm.algorithms.sampling import sample_rows
from gpukm.algorithms.scoring import cluster_costs
from gpukm.algorithms.skipping import Skipping
from gpukm.arrays import Array
from gpukm.backends.fixed_point import Extent, FixedPoint
from gpukm.data import Dataset
from gpukm.divergences.geometry import Geometry
from gpukm.errors import NoRowsError

_SMALLEST_DATA = 1e-100
_SMALLEST_FLOOR = 1e-200
_MOST_SMOOTHING = 0.1


@dataclass
class Update:
    """What one assignment says about its clusters."""

    totals: Array
    weights: Array
    means: Array
    """The points of which the clusters' mean lifts are the lifts; the old centres where empty."""
    centres: Array


@dataclass
class Problem:
    """Rows, the geometry to cluster them in, and the formats of their sums and centres."""

    dataset: Dataset
    geometry: Geometry
    number_format: FixedPoint
    weights: Extent
    dtype: Any
    algorithm: str = field(default="auto", kw_only=True)

    @classmethod
    def from_input(cls, dataset: Dataset, geometry: Geometry) -> "Problem":
        """Check a user's rows and weights, and set the geometry's floor from them."""
        weights = survey.check_weights(dataset)
        if weights.high[0] == 0:
            raise NoRowsError("Every sample_weight is zero. At least one weight must be non-zero.")
        if weights.high[0] < _SMALLEST_DATA:
            raise ValueError(
                f"The largest sample_weight is {weights.high[0]:g}, and sums of such weights "
                "underflow. Rescale the weights."
            )
        extent = survey.check_rows(dataset, geometry)
        largest = max(-extent.low.min(), extent.high.max())
        if 0 < largest < _SMALLEST_DATA:
            raise ValueError(
                f"The largest magnitude in X is {largest:g}, and squares of such values "
                "underflow. Rescale the data."
            )
        if geometry.spherical and dataset.run(survey.extent_of_weights, geometry).high[0] == 0:
            raise NoRowsError("Every row of X is zero, and spherical clusters by direction.")
        if geometry.divergence.logarithmic:
            geometry = replace(geometry, floor=_floor(geometry, float(extent.tiny.min())))
        if geometry.spherical or geometry.averages_gradients:
            extent = dataset.run(survey.extent_of_rows, geometry)
        return cls._measured(dataset, geometry, extent, weights, dataset.dtype)

    def with_floor(self, floor: float) -> "Problem":
        geometry = replace(self.geometry, floor=floor)
        if not geometry.averages_gradients:
            return replace(self, geometry=geometry)
        extent = self.dataset.run(survey.extent_of_rows, geometry)
        return self._like(self.dataset, geometry, extent, self.weights)

    def of_points(self, points: Array, weights: Array) -> "Problem":
        """The same kind of problem for a few weighted points that the algorithm holds."""
        return self._local(points, weights, replace(self.geometry, transform=None))

    def of_rows(self, values: Array, weights: Array) -> "Problem":
        """The same for a few rows, as their blocks store them."""
        return self._local(values, weights, self.geometry)

    def _local(self, values: Array, weights: Array, geometry: Geometry) -> "Problem":
        dataset = self.dataset.local(values, weights)
        extent = dataset.run(survey.extent_of_rows, geometry)
        masses = dataset.run(survey.extent_of_weights, geometry)
        return self._like(dataset, geometry, extent, masses)

    def _like(
        self, dataset: Dataset, geometry: Geometry, values: Extent, weights: Extent
    ) -> "Problem":
        problem = self._measured(dataset, geometry, values, weights, self.dtype)
        return replace(problem, algorithm=self.algorithm)

    def sample(self, count: int, key: int) -> "Problem":
        """Up to `count` rows, weighted to stand for all of them."""
        pick = self.dataset.run(sample_rows, self.geometry, key, count + 1)
        return self.of_rows(*pick.standing_for_all(pick.weights))

    @classmethod
    def _measured(
        cls, dataset: Dataset, geometry: Geometry, values: Extent, weights: Extent, dtype: Any
    ) -> "Problem":
        number_format = FixedPoint.covering(
            values, weights, dataset.size, dtype.itemsize, dataset.xp
        )
        return cls(dataset, geometry, number_format, weights, dtype)

    def named(self, centres: Array) -> Centres:
        """Stored centres, under a name by which blocks can recognise them."""
        common = self.geometry, centres, self.dataset.fresh_number()
        if self.algorithm == "lloyd":
            return Centres(*common)
        return Skipping(*common, self.algorithm == "accelerated")

    def stored(self, points: Array) -> Array:
        """Points in the form in which a model keeps its centres."""
        return self.geometry.stored(points, self.dtype)

    def update(self, centres: Centres, halt: Array | None = None) -> Update:
        """One step of Lloyd's algorithm: assign every row, and find each cluster's best centre."""
        update = self.assess(centres, halt)
        if self.geometry.manhattan:
            medians = weighted_medians(self.dataset, centres, update.weights)
            update.centres = self.stored(medians)
        return update

    def assess(self, centres: Centres, halt: Array | None = None) -> Update:
        """Assign every row, and find each cluster's weight and mean."""
        totals = self.dataset.run(cluster_totals, centres, self.number_format, halt)
        return self.update_from(totals, centres.values)

    def update_from(self, totals: Array, centres: Array) -> Update:
        """The means of `totals`. A cluster with no weight, or no direction, keeps its centre."""
        backend, terms = self.dataset.backend, (self.geometry, self.number_format)
        return Update(totals, *backend.means(*terms, totals, centres, self.dtype))

    def centre_of(self, update: Update) -> Array:
        """The best centres as points, before they are rounded for storage."""
        if self.geometry.manhattan or self.geometry.spherical:
            return self.geometry.points(update.centres)
        return update.means

    def merged(self, update: Update) -> Update:
        """The clusters of `update` as one, without a pass. Medians cannot be merged."""
        return self.update_from(update.totals.sum(axis=0)[None], update.centres[:1])

    @cached_property
    def overall(self) -> Update:
        """All rows as one cluster."""
        start = self.dataset.xp.ones((1, self.dataset.width), dtype=self.dtype)
        return self.update(self.named(start))

    @property
    def under_mean_rule(self) -> "Problem":
        return self._under_mean_rule if self.geometry.averages_gradients else self

    @cached_property
    def _under_mean_rule(self) -> "Problem":
        geometry = self.geometry.plain_mean()
        extent = self.dataset.run(survey.extent_of_rows, geometry)
        return self._like(self.dataset, geometry, extent, self.weights)

    @cached_property
    def weighted_rows(self) -> int:
        """The number of rows whose weight is not zero."""
        return (
            self.dataset.run(survey.count_weighted)
            if self.weights.low[0] == 0
            else self.dataset.size
        )

    @cached_property
    def mean_cost(self) -> float:
        """The rows' mean divergence from their overall centre."""
        # The gradient rule's centre is not where that is least; beside zeros it is nowhere near.
        best = self if self.geometry.dual else self.under_mean_rule
        costs = cluster_costs(self.dataset, best.named(best.centre_of(best.overall)), self.weights)
        return costs.mean

    @property
    def mean_row_cost(self) -> float:
        """The same, for a row of the mean weight."""
        best = self if self.geometry.dual else self.under_mean_rule
        return self.mean_cost * float(best.overall.weights[0]) / self.dataset.size


def _floor(geometry: Geometry, least: float) -> float:
    """What a zero stands for, given the smallest positive value."""
    if geometry.smoothing > _MOST_SMOOTHING and geometry.transform != "epsilon_shift":
        raise ValueError(
            f"smoothing={geometry.smoothing:g} would make a zero nearly as large as the smallest "
            f"value in X; it must be at most {_MOST_SMOOTHING}. To add it to every value, as "
            "Laplace smoothing does, use input_transform='epsilon_shift'."
        )
    share = min(geometry.smoothing, _MOST_SMOOTHING)
    return max(share * (least if np.isfinite(least) else 1.0), _SMALLEST_FLOOR)
