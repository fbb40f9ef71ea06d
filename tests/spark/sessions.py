"""Real Spark on loopback, and DataFrames of known rows."""

import contextlib
import os
import shutil
import socket
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import gpukm

pytest.importorskip("pyspark", reason="PySpark is not installed")

from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql import SparkSession
from pyspark.sql.types import StructType

ROOT = Path(__file__).parents[2]
CONNECT = os.environ.get("GPUKM_TEST_CONNECT") == "1"

# For a JVM that is short-lived, shares its cores, and loads classes for every query.
JAVA_OPTIONS = (
    "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC -Xms512m "
    "-XX:MetaspaceSize=256m -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)

SPARK_DEFAULTS = {"init": "k-means||", "max_iter": 20, "empty_cluster": "reseed_random"}


def require_java():
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("Spark needs Java")


@contextlib.contextmanager
def started(master, settings=()):
    require_java()
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    variables = {
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYTHONPATH": path,
    }
    with (
        mock.patch.dict(os.environ, variables),
        tempfile.TemporaryDirectory() as folder,
        _connect_port() as port,
    ):
        settings = {
            "spark.remote" if CONNECT else "spark.master": master,
            "spark.connect.grpc.binding.address": "127.0.0.1",
            "spark.connect.grpc.binding.port": port,
            "spark.driver.host": "127.0.0.1",
            "spark.driver.extraJavaOptions": JAVA_OPTIONS,
            "spark.python.daemon.module": "tests.spark.daemon",
            "spark.sql.ui.explainMode": "simple",
            "spark.sql.ui.retainedExecutions": 20,
            "spark.sql.shuffle.partitions": 2,
            "spark.sql.warehouse.dir": folder,
            "spark.ui.enabled": False,
            "spark.ui.showConsoleProgress": False,
        } | dict(settings)
        with SparkSession.builder.config(map=settings).getOrCreate() as session:
            yield session


@contextlib.contextmanager
def _connect_port():
    """A free port for a local Connect server. Its client would always call the usual one."""
    if not CONNECT:
        yield 0
        return
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    usual = "pyspark.sql.connect.client.DefaultChannelBuilder.default_port"
    with mock.patch(usual, return_value=port):
        yield port


@contextlib.contextmanager
def setting(spark, key, value):
    spark.conf.set(key, value)
    try:
        yield
    finally:
        spark.conf.unset(key)


def frame(spark, rows, kind="vector", partitions=None, weights=None):
    """`id`, `features` and `w`, in the order of `rows`. Every other row of `mixed` is sparse."""
    schema = StructType().add("id", "long")
    if kind in ("vector", "sparse", "mixed"):
        schema.add("features", VectorUDT())
        cells = [
            _vector(row, kind == "sparse" or (kind == "mixed" and i % 2))
            for i, row in enumerate(rows)
        ]
    else:
        schema = spark.createDataFrame([], f"id long, features array<{kind}>").schema
        cells = [row.tolist() if isinstance(row, np.ndarray) else row for row in rows]
    weights = [1.0] * len(cells) if weights is None else np.asarray(weights, object).tolist()
    table = list(zip(range(len(cells)), cells, weights, strict=True))
    if partitions:
        table = spark.sparkContext.parallelize(table, partitions)
    return spark.createDataFrame(table, StructType([*schema.fields]).add("w", "double"))


def _vector(row, sparse):
    if row is None:
        return None
    if sparse:
        return Vectors.sparse(len(row), {j: value for j, value in enumerate(row) if value != 0})
    return Vectors.dense(row)


def column(table, name="prediction"):
    return [row[name] for row in sorted(table.collect(), key=lambda row: row["id"])]


def local_fit(X, k, weights=None, **parameters):
    """What a Spark fit with seed 0 must equal."""
    parameters = SPARK_DEFAULTS | {"random_state": 0, "device": "numpy"} | parameters
    return gpukm.GeneralizedKMeans(k, **parameters).fit(X, sample_weight=weights)


def assert_same_fit(model, expected):
    summary, reference = model.summary, expected.summary_
    np.testing.assert_allclose(model.clusterCenters(), expected.cluster_centers_, rtol=1e-13)
    assert summary.clusterSizes == reference.cluster_sizes.tolist()
    np.testing.assert_allclose(summary.distortionHistory, reference.distortion_history, rtol=1e-9)
    assert summary.wcss == pytest.approx(reference.wcss, rel=1e-12)


def assert_nothing_left(spark):
    """No task runs, and nothing is cached."""
    context, deadline = spark.sparkContext, time.monotonic() + 30

    def leftovers():
        executors = context._jsc.sc().statusTracker().getExecutorInfos()
        running = sum(executor.numRunningTasks() for executor in executors)
        jobs = list(context.statusTracker().getActiveJobsIds())
        return running, jobs, context._jsc.getPersistentRDDs().size()

    while any(left := leftovers()) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert left == (0, [], 0)
    assert spark._jsparkSession.sharedState().cacheManager().isEmpty()
