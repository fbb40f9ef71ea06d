"""Tables, neighbours, swap gains and sparse products, on every back end against brute force."""

import numpy as np
import pytest
from scipy import sparse

from gpukm.algorithms import held
from gpukm.arrays import to_host
from gpukm.backends.curves import DECAY, LINE, ROOT, Curve
from gpukm.data import Block, Csr
from gpukm.divergences.geometry import Geometry
from tests import references, samples

CURVES = {LINE: lambda x: x, ROOT: np.sqrt, DECAY: lambda x: np.exp(-x)}


def rows_of(backend, X, name="squared_euclidean"):
    return Block(backend, backend.put(X)).rows(Geometry(name))


@pytest.mark.parametrize("name", ["squared_euclidean", "l1", "spherical", "kl"])
@pytest.mark.parametrize(("n", "d", "k"), [(1, 1, 1), (37, 3, 5), (150, 17, 18)])
def test_a_table_has_the_curve_of_every_cost(backend, name, n, d, k):
    X, others = samples.cloud(name, n, d), samples.cloud(name, k, d, seed=1)
    costs = references.costs(name, X, others).T.clip(0)
    for shape, dtype in (LINE, "float64"), (ROOT, "float32"), (DECAY, "float64"):
        rows, curve = (rows_of(backend, each, name) for each in (X, others)), Curve(shape, 0.7)
        table = to_host(held.table_of(backend, *rows, curve, dtype))
        assert table.dtype == dtype
        rtol = 1e-6 if dtype == "float32" else 1e-9
        np.testing.assert_allclose(table, CURVES[shape](0.7 * costs), rtol, rtol / 10)


def test_a_row_with_no_direction_is_at_one_from_everything(backend):
    X = samples.cloud(n=40)
    X[3] = 0
    rows, others = rows_of(backend, X, "spherical"), rows_of(backend, X[5:14], "spherical")
    assert (to_host(held.table_of(backend, rows, others, Curve(), "float64"))[:, 3] == 1).all()
    labels, costs = map(to_host, held.nearest_among(backend, rows, others, 2))
    assert (labels[3].tolist(), costs[3].tolist()) == ([0, 1], [1, 1])


HARD = {
    "plain": lambda rng: rng.normal(size=(140, 5)),
    "ties": lambda rng: rng.integers(3, size=(140, 3)).astype(float),
    "one point": lambda rng: np.ones((140, 2)),
    "tight and far": lambda rng: rng.normal(size=(140, 2)) + 1e7 * rng.integers(2, size=(140, 1)),
    "huge": lambda rng: rng.normal(size=(140, 2)) * 10.0 ** rng.integers(30, size=(140, 1)),
}


@pytest.mark.parametrize("name", ["squared_euclidean", "l1"])
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("m", [1, 6, 140])
def test_neighbours_are_exact_and_ties_go_to_the_first(backend, name, kind, m):
    X = HARD[kind](np.random.default_rng(0))
    rows = rows_of(backend, X[: 40 if m > 100 else None], name)
    labels, costs = map(to_host, backend.nearest(rows, backend.put(X), m))
    expected = Geometry(name).cost(X[: len(rows), None], X)
    np.testing.assert_array_equal(labels, expected.argsort(axis=1, kind="stable")[:, :m])
    np.testing.assert_array_equal(costs, np.sort(expected, axis=1)[:, :m])
    alone = backend.nearest(rows.part(slice(3, 4)), backend.put(X), m)
    np.testing.assert_equal([*map(to_host, alone)], [labels[3:4], costs[3:4]])


@pytest.mark.parametrize("name", ["spherical", "kl", "itakura_saito"])
def test_neighbours_among_several_tiles_of_rows(backend, name, monkeypatch):
    monkeypatch.setattr(held, "_DENSE_VALUES", 75)
    rows = rows_of(backend, X := samples.cloud(name, 54), name)
    labels, _ = held.nearest_among(backend, rows, rows, 7)
    np.testing.assert_array_equal(to_host(labels), references.costs(name, X, X).argsort()[:, :7])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("n", "k"), [(9, 2), (150, 35)])
def test_a_swap_gain_is_the_fall_in_cost(backend, dtype, n, k):
    rng = np.random.default_rng(0)
    table, weights, candidates = rng.random((n, n)).astype(dtype), rng.random(n), np.arange(k, n, 7)
    labels, (nearest, second) = table[:k].argmin(axis=0), np.sort(table[:k], axis=0)[:2]
    arrays = table, candidates, labels.astype("int32"), nearest, second, weights
    gains = to_host(backend.swap_gains(*map(backend.put, arrays), k))
    losses = np.bincount(labels, weights * (second.astype(float) - nearest), k)
    for slot, j in np.ndindex(gains.shape):
        after = table[np.append(np.delete(np.arange(k), j), candidates[slot])].min(axis=0)
        assert gains[slot, j] - losses[j] == pytest.approx(
            weights @ (nearest.astype(float) - after)
        )


@pytest.mark.parametrize("width", [1, 16, 37, 300])
def test_a_product_is_added(backend, width):
    rng = np.random.default_rng(0)
    matrix = rng.random((12, 20)) * (rng.random((12, 20)) < 0.2)
    dense, before = np.asfortranarray(rng.random((20, width))), rng.random((9, width))
    own, out = sparse.csr_array(matrix), backend.put(before.copy())
    rows = backend.put(Csr(own.indptr, own.indices, own.data, 20))[3:]
    backend.add_product(out, rows, backend.put(dense), -2.0)
    np.testing.assert_allclose(to_host(out), before - 2 * matrix[3:] @ dense)
