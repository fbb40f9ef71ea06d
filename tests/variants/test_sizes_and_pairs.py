"""BalancedKMeans and ConstrainedKMeans, against exact solvers."""

import itertools

import numpy as np
import pytest
from scipy import optimize, sparse

from gpukm import BalancedKMeans, ConstrainedKMeans
from gpukm.algorithms import balanced, colouring
from tests import references, samples
from tests.family import blobs, grid
from tests.fits import assert_identical, fit


def least_cost(costs, low, high, penalty):
    """By linear programming, with a variable for each cell, shortfall and excess."""
    n, k = costs.shape
    once = sparse.hstack(
        [sparse.kron(sparse.eye(n), np.ones((1, k))), sparse.csr_array((n, 2 * k))]
    )
    sizes = sparse.hstack(
        [sparse.kron(np.ones((1, n)), sparse.eye(k)), sparse.eye(k), -sparse.eye(k)]
    )
    limits = [optimize.LinearConstraint(once, 1, 1), optimize.LinearConstraint(sizes, low, high)]
    return optimize.milp(np.append(costs, [penalty] * 2 * k), constraints=limits).fun


@pytest.mark.parametrize("fetched", [2048, 24])
@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "l1"])
@pytest.mark.parametrize(
    ("low", "high", "penalty"),
    [
        (None, None, None),
        (50, None, None),
        (None, 70, None),
        (55, 66, None),
        (None, None, 0.2),
        (58, 64, 0.05),
    ],
)
def test_each_assignment_is_the_optimum(monkeypatch, fetched, name, low, high, penalty):
    monkeypatch.setattr(balanced, "_NEAR_ROWS", fetched)
    X, weights = samples.cloud(name, 303, seed=fetched), samples.whole_weights(303)
    X[:120] = X[:120] * 0.1 + 2
    soft = {"balance_mode": "soft", "balance_penalty": penalty} if penalty else {}
    options = {"min_cluster_size": low, "max_cluster_size": high, "max_iter": 4, "random_state": 0}
    model = BalancedKMeans(5, divergence=name, **options, **soft).fit(X, sample_weight=weights)
    low, high = (60, 61) if low is high is None else (low or 0, high or 303)
    sizes = np.bincount(model.labels_, minlength=5)
    beyond = abs(sizes - sizes.clip(low, high)).sum()
    assert penalty or not beyond
    costs = references.costs(name, X, model.cluster_centers_) * weights[:, None]
    best = least_cost(costs, low, high, penalty or 1e6)
    assert model.cost_ + (penalty or 0) * beyond == pytest.approx(best, rel=1e-7)
    assert (np.diff(model.summary_.distortion_history) < 1e-7).all()


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize("distinct", [1, 3, 40])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_sizes_are_exact_among_many_duplicates(numba, scale, distinct):
    X = np.repeat(samples.cloud(n=distinct, d=2), 24_000 // distinct, axis=0) * scale
    labels = BalancedKMeans(7, max_iter=3, random_state=0).fit(X).labels_
    assert {*np.bincount(labels)} == {3428, 3429}


def test_far_clusters_do_not_blur_near_ones():
    X, groups = blobs([[0, 0], [0, 9], [1e9, 0], [1e9, 9]], 25)
    assert references.same_partition(BalancedKMeans(4, init=X[:4], tol=0).fit(X).labels_, groups)


def test_sampled_rounds_on_every_back_end(device, monkeypatch):
    monkeypatch.setattr(balanced, "_NEAR_ROWS", 24)
    X = samples.cloud(n=300) ** 3
    models = (
        BalancedKMeans(3, init=X[:3], max_iter=2, device=d, random_state=0)
        for d in (device, "numpy")
    )
    np.testing.assert_array_equal(*(model.fit(X).labels_ for model in models))


def test_predict_is_free_of_the_sizes():
    X = np.repeat([0.0, 10.0], [90, 10])[:, None]
    model = BalancedKMeans(2, min_cluster_size=30, random_state=0).fit(X)
    assert sorted(np.bincount(model.labels_)) == [30, 70]
    assert model.predict([[0.0]]) == abs(model.cluster_centers_).argmin()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"min_cluster_size": 16}, "4 clusters × min_cluster_size 16 = 64 rows, but X has 60"),
        ({"max_cluster_size": 14}, "4 clusters × max_cluster_size 14 = 56 rows, but X has 60"),
        ({"min_cluster_size": 9, "max_cluster_size": 8}, "9 is above max_cluster_size=8"),
        ({"balance_penalty": 1}, "has no effect with balance_mode='hard'"),
    ],
)
def test_sizes_that_cannot_be_met(options, words):
    with pytest.raises(ValueError, match=words):
        BalancedKMeans(4, **options).fit(samples.cloud())


