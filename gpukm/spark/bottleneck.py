"""InformationBottleneck on Spark."""

from gpukm.spark.estimator import ClusteringEstimator
from gpukm.spark.model import ClusteringModel


class InformationBottleneckModel(ClusteringModel):
    pass


class InformationBottleneck(ClusteringEstimator):
    pass
