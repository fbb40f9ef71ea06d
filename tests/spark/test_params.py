"""The Params, which need no session."""

import json
import re
from dataclasses import dataclass

import numpy as np
import pytest

pytest.importorskip("pyspark", reason="PySpark is not installed")

from pyspark.ml.linalg import Vectors

import gpukm
from gpukm.models.kmeans import KMeansModel
from gpukm.models.kmeans_parameters import KMeansParameters
from gpukm.models.parameters import parameter, whole_number
from gpukm.spark import (
    GeneralizedKMeans,
    GeneralizedKMeansModel,
    KMedoids,
    KMedoidsModel,
    RobustKMeans,
)
from gpukm.spark.estimator import ClusteringEstimator
from gpukm.spark.model import ClusteringModel
from tests.custom_divergences import MATRIX, Mahalanobis

DEFAULTS = {
    "K": 2,
    "Divergence": "squaredEuclidean",
    "Smoothing": 1e-10,
    "MaxIter": 20,
    "Tol": 1e-4,
    "InitMode": "k-means||",
    "InitSteps": 2,
    "FeaturesCol": "features",
    "PredictionCol": "prediction",
    "WeightCol": None,
    "DistanceCol": None,
    "AssignmentStrategy": "auto",
    "EmptyClusterStrategy": "reseedRandom",
    "Convergence": "relative",
    "HandleInvalid": "error",
    "ExecutionMode": "auto",
}


def test_the_defaults_are_sparks():
    assert {name: getattr(GeneralizedKMeans(), f"get{name}")() for name in DEFAULTS} == DEFAULTS


def test_each_estimator_draws_a_seed_and_keeps_it():
    estimator = GeneralizedKMeans()
    assert estimator.getSeed() == estimator.copy().getSeed() != GeneralizedKMeans().getSeed()


def test_every_python_parameter_is_reached_by_a_param():
    estimator = GeneralizedKMeans(
        k=np.int64(3), divergence="itakuraSaito", centroid="dual", smoothing=1e-6, initSteps=5,
        inputTransform="epsilonShift", initMode="k-means++", nInit=4, maxIter=7, tol=0.5, seed=-9,
        convergence="cost", emptyClusterStrategy="reseedFarthest", device="numpy", verbose=True,
        memoryLimit="1GB", refine=False,
    )  # fmt: skip
    values, defaults = vars(estimator._in_python()), gpukm.GeneralizedKMeans().get_params()
    assert [name for name in defaults if values[name] == defaults[name]] == [
        "algorithm",
        "empty_cluster",
    ]
    assert (values["input_transform"], values["n_clusters"]) == ("epsilon_shift", 3)


@pytest.mark.parametrize(
    ("params", "case"),
    [
        ({"initMode": "random"}, "initMode='random'"),
        ({"initialCenters": [[0.0], [1.0]]}, "initialCenters given"),
    ],
)
def test_a_param_without_effect_is_refused_in_sparks_terms_before_any_job(params, case):
    words = f"initSteps has no effect with {case}. Leave it out, or seed with initMode='k-means||'"
    with pytest.raises(ValueError, match=re.escape(words)):
        GeneralizedKMeans(initSteps=5, **params).fit(None)
    words = f"outlierFraction has no effect with {case}. Leave it out, or use robustMode='trim'"
    with pytest.raises(ValueError, match=re.escape(words)):
        RobustKMeans(robustMode="noise", outlierFraction=0.2, **params).fit(None)


def test_values_take_either_spelling_but_column_names_are_left_alone():
    estimator = GeneralizedKMeans(
        assignmentStrategy="cross_join", featuresCol="my_col", weightCol="aB"
    )
    found = estimator.getAssignmentStrategy(), estimator.getFeaturesCol(), estimator.getWeightCol()
    assert found == ("crossJoin", "my_col", "aB")


def test_the_last_of_featurescol_and_featurescols_wins():
    estimator = GeneralizedKMeans().setFeaturesCol(["a", "b"])
    assert estimator.copy().getFeaturesCols() == ["a", "b"]
    assert estimator.setFeaturesCol("v").getFeaturesCols() is None
    assert estimator.copy({estimator.featuresCols: ["c"]}).getFeaturesCols() == ["c"]


def test_every_value_is_json_as_sparks_writers_need():
    estimator = GeneralizedKMeans(
        initialCenters=[Vectors.dense(1, 2), Vectors.sparse(2, {1: 3})],
        divergence=Mahalanobis(MATRIX),
        tol=np.float32(0.5),
    )
    values = json.loads(json.dumps({p.name: v for p, v in estimator.extractParamMap().items()}))
    twin = GeneralizedKMeans(**values)._in_python()
    assert (twin.init.tolist(), twin.divergence.matrix) == ([[1, 2], [0, 3]], MATRIX)


def test_a_custom_metric_reaches_the_model():
    model = KMedoids(metric=Mahalanobis(MATRIX))._copyValues(KMedoidsModel())
    assert model.getMetric() == {"name": "test_mahalanobis", "parameters": {"matrix": MATRIX}}


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"k": 0}, "k must be a whole number of at least 1, but is 0"),
        ({"maxIter": 2.5}, "maxIter must be a whole number"),
        ({"emptyClusterStrategy": "x"}, "'reseedFarthest', 'reseedRandom', 'drop'"),
        ({"divergence": "hamming"}, "Unknown divergence 'hamming'"),
        ({"initMode": [[1.0]]}, "centres go in initialCenters"),
        ({"initialCenters": [[1], [1, 2]]}, "centres of one length"),
        ({"seed": np.random.default_rng(0)}, "seed must be a whole number"),
        ({"featuresCols": "a"}, "list of column names"),
    ],
)
def test_a_bad_value_is_refused_when_it_is_set(params, words):
    with pytest.raises(ValueError, match=words):
        GeneralizedKMeans(**params)


def test_an_unknown_keyword_is_named():
    with pytest.raises(TypeError, match="n_clusters"):
        GeneralizedKMeans(n_clusters=3)


def test_a_model_has_setters_only_for_what_it_still_uses():
    assert hasattr(GeneralizedKMeansModel, "setDistanceCol")
    assert hasattr(GeneralizedKMeansModel, "getK") > hasattr(GeneralizedKMeansModel, "setK")


def test_a_further_estimator_is_two_class_statements():
    @dataclass
    class Parameters(KMeansParameters):
        batch_size: int = parameter(64, whole_number(1), "Rows in a batch.")

    class Engine(KMeansModel):
        parameters = Parameters

    class FurtherModel(ClusteringModel, engine=Engine): ...

    class Further(ClusteringEstimator, model=FurtherModel): ...

    assert "batchSize: Rows in a batch. (default: 64)" in Further().explainParams()
    assert Further(k=5).setBatchSize(9)._in_python().batch_size == 9
