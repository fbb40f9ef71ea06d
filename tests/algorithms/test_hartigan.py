"""Hartigan's rule, against the cost of every single move worked out in full."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.special import xlogy
from sklearn.metrics import adjusted_rand_score

from gpukm.algorithms import hartigan
from gpukm.algorithms.problem import Problem
from gpukm.arrays import to_host
from gpukm.backends.entropy import EntropyTable
from gpukm.backends.rows import Rows
from gpukm.data import Csr
from gpukm.divergences.geometry import Geometry
from tests import samples
from tests.algorithms.test_hostile import assert_unmoved  # noqa: F401
from tests.fits import assert_identical, fit, plain_dataset

TEXT = {"divergence": "kl", "input_transform": "normalize"}


def cost_of(X, weights, labels):
    means = {j: np.average(X[labels == j], 0, weights[labels == j]) for j in set(labels)}
    C = np.array([means[j] for j in labels])
    return weights @ (xlogy(X, X) - xlogy(X, C) - X + C).sum(axis=1)


@pytest.mark.parametrize("k", [1, 3, 9, 40])
def test_the_gains_are_the_formula(backend, k):
    rng, X = np.random.default_rng(k), samples.words(30) * np.logspace(-9, 9, 24)
    weights, own, index = rng.random(30), rng.integers(k, size=30), np.arange(29, -1, -2)
    sums, put = np.eye(k)[own].T @ (X * weights[:, None]), backend.put
    rows, table = Rows(put(Csr.of(X)), put(weights)), EntropyTable.of(put(sums), put(np.ones(k)))
    gains, masses = backend.entropy_gains(rows, put(index), put(own[index].astype("i4")), table)
    x = (X * weights[:, None])[index, None]
    without = np.maximum(sums - x * np.eye(k)[own[index], :, None], 0)
    expected = (xlogy(without + x, without + x) - xlogy(without, without)).sum(axis=2)
    scale = ((x > 0) * (abs(xlogy(sums, sums)) + abs(xlogy(x, x)))).sum(axis=2)
    assert (abs(to_host(gains) - expected) <= 1e-12 * scale).all()
    np.testing.assert_allclose(to_host(masses), x.sum(axis=(1, 2)))


@pytest.mark.parametrize(("k", "transform"), [(2, "normalize"), (9, None), (19, "log1p")])
def test_each_row_goes_where_the_cost_is_least(backend, k, transform):
    rng, X = np.random.default_rng(k), samples.words(24, 301, share=0.4)[1:]
    weights, own = 0.5 + rng.random(23), rng.integers(k, size=23).astype("int32")
    problem = Problem.from_input(
        plain_dataset(backend, Csr.of(X), weights), Geometry("kl", transform=transform)
    )
    rows, coarse = (
        problem.dataset.blocks[0].rows(problem.geometry),
        replace(problem.number_format, limbs=1),
    )
    X, labels = to_host(rows.points()), backend.put(own)
    totals = backend.accumulate(rows, coarse, backend.xp.zeros((k, 1, 302), "int64"), labels)
    table = backend.entropy_table(coarse, totals)
    assert xlogy(X, X).sum(axis=1) @ weights - table.gain == pytest.approx(cost_of(X, weights, own))
    best = to_host(backend.best_clusters(rows, backend.xp.arange(23), labels, table))
    for row in range(0, 23, 3):
        costs = [cost_of(X, weights, np.where(np.arange(23) == row, j, own)) for j in range(k)]
        assert costs[best[row]] == pytest.approx(min(costs), 1e-9)


@pytest.mark.parametrize("transform", ["normalize", None])
def test_no_single_move_lowers_the_cost(transform, monkeypatch):
    monkeypatch.setattr(hartigan, "_SETTLED", 0)
    X, weights = samples.topics(45, 120)[0], 1 + samples.whole_weights(45)
    model = fit(X, 3, weights=weights, divergence="kl", input_transform=transform)
    X = X / X.sum(axis=1, keepdims=True) if transform else X
    assert model.cost_ == pytest.approx(cost_of(X, weights, model.labels_))
    for row, j in np.ndindex(45, 3):
        moved = np.where(np.arange(45) == row, j, model.labels_)
        assert cost_of(X, weights, moved) > model.cost_ * (1 - 1e-9)


def test_it_finds_the_topics_where_lloyd_freezes():
    X, topics = samples.topics(300, 1200, length=40)
    refined, plain = fit(X, 3, **TEXT), fit(X, 3, refine=False, **TEXT)
    assert (refined.summary_.refined, plain.summary_.refined) == (True, False)
    assert adjusted_rand_score(topics, refined.labels_) > 0.95
    assert refined.cost_ < 0.99 * plain.cost_
    np.testing.assert_array_equal(refined.predict(X), refined.labels_)


def test_every_device_and_layout_gives_one_result(device):
    X, weights = samples.topics(45, 120)[0], samples.whole_weights(45)
    expected = fit(X, 3, "numpy", weights, max_iter=3, **TEXT)
    for rows in X, sparse.csr_array(X.astype("int64")):
        found = fit(rows, 3, device, weights, max_iter=3, **TEXT)
        np.testing.assert_array_equal(found.labels_, expected.labels_)
        np.testing.assert_array_equal(found.cluster_centers_, expected.cluster_centers_)


def test_on_the_hostile_dataset(assert_unmoved):  # noqa: F811
    assert_unmoved(Csr.of(samples.topics(30, 90)[0]), max_iter=2, **TEXT)


def test_a_batch_that_raises_the_cost_is_taken_back(monkeypatch):
    seen, best = [], hartigan._best_clusters

    def sabotaged(block, rows, index, own, table):
        seen.append(-table.gain)
        return 0 * own if len(seen) == 5 else best(block, rows, index, own, table)

    def noted(*fields):
        batches.append(batch := make(*fields))
        return batch

    batches, make = [], hartigan.Batch
    monkeypatch.setattr(hartigan, "Batch", noted)
    monkeypatch.setattr(hartigan, "_best_clusters", sabotaged)
    X, topics = samples.topics(300)
    assert adjusted_rand_score(topics, fit(X, 3, **TEXT).labels_) > 0.95
    assert [number for number, batch in enumerate(batches) if batch.undo] == [5]
    assert [batch.count for batch in batches[5:7]] == [3, 6]
    assert (np.diff(seen) < 1e-9).all()


@pytest.mark.parametrize(
    "change",
    [{"init": "k-means++"}, {"centroid": "dual"}, {"divergence": "spherical"}, {"refine": False}],
)
def test_auto_is_off_unless_all_its_conditions_hold(change):
    assert not fit(samples.topics(20)[0], 2, **TEXT | change).summary_.refined
    dense = samples.counts() + 1
    assert_identical(fit(dense, 2, **TEXT), fit(dense, 2, refine=False, **TEXT))
