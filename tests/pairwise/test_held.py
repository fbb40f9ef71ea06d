"""Tables among sparse rows, and their copies."""

import numpy as np
import pytest
from scipy import sparse

from gpukm.algorithms import held
from gpukm.arrays import to_host
from gpukm.backends.curves import Curve
from gpukm.data import Block, Csr
from gpukm.divergences.geometry import Geometry
from tests import references

COUNTS = np.random.default_rng(0).poisson(0.6, (14, 20)).astype("float64")


def spread_out(counts, width):
    """The same entries, among many empty columns."""
    own = sparse.csr_array(counts)
    return Csr(own.indptr, own.indices * (width // counts.shape[1]), own.data, width)


@pytest.mark.parametrize("name", ["squared_euclidean", "spherical", "l1", "kl", "itakura_saito"])
def test_unused_columns_are_never_made_dense(backend, name, monkeypatch):
    def small(matrix, dense=Csr.dense):
        assert matrix.width <= COUNTS.shape[1]
        return dense(matrix)

    rows, others = (
        Block(backend, backend.put(spread_out(part, 2**20))).rows(Geometry(name))
        for part in (COUNTS[:9], COUNTS[9:])
    )
    monkeypatch.setattr(Csr, "dense", small)
    expected = references.costs(name, COUNTS[:9], COUNTS[9:])
    table = held.table_of(backend, rows, others, Curve(), "float64")
    np.testing.assert_allclose(to_host(table).T, expected, rtol=1e-7)
    costs = held.nearest_among(backend, rows, others, 2)[1]
    np.testing.assert_allclose(to_host(costs), np.sort(expected)[:, :2], rtol=1e-7)


def test_a_stored_zero_does_not_tell_rows_apart(backend):
    matrix = Csr(np.array([0, 2, 3, 4]), np.array([0, 1, 1, 0]), np.array([0.0, 5, 5, 5]), 2)
    rows = held.Held(backend, Geometry(), backend.put(matrix), np.ones(3), np.arange(3))
    firsts, owners = held.distinct(rows)
    assert (owners.tolist(), firsts.weights.tolist()) == ([0, 0, 1], [2, 1])
