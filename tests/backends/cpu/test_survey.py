"""The quick survey of plain rows finds what the reference does."""

import numpy as np
import pytest

from gpukm.backends.cpu.backend import NumbaBackend
from gpukm.backends.cpu.survey import rows_a_period
from gpukm.backends.reference import ReferenceBackend
from gpukm.backends.rows import Rows


@pytest.mark.parametrize("d", [1, 3, 16, 29, 100, 768, 4096])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("spare", [0, 5])
def test_every_column_has_its_own_extent(d, spare, dtype):
    rng = np.random.default_rng(d)
    X = rng.normal(np.arange(d), 1, (2**20 // d // 64 * 64 + spare, d)).astype(dtype)
    for value in 0.0, np.nan, -np.inf, 1e-42:
        X[rng.integers(len(X)), rng.integers(d)] = value
    X[-1, -1] = -77
    assert rows_a_period(Rows(X))
    found, expected = (each.survey(Rows(X)) for each in (NumbaBackend(), ReferenceBackend()))
    np.testing.assert_equal([found.low, found.high], [expected.low, expected.high])
    clean = ~np.isnan(X).any(axis=0)
    np.testing.assert_array_equal(found.tiny[clean], expected.tiny[clean])


def test_weights_with_gaps_are_read_by_their_strides():
    X, weights = np.arange(1.0, 41)[:, None], np.ones((40, 2))
    weights[:7, 0] = 0
    assert NumbaBackend().survey(Rows(X, weights[:, 0])).tiny == [8]
