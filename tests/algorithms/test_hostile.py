"""Every algorithm gives the same bits on the hostile Dataset as on one plain block."""

import numpy as np
import pytest

from gpukm.arrays import to_host
from gpukm.data import Block, Csr, LocalDataset
from gpukm.models.kmeans import KMeansModel
from gpukm.models.kmeans_parameters import KMeansParameters
from gpukm.models.parameters import checked
from tests import samples
from tests.custom_divergences import MATRIX, Exponential, Mahalanobis
from tests.fits import figures, plain_dataset
from tests.hostile import HostileDataset
from tests.references import NAMES, PAIRINGS

SEEDINGS = ["random", "k-means++", "k-means||"]


def fit(dataset, k=3, **parameters):
    parameters = {"random_state": 1, "max_iter": 6} | parameters
    return KMeansModel.fit(dataset, checked(KMeansParameters(k, **parameters)))


def outcome(dataset, **parameters):
    model = fit(dataset, **parameters)
    arrays = dataset.column("labels"), model.centres, model.weights
    return [*map(to_host, arrays), figures(model.summary)]


@pytest.fixture
def assert_unmoved(backend):
    """Checks a fit against some hostile ones: more of them where they are cheap."""

    def check(X, weights=None, **parameters):
        expected = outcome(plain_dataset(backend, X, weights), **parameters)
        for seed in range(1 if backend.name == "cuda" else 3):
            hostile = HostileDataset(backend, X, weights, seed)
            np.testing.assert_equal(outcome(hostile, **parameters), expected)

    return check


@pytest.mark.parametrize(("name", "rule"), PAIRINGS)
def test_lloyd(assert_unmoved, name, rule):
    X = samples.cloud(name, 40)
    assert_unmoved(X, divergence=name, centroid=rule, init=X[:3], tol=0, max_iter=4)


@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "spherical"])
@pytest.mark.parametrize("init", SEEDINGS)
def test_seeding_on_weighted_counts(assert_unmoved, init, name):
    X = samples.counts(50, 3).astype("float32")
    assert_unmoved(X, samples.whole_weights(50), k=4, divergence=name, init=init, max_iter=1)


@pytest.mark.parametrize("name", ["l1", "itakura_saito"])
@pytest.mark.parametrize("init", SEEDINGS[1:])
def test_seeding_on_continuous_rows(assert_unmoved, init, name):
    assert_unmoved(samples.cloud(name, 30, 2), divergence=name, init=init, max_iter=1)


@pytest.mark.parametrize("weights", [samples.whole_weights(30), samples.cloud("kl", 30)[:, 0]])
def test_weighted_medians_among_repeated_values(assert_unmoved, weights):
    X = samples.counts(30, 3) - 1
    assert_unmoved(X, weights, divergence="l1", init=np.eye(3), max_iter=2)


@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "l1"])
@pytest.mark.parametrize("policy", ["reseed_farthest", "reseed_random", "drop"])
def test_empty_clusters(assert_unmoved, policy, name):
    X, init = samples.counts(30, 2), np.array([[1, 2], [50, 50], [2, 1], [60, 60]])
    assert_unmoved(X, k=4, divergence=name, init=init, empty_cluster=policy, max_iter=2)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("init", SEEDINGS[1:])
def test_sparse_rows(assert_unmoved, init, name):
    X, weights = Csr.of(samples.words(30, 8, share=0.4)), samples.whole_weights(30)
    assert_unmoved(X, weights, divergence=name, init=init, max_iter=2)


