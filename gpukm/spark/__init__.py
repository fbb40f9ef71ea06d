"""The pyspark.ml API. The engine runs on the executors, on their GPUs if Spark gives them any.

Names are imported on first use, so that `gpukm.spark.engine` imports without PySpark.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpukm.spark.estimators import GeneralizedKMeans, GeneralizedKMeansModel

__all__ = ["GeneralizedKMeans", "GeneralizedKMeansModel"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'gpukm.spark' has no attribute {name!r}")
    if find_spec("pyspark") is None:
        raise ImportError('gpukm.spark needs PySpark. Install it with `pip install ".[spark]"`.')
    return getattr(import_module("gpukm.spark.estimators"), name)


def __dir__() -> list[str]:
    return list(__all__)
