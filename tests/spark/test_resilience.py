"""Whatever happens to the tasks, a fit gives the same centres or one error, and leaves nothing."""

import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from tests import probes, samples
from tests.spark.sessions import assert_nothing_left, assert_same_fit, frame, local_fit, setting

# isort: split
from pyspark.sql import functions as sql

import gpukm
from gpukm.divergences.geometry import EUCLIDEAN
from gpukm.spark import GeneralizedKMeans, cluster, jobs
from gpukm.spark.resident import ONE_AT_A_TIME

X = samples.cloud(n=300)
EXPECTED = local_fit(X, 3, max_iter=6)


@pytest.fixture(autouse=True)
def _tidy(spark):
    yield
    assert_nothing_left(spark)
    assert spark.conf.get("spark.sql.execution.arrow.maxBytesPerBatch", None) is None


@pytest.fixture
def table(spark):
    return frame(spark, X, partitions=4)


def fit(table, **params):
    return GeneralizedKMeans(k=3, seed=0, maxIter=6, **params).fit(table)


def resident_worker(dataset):
    """The Python process of one of a Dataset's resident tasks."""
    port = dataset.engagement.resident[1].hub.invitation.port
    for child in psutil.Process().children(recursive=True):
        if any(link.raddr and link.raddr.port == port for link in child.net_connections()):
            return child
    raise AssertionError("No task is connected.")


@pytest.mark.parametrize("when", [5, pytest.param(11, marks=pytest.mark.portable)])
def test_a_killed_task_is_retried_and_rejoins(table, at_pass, when):
    at_pass(when, lambda dataset: resident_worker(dataset).kill())
    model = fit(table)
    assert_same_fit(model, EXPECTED)
    assert model.summary.executionMode == "resident"


def test_after_too_many_deaths_the_fit_goes_on_by_jobs(table, at_pass):
    for when in range(4, 11):  # Spark gives up at the fourth failure of either of two tasks.
        at_pass(
            when, lambda dataset: dataset.engagement.resident and resident_worker(dataset).kill()
        )
    with pytest.warns(RuntimeWarning, match="goes on by Spark jobs.*failed 4 times"):
        model = fit(table, executionMode="resident")
    assert_same_fit(model, EXPECTED)
    assert model.summary.executionMode == "resident, jobs"


def test_a_frozen_task_meets_a_deadline(spark, table, at_pass):
    fit(table)  # So that the workers start within the short deadline.
    at_pass(13, lambda dataset: resident_worker(dataset).suspend())
    with setting(spark, "spark.gpukm.timeoutSeconds", 9):
        model = fit(table)
    assert_same_fit(model, EXPECTED)
    assert model.summary.fallbackReason == "a task was silent for 9 s"


def test_a_slot_that_another_job_holds_is_not_waited_for_long(spark, table, tmp_path):
    def occupy(_):
        (tmp_path / "begun").touch()
        while not (tmp_path / "done").exists():
            time.sleep(0.1)

    with ThreadPoolExecutor() as pool, setting(spark, "spark.gpukm.timeoutSeconds", 3):
        pool.submit(spark.sparkContext.parallelize([0], 1).foreach, occupy)
        while not (tmp_path / "begun").exists():
            time.sleep(0.1)
        try:
            model = fit(table)
        finally:
            (tmp_path / "done").touch()
    assert_same_fit(model, EXPECTED)
    assert "no free slot" in model.summary.fallbackReason


def test_a_driver_that_tasks_cannot_reach(table, monkeypatch):
    from gpukm.spark.engine import hub

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port, invite = closed.getsockname()[1], hub.Invitation
        monkeypatch.setattr(hub, "Invitation", lambda host, _, *rest: invite(host, port, *rest))
        model = fit(table)
    assert_same_fit(model, EXPECTED)
    assert "cannot reach the driver" in model.summary.fallbackReason


def test_rows_beyond_a_tasks_memory_run_by_jobs(spark):
    table = spark.range(400_000, numPartitions=2).select(
        sql.array(sql.sqrt("id"), "id").alias("features")
    )
    params = {"k": 2, "initialCenters": [[0, 0], [1, 1]], "maxIter": 1, "tol": 0}
    small, ample = (GeneralizedKMeans(**params, memoryLimit=n).fit(table) for n in ("16MB", None))
    assert (small.summary.executionMode, ample.summary.executionMode) == ("jobs", "resident")
    assert "16 MB" in small.summary.fallbackReason
    np.testing.assert_array_equal(small.clusterCenters(), ample.clusterCenters())


def test_nothing_is_sent_in_clear_when_spark_encrypts(table, monkeypatch):
    read, secure = cluster.Cluster.setting, {"spark.network.crypto.enabled": "true"}
    monkeypatch.setattr(
        cluster.Cluster, "setting", lambda s, k, *a: secure.get(k) or read(s, k, *a)
    )
    summary = fit(table).summary
    assert (summary.executionMode, "not encrypted" in summary.fallbackReason) == ("jobs", True)
    with pytest.raises(ValueError, match="not encrypted"):
        fit(table, executionMode="resident")


