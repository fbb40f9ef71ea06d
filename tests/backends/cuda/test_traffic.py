"""What seeding, and one iteration of each estimator, ask of a GPU that has the rows already."""

import contextlib
import importlib
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest

import gpukm
from gpukm import estimators
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.progress import Progress
from gpukm.algorithms.seeding import seed
from gpukm.backends.cuda.backend import CudaBackend
from gpukm.backends.cuda.card import open_card
from gpukm.data import Block, LocalDataset
from gpukm.divergences.geometry import EUCLIDEAN
from tests import emulator
from tests.emulator import array, creation, routines

pytestmark = [
    pytest.mark.skipif(not emulator.available(), reason="the emulator needs g++"),
    pytest.mark.filterwarnings("ignore:The best score is at max_k"),
]

ROWS = 2000


class Traffic(NamedTuple):
    launches: float
    """Of gpukm's own kernels."""
    operations: float
    """Calls of CuPy's arithmetic and reductions, which launch a kernel or two each."""
    waits: float
    bytes: float
    """To and from the host."""


# The stage whose steps are iterations, the estimator's parameters, and the most for each step.
BUDGETS = {
    "BalancedKMeans": ("iterating", {}, Traffic(10, 650, 60, 15000)),
    "BisectingKMeans": ("splitting", {"n_clusters": 4, "max_iter": 2}, Traffic(16, 200, 22, 500)),
    "ConstrainedKMeans": ("iterating", {}, Traffic(11, 70, 5, 200)),
    "CoresetKMeans": (
        "iterating",
        {"coreset_size": 40, "refinement_iterations": 4},
        Traffic(13, 32, 1, 100),
    ),
    "GeneralizedKMeans": ("iterating", {}, Traffic(11, 32, 0.5, 100)),
    "ISODATA": (
        "splitting and merging",
        {"max_std": 0.28, "min_distance": 0.01, "max_iter": 2},
        Traffic(44, 45, 16, 4000),
    ),
    "InformationBottleneck": ("moving rows", {"n_init": 1}, Traffic(6, 160, 14, 150)),
    # Swaps are ranked on the host, so they copy vectors as long as the rows that are held.
    "KMedoids": ("swapping", {"sample_size": 120}, Traffic(3, 5, 3, 8000)),
    "KernelKMeans": ("iterating", {"init": "random"}, Traffic(2, 48, 8, 250)),
    "MiniBatchKMeans": ("iterating", {"batch_size": ROWS // 2}, Traffic(26, 85, 12, 150)),
    "MultiViewKMeans": ("iterating", {"views": [[0, 2, 4], [1, 3, 5]]}, Traffic(8, 110, 2, 1000)),
    "RobustKMeans": ("iterating", {}, Traffic(12, 65, 16, 4000)),
    "SoftKMeans": ("softening", {}, Traffic(3, 85, 4, 100)),
    "SpectralClustering": ("iterating", {"n_init": 1}, Traffic(7, 32, 0.5, 100)),
    "StreamingKMeans": ("iterating", {}, Traffic(11, 32, 0.5, 100)),
    "TimeSeriesKMeans": (
        "iterating",
        {"max_iter": 2, "max_iter_barycenter": 1, "refine": False},
        Traffic(9, 50, 14, 1400),
    ),
    "XMeans": ("growing", {"max_k": 3, "max_iter": 2}, Traffic(56, 160, 30, 1300)),
}


class Meter:
    """Notes each step of a fit's stages but the first, which also fills caches."""

    def __init__(self, machine):
        self.machine, self.operations, self.copies = machine, 0, []
        self.steps, self.longest_copy = defaultdict(list), Counter()

    def counts(self):
        machine = self.machine
        copied = machine.bytes_to_host + machine.bytes_to_device
        return np.array(
            [machine.launches.total(), self.operations, machine.synchronisations, copied]
        )

    @contextlib.contextmanager
    def stage(self, name, *_):
        marks = []
        yield lambda: marks.append((self.counts(), len(self.copies)))
        for (before, start), (after, stop) in pairwise(marks):
            self.steps[name].append(after - before)
            self.longest_copy[name] = max([self.longest_copy[name], *self.copies[start:stop]])

    def counting(self, function):
        def counted(*arguments, **keywords):
            self.operations += 1
            return function(*arguments, **keywords)

        return counted

    def sizing(self, copy):
        def sized(values, **keywords):
            self.copies.append(values.size)
            return copy(values, **keywords)

        return sized


@pytest.fixture
def meter(monkeypatch):
    with emulator.installed() as machine:
        meter = Meter(machine)
        monkeypatch.setattr(Progress, "stage", meter.stage)
        monkeypatch.setattr(routines, "_compute", meter.counting(routines._compute))
        for owner, copy in (array.ndarray, "get"), (array, "upload"), (creation, "upload"):
            monkeypatch.setattr(owner, copy, meter.sizing(getattr(owner, copy)))
        yield meter


@pytest.fixture
def small_samples(monkeypatch):
    """Samples and histograms of a fixed size are made small beside the rows, as in a real fit."""
    monkeypatch.setattr("gpukm.algorithms.balanced._NEAR_ROWS", 64)
    monkeypatch.setattr("gpukm.algorithms.quantiles._BIN_BITS", 7)
    monkeypatch.setattr("gpukm.algorithms.quantiles._FEW_ROWS", 128)


def test_every_estimator_has_a_budget():
    assert set(BUDGETS) == {name for name in estimators.__all__ if name[0].isupper()}


@pytest.mark.parametrize("name", BUDGETS)
def test_an_iteration_keeps_to_its_budget(meter, small_samples, name):
    stage, parameters, budget = BUDGETS[name]
    X = importlib.import_module("cupy").asarray(np.random.default_rng(0).random((ROWS, 6)))
    model = getattr(gpukm, name)(random_state=0)
    usual = {"n_clusters": 3, "max_iter": 7, "tol": 0.0}
    usual = {key: value for key, value in usual.items() if key in model.get_params()}
    pairs = {"must_link": [(0, 1)], "cannot_link": [(1, 2)]} if "Constrained" in name else {}
    model.set_params(**usual | parameters).fit(X, **pairs)

    assert meter.steps[stage]
    assert meter.longest_copy[stage] < ROWS / 4
    traffic = Traffic(*np.mean(meter.steps[stage], axis=0).tolist())
    assert all(used <= most for used, most in zip(traffic, budget, strict=True)), traffic


# The first is k-means||. The second is k-means++, and ends with some batches.
@pytest.mark.parametrize(
    ("n", "k", "budget"),
    [(3200, 32, Traffic(230, 10, 20, 15000)), (400, 288, Traffic(895, 8, 32, 26000))],
)
def test_the_default_seeding_keeps_to_its_budget(meter, n, k, budget):
    backend = CudaBackend(open_card(0), 2**26)
    block = Block(backend, backend.put(np.random.default_rng(0).random((n, 6))))
    problem = Problem.from_input(LocalDataset([block]), EUCLIDEAN)
    before = meter.counts()
    seed(problem, k, "auto", 2, 0, lambda: None)
    traffic = Traffic(*(meter.counts() - before).tolist())
    assert all(used <= most for used, most in zip(traffic, budget, strict=True)), traffic
