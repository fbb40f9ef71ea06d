"""InformationBottleneck and `refine=True` give on Spark what they give locally."""

import numpy as np
import pytest

from tests.algorithms.test_breathing import trapped
from tests.references import same_partition
from tests.spark.sessions import column, frame
from tests.variants.test_bottleneck import DENSE, TEXT, TOPICS, WEIGHTS, fit, reported

# isort: split
from pyspark.ml.linalg import Vectors

import gpukm
from gpukm.spark import GeneralizedKMeans, InformationBottleneck, InformationBottleneckModel


def sparse_vector(row):
    return Vectors.sparse(len(row), np.flatnonzero(row), row[row != 0])


def test_the_fit_is_the_local_fit(spark, tmp_path):
    names = np.array([*"abc"])[TOPICS]
    rows = zip(
        range(45),
        map(sparse_vector, TEXT),
        DENSE.tolist(),
        names.tolist(),
        WEIGHTS.tolist(),
        strict=True,
    )
    table = spark.createDataFrame([*rows], ["id", "counts", "features", "name", "w"])
    common = {"k": 3, "seed": 0, "nInit": 1, "maxIter": 1, "weightCol": "w"}
    for params, X, options in [
        ({"relevanceCol": "name", "nCells": 5}, DENSE, {"relevance": names, "n_cells": 5}),
        ({"relevanceCol": "counts"}, DENSE, {"relevance": TEXT}),
        (
            {"featuresCol": "counts", "prior": "counts", "beta": 9.0},
            TEXT,
            {"prior": "counts", "beta": 9.0},
        ),
    ]:
        model = InformationBottleneck(**common, **params).fit(table)
        expected = fit(X, 3, WEIGHTS, n_init=1, max_iter=1, **options)
        np.testing.assert_allclose(model.clusterCenters(), expected.cluster_centers_, atol=1e-10)
        np.testing.assert_allclose(
            model.clusterDistributions(), expected.cluster_distributions_, atol=1e-10
        )
        assert [model.compression, model.relevance, model.totalRelevance] == pytest.approx(
            reported(expected)
        )
        model.write().overwrite().save(path := str(tmp_path / "model"))
        result = InformationBottleneckModel.load(path).transform(table.drop("name"))
        shares = [vector.toArray() for vector in column(result, "probability")]
        np.testing.assert_allclose(shares, expected.predict_proba(X), atol=1e-9)
        np.testing.assert_allclose(model.predictProbability(X[0]), shares[0], atol=1e-12)
        np.testing.assert_array_equal(gpukm.load(path).predict(X), expected.labels_)
    with pytest.raises(ValueError, match=r"relevanceCol 'name' holds a null.*handleInvalid"):
        InformationBottleneck(relevanceCol="name").fit(table.replace("a", None))


def test_refining_is_as_in_a_local_fit(spark):
    X, groups, start = trapped()
    model = GeneralizedKMeans(k=5, initialCenters=start, refine=True, seed=0).fit(frame(spark, X))
    expected = gpukm.GeneralizedKMeans(5, init=start, refine=True, random_state=0).fit(X)
    np.testing.assert_array_equal(model.clusterCenters(), expected.cluster_centers_)
    assert model.summary.refined
    assert same_partition(expected.labels_, groups)