@pytest.mark.portable
def test_cancelling_the_job_group_stops_the_fit(spark, table, at_pass):
    def cancel(dataset):
        spark.sparkContext.cancelJobGroup("mine")
        dataset.engagement.resident[1]._thread.join(30)

    def grouped():
        spark.sparkContext.setJobGroup("mine", "a fit")
        fit(table)

    at_pass(6, cancel)
    with ThreadPoolExecutor() as pool, pytest.raises(Exception, match="cancelled job group mine"):
        pool.submit(grouped).result(60)


@pytest.mark.parametrize("mode", ["resident", "jobs"])
def test_ctrl_c_stops_the_fit(table, at_pass, mode):
    def interrupt(dataset):
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        dataset.run(probes.sleep, 600)

    at_pass(3, interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(table, executionMode=mode, divergence=probes.Probed())


def test_fits_from_several_threads(table):
    with ThreadPoolExecutor(3) as pool:
        for model in pool.map(fit, [table] * 3, timeout=300):
            assert_same_fit(model, EXPECTED)


def test_a_fit_says_when_another_has_the_slots(table):
    with ONE_AT_A_TIME, pytest.warns(RuntimeWarning, match="another resident fit"):
        summary = (
            GeneralizedKMeans(initialCenters=X[:2], maxIter=1, executionMode="resident")
            .fit(table)
            .summary
        )
    assert (summary.executionMode, "another" in summary.fallbackReason) == ("jobs", True)


def test_hundreds_of_partitions_for_each_slot(spark):
    table = spark.range(750, numPartitions=500).select((sql.col("id") % 97).alias("features"))
    assert_same_fit(fit(table), local_fit(np.arange(750.0)[:, None] % 97, 3, max_iter=6))


def test_input_that_is_not_deterministic_is_read_once(spark, at_pass):
    noise = sql.udf(lambda: float(np.random.default_rng().random()), "double").asNondeterministic()
    table = spark.range(100).select(noise().alias("features"))
    history = fit(table, executionMode="jobs").summary.distortionHistory
    assert history == sorted(history, reverse=True)

    at_pass(2, lambda _: spark.catalog.clearCache())
    with pytest.raises(RuntimeError, match="not deterministic"):
        fit(table, executionMode="jobs")


def test_large_replies_are_combined_in_a_tree(spark, monkeypatch):
    collected, notes = [], jobs.notes

    def watched(table):
        collected.append(sum(len(row["note"]) for row in table.collect()))
        return notes(table)

    monkeypatch.setattr(jobs, "notes", watched)
    monkeypatch.setattr("gpukm.spark.dataset._BYTES_A_TASK", 1)
    monkeypatch.setattr(cluster, "_MOST_RESULT_BYTES", 100_000)
    X = samples.cloud(n=120, d=500)  # Its totals take 36 kB, so six of them would not do.
    params = {"k": 3, "initialCenters": X[:3], "maxIter": 1, "tol": 0, "executionMode": "jobs"}
    model = GeneralizedKMeans(**params).fit(frame(spark, X, partitions=6))
    assert_same_fit(model, local_fit(X, 3, init=X[:3], max_iter=1, tol=0))
    assert 30_000 < max(collected) < 100_000


def test_an_executor_with_another_version_says_so(table, monkeypatch, capfd):
    monkeypatch.setattr(gpukm, "__version__", "99.0")
    with pytest.raises(ImportError, match=r"cannot run gpukm 99.0 \(it has version"):
        fit(table)
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize("mode", ["resident", "jobs"])
def test_durable_columns_survive_and_make_new_datasets(spark, mode):
    estimator = GeneralizedKMeans(executionMode=mode, weightCol="w")
    estimator._engine = probes.Probed  # So that the executors import the probes.
    table = frame(spark, X[:12], partitions=5, weights=np.arange(12.0))
    with estimator._opened(table, "features", EUCLIDEAN, 1, 1) as dataset:
        dataset.run(probes.number_rows)
        assert dataset.run(probes.increment, 10) == 66 + 120
        if mode == "resident":
            resident_worker(dataset).kill()
        assert dataset.run(probes.increment, 10) == 66 + 240
        subset, derived = dataset.subset("third", 2), dataset.derive("negated")
        expected = np.column_stack([range(4), X[2:12:3], range(2, 12, 3)])
        np.testing.assert_array_equal(sorted(subset.run(probes.contents)), expected)
        expected = np.column_stack([range(12), -X[:12, 0], range(12)])
        np.testing.assert_array_equal(sorted(derived.run(probes.contents)), expected)
        assert dataset.run(probes.increment, 1) == 66 + 252
