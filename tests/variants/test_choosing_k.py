"""BisectingKMeans, XMeans and ISODATA."""

import numpy as np
import pytest
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

from gpukm import ISODATA, BisectingKMeans, XMeans
from gpukm.arrays import to_host
from gpukm.divergences.geometry import Geometry
from tests import references, samples
from tests.family import blobs, grid
from tests.fits import blocks_of


@pytest.mark.parametrize("kind", samples.AWKWARD)
@pytest.mark.parametrize("name", ["squared_euclidean", "spherical", "kl", "itakura_saito"])
def test_the_choice_between_two_centres_is_the_direct_formulas(backend, kind, name, monkeypatch):
    if backend.name == "numba":
        monkeypatch.setattr("gpukm.backends.cpu.backend._FEWEST_INT8_BYTES", 0)
    X, C = samples.awkward(kind, name, "float32", d=29)
    [block], geometry = blocks_of(backend, X), Geometry(name)
    rows, points = block.rows(geometry), geometry.points(backend.put(C))
    pairs = np.arange(len(X), dtype="int32") % 6 - 1
    first, second = (
        to_host(backend.paired(rows, points, backend.put(np.maximum(pairs, 0) + i))) for i in (0, 1)
    )
    for _ in range(2):  # The second time, from a copy in 8 bits.
        found = to_host(backend.nearer(rows, points, backend.put(pairs)))
        np.testing.assert_array_equal(found, (second < first) & (pairs >= 0))


@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "l1"])
def test_bisecting_predicts_by_its_tree(name):
    model = BisectingKMeans(9, divergence=name, random_state=0).fit(samples.cloud(name, 400))
    new, (nodes, children) = samples.cloud(name, 300, seed=1), model.tree_
    costs, expected = references.costs(name, new, nodes), []
    for row in costs:
        node = children[0]
        while node >= 0:
            node = children[node + (row[node + 1] < row[node])]
        expected.append(-1 - node)
    assert model.predict(new).tolist() == expected != model.nearest(new)[0][:, 0].tolist()
    history = model.summary_.distortion_history
    assert (np.diff(history) < 0).all()
    assert history[-1] == pytest.approx(model.cost_)


@pytest.mark.parametrize(
    ("strategy", "sizes"), [("biggest_cost", [5, 5, 40]), ("largest_cluster", [10, 20, 20])]
)
def test_the_strategy_chooses_what_is_split(strategy, sizes):
    X = np.repeat([0.0, 1, 1000, 1100], [20, 20, 5, 5])[:, None]
    model = BisectingKMeans(3, bisecting_strategy=strategy, random_state=0).fit(X)
    assert sorted(model.summary_.cluster_sizes) == sizes


def test_splits_go_one_at_a_time_by_cost_however_lopsided_the_tree():
    X = np.concatenate([[0.0, 1e-3], 1e6 + 10.0 ** np.arange(6)])[:, None]
    labels = BisectingKMeans(6, random_state=0).fit(X).labels_
    assert references.same_partition(labels, np.array([0, 0, 1, 1, 2, 3, 4, 5]))


@pytest.mark.parametrize("k", [5, 7, 11])
def test_rows_of_splits_that_went_unused_return_to_their_leaf(device, k):
    X = samples.cloud(n=200, d=2) ** 3
    model = BisectingKMeans(k, max_iter=3, random_state=0, device=device).fit(X)
    np.testing.assert_array_equal(model.labels_, model.predict(X))


def test_a_cluster_of_one_repeated_row_is_passed_over():
    X = np.concatenate([np.full(500, 0.1), [50, 51, 60]])[:, None]
    model = BisectingKMeans(4, bisecting_strategy="largest_cluster", random_state=0).fit(X)
    assert sorted(model.summary_.cluster_sizes) == [1, 1, 1, 500]
    with pytest.warns(ConvergenceWarning, match="Only 4 distinct clusters.*n_clusters=6"):
        assert BisectingKMeans(6).fit(X).n_clusters_ == 4


@pytest.mark.parametrize("least", [30, 0.3])
def test_a_small_cluster_is_not_divisible(least):
    X = np.repeat([0.0, 1, 1000, 1100], [40, 40, 10, 10])[:, None]
    model = BisectingKMeans(3, min_divisible_cluster_size=least, random_state=0).fit(X)
    assert sorted(model.summary_.cluster_sizes) == [20, 40, 40]


def test_splits_seeded_from_coresets_find_a_few_far_rows():
    X = np.concatenate([blobs(grid(3, 1, 40), 10_000)[0], [[0, 9000]] * 3])
    sizes = BisectingKMeans(4, random_state=0).fit(X).summary_.cluster_sizes
    assert sorted(sizes) == [3, 10_000, 10_000, 10_000]


def test_restarts_keep_the_best_split():
    X, _ = blobs([[0, 0], [0, 9], [10, 0], [10, 9]], 20, 0.1)
    costs = [
        [BisectingKMeans(2, n_init=n, random_state=s).fit(X).cost_ for s in range(8)]
        for n in (1, 20)
    ]
    assert max(costs[1]) == pytest.approx(min(costs[0]))
    assert max(costs[0]) > 1.1 * max(costs[1])


