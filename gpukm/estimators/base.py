"""What every scikit-learn estimator here does: open X as a Dataset, and hand it to its engine."""

import copy
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import cleandoc
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from gpukm.arrays import Array
from gpukm.data import Dataset
from gpukm.data.inputs import Input
from gpukm.data.placing import Placement, open_dataset, require_room_for
from gpukm.estimators import validation
from gpukm.models.kmeans import KMeansModel
from gpukm.models.kmeans_parameters import from_json, to_json
from gpukm.models.parameters import Expected, checked, documented, whole_number
from gpukm.models.summary import Summary
from gpukm.persistence import SavedModel, write_model

_ATTRIBUTES = """\
Attributes
----------
cluster_centers_ : array of shape (n_clusters_, n_features_in_)
    In the space of the transformed rows; float32 for float32 and 16-bit float input.
labels_ : int32 array
    The cluster of each training row. It is not saved.
cost_ : float
    The weighted sum of each row's divergence from its centre.
inertia_ : float
    As scikit-learn's under squared Euclidean, where it is twice `cost_`; otherwise `cost_`.
n_iter_, n_clusters_ : int
    The iterations of the best run, and the clusters that are left.
summary_ : Summary
    The course of the fit, and the metrics of its clusters."""


class Clusterer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """A subclass inherits its parameters from a dataclass, and names its class in `models`."""

    _engine: ClassVar[type[KMeansModel]]
    _attributes: ClassVar[str] = _ATTRIBUTES
    _model: Any

    def __init_subclass__(cls, engine: type[KMeansModel] | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if engine is not None:
            cls._engine = engine
            if cls.__doc__:  # Python's -OO strips docstrings.
                sections = cleandoc(cls.__doc__), documented(engine.parameters), cls._attributes
                cls.__doc__ = "\n\n".join(sections)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. `y` is there for pipelines, and is not used."""
        return self._fit(X, sample_weight, self._engine.fit)

    def _fit(
        self,
        X: Any,
        weights: Any,
        fit: Callable[[Dataset, SimpleNamespace], KMeansModel],
        afresh: bool = True,
    ) -> Self:
        settings = checked(self)
        rows = self._read(X, settings, fitting=afresh)
        self._engine.resolve(settings, rows.names)
        given = getattr(getattr(self, "init", None), "columns", [])
        if rows.names and set(given) == set(rows.names):
            validation.check_names(rows.names, list(given), "init")
        k = min(self._engine.clusters_for(settings), len(rows.matrix))
        linear = not self._engine.geometry_for(settings).manhattan
        placement = Placement(settings.device, settings.memory_limit)
        work = k, self._engine.passes_for(settings, len(rows.matrix)) if afresh else 2, linear
        with (
            open_dataset(rows, weights, placement, *work) as dataset,
            validation.naming_columns(rows),
        ):
            model = fit(dataset, settings)
            model.centres = rows.beside(model.centres)
            labels = rows.beside(dataset.column("labels"))
        # Only now, so that a fit that fails leaves the earlier one whole.
        if afresh:
            validation.note_columns(self, rows)
        self._model, self.labels_ = model, labels
        self._fitted_with = {name: getattr(self, name) for name in vars(settings)}
        for of_convergence, message in model.warnings(settings):
            category = ConvergenceWarning if of_convergence else RuntimeWarning
            warnings.warn(message, category, stacklevel=3)
        return self

    def _read(self, X: Any, settings: SimpleNamespace, *, fitting: bool) -> Input:
        rows = validation.checked_input(self, X, settings.memory_limit)
        if not fitting:
            validation.check_columns(self, rows)
        return rows

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, **more: Any) -> Array:
        """Cluster the rows of X, and return their labels."""
        return self.fit(X, sample_weight=sample_weight, **more).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None, **more: Any) -> Array:
        """Cluster the rows of X, and return `transform(X)`."""
        rows = self._read(X, checked(self), fitting=True)  # Some input can be read only once.
        return self.fit(rows, sample_weight=sample_weight, **more).transform(rows)

    def predict(self, X: Any) -> Array:
        """The cluster of each row."""
        return self._annotated(X, "labels")

    def _annotated(self, X: Any, column: str) -> Array:
        with self._opened(X, columns=self.n_clusters_ * (column == "shares")) as (dataset, result):
            self._model.annotate(dataset, (column,))
            return result(column)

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
        with self._opened(X, columns=3 * int(m)) as (dataset, result):
            self._model.nearest(dataset, int(m))
            return result("labels"), result("costs")

    def transform(self, X: Any) -> Array:
        """Each row's divergence from every centre; under squared Euclidean, its distance."""
        with self._opened(X, columns=self.n_clusters_) as (dataset, result):
            self._model.distances(dataset)
            return result("costs")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative of the inertia of X."""
        with self._opened(X, sample_weight) as (dataset, _):
            return -float(self._model.inertia(self._model.cost(dataset)))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model to a folder, atomically. `gpukm.load` opens it."""
        saved = self._fitted.to_saved(to_json(self._engine.parameters(**self._fitted_with)))
        if hasattr(self, "feature_names_in_"):
            saved.state["feature_names"] = self.feature_names_in_.tolist()
        write_model(path, saved, overwrite=overwrite)

    @classmethod
    def _from_saved(cls, saved: SavedModel) -> Self:
        # The machine that opens a model need not have the device or the memory that fitted it.
        estimator = cls(**from_json(saved.params) | {"device": "auto", "memory_limit": None})
        estimator._model, estimator._fitted_with = (
            cls._engine.from_saved(saved),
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
        return float(self._fitted.summary.wcss)

    @property
    def inertia_(self) -> float:
        return float(self._fitted.inertia(self.cost_))

    @property
    def n_iter_(self) -> int:
        return int(self._fitted.summary.iterations)

    @property
    def summary_(self) -> Summary:
        summary: Summary = self._fitted.summary
        # Bound to a copy, so that the summary of this fit is not changed by the next.
        twin = copy.copy(self)
        twin.labels_ = None
        return summary.with_silhouette(twin._silhouette)

    def _silhouette(self, X: Any, size: Callable[[int], int], seed: int) -> float:
        with self._opened(X) as (dataset, _):
            count = min(size(dataset.size), dataset.size)
            return float(self._model.silhouette(dataset, count, seed))

    @contextmanager
    def _opened(
        self, X: Any, weights: Any = None, columns: int = 0
    ) -> Iterator[tuple[Dataset, Callable[[str], Array]]]:
        """New rows as a Dataset, and a function that brings one of its columns to the user.

        A result of so many `columns` for each row must fit in memory.
        """
        k, settings = self.n_clusters_, checked(self, "device", "memory_limit")
        rows, passes = self._read(X, settings, fitting=False), self._model.passes_to_predict
        placement, linear = Placement(**vars(settings)), not self._model.geometry.manhattan
        with (
            open_dataset(rows, weights, placement, k, passes, linear) as dataset,
            validation.naming_columns(rows),
        ):
            require_room_for(dataset, rows, columns)
            yield dataset, lambda name: rows.beside(dataset.column(name))

    @property
    def _fitted(self) -> Any:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._model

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
