"""What the seedings draw, and restarts."""

import itertools
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from gpukm.algorithms import batched_seeding
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.seeding import seed
from gpukm.arrays import to_host
from gpukm.backends.counter_rng import derive
from gpukm.backends.reference import ReferenceBackend
from gpukm.data import LocalDataset
from gpukm.divergences.geometry import Geometry
from gpukm.models.parameters import checked
from tests import family, references, samples
from tests.fits import blocks_of, fit
from tests.hostile import HostileDataset
from tests.references import NAMES

SEEDINGS = ["random", "k-means++", "k-means||"]


def seeds(X, k, method, weights=None, name="squared_euclidean", times=1, backend=None):
    """The first centres under each of `times` keys."""
    dataset = LocalDataset(blocks_of(backend or ReferenceBackend(), X, weights))
    with np.errstate(all="ignore"):
        problem = Problem.from_input(dataset, Geometry(name))
        found = [seed(problem, k, method, 2, derive(i), lambda: 0) for i in range(times)]
        return [to_host(each.centres) for each in found]


def assert_drawn_from(draws, chances):
    seen = Counter(draws)
    assert set(seen) <= set(chances)
    expected = len(draws) * np.array(list(chances.values()))
    observed, rare = np.array([seen[outcome] for outcome in chances]), expected < 5
    if rare.any():
        observed, expected = (np.r_[a[~rare], a[rare].sum()] for a in (observed, expected))
    assert stats.chisquare(observed, expected).pvalue > 1e-3


@pytest.mark.parametrize("name", ["squared_euclidean", "itakura_saito"])
def test_k_means_plus_plus_keeps_the_best_of_two_draws_by_weight_times_divergence(name):
    X, weights = np.array([[1.0], [2.5], [5.0], [11.0]]), np.array([8.0, 3.0, 2.0, 1.0])
    D, chances = references.costs(name, X, X), Counter()
    for first, a, b in itertools.product(range(4), repeat=3):
        odds = weights * D[:, first] / (weights @ D[:, first])
        second = min(a, b, key=lambda trial: weights @ np.minimum(D[:, first], D[:, trial]))
        chances[X[first, 0], X[second, 0]] += weights[first] / weights.sum() * odds[a] * odds[b]
    draws = seeds(X, 2, "k-means++", weights, name, times=1200)
    assert_drawn_from([tuple(pair[:, 0]) for pair in draws], +chances)


def test_random_draws_distinct_rows_in_proportion_to_weight():
    weights = np.array([1.0, 2.0, 0.0, 3.0, 4.0])
    chances = {
        (a, b): weights[a] / 10 * weights[b] / (10 - weights[a])
        for a, b in itertools.permutations([0, 1, 3, 4], 2)
    }
    draws = seeds(np.arange(5.0)[:, None], 2, "random", weights, times=1000)
    assert_drawn_from([tuple(pair[:, 0]) for pair in draws], chances)


@pytest.mark.parametrize("method", SEEDINGS)
def test_as_many_seeds_as_rows_takes_each_row(backend, method):
    X = np.arange(9.0)[:, None]
    (centres,) = seeds(X, 9, method, backend=backend)
    np.testing.assert_array_equal(np.sort(centres, axis=0), X)


def test_k_means_parallel_draws_more_candidates_than_seeds_and_weighs_them():
    """A seed that is the weighted mean of several rows cannot have come from a single draw."""
    X, weights = np.array([[0.0], [1.0], [100.0], [104.0]]), np.array([1.0, 3.0, 1.0, 1.0])
    for centres in seeds(X, 2, "k-means||", weights, times=10):
        assert sorted(centres[:, 0]) == [0.75, 102]


def test_k_means_parallel_makes_a_pass_for_each_round_and_not_for_each_seed():
    class Counting(LocalDataset):
        passes = 0

        def _run(self, *call):
            self.passes += 1
            return super()._run(*call)

    def passes(k, rounds):
        dataset = Counting(blocks_of(ReferenceBackend(), samples.cloud(n=500)))
        with np.errstate(all="ignore"):
            seed(Problem.from_input(dataset, Geometry()), k, "k-means||", rounds, 0, lambda: 0)
        return dataset.passes

    assert passes(30, 2) == passes(3, 2) == passes(3, 5) - 3


@pytest.mark.parametrize("method", SEEDINGS[1:])
def test_seeds_find_every_one_of_many_blobs(method):
    X, _ = samples.blobs(n=400, k=20)
    found = [len(set(centres.argmax(axis=1))) for centres in seeds(X, 20, method, times=10)]
    assert np.mean(found) > 19.8


