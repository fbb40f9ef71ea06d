"""KMedoids against exhaustive search, and against the optimum of an integer programme."""

from itertools import combinations

import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.spatial.distance import cdist
from sklearn.model_selection import cross_val_score

import gpukm
from tests import references, samples
from tests.custom_divergences import MATRIX, Mahalanobis
from tests.family import blobs
from tests.pairwise.kinds import fitted


def distances(metric, X, Y):
    return cdist(X, Y) if metric == "euclidean" else references.costs(metric, X, Y)


@pytest.mark.parametrize("metric", ["euclidean", *references.NAMES])
@pytest.mark.parametrize("k", [1, 4])
def test_no_single_swap_gains(metric, k):
    X, weights = (
        samples.cloud("l1" if metric == "euclidean" else metric, 40),
        samples.whole_weights(40),
    )
    model, table = fitted("pam", X, weights, metric=metric, n_clusters=k), distances(metric, X, X)
    medoids = model.medoid_indices_
    assert model.cost_ == pytest.approx(weights @ table[:, medoids].min(axis=1))
    np.testing.assert_array_equal(model.cluster_centers_, X[medoids])
    assert weights[medoids].all()
    for j in range(k):
        for row in np.flatnonzero(weights):
            swapped = np.append(np.delete(medoids, j), row)
            assert weights @ table[:, swapped].min(axis=1) >= model.cost_ * (1 - 1e-9)


def test_restarts_find_the_optimum_of_all_subsets():
    table = cdist(X := samples.cloud(n=18), X)
    best = min(table[:, list(each)].min(axis=1).sum() for each in combinations(range(18), 3))
    assert fitted("pam", X, n_init=10).inertia_ == pytest.approx(best)


def p_median(table, k):
    """Variables: whether row i goes to j, and then whether j is a medoid."""
    n, one = len(table), np.ones((1, len(table)))
    each, none = sparse.eye(n), sparse.csr_array((n, n))
    constraints = [
        (sparse.hstack([sparse.kron(each, one), none]), 1, 1),
        (sparse.hstack([sparse.eye(n * n), -sparse.kron(one.T, each)]), -1, 0),
        (np.append(np.zeros(n * n), one), k, k),
    ]
    costs, whole = np.append(table, np.zeros(n)), np.arange(n * n + n) >= n * n
    return optimize.milp(costs, constraints=constraints, integrality=whole, bounds=(0, 1)).fun


def test_shortest_paths_come_near_the_optimum():
    rng, gaps = np.random.default_rng(0), []
    for k in 3, 5, 8, 12:
        graph = rng.integers(1, 100, (50, 50)) * (rng.random((50, 50)) < 0.05) + 99 * np.eye(
            50, k=1
        )
        table = sparse.csgraph.shortest_path(graph, directed=False)
        model = fitted("pam", table, metric="precomputed", n_clusters=k, n_init=3)
        gaps.append(model.inertia_ / p_median(table, k) - 1)
    assert min(gaps) > -1e-9
    assert np.mean(gaps) < 0.005


@pytest.mark.parametrize("metric", ["euclidean", "kl"])
@pytest.mark.parametrize("size", [None, 30])
def test_precomputed_distances_give_the_same_medoids(device, metric, size):
    X, new, weights = samples.cloud("kl"), samples.cloud("kl", seed=1), samples.whole_weights(60)
    table, changes = distances(metric, X, X).clip(0), {"sample_size": size}
    model = fitted("pam", table, weights, metric="precomputed", device=device, **changes)
    medoids = model.medoid_indices_
    assert model.inertia_ == pytest.approx(weights @ table[:, medoids].min(axis=1))
    np.testing.assert_allclose(
        model.transform(distances(metric, new, X)), distances(metric, new, X[medoids])
    )
    if size is None:
        np.testing.assert_array_equal(
            medoids, fitted("pam", X, weights, metric=metric).medoid_indices_
        )


def test_cross_validation_cuts_a_table_both_ways():
    X, estimator = samples.cloud(), gpukm.KMedoids(3, random_state=0)
    expected = cross_val_score(estimator, X)
    scores = cross_val_score(estimator.set_params(metric="precomputed"), cdist(X, X))
    np.testing.assert_allclose(scores, expected)


def test_samples_come_near_all_rows_in_many_dimensions(numba):
    X, _ = blobs(4 * np.eye(20)[:5], 600)
    whole, sampled = (
        fitted("pam", X, n_clusters=5, sample_size=size, device="cpu") for size in (None, 150)
    )
    assert (sampled.summary_.method, sampled.summary_.rows_used) == ("clara", 150)
    assert sampled.inertia_ == pytest.approx(cdist(X, X[sampled.medoid_indices_]).min(axis=1).sum())
    assert sampled.inertia_ < 1.002 * whole.inertia_


@pytest.mark.filterwarnings("error")
def test_restarts_from_given_centres_draw_new_samples():
    X = samples.cloud(n=300)
    given = {"init": X[:4], "method": "clara", "sample_size": 12, "n_samples": 1, "random_state": 0}
    one, many = (gpukm.KMedoids(4, n_init=runs, **given).fit(X).inertia_ for runs in (1, 12))
    assert many < one


@pytest.mark.parametrize("scale", [1e-60, 1e45])
def test_a_float32_table_holds_any_units(numba, scale):
    X = samples.cloud(n=2100)
    found = (fitted("pam", rows, device="cpu").medoid_indices_ for rows in (X, X * scale))
    assert len({*map(frozenset, found)}) == 1


def test_given_centres_and_a_custom_divergence(tmp_path):
    X, root = samples.cloud(), np.linalg.cholesky(MATRIX)
    model = fitted("pam", X, metric=Mahalanobis(MATRIX), init=X[:3])
    expected = fitted("pam", X @ root, metric="squared_euclidean", init=X[:3] @ root)
    np.testing.assert_array_equal(model.medoid_indices_, expected.medoid_indices_)
    first = references.costs("squared_euclidean", X @ root, X[:3] @ root).min(axis=1).sum()
    assert model.summary_.distortion_history[0] == pytest.approx(first)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(gpukm.load(tmp_path / "model").predict(X), model.labels_)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (np.ones((5, 4)), "must be square, but has 5 rows and 4 columns"),
        (np.eye(4) - 1, "row 0, column 1 .*distances, not similarities"),
        (sparse.csr_array(1 - np.eye(4)), "must be dense"),
    ],
)
def test_a_bad_table_is_refused(table, words):
    with pytest.raises(ValueError, match=words):
        fitted("pam", table, metric="precomputed")


def test_similarities_are_not_taken_for_distances(device):
    X = samples.cloud()
    with pytest.raises(ValueError, match="further from itself"):
        fitted("pam", np.exp(-cdist(X, X)), metric="precomputed", device=device)
    plain, raised = (fitted("pam", cdist(X, X) + by, metric="precomputed") for by in (0, 1))
    assert raised.inertia_ == pytest.approx(plain.inertia_ + len(X))
