"""The Spark estimators that compare rows with each other, in a bounded sample on the driver."""

from pyspark.sql import DataFrame

from gpukm.models.kernel import KernelModel
from gpukm.models.medoids import MedoidModel
from gpukm.models.spectral import SpectralModel
from gpukm.spark.engine.spelling import param_name
from gpukm.spark.estimator import ClusteringEstimator
from gpukm.spark.model import ClusteringModel


class _Pairwise(ClusteringEstimator):
    def _fit(self, dataset: DataFrame) -> ClusteringModel:
        if self._get(name := param_name(self._engine.mode)) == "precomputed":
            raise ValueError(
                f"{name}='precomputed' needs rows in a known order, which a DataFrame does not "
                f"have. Collect the matrix, and use gpukm.{self._engine.estimator}."
            )
        return super()._fit(dataset)


class KMedoidsModel(ClusteringModel, engine=MedoidModel):
    """Centres that are rows. `transform` adds each row's nearest, and its distance from it."""

    @property
    def medoidIndices(self) -> list[int]:
        """Their places among the valid rows, counting through the partitions in turn."""
        return list(self._fitted.medoids.tolist())


class KMedoids(_Pairwise, model=KMedoidsModel):
    """Clusters around rows, under any distance. Samples find them, and all rows judge them."""


class KernelKMeansModel(ClusteringModel, engine=KernelModel):
    """Centres in a kernel's feature space. `clusterCenters` are the means of their rows."""

    @property
    def fittedGamma(self) -> float | None:
        gamma: float | None = self._fitted.gamma
        return gamma


class KernelKMeans(_Pairwise, model=KernelKMeansModel):
    """k-means in the feature space of a kernel."""


class SpectralClusteringModel(ClusteringModel, engine=SpectralModel):
    """Landmarks and their embedding, among which `transform` places each row."""


class SpectralClustering(_Pairwise, model=SpectralClusteringModel):
    """k-means on the eigenvectors of a graph of landmarks."""
