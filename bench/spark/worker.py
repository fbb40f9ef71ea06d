"""What runs in the process, with a Spark of its own, that times one library."""

import os
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from bench.meters import peak_rise, share_taken_by_others
from bench.results import Measurement

_PAIRS = 100

_held = SimpleNamespace(rows=None, model=None)


class Effort(NamedTuple):
    calls: int
    seconds: float
    """No further call begins after this long."""
    limit: float | None = None
    """A call is stopped after this long."""


@cache
def _session() -> Any:
    warnings.simplefilter("ignore")
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    from pyspark.sql import SparkSession

    settings = {
        "spark.master": "local[2]",
        "spark.driver.memory": "6g",
        "spark.log.level": "OFF",
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }
    return SparkSession.builder.config(map=settings).getOrCreate()


def hold(folder: Path, with_ids: bool) -> None:
    """Cache ML vectors made from the Parquet files in `folder`, in place of any earlier ones."""
    from pyspark.ml.functions import array_to_vector

    _session().catalog.clearCache()
    rows = _session().read.parquet(str(folder))
    _held.rows = rows.select(
        array_to_vector("values").alias("features"), *["id"] * with_ids
    ).cache()
    _held.rows.count()


def fit(
    name: str, path: str, params: dict[str, Any], effort: Effort
) -> tuple[Measurement, np.ndarray | None]:
    """Time the estimator at `path`, and keep its model. Returns its centres too."""
    module, _, kind = path.rpartition(".")
    estimator = getattr(import_module(module), kind)(seed=0, **params)
    if kind == "ConstrainedKMeans":
        pairs = _session().range(_PAIRS).selectExpr("2 * id as first", "2 * id + 1 as second")
        estimator.setCannotLink(pairs)

    def call() -> None:
        _held.model = estimator.fit(_held.rows)

    result = _time(name, call, effort)
    if result.stopped:
        return result, None
    summary = _held.model.summary
    if (mode := params.get("executionMode")) and summary.executionMode != mode:
        raise RuntimeError(f"The fit ran as {summary.executionMode}.")
    result.iterations = summary.numIter
    return result, np.array(_held.model.clusterCenters())


def use(name: str, operation: str, effort: Effort) -> Measurement:
    """Time something that is done with the last model."""
    model, rows = _held.model, _held.rows
    row = rows.first().features if operation == "predict one row" else None

    def transform() -> None:
        model.transform(rows).select("prediction").write.save(None, "noop", "overwrite")

    def silhouette() -> float:
        from pyspark.ml.evaluation import ClusteringEvaluator

        if type(model).__module__.startswith("gpukm"):
            return model.summary.silhouette()
        return ClusteringEvaluator().evaluate(model.transform(rows))

    def save_and_load() -> None:
        with tempfile.TemporaryDirectory() as folder:
            model.save(f"{folder}/model")
            type(model).load(f"{folder}/model")

    calls = {
        "predict one row": lambda: model.predict(row),
        "transform": transform,
        "silhouette": silhouette,
        "save and load": save_and_load,
    }
    return _time(name, calls[operation], effort)


def _time(name: str, call: Callable[[], Any], effort: Effort) -> Measurement:
    def timed() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    result = Measurement(name)
    while len(result.samples) < effort.calls and sum(result.samples) < effort.seconds:
        with _stopping(effort.limit):
            (seconds, load), peak = peak_rise(partial(share_taken_by_others, timed))
            if seconds <= min(result.samples, default=seconds):
                result.seconds, result.other_load, result.peak_bytes = seconds, load, peak
            result.samples.append(seconds)
            continue
        break
    if not result.samples:
        result.stopped, result.seconds = True, effort.limit
    return result


@contextmanager
def _stopping(limit: float | None) -> Iterator[None]:
    """Cancel Spark's jobs after `limit` seconds, and swallow the error that this causes."""
    done, late = threading.Event(), threading.Event()

    def watch() -> None:
        while not done.wait(0.1 if late.is_set() else limit):  # It may be between two jobs.
            late.set()
            _session().sparkContext.cancelAllJobs()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    except Exception:
        if not late.is_set():
            raise
    finally:
        done.set()
        watcher.join()