def test_only_seeds_on_the_boundary_are_blended_with_the_mean(backend):
    X = np.array([[0.0, 4.0], [2.0, 2.0], [10.0, 6.0]])
    (centres,) = seeds(X, 3, "random", name="kl", backend=backend)
    assert sorted(centres.tolist()) == [[1, 4], [2, 2], [10, 6]]


@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "generalized_i", "l1"])
@pytest.mark.parametrize("init", ["auto", *SEEDINGS[1:]])
def test_two_pairs_with_a_row_of_zeros_are_found_for_every_seed(device, name, init):
    X = [[0.0, 0.0], [1.0, 1.0], [9.0, 8.0], [8.0, 9.0]]
    for number in range(2 if device == "cuda" else 25):
        model = fit(X, 2, device, divergence=name, init=init, max_iter=20, random_state=number)
        assert sorted(model.cluster_centers_.tolist()) == [[0.5, 0.5], [8.5, 8.5]]


@pytest.mark.parametrize("name", NAMES)
def test_a_default_fit_finds_plain_groups(device, name):
    X, groups = samples.blobs(name, k=4, dtype="float32")
    assert references.same_partition(fit(X, 4, device, divergence=name).labels_, groups)


def test_auto_records_its_choice_and_is_that_method():
    for n, k, method in ((100, 3, "k-means++"), (4000, 20, "k-means||")):
        X = samples.cloud(n=n)
        auto = fit(X, k, max_iter=1)
        named = fit(X, k, init=method, init_steps=auto.summary_.init_steps, max_iter=1)
        assert auto.summary_.init == method
        np.testing.assert_array_equal(auto.cluster_centers_, named.cluster_centers_)


def test_auto_finds_clusters_at_many_scales_where_two_rounds_cannot():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(24, 4)) * np.geomspace(30, 1e9, 24)[:, None]
    groups = np.arange(4800) % 24
    X = centres[groups] + rng.normal(size=(4800, 4))
    auto = fit(X, 24)
    assert auto.summary_.init_steps > 2
    assert references.same_partition(auto.labels_, groups)
    assert fit(X, 24, init="k-means||", max_iter=1).cost_ > 10 * auto.cost_


def test_more_restarts_never_cost_more():
    X = samples.cloud(n=100)
    costs = [fit(X, 8, init="random", n_init=n_init).cost_ for n_init in range(1, 8)]
    assert costs == sorted(costs, reverse=True)
    assert costs[-1] < costs[0]


def test_of_restarts_that_tie_the_first_is_kept(device):
    X, _ = samples.blobs(k=4)
    once, often = (fit(X, 4, device, n_init=n_init) for n_init in (1, 4))
    np.testing.assert_array_equal(often.cluster_centers_, once.cluster_centers_)


def test_in_many_dimensions_no_seed_is_left_with_only_its_own_row():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 400)) / np.sqrt(np.arange(1, 401))
    X[::20] *= 2
    assert fit(X, 30, max_iter=5).summary_.cluster_sizes.min() > 5


def test_seeds_in_batches_find_every_cluster_on_any_dataset(monkeypatch):
    monkeypatch.setattr(batched_seeding, "_SINGLY", 4)
    monkeypatch.setattr(batched_seeding, "_SEEDS_FOR_EACH_NEW", 2)
    X, groups = family.blobs(family.grid(10, 8), 5, 0.05)
    estimator = fit(X, 80, init="k-means++", max_iter=1)
    assert references.same_partition(estimator.labels_, groups)
    with np.errstate(all="ignore"):
        model = estimator._engine.fit(HostileDataset(ReferenceBackend(), X), checked(estimator))
    np.testing.assert_array_equal(model.centres, estimator.cluster_centers_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ["squared_euclidean", "kl"])
def test_batches_are_alike_on_every_back_end_and_stop_when_rows_run_out(device, name, monkeypatch):
    monkeypatch.setattr(batched_seeding, "_SINGLY", 2)
    monkeypatch.setattr(batched_seeding, "_SEEDS_FOR_EACH_NEW", 1)
    X, changes = np.repeat(samples.cloud(name, 12), 4, axis=0), {"divergence": name, "max_iter": 1}
    found, expected = (fit(X, 30, each, **changes) for each in (device, "numpy"))
    np.testing.assert_array_equal(found.labels_, expected.labels_)
    assert len(set(expected.labels_)) == 12
