"""k-means for Bregman divergences: exact, repeatable, and fast on GPUs and CPUs.

Names are imported on first use, so `import gpukm` loads neither scikit-learn nor a GPU library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpukm import divergences
    from gpukm.data.files import Parquet
    from gpukm.divergences import Divergence
    from gpukm.errors import DeviceError, ModelFormatError
    from gpukm.estimators import (
        ISODATA,
        BalancedKMeans,
        BisectingKMeans,
        ConstrainedKMeans,
        CoresetKMeans,
        GeneralizedKMeans,
        InformationBottleneck,
        KernelKMeans,
        KMedoids,
        MiniBatchKMeans,
        MultiViewKMeans,
        RobustKMeans,
        SoftKMeans,
        SpectralClustering,
        StreamingKMeans,
        TimeSeriesKMeans,
        XMeans,
        load,
        sweep,
    )

__version__ = "0.1.0"
__all__ = [
    "ISODATA",
    "BalancedKMeans",
    "BisectingKMeans",
    "ConstrainedKMeans",
    "CoresetKMeans",
    "DeviceError",
    "Divergence",
    "GeneralizedKMeans",
    "InformationBottleneck",
    "KMedoids",
    "KernelKMeans",
    "MiniBatchKMeans",
    "ModelFormatError",
    "MultiViewKMeans",
    "Parquet",
    "RobustKMeans",
    "SoftKMeans",
    "SpectralClustering",
    "StreamingKMeans",
    "TimeSeriesKMeans",
    "XMeans",
    "divergences",
    "load",
    "sweep",
]

_HOMES = {
    "Parquet": "data.files",
    "Divergence": "divergences",
    "DeviceError": "errors",
    "ModelFormatError": "errors",
}


def __getattr__(name: str) -> Any:
    if name not in (*__all__, "plot"):  # Which `import *` leaves out, since it needs matplotlib.
        raise AttributeError(f"module 'gpukm' has no attribute {name!r}")
    if name in ("divergences", "plot"):
        return import_module(f"gpukm.{name}")
    return getattr(import_module(f"gpukm.{_HOMES.get(name, 'estimators')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
