"""InformationBottleneck."""

from gpukm.estimators.base import Clusterer


class InformationBottleneck(Clusterer):
    pass
