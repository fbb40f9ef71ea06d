"""A Spark fit is the local fit of the same rows."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import metrics

from tests import samples
from tests.custom_divergences import MATRIX, Mahalanobis
from tests.references import NAMES
from tests.spark.sessions import CONNECT, assert_same_fit, column, frame, local_fit, setting

# isort: split
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as sql

from gpukm import divergences
from gpukm.spark import GeneralizedKMeans

X = samples.cloud(n=200)
portable = pytest.mark.portable


def fit(table, k=3, **params):
    return GeneralizedKMeans(k=k, seed=0, **params).fit(table)


@portable
def test_the_first_example(spark):
    table = frame(spark, [[0, 0], [1, 1], [9, 8], [8, 9]])
    model = GeneralizedKMeans().setK(2).setDivergence("kl").setMaxIter(20).setSeed(42).fit(table)
    assert sorted(map(list, model.clusterCenters())) == [[0.5, 0.5], [8.5, 8.5]]
    labels = column(model.transform(table))
    assert labels[0] == labels[1] != labels[2] == labels[3]
    assert model.computeCost(table) == model.summary.wcss == pytest.approx(1.4451519, abs=1e-6)
    assert model.summary.executionMode == ("jobs" if CONNECT else "resident")


@pytest.mark.parametrize("name", NAMES)
def test_each_divergence(spark, name):
    X, weights = samples.cloud(name, 90), samples.whole_weights(90)
    model = fit(frame(spark, X, partitions=5, weights=weights), divergence=name, weightCol="w")
    assert_same_fit(model, local_fit(X, 3, weights, divergence=name))


@pytest.mark.parametrize(
    ("params", "parameters"),
    [
        ({"initMode": "random", "nInit": 3}, {"init": "random", "n_init": 3}),
        ({"initMode": "k-means++", "maxIter": 2}, {"init": "k-means++", "max_iter": 2}),
        ({"initSteps": 4, "tol": 0.05, "convergence": "cost"}, {"init_steps": 4}),
        ({"divergence": "kl", "centroid": "dual", "smoothing": 1e-3}, {}),
        ({"divergence": "kl", "inputTransform": "normalize"}, {"input_transform": "normalize"}),
    ],
)
def test_the_params_reach_the_engine(spark, params, parameters):
    X, alike = samples.counts(80), {name: v for name, v in params.items() if name.islower()}
    assert_same_fit(fit(frame(spark, X, "mixed"), **params), local_fit(X, 3, **alike, **parameters))


@pytest.mark.parametrize("policy", ["reseed_random", "reseed_farthest", "drop"])
def test_an_empty_cluster_among_tied_rows(spark, policy):
    X, start = samples.counts(120, 2), [[1, 1], [70, 70], [0, 2], [90, 90]]
    model = fit(
        frame(spark, X, partitions=24), 4, initialCenters=start, emptyClusterStrategy=policy
    )
    assert_same_fit(model, local_fit(X, 4, init=start, empty_cluster=policy))


@pytest.mark.parametrize(
    "kind",
    ["sparse", pytest.param("mixed", marks=portable), pytest.param("float", marks=portable), "int"],
)
def test_each_kind_of_features(spark, kind):
    X = samples.counts(60, 7).astype({"float": "float32", "int": "int32"}.get(kind, "float64"))
    X[5] = 0
    table, expected = frame(spark, X, kind), local_fit(X, 3, init=X[:3], max_iter=2, tol=0)
    model = fit(table, initialCenters=X[:3], maxIter=2, tol=0)
    assert_same_fit(model, expected)
    assert column(model.transform(table)) == expected.labels_.tolist()


@pytest.mark.parametrize("params", [{}, {"executionMode": "jobs", "handleInvalid": "skip"}])
def test_sparse_vectors_stay_sparse(spark, params):
    X = sparse.random(3000, 200_000, 1e-4, "csr", rng=0)  # It would take 4.8 GB dense.
    vectors = [(i, Vectors.sparse(X.shape[1], row.indices, row.data)) for i, row in enumerate(X)]
    table = spark.createDataFrame(vectors, ["id", "features"])
    model = fit(table, 2, maxIter=1, initMode="random", memoryLimit="500MB", **params)
    expected = local_fit(X, 2, max_iter=1, init="random", device="cpu")
    assert_same_fit(model, expected)
    assert model.summary.executionMode == params.get("executionMode", "resident")
    assert column(model.transform(table)) == expected.labels_.tolist()


@pytest.mark.parametrize("mode", ["resident", "jobs"])
def test_text_is_refined_as_in_a_local_fit(spark, mode):
    X, _ = samples.topics(60)
    params = {"divergence": "kl", "inputTransform": "normalize", "initMode": "auto", "maxIter": 3}
    model = fit(frame(spark, X, "sparse", partitions=3), executionMode=mode, **params)
    expected = local_fit(
        X, 3, divergence="kl", input_transform="normalize", init="auto", max_iter=3
    )
    assert_same_fit(model, expected)
    assert model.summary.refined


def test_several_columns_of_any_numeric_type_are_matched_by_name(spark):
    X = samples.counts(60, 3)
    X[:, 2] = X[:, 2] > 0
    kinds = {"a.b": "decimal(5,2)", "with `tick": "byte", "flag": "boolean"}
    parts = (
        sql.col("features")[j].cast(kind).alias(n) for j, (n, kind) in enumerate(kinds.items())
    )
    table = frame(spark, X, "double").select("id", *parts)
    model, expected = fit(table, featuresCols=list(kinds)), local_fit(X, 3)
    assert_same_fit(model, expected)
    model.setFeaturesCols(list(kinds)[::-1])
    assert column(model.transform(table)) == expected.labels_.tolist()


@portable
def test_data_that_spark_keeps_on_the_driver(spark):
    cells = ", ".join(f"({a!r}d, {b!r}d)" for a, b in X[:, :2].tolist())
    table = spark.sql(f"SELECT * FROM VALUES {cells} AS t(a, b)")
    assert_same_fit(
        fit(table, featuresCols=["a", "b"], maxIter=2), local_fit(X[:, :2], 3, max_iter=2)
    )


def test_transform_keeps_the_order_of_cached_rows(spark):
    table = frame(spark, X, partitions=12).cache()
    try:
        assert [row.id for row in fit(table).transform(table).collect()] == list(range(200))
    finally:
        table.unpersist()


def test_a_field_of_a_struct(spark):
    table = frame(spark, X).select(sql.struct("features").alias("outer"))
    assert_same_fit(fit(table, featuresCol="outer.features"), local_fit(X, 3))


@portable
@pytest.mark.parametrize("params", [{"executionMode": "jobs"}, {"assignmentStrategy": "crossJoin"}])
def test_each_way_of_running_counts_duplicate_rows(spark, params):
    X = np.repeat(samples.counts(20, 2), 3, axis=0)  # A grid, so full of ties too.
    table, expected = frame(spark, X, "mixed"), local_fit(X, 3, max_iter=2)
    model = fit(table, maxIter=2, **params)
    assert_same_fit(model, expected)
    assert model.summary.executionMode == "jobs"
    assert column(model.transform(table)) == expected.labels_.tolist()


def test_a_cross_join_fit_takes_its_labels_from_sql(spark, monkeypatch):
    from gpukm.spark import cross_join

    join = cross_join.with_nearest
    monkeypatch.setattr(cross_join, "with_nearest", lambda *a: join(*a[:3], a[3] * 0, a[4]))
    with pytest.warns(RuntimeWarning, match="Only 1 distinct"):
        model = fit(
            frame(spark, X), assignmentStrategy="crossJoin", initMode="random", maxIter=1, tol=0
        )
    assert model.summary.clusterSizes == [200, 0, 0]


@pytest.mark.parametrize("mode", ["resident", "jobs"])
def test_ten_rows_in_32_partitions(spark, mode):
    model = fit(frame(spark, X[:10], partitions=32), executionMode=mode)
    assert_same_fit(model, local_fit(X[:10], 3))


@pytest.mark.parametrize("rows_a_batch", [1, 7])
def test_the_size_of_sparks_batches_does_not_matter(spark, rows_a_batch):
    X = samples.cloud(n=50, d=3000)
    with setting(spark, "spark.sql.execution.arrow.maxRecordsPerBatch", rows_a_batch):
        assert_same_fit(fit(frame(spark, X)), local_fit(X, 3))


def test_a_custom_divergence_is_shipped_to_the_executors(spark):
    @divergences.register
    class Quartic(divergences.Divergence):
        name = "shipped_quartic"

        def generator(self, x):
            return (x**4).sum(axis=-1)

        def grad(self, x):
            return 4 * x**3

        def inv_grad(self, theta):
            return np.cbrt(theta / 4)

    table = frame(spark, X)
    for divergence in Quartic(), "shipped_quartic", Mahalanobis(MATRIX):
        model, expected = fit(table, divergence=divergence), local_fit(X, 3, divergence=divergence)
        assert_same_fit(model, expected)
        assert column(model.transform(table)) == expected.labels_.tolist()


@portable
def test_the_summary_is_scikit_learns(spark):
    model = fit(frame(spark, X), maxIter=3)
    summary, labels = model.summary, column(model.summary.predictions)
    assert summary.clusterSizes == np.bincount(labels).tolist()
    assert (summary.k, summary.numIter, summary.converged) == (3, 3, False)
    assert len(summary.movementHistory) == len(summary.distortionHistory) == summary.iterations
    assert summary.elapsedMillis > 0
    assert summary.tasksByDevice == {"cpu": 2}
    found = summary.calinskiHarabaszIndex, summary.daviesBouldinIndex, summary.silhouette(1.0)
    scores = metrics.calinski_harabasz_score, metrics.davies_bouldin_score, metrics.silhouette_score
    assert found == pytest.approx([score(X, labels) for score in scores])
    means = np.array([X[np.equal(labels, j)].mean(axis=0) for j in range(3)])
    assert summary.bcss == pytest.approx(((means[labels] - X.mean(axis=0)) ** 2).sum() / 2)
    assert [model.predict(row) for row in X[:5]] == labels[:5]
    np.testing.assert_array_equal(model.clusterCenterMatrix().toArray(), model.clusterCenters())


@pytest.mark.parametrize("params", [{}, {"assignmentStrategy": "crossJoin", "maxIter": 1}])
def test_invalid_rows_are_skipped_when_asked(spark, params):
    X, weights = samples.cloud("kl", 40, 2), [1.0] * 40 + [1, 1, 1, 1, -1, None]
    rows = [*X.tolist(), None, [], [np.nan, 1], [-1, 1], [1, 1], [1, 1]]
    table = frame(spark, rows[::-1], weights=[w and float(w) for w in weights[::-1]])
    model = fit(table, handleInvalid="skip", weightCol="w", inputTransform="log1p", **params)
    steps = params.get("maxIter", 20)
    assert_same_fit(model, local_fit(X[::-1], 3, input_transform="log1p", max_iter=steps))


BAD_ROWS = [
    (None, "row 7 is null or empty.*handleInvalid"),
    ([1.0], "row 7 has 1 features, but the first row has 2"),
    ([1.0, None], "row 7, column 1 is NaN.*handleInvalid"),
    ([1.0, -2.0], r"row 7, column 1 is -2.0, but divergence 'kl' needs values >= 0"),
]


@pytest.mark.parametrize(
    ("row", "words"), [pytest.param(*BAD_ROWS[0], marks=portable), *BAD_ROWS[1:]]
)
def test_a_bad_row_gives_one_short_error(spark, capfd, row, words):
    table = frame(spark, [[1.0, 2.0]] * 7 + [row] * 3, "double")
    with pytest.raises(ValueError, match=f"^The features column at {words}") as raised:
        fit(table, divergence="kl")
    assert "\n" not in str(raised.value)
    assert raised.value.__cause__ is None
    assert "Traceback" not in capfd.readouterr().err


def test_partitions_of_different_widths_are_ragged_even_when_skipping(spark):
    with pytest.raises(ValueError, match="row 2 has 3 features, but the first row has 1"):
        fit(frame(spark, [[1], None, [1, 2, 3], [4, 5, 6]], partitions=2), handleInvalid="skip")


@pytest.mark.parametrize(
    ("change", "params", "words"),
    [
        (lambda t: t.limit(0), {}, "has no rows"),
        (lambda t: t.limit(2), {}, "2 rows, fewer than the 3 clusters asked for. Lower k"),
        (lambda t: t, {"featuresCol": "my_X"}, "'my_X', but .* no such column. It has: id, feat"),
        (lambda t: t.select("*", t.w.alias("features")), {}, "more than one such column"),
        (lambda t: t.withColumn("s", sql.lit("a")), {"featuresCol": "s"}, "holds string"),
        (lambda t: t, {"featuresCols": ["id", "features"]}, "'features', which holds vector"),
        (lambda t: t.withColumn("w", -t.id), {"weightCol": "w"}, "negative weight.* at row 1"),
        (lambda t: t, {"initialCenters": [[1, 2]]}, r"initialCenters has shape \(1, 2\)"),
        (lambda t: t, {"assignmentStrategy": "crossJoin", "divergence": "l1"}, "only, not l1"),
        (lambda t: t, {"assignmentStrategy": "crossJoin", "executionMode": "resident"}, "not poss"),
    ],
)
def test_what_cannot_be_fitted_is_explained(spark, change, params, words):
    with pytest.raises(ValueError, match=words):
        fit(change(frame(spark, X)), **params)


def test_a_stream_and_an_array_are_refused(spark):
    with pytest.raises(ValueError, match="is a stream"):
        fit(spark.readStream.format("rate").load(), featuresCol="value")
    with pytest.raises(TypeError, match="not a ndarray"):
        fit(X)