@pytest.mark.parametrize("criterion", ["bic", "aic"])
@pytest.mark.parametrize("centres", [grid(3, 1), grid(6, 4), 9 * np.eye(12)], ids=len)
def test_xmeans_finds_k(centres, criterion):
    model = XMeans(max_k=30, criterion=criterion, random_state=0).fit(blobs(centres, 100)[0])
    assert model.n_clusters_ == len(centres) == min(model.scores_, key=model.scores_.get)
    assert list(model.scores_) == list(range(2, 31))


def test_xmeans_under_kl_finds_poisson_populations():
    rates = np.array([[2, 9, 30], [9, 30, 2], [30, 2, 9], [60, 60, 60]]).repeat(150, axis=0)
    assert (
        XMeans(divergence="kl", random_state=0)
        .fit(np.random.default_rng(0).poisson(rates))
        .n_clusters_
        == 4
    )


@pytest.mark.parametrize("min_k", [1, 2])
@pytest.mark.parametrize("d", [1, 2, 20])
@pytest.mark.parametrize("rate", [None, 1, 8])
def test_one_population_gives_min_k(min_k, d, rate):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, d)) if rate is None else rng.poisson(rate, (1500, d))
    name = "squared_euclidean" if rate is None else "kl"
    found = XMeans(min_k=min_k, max_k=12, divergence=name, random_state=0).fit(X).n_clusters_
    assert found == min_k


def test_the_score_is_the_bic_of_the_gaussian_model():
    X, _ = blobs(grid(2, 2), 20)
    model = XMeans(min_k=4, max_k=4, random_state=0).fit(X)
    deviation = np.sqrt(model.inertia_ / (2 * 76))
    likelihood = stats.norm.logpdf(X, model.cluster_centers_[model.labels_], deviation).sum()
    assert model.scores_[4] == pytest.approx(12 * np.log(80) - 2 * (likelihood + 80 * np.log(0.25)))


@pytest.mark.parametrize("extra", ["constant", "copy", "sum", "faint"])
def test_a_column_that_adds_nothing_changes_nothing(extra):
    X, _ = blobs([[0, 0], [9, 0], [0, 9]], 200)
    columns = {"constant": np.ones(600), "copy": X[:, 0], "sum": X.sum(axis=1)}
    X = np.column_stack([X, columns.get(extra, 0.01 * samples.cloud(n=600, d=1, seed=1))])
    assert (
        XMeans(random_state=0).fit(X).n_clusters_ == ISODATA(random_state=0).fit(X).n_clusters_ == 3
    )


def test_one_long_blob_is_one_cluster():
    assert (
        XMeans(min_k=1, random_state=0).fit(samples.cloud(n=900) * [1, 0.3, 0.05]).n_clusters_ == 1
    )


def test_xmeans_says_when_its_range_is_wrong():
    with pytest.warns(ConvergenceWarning, match="Raise max_k"):
        XMeans(max_k=3, random_state=0).fit(blobs(4.0 ** np.arange(2, 8)[:, None], 30)[0])
    with pytest.raises(ValueError, match="min_k=5 is above max_k=3"):
        XMeans(min_k=5, max_k=3).fit(samples.cloud())


@pytest.mark.parametrize("guess", [1, 8, 30])
@pytest.mark.parametrize("centres", [grid(1, 1), grid(5, 3), grid(6, 6)], ids=len)
def test_isodata_finds_k_from_any_guess(guess, centres):
    assert ISODATA(guess, random_state=0).fit(blobs(centres, 80, 1.3)[0]).n_clusters_ == len(
        centres
    )


@pytest.mark.parametrize(
    "given",
    [
        {"max_std": 0.7},
        {"min_distance": 14.0},
        {"min_cluster_size": 150},
        {"max_std": 6.0, "min_distance": 9.0, "min_cluster_size": 20, "max_merges": 1},
    ],
)
def test_isodata_obeys_the_thresholds_that_are_given(given):
    X = blobs(grid(3, 3), 60)[0] + 1e4
    model = ISODATA(20, random_state=0, **given).fit(X)
    clusters, C = [X[model.labels_ == j] for j in range(model.n_clusters_)], model.cluster_centers_
    gaps = np.linalg.norm(C[:, None] - C, axis=2)[np.triu_indices(len(C), 1)]
    assert max(rows.std(axis=0).max() for rows in clusters) <= given.get("max_std", np.inf)
    assert gaps.min() >= given.get("min_distance", 0)
    assert min(map(len, clusters)) >= given.get("min_cluster_size", 1)


def test_isodata_warns_of_thresholds_that_cannot_both_hold():
    with pytest.warns(ConvergenceWarning, match="No clustering was found that meets max_std=2"):
        model = ISODATA(2, max_std=2, min_distance=50, random_state=0).fit(blobs(grid(2, 1), 30)[0])
    assert not model.summary_.converged
