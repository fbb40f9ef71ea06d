"""TimeSeriesKMeans."""

from gpukm.estimators.base import Clusterer


class TimeSeriesKMeans(Clusterer):
    pass
