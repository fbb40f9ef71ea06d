"""`transform`, by the kernels and by a cross join, and a model among Spark's own stages."""

import numpy as np
import pytest

from tests import samples
from tests.spark.sessions import CONNECT, column, frame, local_fit

# isort: split
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import ClusteringEvaluator
from pyspark.ml.feature import OneHotEncoder, VectorAssembler
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from pyspark.sql import functions as sql

import gpukm
from gpukm.spark import GeneralizedKMeans, GeneralizedKMeansModel

pytestmark = pytest.mark.portable

X = samples.counts(60, 4)
FITTED = local_fit(X, 4)
LABELS = FITTED.labels_.tolist()


def on_spark(estimator, folder):
    estimator.save(folder / "model")
    return GeneralizedKMeansModel.load(str(folder / "model"))


@pytest.fixture(scope="module")
def loaded(spark, tmp_path_factory):
    return on_spark(FITTED, tmp_path_factory.mktemp("saved"))


@pytest.fixture(params=["broadcast", "crossJoin"])
def model(request, loaded):
    return loaded.copy().setAssignmentStrategy(request.param)


def test_every_other_column_is_kept(spark, model):
    extras = (
        sql.create_map(sql.lit("k"), "w").alias("a.b"),
        sql.lit(1).alias("x"),
        sql.lit(2).alias("x"),
    )
    table = frame(spark, X, "mixed").select("*", *extras)
    result = model.setPredictionCol("the.cluster").setDistanceCol("cost").transform(table)
    assert result.columns == [*table.columns, "the.cluster", "cost"]
    assert [kind for _, kind in result.dtypes[-2:]] == ["int", "double"]
    rows, costs = sorted(result.collect()), FITTED.nearest(X)[1].ravel()
    assert [row[:-2] for row in rows] == [tuple(row) for row in sorted(table.collect())]
    assert [row[-2:] for row in rows] == list(zip(LABELS, costs, strict=True))


@pytest.mark.parametrize("transform", ["log1p", "epsilon_shift", "normalize"])
def test_a_cross_join_transforms_rows_as_the_engine_does(spark, tmp_path, transform):
    expected = local_fit(X, 4, input_transform=transform, smoothing=0.5)
    model = on_spark(expected, tmp_path).setAssignmentStrategy("crossJoin").setDistanceCol("cost")
    result = model.transform(frame(spark, X, "double"))
    assert column(result) == expected.labels_.tolist()
    np.testing.assert_allclose(column(result, "cost"), expected.nearest(X)[1].ravel(), rtol=1e-13)


def test_a_cross_join_runs_no_python(spark, loaded, capsys):
    loaded.copy().setAssignmentStrategy("crossJoin").transform(frame(spark, X)).explain()
    plan = capsys.readouterr().out
    assert "Cross" in plan
    assert "Python" not in plan
    assert plan.count("ExistingRDD") <= 1  # The rows themselves, but not the centres.


def test_a_parquet_scan_keeps_its_filter(spark, model, tmp_path, capsys):
    frame(spark, X, "mixed").write.parquet(str(tmp_path / "rows"))
    result = model.transform(spark.read.parquet(str(tmp_path / "rows")))
    assert column(result) == LABELS
    result.where("id > 57").explain("formatted")
    assert "GreaterThan(id,57)" in capsys.readouterr().out


def test_a_stream(spark, model, tmp_path):
    table, name = frame(spark, X), model.getAssignmentStrategy()
    table.write.parquet(str(tmp_path / "rows"))
    stream = model.transform(spark.readStream.schema(table.schema).parquet(str(tmp_path / "rows")))
    query = stream.writeStream.queryName(name).trigger(availableNow=True)
    assert query.start(format="memory").awaitTermination(120)
    assert column(spark.table(name)) == LABELS


