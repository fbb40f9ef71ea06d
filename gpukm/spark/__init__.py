"""The pyspark.ml API. The engine runs on the executors, on their GPUs if Spark gives them any.

Names are imported on first use, so that `gpukm.spark.engine` imports without PySpark.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpukm.spark.balanced import BalancedKMeans, BalancedKMeansModel
    from gpukm.spark.bottleneck import InformationBottleneck, InformationBottleneckModel
    from gpukm.spark.constrained import ConstrainedKMeans, ConstrainedKMeansModel
    from gpukm.spark.estimators import (
        ISODATA,
        BisectingKMeans,
        BisectingKMeansModel,
        CoresetKMeans,
        CoresetKMeansModel,
        GeneralizedKMeans,
        GeneralizedKMeansModel,
        ISODATAModel,
        MiniBatchKMeans,
        MiniBatchKMeansModel,
        MultiViewKMeans,
        MultiViewKMeansModel,
        RobustKMeans,
        RobustKMeansModel,
        SoftKMeans,
        SoftKMeansModel,
        XMeans,
        XMeansModel,
    )
    from gpukm.spark.pairwise import (
        KernelKMeans,
        KernelKMeansModel,
        KMedoids,
        KMedoidsModel,
        SpectralClustering,
        SpectralClusteringModel,
    )
    from gpukm.spark.streaming import StreamingKMeans, StreamingKMeansModel
    from gpukm.spark.time_series import TimeSeriesKMeans, TimeSeriesKMeansModel

__all__ = [
    "ISODATA",
    "BalancedKMeans",
    "BalancedKMeansModel",
    "BisectingKMeans",
    "BisectingKMeansModel",
    "ConstrainedKMeans",
    "ConstrainedKMeansModel",
    "CoresetKMeans",
    "CoresetKMeansModel",
    "GeneralizedKMeans",
    "GeneralizedKMeansModel",
    "ISODATAModel",
    "InformationBottleneck",
    "InformationBottleneckModel",
    "KMedoids",
    "KMedoidsModel",
    "KernelKMeans",
    "KernelKMeansModel",
    "MiniBatchKMeans",
    "MiniBatchKMeansModel",
    "MultiViewKMeans",
    "MultiViewKMeansModel",
    "RobustKMeans",
    "RobustKMeansModel",
    "SoftKMeans",
    "SoftKMeansModel",
    "SpectralClustering",
    "SpectralClusteringModel",
    "StreamingKMeans",
    "StreamingKMeansModel",
    "TimeSeriesKMeans",
    "TimeSeriesKMeansModel",
    "XMeans",
    "XMeansModel",
]

_HOMES = {
    "BalancedKMeans": "balanced",
    "ConstrainedKMeans": "constrained",
    "StreamingKMeans": "streaming",
    "SpectralClustering": "pairwise",
    "KernelKMeans": "pairwise",
    "KMedoids": "pairwise",
    "InformationBottleneck": "bottleneck",
    "TimeSeriesKMeans": "time_series",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'gpukm.spark' has no attribute {name!r}")
    if find_spec("pyspark") is None:
        raise ImportError('gpukm.spark needs PySpark. Install it with `pip install ".[spark]"`.')
    home = _HOMES.get(name.removesuffix("Model"), "estimators")
    return getattr(import_module(f"gpukm.spark.{home}"), name)


def __dir__() -> list[str]:
    return list(__all__)
