"""SpectralClustering against dense eigensolvers on graphs that are built by hand."""

import numpy as np
import pytest
from scipy import linalg, sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_moons

import gpukm
from gpukm.algorithms import eigenvectors
from tests import references, samples
from tests.family import blobs, grid
from tests.pairwise.kinds import fitted

LAPLACIANS = "symmetric", "random_walk", "unnormalized"


def spirals(count, seed=0):
    arm, turn = np.arange(count) % 3, np.sqrt(np.linspace(1, 90, count))
    angle = turn + 2 * np.pi * arm / 3
    noise = np.random.default_rng(seed).normal(0, 0.03, (count, 2))
    return turn[:, None] * np.c_[np.cos(angle), np.sin(angle)] + noise, arm


def links(count, seed=0):
    rng, ring = np.random.default_rng(seed), np.arange(count) % 2
    angle = np.linspace(0, 2 * np.pi, count)
    rows = np.c_[np.cos(angle) + ring, np.sin(angle) * ring, np.sin(angle) * (1 - ring)]
    return rows + rng.normal(0, 0.05, (count, 3)), ring


@pytest.mark.parametrize("shape", [spirals, links])
@pytest.mark.parametrize("laplacian", LAPLACIANS)
@pytest.mark.parametrize(("count", "landmarks"), [(450, None), (3000, 2000)])
def test_shapes_that_are_not_convex(shape, laplacian, count, landmarks):
    (X, groups), (new, new_groups) = shape(count), shape(200, seed=1)
    changes = {"laplacian_type": laplacian, "n_landmarks": landmarks, "random_state": 0}
    model = gpukm.SpectralClustering(groups.max() + 1, **changes).fit(X)
    found = np.append(model.labels_, model.predict(new))
    assert references.same_partition(found, np.append(groups, new_groups))


def graph_by_hand(X, affinity):
    squares = cdist(X, X, "sqeuclidean") + np.diag(np.full(len(X), np.inf))
    if affinity == "rbf":
        return np.exp(-0.8 * squares)
    if affinity == "epsilon":
        return 1.0 * (squares <= 2.5**2)
    ordered = np.sort(squares, axis=1)
    near, sigma = squares <= ordered[:, 9:10], np.sqrt(ordered[:, 6])
    return (near | near.T) * np.exp(-4 * squares / np.outer(sigma, sigma))


def assert_lowest_eigenvectors(embedding, graph, normalised, weights=None, angle=1e-6):
    weights = np.ones(len(graph)) if weights is None else weights
    graph = graph * np.outer(weights, weights)
    degrees = np.diag(graph.sum(axis=1))
    masses = degrees if normalised else np.diag(weights)
    vectors = linalg.eigh(degrees - graph, masses, subset_by_index=(0, embedding.shape[1] - 1))[1]
    assert linalg.subspace_angles(embedding, vectors).max() < angle


@pytest.mark.parametrize("affinity", ["knn", "rbf", "epsilon"])
@pytest.mark.parametrize("laplacian", LAPLACIANS[1:])
def test_the_embedding_solves_the_laplacian(affinity, laplacian):
    X, weights = samples.cloud(n=90), samples.whole_weights(90) + 1.0
    given = {"rbf": {"gamma": 0.8}, "epsilon": {"epsilon": 2.5}}.get(affinity, {})
    changes = {"affinity_type": affinity, "laplacian_type": laplacian, "num_eigenvectors": 4}
    model = fitted("knn", X, weights, **changes, **given)
    graph = graph_by_hand(X, affinity)
    assert_lowest_eigenvectors(model.embedding_, graph, laplacian == "random_walk", weights)
    np.testing.assert_array_equal(model.embed(X), model.embedding_)


def test_the_symmetric_embedding_has_the_directions_of_the_random_walks():
    X = samples.cloud()
    walk, symmetric = (fitted("knn", X, laplacian_type=t).embedding_ for t in LAPLACIANS[1::-1])
    np.testing.assert_allclose(symmetric, walk / np.linalg.norm(walk, axis=1)[:, None])


