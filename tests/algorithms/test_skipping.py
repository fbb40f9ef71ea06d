"""Slack never hides a change of label, and it does spare most of the work in a long fit."""

import numpy as np
import pytest
from scipy import sparse

from gpukm.algorithms.skipping import Skipping
from gpukm.arrays import to_host
from gpukm.backends import selection
from gpukm.backends.reference import ReferenceBackend
from gpukm.data import Block
from gpukm.divergences.geometry import Geometry
from gpukm.models.parameters import checked
from tests import references, samples
from tests.backends.test_assignment import COSTS
from tests.custom_divergences import MATRIX, Mahalanobis
from tests.family import blobs, grid
from tests.fits import assert_identical, fit
from tests.hostile import HostileDataset


def follow(backend, geometry, X, centres, steps):
    """Each step moves every centre part of the way to a row. Now and then one jumps."""
    rng, block = np.random.default_rng(0), Block(backend, backend.put(X))
    for number in range(steps):
        shares = 10.0 ** rng.uniform(-5, -1) * rng.random((len(centres), 1))
        shares[rng.integers(len(centres))] += 0.9 * (number % 7 == 6)
        centres = centres + shares * (X[rng.integers(len(X), size=len(centres))] - centres)
        rule = Skipping(geometry, backend.put(centres), number, True)
        expected = backend.assign(Block(backend, block.values).rows(geometry), rule.points)
        np.testing.assert_array_equal(to_host(rule.assign(block)), to_host(expected))


@pytest.mark.parametrize(("name", "rule"), COSTS)
def test_labels_follow_drifting_centres(backend, name, rule):
    X, steps = samples.cloud(name, 300 if backend.xp is np else 40), 30 if backend.xp is np else 4
    follow(backend, Geometry(name, centroid=rule), X, X[:7], steps)


@pytest.mark.parametrize("stage", ["numba", "int16", "int8"])
@pytest.mark.parametrize(("name", "rule"), COSTS)
def test_and_on_awkward_or_wide_rows(request, stage, name, rule):
    request.getfixturevalue(stage)
    backend, geometry = selection.numba_backend()(), Geometry(name, centroid=rule)
    with np.errstate(all="ignore"):
        for kind in samples.AWKWARD:
            X, C = samples.awkward(kind, name, "float32")
            follow(backend, geometry, X, C.astype(float), 4)
        X = samples.cloud(name, 500, 40)
        follow(backend, geometry, X, X[:150], 10)


def test_slack_is_nearly_the_gap_between_the_two_nearest_distances(backend):
    X, centres = samples.cloud(n=100), samples.cloud(n=6, seed=1)
    block, geometry = Block(backend, backend.put(X)), Geometry()
    Skipping(geometry, backend.put(centres), 0, True).assign(block)
    (frame, _), account = block.rows(geometry).cache._slots["slack"]
    distances = np.sort(np.sqrt(2 * references.costs("squared_euclidean", X, centres)))
    slack = to_host(account.last.slack) / float(frame.unit) ** 0.5
    lost = distances[:, 1] - distances[:, 0] - slack
    assert 0 < lost.min() <= lost.max() < 0.01


@pytest.mark.parametrize("name", references.NAMES)
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array, np.float16])
def test_a_fit_is_that_of_lloyd(numba, name, layout):
    X, weights = layout(samples.cloud(name, 400)), samples.whole_weights(400)
    expected, *others = (
        fit(X, 9, "cpu", weights, divergence=name, algorithm=algorithm, tol=0)
        for algorithm in ("lloyd", "accelerated", "elkan")
    )
    for found in others:
        assert_identical(found, expected)


def test_a_custom_divergence_on_every_back_end(device):
    X, changes = samples.cloud(), {"divergence": Mahalanobis(MATRIX), "max_iter": 5}
    fits = (fit(X, X[:4], device, algorithm=each, **changes) for each in ("lloyd", "accelerated"))
    assert_identical(*fits)


@pytest.mark.parametrize("seed", range(3))
def test_on_the_hostile_dataset(seed):
    X = samples.cloud(n=200)
    estimator, expected = (fit(X, 6, algorithm=each, tol=0) for each in ("accelerated", "lloyd"))
    dataset = HostileDataset(ReferenceBackend(), X, seed=seed)
    with np.errstate(all="ignore"):
        model = estimator._engine.fit(dataset, checked(estimator))
    np.testing.assert_array_equal(model.centres, expected.cluster_centers_)


@pytest.mark.parametrize(
    ("algorithm", "name", "most"),
    [
        ("accelerated", "squared_euclidean", 0.3),
        ("accelerated", "generalized_i", 0.9),
        ("auto", "squared_euclidean", 0.5),
        ("auto", "l1", 0.4),
    ],
)
def test_most_rows_are_skipped_in_a_long_fit(numba, monkeypatch, algorithm, name, most):
    X, scored = blobs(20 + grid(10, 10), 800, 2.5)[0], []
    cascade, start = selection.numba_backend()._cascade, np.random.default_rng(0).choice(X, 100)

    def counting(self, rows, centres, again):
        scored.append(len(rows if again is None or again.due is None else again.due))
        return cascade(self, rows, centres, again)

    monkeypatch.setattr(selection.numba_backend(), "_cascade", counting)
    model = fit(X, start, "cpu", divergence=name, algorithm=algorithm, tol=0)
    assert sum(scored) < most * len(X) * model.n_iter_
