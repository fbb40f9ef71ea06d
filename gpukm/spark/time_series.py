"""TimeSeriesKMeans on Spark."""

from gpukm.spark.estimator import ClusteringEstimator
from gpukm.spark.model import ClusteringModel


class TimeSeriesKMeansModel(ClusteringModel):
    pass


class TimeSeriesKMeans(ClusteringEstimator):
    pass
