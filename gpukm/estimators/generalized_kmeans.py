"""GeneralizedKMeans, as a scikit-learn estimator."""

import copy
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import cleandoc
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from gpukm.arrays import Array
from gpukm.data import LocalDataset
from gpukm.data.inputs import Placement, beside, open_dataset
from gpukm.estimators.validation import check_column_order, checked_matrix, note_columns
from gpukm.models.kmeans import KMeansModel
from gpukm.models.kmeans_parameters import KMeansParameters, from_json, to_json
from gpukm.models.parameters import Expected, checked, documented, whole_number
from gpukm.models.summary import Summary
from gpukm.persistence import SavedModel, write_model


class GeneralizedKMeans(
    KMeansParameters,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    ClusterMixin,
    BaseEstimator,
):
    """k-means under a Bregman divergence, L1 or the cosine, on a GPU or the CPU.

    Each label is the argmin of the float64 divergence, and one seed gives one result. Sparse input
    stays sparse. Arrays come back where the input was: NumPy for host input, and CuPy for device
    input.

    {parameters}

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters_, n_features_in_)
        In the space of the transformed rows; float32 for float32 and float16 input.
    labels_ : int32 array
        What `predict` gives for the training rows. It is not saved.
    cost_ : float
        The weighted sum of each row's divergence from its centre.
    inertia_ : float
        As scikit-learn's under squared Euclidean, where it is twice `cost_`; otherwise `cost_`.
    n_iter_, n_clusters_ : int
        The iterations of the best run, and the clusters that are left.
    summary_ : Summary
        The course of the fit, and the metrics of its clusters.
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. `y` is there for pipelines, and is not used."""
        settings = checked(self)
        matrix = checked_matrix(self, X, fitting=True)
        check_column_order(getattr(X, "columns", None), self.init, "init")
        placement = Placement(settings.device, settings.memory_limit)
        passes = KMeansModel.passes_for(settings)
        k, linear = min(settings.n_clusters, len(matrix)), settings.divergence[0] != "l1"
        with open_dataset(matrix, sample_weight, placement, k, passes, linear) as dataset:
            model = KMeansModel.fit(dataset, settings)
            model.centres = beside(matrix, model.centres)
            labels = beside(matrix, dataset.column("labels"))
        # Only now, so that a fit that fails leaves the earlier one whole.
        note_columns(self, X, matrix, reset=True)
        self._model, self.labels_ = model, labels
        self._fitted_with = {name: getattr(self, name) for name in vars(settings)}
        for of_convergence, message in model.warnings(settings):
            category = ConvergenceWarning if of_convergence else RuntimeWarning
            warnings.warn(message, category, stacklevel=2)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Cluster the rows of X, and return their labels."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Cluster the rows of X, and return `transform(X)`."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Any) -> Array:
        """The nearest centre of each row; on a tie, the first."""
        with self._opened(X) as (dataset, result):
            self._model.predict(dataset)
            return result("labels")

    def nearest(self, X: Any, m: int = 1) -> tuple[Array, Array]:
        """The `m` nearest centres of each row, in order, and its divergences from them.

        Both have shape (n, m). The n × k matrix of divergences is never built.
        """
        try:
            if whole_number(1)(m) > self.n_clusters_:
                raise Expected
        except Expected:
            raise ValueError(
                f"m must be a whole number from 1 to the {self.n_clusters_} clusters, but is {m!r}."
            ) from None
        with self._opened(X) as (dataset, result):
            self._model.nearest(dataset, int(m))
            return result("labels"), result("costs")

    def transform(self, X: Any) -> Array:
        """Each row's divergence from every centre; under squared Euclidean, its distance."""
        with self._opened(X) as (dataset, result):
            self._model.distances(dataset)
            return result("costs")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative of the inertia of X."""
        with self._opened(X, sample_weight) as (dataset, _):
            return -self._inertia(self._model.cost(dataset))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model to a folder, atomically. `gpukm.load` opens it."""
        model, parameters = self._fitted, to_json(KMeansParameters(**self._fitted_with))
        saved = model.to_saved(GeneralizedKMeans.__name__, parameters)
        if hasattr(self, "feature_names_in_"):
            saved.state["feature_names"] = self.feature_names_in_.tolist()
        write_model(path, saved, overwrite=overwrite)

    @classmethod
    def _from_saved(cls, saved: SavedModel) -> Self:
        # The machine that opens a model need not have the device or the memory that fitted it.
        estimator = cls(**from_json(saved.params))
        estimator.device, estimator.memory_limit = "auto", None
        estimator._model, estimator._fitted_with = (
            KMeansModel.from_saved(saved),
            estimator.get_params(),
        )
        estimator.n_features_in_ = saved.centers.shape[1]
        if "feature_names" in saved.state:
            estimator.feature_names_in_ = np.array(saved.state["feature_names"], dtype=object)
        return estimator

    @property
    def cluster_centers_(self) -> Array:
        return self._fitted.centres

    @property
    def n_clusters_(self) -> int:
        return len(self._fitted.centres)

    @property
    def cost_(self) -> float:
        return self._fitted.summary.wcss

    @property
    def inertia_(self) -> float:
        return self._inertia(self.cost_)

    @property
    def n_iter_(self) -> int:
        return self._fitted.summary.iterations

    @property
    def summary_(self) -> Summary:
        summary = self._fitted.summary
        # Bound to a copy, so that the summary of this fit is not changed by the next.
        twin = copy.copy(self)
        twin.labels_ = None
        return summary.with_silhouette(twin._silhouette)

    def _silhouette(self, X: Any, size: Callable[[int], int], seed: int) -> float:
        with self._opened(X) as (dataset, _):
            return self._model.silhouette(dataset, min(size(dataset.size), dataset.size), seed)

    @contextmanager
    def _opened(
        self, X: Any, weights: Any = None
    ) -> Iterator[tuple[LocalDataset, Callable[[str], Array]]]:
        """New rows as a Dataset, and a function that brings one of its columns to the user."""
        k, settings = self.n_clusters_, checked(self, "device", "memory_limit")
        matrix = checked_matrix(self, X, fitting=False)
        placement, linear = Placement(**vars(settings)), not self._model.geometry.manhattan
        with open_dataset(matrix, weights, placement, k, 1, linear) as dataset:
            yield dataset, lambda name: beside(matrix, dataset.column(name))

    @property
    def _fitted(self) -> KMeansModel:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._model

    def _inertia(self, cost: float) -> float:
        return 2 * cost if self._model.geometry.euclidean else cost

    @property
    def _n_features_out(self) -> int:
        return self.n_clusters_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


if GeneralizedKMeans.__doc__:  # Python's -OO strips docstrings.
    GeneralizedKMeans.__doc__ = cleandoc(GeneralizedKMeans.__doc__).format(
        parameters=documented(KMeansParameters)
    )
