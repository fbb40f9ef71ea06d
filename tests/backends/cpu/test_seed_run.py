"""A run of seeds in one kernel chooses those that the reference does."""

import numpy as np
import pytest

from gpukm.backends.cpu import backend as numba_backend
from tests import samples
from tests.backends.seeds import assert_same_seeds


@pytest.fixture
def cpu():
    with np.errstate(all="ignore"):
        yield numba_backend.NumbaBackend()


@pytest.fixture
def runs(monkeypatch):
    """The number of seeds that each run has chosen."""
    made, choose = [], numba_backend.choose_seeds

    def noted(*arguments):
        made.append(choose(*arguments))
        return made[-1]

    monkeypatch.setattr(numba_backend, "choose_seeds", noted)
    return made


@pytest.mark.parametrize("name", ["squared_euclidean", "l1", "spherical"])
@pytest.mark.parametrize("method", ["k-means++", "k-means||"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_run_chooses_the_same_seeds(cpu, runs, name, method, dtype):
    X = samples.cloud(name, 301, 19).astype(dtype)
    X[::50] = 0
    assert_same_seeds(cpu, X, 9, samples.whole_weights(301), method, name=name)
    assert runs == [8]


def test_ties_and_heavy_rows_are_settled_alike_over_several_runs(cpu, runs):
    X = np.indices((11, 11), dtype="float32").reshape(2, -1).T
    assert_same_seeds(cpu, X, 80, np.where(np.arange(121) % 7, 1.0, 300.0))
    assert runs == [64, 15]


def test_a_run_stops_when_the_rows_run_out(cpu, runs):
    X = np.repeat(samples.cloud(n=5), 3, axis=0)
    assert_same_seeds(cpu, X, 9, (np.arange(15) > 2) * 1.0)
    assert runs[0] == 3


def test_large_jobs_are_screened(cpu, runs, monkeypatch):
    monkeypatch.setattr(numba_backend, "_FEW_TERMS_A_SEED", 100)
    assert_same_seeds(cpu, samples.cloud(n=150), 7)
    assert not runs
