"""Seeding on a GPU chooses the seeds that the reference does."""

import numpy as np
import pytest

from gpukm.algorithms import batched_seeding
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.seeding import seed
from gpukm.arrays import to_host
from gpukm.backends.cuda import seed_run, seeding
from gpukm.backends.cuda.backend import CudaBackend
from gpukm.backends.cuda.card import open_card
from gpukm.backends.reference import ReferenceBackend
from gpukm.backends.rows import Rows
from gpukm.divergences.geometry import Geometry
from tests import samples
from tests.backends.seeds import assert_same_seeds, seeds
from tests.hostile import HostileDataset
from tests.references import NAMES


@pytest.fixture
def gpu(cuda):
    backend = CudaBackend(open_card(0), 2**26)
    with backend.activate(), np.errstate(all="ignore"):
        yield backend


@pytest.fixture
def runs(monkeypatch):
    """The number of seeds that each run on the device has chosen."""
    made, run = [], seed_run.SeedRun.run

    def noted(*arguments):
        made.append(run(*arguments))
        return made[-1]

    monkeypatch.setattr(seed_run.SeedRun, "run", noted)
    return made


@pytest.mark.parametrize("name", NAMES)
def test_a_run_chooses_the_same_seeds(gpu, runs, name):
    assert_same_seeds(gpu, samples.cloud(name, 301, 67), 6, samples.whole_weights(301), name=name)
    assert runs == [5]


@pytest.mark.parametrize(
    "geometry",
    [
        {"name": "logistic"},
        {"name": "generalized_i", "centroid": "dual"},
        {"name": "generalized_i", "transform": "log1p"},
        {"name": "kl", "transform": "normalize"},
    ],
)
@pytest.mark.parametrize("method", ["k-means++", "k-means||"])
def test_trials_on_the_boundary_are_blended(gpu, runs, geometry, method):
    X = np.random.default_rng(0).uniform(0.1, 0.9, (90, 3))
    X[::3, 0], X[1::3, 2] = 0, 1
    assert_same_seeds(gpu, X, 5, method=method, **geometry)
    assert runs == [4]


def test_ties_and_heavy_rows_are_settled_alike_over_several_queues(gpu, runs):
    X = np.indices((9, 9), dtype="int8").reshape(2, -1).T
    weights, calls = np.where(np.arange(81) % 7, 1.0, 300.0), []
    assert_same_seeds(gpu, X, 40, weights, on_seed=lambda: calls.append(1))
    assert runs == [39]
    assert len(calls) == 2 * 40


def test_a_run_stops_when_the_rows_run_out(gpu, runs):
    X = np.repeat(samples.cloud(n=5), 3, axis=0)
    assert_same_seeds(gpu, X, 9, (np.arange(15) > 2) * 1.0)
    assert runs[0] == 3


def test_a_run_can_be_interrupted(gpu, runs):
    def interrupt():
        if runs:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        seeds(gpu, samples.cloud(n=200), 200, on_seed=interrupt)
    assert runs == [64]


def test_a_run_that_is_repeated_or_declined_changes_nothing(gpu):
    X = samples.cloud(n=90)
    expected = seeds(ReferenceBackend(), X, 70)
    for most_blocks, key in (1, 0), (1, 1), (1, 2), (1, 3), (2, 0):
        dataset = HostileDataset(gpu, X, seed=key, most_blocks=most_blocks)
        problem = Problem.from_input(dataset, Geometry())
        found = seed(problem, 70, "k-means++", 2, 5, lambda: None).centres
        np.testing.assert_array_equal(to_host(found), expected)


def test_large_jobs_are_screened(gpu, runs, monkeypatch):
    monkeypatch.setattr(seeding, "_LARGEST_TABLE", 100)
    assert_same_seeds(gpu, samples.cloud(n=150), 7)
    assert not runs


@pytest.mark.parametrize("name", ["squared_euclidean", "spherical", "kl"])
def test_runs_and_batches_take_turns(gpu, runs, monkeypatch, name):
    monkeypatch.setattr(batched_seeding, "_SINGLY", 4)
    monkeypatch.setattr(batched_seeding, "_SEEDS_FOR_EACH_NEW", 1)
    X = samples.cloud(name, 150, 5)
    X[::4, 1] = 0
    assert_same_seeds(gpu, X, 40, samples.whole_weights(150), name=name)
    assert runs[0] == 3
    assert 3 < sum(runs) < 12


def test_rows_of_infinite_mass_arrive_in_order(gpu):
    rates = np.where(np.arange(900) % 2, np.inf, np.nan)
    index, times = gpu.race(Rows(gpu.xp.zeros((900, 1))), gpu.put(rates), 1, 0, 3)
    assert (index.tolist(), times.tolist()) == ([1, 3, 5], [0, 0, 0])


def test_each_gain_is_summed_on_its_own_scale(gpu):
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=700, dtype="int32")
    closest, costs = rng.random((2, 700)) * np.array([1e-200, 1, 1e200, 0])[labels]
    rows = Rows(gpu.xp.zeros((700, 1)))
    found = gpu.gains_by_label(rows, *map(gpu.put, (closest, costs, labels)), 5)
    expected = np.bincount(labels, np.maximum(closest - costs, 0), 5)
    np.testing.assert_allclose(to_host(found), expected, rtol=1e-13)
