"""GeneralizedKMeans gives scikit-learn's clustering, and works with its tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpukm import GeneralizedKMeans
from tests import samples
from tests.custom_divergences import MATRIX, Mahalanobis
from tests.fits import assert_identical, fit

EXCUSED = dict.fromkeys(
    (f"check_sample_weight_equivalence_on_{layout}_data" for layout in ("dense", "sparse")),
    "Seeding treats weights as repeated rows in distribution, not draw for draw. "
    "scikit-learn excuses its own KMeans for the same reason.",
)


@parametrize_with_checks(
    [GeneralizedKMeans(device="numpy"), GeneralizedKMeans(divergence="l1", device="numpy")],
    expected_failed_checks=lambda _: EXCUSED,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_estimator_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Or scikit-learn skips its array API check.
    check(estimator)


def assert_same_as_scikit_learn(X, start, device, weights=None, **parameters):
    ours = fit(X, start, device, weights, **parameters)
    theirs = KMeans(len(start), init=start, n_init=1, **parameters).fit(X, sample_weight=weights)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_, strict=True)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert ours.n_iter_ == theirs.n_iter_
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-12)
    new, new_weights = samples.cloud(d=X.shape[1], seed=9), samples.whole_weights(60)
    np.testing.assert_array_equal(ours.predict(new), theirs.predict(new))
    np.testing.assert_allclose(ours.transform(new), theirs.transform(new), rtol=1e-9)
    for options in ({}, {"sample_weight": new_weights}):
        assert ours.score(new, **options) == pytest.approx(theirs.score(new, **options), rel=1e-12)


@pytest.mark.parametrize("parameters", [{}, {"tol": 0}, {"tol": 0.03}, {"max_iter": 3}], ids=str)
def test_the_same_start_gives_the_same_clustering(device, parameters):
    X = samples.cloud(n=300, d=5)
    assert_same_as_scikit_learn(X, X[:6], device, **parameters)


def test_the_same_clustering_of_real_data(device):
    X = load_iris().data
    assert_same_as_scikit_learn(X, samples.cloud(n=3, d=4) / 2 + X.mean(axis=0), device)


def test_the_same_clustering_with_weights(device):
    X = samples.cloud(n=200)
    assert_same_as_scikit_learn(X, X[:5], device, samples.cloud("kl", 200, 1, seed=1)[:, 0], tol=0)


@pytest.mark.parametrize("weights", [None, samples.whole_weights(100) + 1], ids=["", "weighted"])
def test_the_same_clustering_after_an_empty_cluster(device, weights):
    X = samples.cloud(n=100)
    start = np.vstack([X[:2], [[99, 99, 99]], X[2:4]])
    assert_same_as_scikit_learn(X, start, device, weights, tol=0)


def test_in_a_pipeline_with_weights():
    X, weights = samples.cloud() * [1, 100, 1e4], samples.whole_weights(60)
    pipeline = make_pipeline(StandardScaler(), GeneralizedKMeans(3, random_state=0))
    labels = pipeline.fit_predict(X, generalizedkmeans__sample_weight=weights)
    expected = fit(StandardScaler().fit_transform(X), 3, weights=weights)
    np.testing.assert_array_equal(labels, expected.labels_)
    np.testing.assert_array_equal(pipeline.predict(X), labels)


def test_fit_transform_takes_weights():
    X, weights = samples.cloud(), samples.whole_weights(60)
    model = fit(X, 3, weights=weights)
    found = clone(model).fit_transform(X, sample_weight=weights)
    np.testing.assert_array_equal(found, model.transform(X))


def test_a_grid_search_scores_on_held_out_rows():
    X, _ = samples.blobs(n=90)
    search = GridSearchCV(GeneralizedKMeans(random_state=0), {"n_clusters": [1, 3, 2]}, cv=3)
    assert search.fit(X).best_params_ == {"n_clusters": 3}


def test_a_clone_is_unfitted_and_fits_alike():
    X = samples.cloud()
    model = fit(X, X[:3], divergence=Mahalanobis(MATRIX))
    twin = clone(model)
    assert not hasattr(twin, "cluster_centers_")
    assert_identical(twin.fit(X), model)


@pytest.mark.parametrize("method", ["predict", "transform", "score", "nearest"])
def test_an_unfitted_model_says_so(method):
    with pytest.raises(NotFittedError):
        getattr(GeneralizedKMeans(), method)(samples.cloud())


def test_pickle(device):
    X = samples.counts()
    model = fit(X, 3, device, divergence="kl", input_transform="normalize", max_iter=2)
    twin = pickle.loads(pickle.dumps(model))
    assert_identical(twin, model)
    np.testing.assert_array_equal(twin.transform(X), model.transform(X))


def test_set_output_gives_a_frame_with_a_column_for_each_cluster_left():
    frame = pd.DataFrame(samples.cloud(), columns=list("abc"), index=range(100, 160))
    model = fit(frame, [[1, 0, 0], [99, 99, 99], [-1, 0, 0]], empty_cluster="drop")
    distances = model.transform(frame)
    found = model.set_output(transform="pandas").transform(frame)
    columns = ["generalizedkmeans0", "generalizedkmeans1"]
    pd.testing.assert_frame_equal(found, pd.DataFrame(distances, frame.index, columns))
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