@pytest.mark.parametrize("name", ["spherical", "kl", "l1"])
def test_blocks_of_mixed_layouts_and_types(backend, name):
    X = samples.words(30, 8, share=0.4)
    parts = Csr.of(X)[:9], X[9:15].astype("float32"), Csr.of(X.astype("float32"))[15:24], X[24:]
    starts = 0, 9, 15, 24
    blocks = [Block(backend, backend.put(p), None, at) for p, at in zip(parts, starts, strict=True)]
    parameters = {"divergence": name, "init": "k-means||", "max_iter": 2}
    mixed, plain = LocalDataset(blocks), plain_dataset(backend, X)
    np.testing.assert_equal(outcome(mixed, **parameters), outcome(plain, **parameters))
    label = int(np.bincount(to_host(plain.column("labels"))).argmax())
    subsets = [dataset.subset("labels", label) for dataset in (mixed, plain)]
    for subset in subsets:
        subset.dtype = X.dtype
    np.testing.assert_equal(*(outcome(subset, k=2, **parameters) for subset in subsets))


def test_restarts(assert_unmoved):
    assert_unmoved(samples.cloud(n=30), n_init=3, max_iter=2)


@pytest.mark.parametrize("convergence", ["relative", "movement", "cost"])
def test_stopping(assert_unmoved, convergence):
    assert_unmoved(samples.cloud(dtype="float32"), convergence=convergence, tol=0.05, init="random")


@pytest.mark.parametrize("transform", ["log1p", "epsilon_shift", "normalize"])
def test_transforms(assert_unmoved, transform):
    assert_unmoved(samples.counts(40), divergence="kl", input_transform=transform, max_iter=2)


@pytest.mark.parametrize("divergence", [Exponential(), Mahalanobis(MATRIX)], ids=lambda d: d.name)
def test_custom_divergences(assert_unmoved, divergence):
    assert_unmoved(samples.cloud(n=30), divergence=divergence, max_iter=2)


@pytest.mark.parametrize("name", NAMES)
def test_using_a_model(backend, name):
    X, weights = samples.cloud(name, 30), samples.whole_weights(30)
    model = fit(plain_dataset(backend, X), divergence=name, init=X[:3], max_iter=1)

    def uses(dataset):
        model.annotate(dataset, ("labels",))
        found = [dataset.column("labels"), model.cost(dataset), model.silhouette(dataset, 20, 0)]
        for m in (1, 2):
            model.nearest(dataset, m)
            found += [dataset.column("labels"), dataset.column("costs")]
        model.distances(dataset)
        return [to_host(part) for part in found], to_host(dataset.column("costs"))

    exact, distances = uses(HostileDataset(backend, X, weights, seed=3))
    expected, expected_distances = uses(plain_dataset(backend, X, weights))
    np.testing.assert_equal(exact, expected)
    np.testing.assert_allclose(distances, expected_distances, rtol=2e-9)


@pytest.mark.parametrize("init", SEEDINGS)
def test_ten_rows_in_ten_blocks(backend, init):
    X = samples.cloud(n=10)
    expected = outcome(plain_dataset(backend, X), init=init)
    scattered = plain_dataset(backend, X, cuts=range(1, 10))
    np.testing.assert_equal(outcome(scattered, init=init), expected)
    hostile = HostileDataset(backend, X, most_blocks=32)
    np.testing.assert_equal(outcome(hostile, init=init), expected)


def test_identical_rows_in_different_blocks_each_count(backend):
    X = np.array([[0.0]] * 7 + [[8.0]])
    model = fit(HostileDataset(backend, X, most_blocks=8), k=1)
    assert (to_host(model.centres).item(), model.summary.cluster_sizes.item()) == (1, 8)


def test_a_refusal_names_the_first_bad_row_of_the_whole_dataset(backend):
    X = samples.cloud("kl", 30)
    X[17, 2], X[25, 0] = -1, -2
    with pytest.raises(ValueError, match="row 17, column 2 is -1"):
        fit(plain_dataset(backend, X, cuts=[5, 16, 20]), divergence="kl")
    with pytest.raises(ValueError, match="row 17, column 2 is -1"):
        fit(HostileDataset(backend, X, seed=1), divergence="kl")


def test_the_hostile_dataset_does_every_kind_of_harm_in_one_fit(backend):
    hostile = HostileDataset(backend, samples.cloud(n=30))
    fit(hostile)
    assert set(hostile.mischief) == {"block", "one row", "retry", "cache", "slot"}
