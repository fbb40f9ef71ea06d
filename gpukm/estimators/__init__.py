"""The scikit-learn API: thin classes over `gpukm.models`."""

import os

from gpukm.errors import ModelFormatError
from gpukm.estimators.base import Clusterer
from gpukm.estimators.bottleneck import InformationBottleneck
from gpukm.estimators.lloyd_family import (
    ISODATA,
    BalancedKMeans,
    BisectingKMeans,
    ConstrainedKMeans,
    CoresetKMeans,
    GeneralizedKMeans,
    MultiViewKMeans,
    RobustKMeans,
    SoftKMeans,
    XMeans,
)
from gpukm.estimators.online import MiniBatchKMeans, StreamingKMeans
from gpukm.estimators.pairwise import KernelKMeans, KMedoids, SpectralClustering
from gpukm.estimators.sweeping import sweep
from gpukm.estimators.time_series import TimeSeriesKMeans
from gpukm.persistence import interpreting, read_model

__all__ = [
    "ISODATA",
    "BalancedKMeans",
    "BisectingKMeans",
    "ConstrainedKMeans",
    "CoresetKMeans",
    "GeneralizedKMeans",
    "InformationBottleneck",
    "KMedoids",
    "KernelKMeans",
    "MiniBatchKMeans",
    "MultiViewKMeans",
    "RobustKMeans",
    "SoftKMeans",
    "SpectralClustering",
    "StreamingKMeans",
    "TimeSeriesKMeans",
    "XMeans",
    "load",
    "sweep",
]

_ESTIMATORS = {name: globals()[name] for name in __all__ if name[0].isupper()}


def load(path: str | os.PathLike[str]) -> Clusterer:
    """The fitted estimator that `save` wrote to the folder `path`."""
    saved = read_model(path)
    if str(saved.estimator) not in _ESTIMATORS:
        raise ModelFormatError(
            f"{path} holds a {saved.estimator}, which this release of gpukm lacks. Upgrade gpukm."
        )
    with interpreting(path):
        estimator: Clusterer = _ESTIMATORS[saved.estimator]._from_saved(saved)
    return estimator
