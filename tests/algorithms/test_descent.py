"""Iterations that a back end runs by itself end as those of the reference do."""

from contextlib import nullcontext

import numpy as np
import pytest

from gpukm import GeneralizedKMeans
from gpukm.algorithms import lloyd
from gpukm.algorithms.history import History
from gpukm.algorithms.progress import Progress
from gpukm.backends.cuda import descent
from tests import samples
from tests.fits import assert_identical

pytestmark = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)], indirect=True
)


@pytest.fixture
def descents(monkeypatch):
    """The number of iterations in each descent."""
    lengths, add = [], History.add_reviews

    def counted(history, reviews):
        lengths.append(len(reviews) + 1)
        add(history, reviews)

    monkeypatch.setattr(History, "add_reviews", counted)
    return lengths


def assert_same_fit(device, X, start, weights=None, **parameters):
    ours, expected = (
        GeneralizedKMeans(len(start), init=start, device=each, **parameters).fit(X, None, weights)
        for each in (device, "numpy")
    )
    if device == "cpu":
        assert_identical(ours, expected)
    np.testing.assert_array_equal(ours.labels_, expected.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, expected.cluster_centers_, rtol=1e-14)
    assert ours.summary_.stop_reason == expected.summary_.stop_reason
    for name in "distortion_history", "movement_history", "cluster_sizes":
        found, wanted = getattr(ours.summary_, name), getattr(expected.summary_, name)
        np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-14)
    return ours


@pytest.mark.parametrize(
    ("name", "d", "dtype", "stop"),
    [
        ("squared_euclidean", 3, "float32", {"tol": 0}),
        ("squared_euclidean", 9, "float64", {"tol": 1e-2}),
        ("squared_euclidean", 40, "float16", {"tol": 0, "max_iter": 3}),
        ("squared_euclidean", 5, "float32", {"tol": 3e-2, "convergence": "movement"}),
        ("spherical", 9, "float32", {"tol": 3e-2}),
        ("kl", 9, "float32", {"tol": 2e-2, "convergence": "movement"}),
        ("logistic", 2, "float64", {"tol": 1e-3}),
        ("itakura_saito", 6, "float32", {"tol": 0}),
    ],
    ids=str,
)
def test_one_descent_is_the_whole_fit(device, descents, name, d, dtype, stop):
    rng = np.random.default_rng(d)
    X, weights = rng.uniform(0.1, 0.9, (700, d)).astype(dtype), rng.integers(4, size=700)
    model = assert_same_fit(device, X, X[:7], weights if d == 9 else None, divergence=name, **stop)
    assert descents == [model.n_iter_] * (
        device == "cuda" or (name == "squared_euclidean" and dtype != "float16")
    )
    assert model.n_iter_ > 2


@pytest.mark.parametrize("policy", ["reseed_farthest", "reseed_random", "drop"])
def test_it_returns_to_the_host_for_an_empty_cluster(device, descents, policy):
    X = samples.cloud("squared_euclidean", 500, 6, dtype="float32")
    model = assert_same_fit(device, X, X[[0, 1, 1, 2, 3]], empty_cluster=policy, random_state=0)
    assert descents == [1, model.n_iter_ - 1]


def test_a_long_fit_is_cut_into_descents_and_counts_each_iteration_once(
    device, descents, monkeypatch
):
    module, limit = (descent, "_MOST_FIGURES") if device == "cuda" else (lloyd, "_LONGEST_DESCENT")
    monkeypatch.setattr(module, limit, 3 * 9 * 3 if device == "cuda" else 4)
    monkeypatch.setattr(descent, "QUEUE_DEPTH", 3)
    X, steps = np.random.default_rng(0).random((900, 5), "float32"), []
    monkeypatch.setattr(Progress, "stage", lambda *_: nullcontext(lambda: steps.append(1)))
    assert_same_fit(device, X, X[:9], tol=0, max_iter=10)
    assert (descents, len(steps)) == ([4, 4, 2], 2 * 10)
