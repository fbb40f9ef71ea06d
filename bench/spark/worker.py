"""What runs in the process, with a Spark of its own, that times one way of fitting."""

import os
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.meters import peak_rise, share_taken_by_others
from bench.problems import ITERATIONS

_WARM_SECONDS = 20.0


class Timing(NamedTuple):
    first: float
    samples: list[float]
    other_load: float | None
    peak_bytes: int | None


class Outcome(NamedTuple):
    fit: Timing
    transform: Timing
    centers: np.ndarray
    iterations: int
    mode: str | None


def measure(folder: Path, k: int, library: str, params: dict[str, Any], repeats: int) -> Outcome:
    """Fit, and then transform, cached ML vectors made from the Parquet files in `folder`."""
    warnings.simplefilter("ignore", FutureWarning)
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    from pyspark.ml.clustering import KMeans
    from pyspark.ml.functions import array_to_vector
    from pyspark.sql import SparkSession

    settings = {
        "spark.master": "local[2]",
        "spark.driver.memory": "8g",
        "spark.log.level": "ERROR",
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }
    with SparkSession.builder.config(map=settings).getOrCreate() as session:
        rows = session.read.parquet(str(folder))
        rows = rows.select(array_to_vector("values").alias("features")).cache()
        rows.count()
        models = []

        def fit() -> None:
            if library == "gpukm":
                from gpukm.spark import GeneralizedKMeans as Estimator
            else:
                Estimator = KMeans  # noqa: N806
            models[:] = [Estimator(k=k, maxIter=ITERATIONS, seed=0, **params).fit(rows)]

        def transform() -> None:
            models[0].transform(rows).select("prediction").write.save(None, "noop", "overwrite")

        fits, summary = _time(fit, repeats), models[0].summary
        return Outcome(
            fits,
            _time(transform, repeats),
            np.array(models[0].clusterCenters()),
            summary.numIter,
            getattr(summary, "executionMode", None),
        )


def _time(call: Callable[[], None], repeats: int) -> Timing:
    """The first call, then up to `repeats` more, of which a slow one gets a single one."""

    def timed() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    first = timed()
    (second, load), peak = peak_rise(lambda: share_taken_by_others(timed))
    samples = [second]
    while len(samples) < repeats and sum(samples) < _WARM_SECONDS:
        samples.append(timed())
    return Timing(first, samples, load, peak)