@pytest.mark.parametrize("factorise", [False, True])
@pytest.mark.parametrize("affinity", ["knn", "rbf"])
def test_both_filters_find_repeated_eigenvalues(numba, affinity, factorise, monkeypatch):
    monkeypatch.setattr(eigenvectors, "_DEGREE_WORTH_FACTORS", 0 if factorise else np.inf)
    X, _ = blobs(grid(3, 2, gap=6.0), 100)
    changes = {"affinity_type": affinity} | ({"gamma": 0.8} if affinity == "rbf" else {})
    model = fitted("knn", X, n_clusters=6, laplacian_type="random_walk", device="cpu", **changes)
    assert_lowest_eigenvectors(model.embedding_, graph_by_hand(X, affinity), True, angle=0.02)


def test_the_iteration_is_the_same_on_a_gpu(cuda, monkeypatch):
    monkeypatch.setattr(eigenvectors, "_FEWEST_NODES", 0)
    X = samples.cloud(n=80, d=6)
    found, expected = (fitted("knn", X, device=device).embedding_ for device in ("cuda", "numpy"))
    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("laplacian", LAPLACIANS)
def test_as_many_components_as_clusters(device, layout, laplacian):
    sizes = [1, 1, 2, 7, 30]
    paths = [np.eye(size, k=1) * (1 + size) for size in sizes]  # Each tie is in one direction.
    changes = {"affinity_type": "precomputed", "laplacian_type": laplacian, "device": device}
    model = fitted("knn", layout(graph := linalg.block_diag(*paths)), n_clusters=5, **changes)
    assert model.n_connected_components_ == 5
    assert references.same_partition(model.labels_, np.repeat(range(5), sizes))
    np.testing.assert_array_equal(model.predict(layout(graph + graph.T))[2:], model.labels_[2:])


def test_stray_rows_take_no_cluster_and_go_with_their_neighbours():
    X, groups = make_moons(300, noise=0.05, random_state=0)
    X[:3], groups[:3] = [[-9, 2], [-2, 9], [9, -1]], [0, 0, 1]
    assert references.same_partition(fitted("knn", X, n_clusters=2).labels_, groups)
    with pytest.warns(RuntimeWarning, match="falls into 5 pieces.*raise epsilon"):
        model = fitted("epsilon", X, n_clusters=2, epsilon=0.25)
    assert references.same_partition(model.labels_, groups)


@pytest.mark.filterwarnings("error")
def test_the_default_radius_does_not_warn_of_the_strays_that_it_makes():
    X, groups = make_moons(400, noise=0.05, random_state=0)
    X[:2], groups[:2] = [[-9, 2], [9, -1]], [0, 1]
    model = fitted("epsilon", X, n_clusters=2)
    assert model.n_connected_components_ > 2
    assert references.same_partition(model.labels_, groups)


def test_near_copies_are_reported_and_more_neighbours_join_them():
    X, groups = blobs([[0, 0], [20, 0]], 10, 1.0)
    X = X.repeat(12, axis=0) + np.random.default_rng(0).normal(0, 1e-6, (240, 2))
    with pytest.warns(RuntimeWarning, match="20 pieces.*90.0% of it is left out.*n_neighbors"):
        fitted("knn", X, n_clusters=2)
    model = fitted("knn", X, n_clusters=2, n_neighbors=60)
    assert references.same_partition(model.labels_, groups.repeat(12))


def test_copies_of_rows_count_as_weight():
    X, copies = samples.cloud(), samples.whole_weights(60).astype(int) + 1
    model = fitted("knn", np.repeat(X, 9 * copies, axis=0))
    np.testing.assert_allclose(model.embed(X), fitted("knn", X, copies).embedding_, atol=1e-9)


@pytest.mark.parametrize("name", ["spherical", "kl", "l1"])
def test_neighbours_under_another_divergence(name):
    X, groups = blobs([[9, 1, 1], [1, 9, 1]], 40, 0.2)
    X *= np.random.default_rng(0).lognormal(size=(80, 1)) if name == "spherical" else 1
    assert references.same_partition(
        fitted("knn", X, n_clusters=2, divergence=name).labels_, groups
    )
