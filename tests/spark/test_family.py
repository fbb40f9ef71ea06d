"""Each estimator of the Lloyd family gives on Spark what it gives locally."""

import numpy as np
import pytest

from tests import samples
from tests.family import FAMILY, OWN_LABELS, PAIRS, build, fitted
from tests.spark.sessions import column, frame

# isort: split
from pyspark.ml import Pipeline, PipelineModel
from pyspark.sql import functions as sql

import gpukm
import gpukm.spark
from gpukm.spark import StreamingKMeans, streaming
from gpukm.spark.engine.spelling import param_name

X, WEIGHTS = samples.cloud(d=4), samples.whole_weights(60)
portable = pytest.mark.portable


def on_spark(spark, kind, **changes):
    """The estimator with every parameter of the local one."""
    given = build(kind).get_params() | {"device": None}
    params = {param_name(name): value for name, value in given.items()} | changes
    if kind == "constrained":
        for name, pairs in PAIRS.items():
            named = [(f"row {a}", f"row {b}") for a, b in pairs]
            params |= {param_name(name): spark.createDataFrame(named), "idCol": "name"}
    return getattr(gpukm.spark, FAMILY[kind][0])(weightCol="w", **params)


def named_rows(spark, rows=X, weights=WEIGHTS):
    return frame(spark, rows, weights=weights).withColumn("name", sql.concat(sql.lit("row "), "id"))


@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=[portable] * (k in ("soft", *OWN_LABELS))) for k in FAMILY]
)
def test_the_fit_is_the_local_fit(spark, kind, tmp_path):
    changes = {"maxIter": 1} if kind in ("soft", *OWN_LABELS) else {}
    table, expected = (
        named_rows(spark),
        fitted(kind, X, WEIGHTS, **{"max_iter": 1} if changes else {}),
    )
    pipeline = Pipeline(stages=[on_spark(spark, kind, **changes)]).fit(table)
    [model] = pipeline.stages
    np.testing.assert_allclose(model.clusterCenters(), expected.cluster_centers_, rtol=1e-10)
    assert model.summary.wcss == pytest.approx(expected.cost_)
    assert column(model.summary.predictions) == expected.labels_.tolist()

    pipeline.save(str(tmp_path / "pipeline"))
    result = PipelineModel.load(str(tmp_path / "pipeline")).transform(table)
    assert column(result) == expected.predict(X).tolist()
    if kind == "soft":
        shares = [vector.toArray() for vector in column(result, "probability")]
        np.testing.assert_allclose(shares, expected.predict_proba(X), atol=1e-9)
        np.testing.assert_allclose(model.predictProbability(X[0]), shares[0])
    [folder] = (tmp_path / "pipeline" / "stages").iterdir()
    np.testing.assert_array_equal(gpukm.load(folder).predict(X), expected.predict(X))


@pytest.mark.parametrize("name", sorted({name for name, _ in FAMILY.values()}))
def test_the_defaults_work(spark, name):
    model = getattr(gpukm.spark, name)(seed=0, maxIter=2).fit(frame(spark, samples.blobs()[0]))
    assert sum(model.summary.clusterSizes) >= 57
    assert model.summary.executionMode == "resident"


def test_outlier_scores_and_shares_are_null_for_a_kept_invalid_row(spark):
    new = frame(spark, [X[0], None, X[1] * 99])
    model = on_spark(spark, "trim", outlierScoreCol="score", handleInvalid="keep").fit(
        named_rows(spark)
    )
    scores = fitted("trim", X, WEIGHTS).outlier_score([X[0], X[1] * 99])
    assert column(model.transform(new), "score") == [
        pytest.approx(scores[0]),
        None,
        pytest.approx(scores[1]),
    ]
    assert column(model.transform(new))[1:] == [None, -1]
    model = on_spark(spark, "soft", handleInvalid="keep").fit(named_rows(spark))
    assert [v and round(sum(v), 9) for v in column(model.transform(new), "probability")] == [
        1,
        None,
        1,
    ]


def test_balanced_labels_part_duplicates_and_skip_invalid_rows(spark):
    rows = [None, *np.repeat(X[:2], 30, axis=0).tolist(), [np.nan] * 4, X[3]]
    table = frame(spark, rows, partitions=5, weights=[1.0] * 62 + [-1.0])
    model = on_spark(spark, "balanced", handleInvalid="skip").fit(table)
    expected = fitted("balanced", np.repeat(X[:2], 30, axis=0))
    assert column(model.summary.predictions) == expected.labels_.tolist()
    assert model.summary.clusterSizes == [20] * 3


def test_constraint_errors_name_the_ids(spark):
    estimator, table = on_spark(spark, "constrained", k=2), named_rows(spark)
    with pytest.raises(ValueError, match=r"impossible.* rows ('row [234]'(, )?){3}"):
        estimator.fit(table)
    with pytest.raises(ValueError, match="lacks: 'row 20'"):
        estimator.fit(table.where("id < 15"))
    with pytest.raises(ValueError, match="Several rows have the id 'row 3'"):
        estimator.fit(table.union(table.where("id = 3")))
    with pytest.raises(ValueError, match="cannot be saved"):
        estimator.write()


def test_a_query_is_followed_and_a_replayed_batch_counts_once(spark, tmp_path, monkeypatch):
    source, checkpoint = tmp_path / "source", tmp_path / "checkpoint"
    batches = [samples.cloud(d=2, seed=seed) for seed in range(3)]
    estimator = StreamingKMeans(k=3, seed=0, decayFactor=0.5, initMode="random")
    expected = gpukm.StreamingKMeans(3, random_state=0, decay_factor=0.5, init="random")

    def arrive_and_run(rows):
        table = frame(spark, rows, "double")
        table.coalesce(1).write.mode("append").parquet(str(source))
        stream = spark.readStream.schema(table.schema).parquet(str(source))
        learner = estimator.follow(stream, checkpoint, availableNow=True)
        assert learner.query.awaitTermination(120)
        return learner.latestModel

    assert arrive_and_run([]) is None
    assert arrive_and_run(batches[0]).lastBatchId == 1
    take_in = streaming._take_in

    def crash_after_saving(*arguments):
        take_in(*arguments)
        raise RuntimeError("the driver died")

    with monkeypatch.context() as patch, pytest.raises(Exception, match="the driver died"):  # noqa: PT012
        patch.setattr(streaming, "_take_in", crash_after_saving)
        arrive_and_run(batches[1])
    arrive_and_run([])
    model = arrive_and_run(batches[2])
    for rows in batches:
        expected.partial_fit(rows)
    np.testing.assert_allclose(model.clusterCenters(), expected.cluster_centers_)
    assert model.clusterWeights == expected.cluster_weights_.tolist()