@pytest.mark.parametrize("kind", ["mixed", "double"])
def test_invalid_rows_are_refused_skipped_or_kept(spark, model, kind):
    table = frame(spark, [X[0], None, [1.0], [1.0, np.nan, 0.0, 0.0], X[1]], kind)
    kept = model.setHandleInvalid("keep").setDistanceCol("cost").transform(table)
    assert column(kept) == [LABELS[0], None, None, None, LABELS[1]]
    assert column(kept, "cost")[1:4] == [None] * 3
    assert column(kept.where("id = 3")) == [None]
    assert column(model.setHandleInvalid("skip").transform(table), "id") == [0, 4]
    with pytest.raises(Exception, match=r"is null.*handleInvalid"):
        model.setHandleInvalid("error").transform(table.where("id < 2")).collect()


def test_an_output_column_is_never_overwritten(spark, loaded):
    with pytest.raises(ValueError, match="'ID' already exists"):
        loaded.copy().setDistanceCol("ID").transform(frame(spark, X))


def test_a_pipeline_fits_saves_and_loads(spark, tmp_path):
    table = spark.createDataFrame([(i, *row) for i, row in enumerate(X.tolist())], ["id", *"abcd"])
    stages = [
        VectorAssembler(inputCols=list("abcd"), outputCol="row"),
        GeneralizedKMeans(k=4, seed=0, maxIter=2, featuresCol="row", predictionCol="group"),
        OneHotEncoder(inputCol="group", outputCol="hot", dropLast=False),
    ]
    Pipeline(stages=stages).save(str(tmp_path / "pipeline"))
    Pipeline.load(str(tmp_path / "pipeline")).fit(table).save(str(tmp_path / "fitted"))
    result = PipelineModel.load(str(tmp_path / "fitted")).transform(table)
    expected = local_fit(X, 4, max_iter=2).labels_
    np.testing.assert_array_equal([v.toArray() for v in column(result, "hot")], np.eye(4)[expected])
    [stage] = tmp_path.glob("fitted/stages/1_*")
    np.testing.assert_array_equal(gpukm.load(stage).predict(X), expected)


def test_a_cross_validator_picks_the_true_k(spark, tmp_path):
    X, _ = samples.blobs(n=60)
    estimator = GeneralizedKMeans(seed=0, tol=0)
    validator = CrossValidator(
        estimator=estimator,
        estimatorParamMaps=ParamGridBuilder().addGrid(estimator.k, [2, 3]).build(),
        evaluator=ClusteringEvaluator(),
        numFolds=2,
        parallelism=1 if CONNECT else 2,
    )
    validator.fit(frame(spark, X)).save(str(tmp_path / "search"))
    found = CrossValidatorModel.load(str(tmp_path / "search"))
    assert (found.bestModel.getK(), found.bestModel.summary.clusterSizes) == (3, [20] * 3)
    assert found.avgMetrics[1] > 0.99 > found.avgMetrics[0]


@pytest.mark.portable
def test_a_parquet_scan_with_a_vector_beside_the_features(spark, tmp_path):
    frame(spark, samples.cloud()).write.parquet(str(tmp_path / "rows"))
    table = spark.read.parquet(str(tmp_path / "rows"))
    result = GeneralizedKMeans(featuresCols=["id"], maxIter=1).fit(table).transform(table)
    assert len({*column(result)}) == 2


def test_a_filter_on_the_prediction_meets_only_the_rows_given(spark, capsys):
    model = GeneralizedKMeans(maxIter=1).fit(frame(spark, samples.cloud(d=2)))
    table = frame(spark, [[1.0, 2.0], None]).join(spark.createDataFrame([(0,)], "id long"), "id")
    assert model.transform(table).where("prediction >= 0").count() == 1
    model.setHandleInvalid("skip").transform(table).explain()
    assert capsys.readouterr().out.count("ArrowEvalPython") == 1


def test_a_param_map_can_change_from_several_columns_to_one(spark):
    estimator = GeneralizedKMeans(featuresCols=["id"], maxIter=1)
    assert (
        estimator.fit(
            frame(spark, samples.cloud()), {estimator.featuresCol: "features"}
        ).numFeatures
        == 3
    )