def broken(labels, must_link, cannot_link):
    count = sum(labels[a] != labels[b] for a, b in must_link)
    return count + sum(labels[a] == labels[b] for a, b in cannot_link)


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_hard_constraints_hold_or_are_truly_impossible(seed):
    rng, k = np.random.default_rng(seed), 2 + seed % 2
    X, pairs = (
        samples.cloud(n=7, seed=seed),
        rng.permutation(list(itertools.combinations(range(7), 2))),
    )
    given = {"must_link": pairs[:1], "cannot_link": pairs[1 : 6 * k - 5]}
    allowed = [a for a in itertools.product(range(k), repeat=7) if not broken(a, **given)]
    model = ConstrainedKMeans(k, random_state=0)
    if not allowed:
        with pytest.raises(ValueError, match=r"are impossible.*rows \d"):
            model.fit(X, **given)
        return
    assert broken(model.fit(X, **given).labels_, **given) == model.n_violations_ == 0
    if k == 2:
        costs = references.costs("squared_euclidean", X, model.cluster_centers_)
        assert model.cost_ == pytest.approx(min(costs[range(7), a].sum() for a in allowed))


@pytest.mark.parametrize(
    ("n", "k", "count"), [(60_000, 8, 100_000), (3000, 3, 9000), (3000, 2, 9000)]
)
def test_many_constraints_hold_and_help(numba, n, k, count):
    X, groups = blobs(2 * np.eye(k), n // k)
    pairs = np.random.default_rng(0).integers(n, size=(count, 2))
    same = groups[pairs[:, 0]] == groups[pairs[:, 1]]
    given = {"must_link": pairs[same][::9], "cannot_link": pairs[~same]}
    model = ConstrainedKMeans(k, init=2 * np.eye(k), max_iter=4).fit(X, **given)
    assert broken(model.labels_, **given) == 0
    assert (model.labels_ == groups).mean() > (model.predict(X) == groups).mean()
    assert (np.diff(model.summary_.distortion_history) <= 0).all()


def test_a_search_that_gives_up_says_so(monkeypatch):
    monkeypatch.setattr(colouring, "_SEARCH_STEPS", 0)
    monkeypatch.setattr(colouring, "_MOST_ROUNDS", 1)
    pairs = [
        (a, b) for a, b in np.random.default_rng(0).integers(600, size=(2300, 2)) if (a - b) % 3
    ]
    with pytest.raises(ValueError, match=r"are unsolved.*among rows \d+, .*soft"):
        ConstrainedKMeans(3, device="numpy", random_state=0).fit(
            samples.cloud(n=600), cannot_link=pairs
        )


@pytest.mark.parametrize(("weight", "violations"), [(1.0, 2), (60.0, 1), (1e3, 0)])
def test_a_soft_pair_is_broken_when_that_is_cheaper(weight, violations):
    X = np.repeat([0.0, 10.0], 500)[:, None]  # Moving a row costs 50.
    model = ConstrainedKMeans(2, constraint_mode="soft", constraint_weight=weight, random_state=0)
    given = {"must_link": [(0, 999, 1.0)], "cannot_link": [(1, 2, 0.5)]}
    labels = model.fit(X, **given).labels_
    assert model.n_violations_ == broken(labels, [(0, 999)], [(1, 2)]) == violations


def test_with_no_pairs_it_is_the_plain_fit():
    X, _ = blobs(grid(2, 2), 20, 3)
    assert_identical(ConstrainedKMeans(4, random_state=0).fit(X, must_link=[]), fit(X, 4))


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"must_link": [(1, 2), (2, 3)], "cannot_link": [(1, 3)]}, "impossible: rows 1, 3 cannot"),
        ({"cannot_link": [(4, 4)]}, "impossible: rows 4, 4"),
        (
            {"cannot_link": itertools.combinations([5, 9, 11, 30], 2)},
            "impossible.* rows 5, 9, 11, 30",
        ),
        ({"must_link": [(1, 60)]}, "rows that X lacks: 60"),
        ({"must_link": [(1, -1)]}, "entry 0 is"),
        ({"must_link": [(1, 2.5)]}, "entry 0 is"),
        ({"must_link": [1, 2]}, "must list pairs"),
        ({"cannot_link": [("a", "b")]}, "must list pairs"),
    ],
)
def test_bad_pairs_are_named(given, words):
    with pytest.raises(ValueError, match=words):
        ConstrainedKMeans(3).fit(samples.cloud(), **given)


@pytest.mark.parametrize("mode", ["hard", "soft"])
def test_an_empty_cluster_is_given_a_whole_group(device, mode):
    chains = [(i, i + 1) for i in range(399) if i % 10 != 9]
    model = ConstrainedKMeans(8, constraint_mode=mode, random_state=0, device=device, max_iter=6)
    assert model.fit(samples.cloud(n=400, d=20), must_link=chains).summary_.cluster_sizes.all()
