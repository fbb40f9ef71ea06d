"""The estimators that compare rows with each other."""

from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np

from gpukm.arrays import Array
from gpukm.data import Dataset
from gpukm.data.inputs import Input
from gpukm.estimators.base import Clusterer
from gpukm.models.kernel import KernelModel, KernelParameters
from gpukm.models.medoids import MedoidModel, MedoidParameters
from gpukm.models.pairwise import PairwiseModel
from gpukm.models.spectral import SpectralModel, SpectralParameters


class _Pairwise(Clusterer):
    _engine: ClassVar[type[PairwiseModel]]

    def __sklearn_tags__(self) -> Any:
        tags, table = super().__sklearn_tags__(), self._engine.takes_a_table(self)
        tags.input_tags.pairwise = table
        tags.input_tags.positive_only = table and self._engine.table_domain is not None
        return tags


class KMedoids(MedoidParameters, _Pairwise, engine=MedoidModel):
    """Clusters around rows of X, under any distance. `inertia_` is the sum of the distances."""

    @property
    def medoid_indices_(self) -> np.ndarray:
        """The number of the row that is each cluster's centre."""
        numbers: np.ndarray = self._fitted.medoids
        return numbers

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags


class KernelKMeans(KernelParameters, _Pairwise, engine=KernelModel):
    """k-means in the feature space of a kernel, where costs and distances are measured too.

    `cluster_centers_` are the means of the clusters' rows, and play no part in `predict`.
    """

    @property
    def gamma_(self) -> float | None:
        gamma: float | None = self._fitted.gamma
        return gamma


class SpectralClustering(SpectralParameters, _Pairwise, engine=SpectralModel):
    """k-means on the eigenvectors of a graph of the rows, where costs are measured too.

    `cluster_centers_` are the means of the clusters' rows, and play no part in `predict`.
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X, and keep their places in `embedding_`, which is not saved."""
        found = []

        def fit(dataset: Dataset, settings: SimpleNamespace) -> SpectralModel:
            model = SpectralModel.fit(dataset, settings, embedding=True)
            found.append(dataset.column("embedding"))  # type: ignore[attr-defined]
            return model

        self._fit(X, sample_weight, fit)
        self.embedding_ = Input(self.labels_, found[0].dtype).beside(found[0])
        return self

    def embed(self, X: Any) -> Array:
        """The places of rows in the embedding."""
        return self._annotated(X, "embedding")

    @property
    def n_connected_components_(self) -> int:
        return int(self._fitted.components)
