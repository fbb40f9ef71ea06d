"""The pyspark.ml estimators and their models."""

from gpukm.models.kmeans import KMeansModel
from gpukm.spark.estimator import ClusteringEstimator
from gpukm.spark.model import ClusteringModel


class GeneralizedKMeansModel(ClusteringModel, engine=KMeansModel):
    """Centres under a divergence. `transform` adds each row's nearest, and its cost there."""


class GeneralizedKMeans(ClusteringEstimator, model=GeneralizedKMeansModel):
    """k-means under a Bregman divergence, L1 or the cosine, on the executors' GPUs or CPUs.

    One seed gives one model, however the rows are partitioned, and it is the model that
    `gpukm.GeneralizedKMeans` finds on the same rows. `explainParams()` lists the parameters.
    """
