"""Executors in JVMs of their own: GPUs that Spark hands out, a lost executor, a missing package."""

import json
import os

import pytest

from tests import emulator, samples
from tests.spark.sessions import (
    JAVA_OPTIONS,
    ROOT,
    assert_nothing_left,
    assert_same_fit,
    column,
    frame,
    local_fit,
    started,
)

# isort: split
import psutil

from gpukm.spark import GeneralizedKMeans

pytestmark = pytest.mark.xdist_group("cluster")

X = samples.cloud(n=200, d=9)

EXECUTOR_START_UP = """
import os, sys

if any("spark.daemon" in word for word in sys.orig_argv):
    from tests import emulator

    machine = emulator.installed(cards=3)
    machine.__enter__()
"""


@pytest.fixture(scope="module")
def spark(shared_session, tmp_path_factory):
    """Two executors, each with one task slot and one of the emulated GPUs 1 and 2."""
    if not emulator.available():
        pytest.skip("the emulator needs g++")
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "sitecustomize.py").write_text(EXECUTOR_START_UP)
    found = json.dumps({"name": "gpu", "addresses": ["1", "2"]})
    (script := folder / "find-gpus").write_text(f"#!/bin/sh\necho '{found}'\n")
    script.chmod(0o755)
    settings = {
        "spark.worker.resource.gpu.discoveryScript": script,
        "spark.worker.resource.gpu.amount": 2,
        "spark.executor.resource.gpu.amount": 1,
        "spark.task.resource.gpu.amount": 1,
        "spark.executor.cores": 2,
        "spark.executor.memory": "600m",
        "spark.executor.extraJavaOptions": JAVA_OPTIONS,
        "spark.executorEnv.PYTHONPATH": f"{folder}{os.pathsep}{ROOT}",
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.cores.max": 4,
        "spark.shuffle.io.retryWait": "0s",  # Or each block of a dead executor takes 15 s.
        "spark.gpukm.timeoutSeconds": 120,
    }
    shared_session.close()
    with started("local-cluster[1,4,2048]", settings) as session:
        yield session


def fit(table, **params):
    return GeneralizedKMeans(k=3, seed=0, maxIter=4, **params).fit(table)


@pytest.mark.parametrize("name", ["squared_euclidean", "kl"])
def test_each_resident_task_uses_the_gpu_that_spark_gave_it(spark, name):
    X = samples.cloud(name, 200, 9)
    table, expected = frame(spark, X, "mixed", 6), local_fit(X, 3, divergence=name, max_iter=4)
    model = fit(table, divergence=name)
    assert_same_fit(model, expected)
    summary = model.summary
    assert (summary.executionMode, summary.tasksByDevice) == ("resident", {"cuda": 2})
    assert (summary.device, summary.backend) == ("cuda:1, cuda:2", "cuda")
    assert column(model.setDevice("cuda").transform(table)) == expected.labels_.tolist()


def test_jobs_use_the_gpus_too_and_cpu_is_obeyed(spark):
    table = frame(spark, X, partitions=2)
    model = fit(table, executionMode="jobs", device="cuda")
    assert_same_fit(model, local_fit(X, 3, max_iter=4))
    assert model.summary.tasksByDevice == {"cuda": 2}
    assert fit(table, device="cpu").summary.tasksByDevice == {"cpu": 2}
    with pytest.raises(ValueError, match="Spark chooses each task's GPU"):
        fit(table, device="cuda:1")


@pytest.mark.parametrize("mode", ["resident", "jobs"])
def test_a_killed_executor_changes_nothing(spark, at_pass, mode):
    def kill(_):
        children = psutil.Process().children(recursive=True)
        executors = [p for p in children if p.name() == "java" and "--executor-id" in p.cmdline()]
        executors[0].kill()

    at_pass(9, kill)
    model = fit(frame(spark, X, partitions=6), executionMode=mode)
    assert_same_fit(model, local_fit(X, 3, max_iter=4))
    assert model.summary.executionMode == mode
    assert_nothing_left(spark)
