"""Spark Connect, Spark 3.5 and an executor without gpukm, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fits import run_python
from tests.spark.sessions import ROOT, require_java

SPARK_3 = Path(sys.prefix) / "spark-3.5"


def run_portable_tests(*files, **variables):
    require_java()
    command = [sys.executable, "-m", "pytest", "-q", "-m", "portable", "-p", "no:cacheprovider"]
    command += [f"tests/spark/test_{name}.py" for name in files]
    variables = os.environ | variables
    done = subprocess.run(
        command, cwd=ROOT, env=variables, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
    assert "skipped" not in done.stdout.splitlines()[-1]


@pytest.mark.long
def test_spark_connect():
    run_portable_tests("fits", "transform", "saving", "family", GPUKM_TEST_CONNECT="1")


@pytest.mark.long
def test_spark_3_5():
    if not SPARK_3.exists():
        pytest.skip("Spark 3.5 is not installed")
    variables = {"PYTHONPATH": str(SPARK_3), "SPARK_HOME": str(SPARK_3 / "pyspark")}
    assert run_python("import pyspark; print(pyspark.__version__)", **variables).startswith("3.5")
    run_portable_tests("fits", "transform", "saving", "resilience", **variables)


@pytest.mark.long
def test_an_executor_that_lacks_gpukm_says_so_in_one_line(tmp_path):
    require_java()
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['gpukm'] = None")
    script = """
        import sys
        from tests.spark.sessions import ROOT, frame, started
        from gpukm.spark import GeneralizedKMeans, GeneralizedKMeansModel

        settings = {"spark.executorEnv.PYTHONPATH": sys.argv[1]}
        settings["spark.python.daemon.module"] = "pyspark.daemon"
        with started("local[2]", settings) as spark:
            model = GeneralizedKMeansModel.load(f"{ROOT}/tests/saved_models/generalized_kmeans_v1")
            table = frame(spark, [[1.0] * model.numFeatures] * 4)
            for use in GeneralizedKMeans().fit, lambda table: model.transform(table).collect():
                try:
                    use(table)
                except Exception as error:
                    print(type(error).__name__, str(error).strip().splitlines()[-1])
    """
    fit, transform = run_python(script, tmp_path).splitlines()
    assert fit.startswith("ImportError The executor on ")
    assert all("cannot run gpukm" in line and "--archives" in line for line in (fit, transform))
