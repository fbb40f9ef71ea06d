"""TimeSeriesKMeans."""

from functools import partial
from types import SimpleNamespace
from typing import Any, Self

from gpukm.arrays import Array
from gpukm.data.series import SeriesInput, read_series
from gpukm.estimators import validation
from gpukm.estimators.base import Clusterer
from gpukm.models.parameters import checked
from gpukm.models.time_series import SeriesModel, SeriesParameters


class TimeSeriesKMeans(SeriesParameters, Clusterer, engine=SeriesModel):
    """k-means for time series, under DTW, soft-DTW or the global alignment kernel.

    X is an array of shape (series, steps) or (series, steps, channels), in which NaN pads the
    shorter series; a list of series; or a data frame. New series can have any length.
    """

    _attributes = """\
Attributes
----------
cluster_centers_ : array of shape (n_clusters_, steps, channels)
    The barycentres; float32 for float32 and 16-bit float input.
labels_ : int32 array
    The cluster of each training series. It is not saved.
cost_ : float
    The weighted sum of each series' cost: its squared DTW distance, its soft-DTW value, or minus
    the logarithm of the normalised kernel. The fit lowers this.
inertia_ : float
    As tslearn's: the weighted mean of the squared distances that `transform` gives.
sigma_ : float
    The bandwidth, under gak.
n_iter_, n_clusters_ : int
    The iterations of the best run, and the clusters that are left.
summary_ : Summary
    The course of the fit, and the silhouette."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the series in X. `y` is there for pipelines, and is not used."""
        rows = self._read(X, checked(self, "memory_limit"), fitting=True)
        return self._fit(rows, sample_weight, partial(self._engine.fit, channels=rows.channels))

    def _read(self, X: Any, settings: SimpleNamespace, *, fitting: bool) -> SeriesInput:
        rows = read_series(validation.checked_shape(self, X), settings.memory_limit)
        if fitting:
            return rows
        if rows.channels != (channels := self._model.geometry.channels):
            raise ValueError(
                f"X has {rows.channels} channels, but the model has {channels}. Pass series of "
                f"shape (steps, {channels}), in a list or an array."
            )
        fitted = list(getattr(self, "feature_names_in_", ()))
        if rows.names and fitted and {*rows.names} == {*fitted}:
            validation.check_names(fitted, rows.names, "X")
        return rows

    def transform(self, X: Any) -> Array:
        """Each series' distance from every centre: DTW, soft-DTW, or √(-log k) under gak."""
        return super().transform(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative of the inertia of X."""
        with self._opened(X, sample_weight) as (dataset, _):
            return -float(self._model.mean_square_of(dataset))

    @property
    def cluster_centers_(self) -> Array:
        return self._fitted.centres.reshape(self.n_clusters_, self._model.steps, -1)

    @property
    def inertia_(self) -> float:
        return float(self._fitted.mean_square)

    @property
    def sigma_(self) -> float:
        if not self._fitted.geometry.normalised:
            raise AttributeError("Only a fit with kernel_type='gak' has a sigma_.")
        return float(self._model.geometry.sigma)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.three_d_array = False, True
        return tags
