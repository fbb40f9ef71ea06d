"""KernelKMeans against scikit-learn's kernels, explicit features, and tslearn."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels

import gpukm
from tests import references, samples
from tests.pairwise.kinds import fitted

X, NEW, WEIGHTS = samples.cloud(), samples.cloud(seed=4), samples.whole_weights(60)
KERNELS = {
    "rbf": {"gamma": 0.3},
    "laplacian": {"gamma": 0.4},
    "polynomial": {"gamma": 0.5, "degree": 5, "coef0": 2.0},
    "linear": {},
}


def squared_distances(kernel, rows, labels, weights):
    """From the means of the clusters of X, in the feature space."""

    def table(A, B):
        return pairwise_kernels(A, B, metric=kernel, **KERNELS[kernel])

    shares = np.eye(labels.max() + 1)[labels] * weights[:, None]
    shares /= shares.sum(axis=0)
    lengths = (shares.T @ table(X, X) @ shares).diagonal()
    return table(rows, rows).diagonal()[:, None] - 2 * table(rows, X) @ shares + lengths


@pytest.mark.parametrize("kernel", KERNELS)
def test_distances_are_those_from_the_means_in_the_feature_space(device, kernel):
    model = fitted("gram", X, WEIGHTS, kernel=kernel, device=device, tol=0, **KERNELS[kernel])
    own = squared_distances(kernel, X, model.labels_, WEIGHTS)
    np.testing.assert_array_equal(model.labels_, own.argmin(axis=1))
    assert model.inertia_ == pytest.approx(WEIGHTS @ own.min(axis=1))
    assert model.summary_.distortion_history[-1] == pytest.approx(model.cost_)
    expected = squared_distances(kernel, NEW, model.labels_, WEIGHTS)
    np.testing.assert_allclose(model.transform(NEW) ** 2, expected, 1e-8)


def test_a_linear_kernel_is_k_means():
    model = gpukm.KernelKMeans(4, kernel="linear", random_state=1).fit(X)
    expected = gpukm.GeneralizedKMeans(4, random_state=1).fit(X)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    assert model.inertia_ == expected.inertia_


@pytest.mark.parametrize("landmarks", [None, 10])
@pytest.mark.parametrize("stop", [{"tol": 0}, {"tol": 0.02, "convergence": "movement"}])
def test_both_methods_follow_lloyds_steps_where_the_features_are_the_rows(landmarks, stop):
    rows, same = samples.cloud(n=300), {"kernel": "polynomial", "degree": 1, "gamma": 1.0}
    model = fitted("gram", rows, n_clusters=5, init=rows[:5], n_landmarks=landmarks, **same, **stop)
    expected = gpukm.GeneralizedKMeans(5, init=rows[:5], **stop).fit(rows)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    assert model.inertia_ == pytest.approx(expected.inertia_)
    if not stop["tol"]:
        assert model.inertia_ == pytest.approx(KMeans(5, init=rows[:5], tol=0).fit(rows).inertia_)


@pytest.mark.parametrize("landmarks", [None, 60])
@pytest.mark.parametrize("seed", range(4))
def test_rings_are_separated_by_default(landmarks, seed):
    rows, rings = make_circles(900, noise=0.05, factor=0.3, random_state=seed)
    model = gpukm.KernelKMeans(2, n_landmarks=landmarks, random_state=seed).fit(rows[:600])
    assert references.same_partition(model.predict(rows), rings)


@pytest.mark.parametrize("most", [0, 200])
def test_landmarks_come_near_the_exact_cost(most, monkeypatch):
    monkeypatch.setattr("gpukm.algorithms.kernel_kmeans._MOST_EIGENVECTORS", most)
    rows = samples.cloud(n=700)
    exact, near = (fitted("gram", rows, init=rows[:3], n_landmarks=m, tol=0) for m in (None, 200))
    assert near.inertia_ == pytest.approx(exact.inertia_, rel=2e-3)
    assert near.summary_.distortion_history[-1] == pytest.approx(near.cost_, rel=1e-4)


@pytest.mark.filterwarnings("ignore:2-Dimensional data")
def test_the_cost_is_no_higher_than_tslearns():
    theirs = (
        pytest.importorskip("tslearn.clustering")
        .KernelKMeans(4, kernel="rbf", kernel_params=KERNELS["rbf"], random_state=0)
        .fit(X)
    )
    cost = squared_distances("rbf", X, theirs.labels_, np.ones(60)).min(axis=1).sum()
    assert gpukm.KernelKMeans(4, random_state=0, **KERNELS["rbf"]).fit(X).inertia_ <= cost


def test_a_precomputed_kernel_gives_the_same_clusters(device, tmp_path):
    table, new = (pairwise_kernels(rows, X, metric="rbf", gamma=0.3) for rows in (X, NEW))
    expected = fitted("gram", X, WEIGHTS, gamma=0.3)
    fitted("gram", table, WEIGHTS, kernel="precomputed", device=device).save(tmp_path / "model")
    model = gpukm.load(tmp_path / "model").set_params(device=device)
    assert model.inertia_ == pytest.approx(expected.inertia_)
    np.testing.assert_array_equal(model.predict(new), expected.predict(NEW))
    missing = expected.transform(NEW) ** 2 - model.transform(new) ** 2
    assert missing.min() > 0
    np.testing.assert_allclose(np.ptp(missing, axis=1), 0, atol=1e-9)


@pytest.mark.parametrize(
    ("rows", "changes", "words"),
    [
        (np.tri(5), {"kernel": "precomputed"}, "must be symmetric"),
        (1 - np.eye(5), {"kernel": "precomputed"}, "no kernel. For distances use KMedoids"),
        (X * 1e40, {"kernel": "polynomial", "degree": 9}, "overflows"),
        (X * 1e40, {"kernel": "polynomial", "degree": 9, "n_landmarks": 9}, "overflows"),
    ],
)
def test_what_is_no_kernel_is_refused(rows, changes, words):
    with pytest.raises(ValueError, match=words):
        fitted("gram", rows, **changes)


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_gamma_follows_the_scale_when_nearly_all_rows_are_copies(scale):
    rows = np.zeros((20_000, 2))
    rows[[5, 900, 7000], 0] = scale * np.array([1, 2, 3])
    model = fitted("gram", rows, n_clusters=2, n_landmarks=8)
    assert model.gamma_ == pytest.approx(3 / (2 * scale) ** 2)


def test_equal_rows_are_one_cluster_under_landmarks():
    with pytest.warns(ConvergenceWarning, match="Only 1 distinct"):
        model = fitted("gram", np.ones((50, 3)), init="auto", n_landmarks=40)
    assert model.inertia_ == 0


def test_near_copies_of_one_row_do_not_set_the_scale():
    rng, groups = np.random.default_rng(0), np.repeat([0, 1, 2], [320, 40, 40])
    rows = rng.normal(10 * np.eye(3)[groups], np.where(groups, 1.0, 1e-6)[:, None])
    assert references.same_partition(fitted("gram", rows).labels_, groups)
