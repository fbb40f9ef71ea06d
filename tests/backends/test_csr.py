"""The sparse matrix type, against dense indexing."""

import numpy as np
import pytest

from gpukm import records
from gpukm.arrays import to_host
from gpukm.backends.csr import Csr, compact, dense, stack
from tests import samples

X = samples.words(n=12, d=9)


@pytest.mark.parametrize(
    "rows",
    [
        slice(None),
        slice(3, 8),
        slice(8, 3),
        slice(-4, 99),
        slice(None, None, -3),
        np.array([7, 0, 7, -1]),
        np.array([], int),
        np.arange(12) % 3 == 0,
    ],
    ids=str,
)
def test_rows_are_taken_as_from_a_dense_matrix(backend, rows):
    matrix = backend.put(Csr.of(np.concatenate([X, X])))[12:]
    taken = matrix[rows if isinstance(rows, slice) else backend.xp.asarray(rows)]
    assert (len(taken), taken.shape, taken.dtype) == (len(X[rows]), X[rows].shape, X.dtype)
    assert taken.entries == np.count_nonzero(X[rows])
    assert taken.is_canonical()
    np.testing.assert_array_equal(to_host(taken.dense()), X[rows], strict=True)
    np.testing.assert_array_equal(to_host(taken.copy().dense()), X[rows])


def test_dense_and_sparse_parts_of_either_type_stack(backend):
    parts = Csr.of(X)[2:5], X[:0], X[5:].astype("float32"), Csr.of(X[:0]), Csr.of(X[:2])
    stacked = stack([backend.put(part) for part in parts])
    assert isinstance(stacked, Csr)
    np.testing.assert_array_equal(to_host(stacked.dense()), np.concatenate([X[2:], X[:2]]))


@pytest.mark.parametrize(("fill", "kind"), [(0.0, Csr), (1.0, np.ndarray)])
def test_only_rows_that_are_mostly_zero_are_compressed(fill, kind):
    wide = np.pad(X, ((0, 0), (0, 2000)), constant_values=fill)
    found = compact([wide[:3], wide[3:]])
    assert isinstance(found, kind)
    np.testing.assert_array_equal(dense(found), wide)


def test_it_crosses_as_bytes():
    np.testing.assert_array_equal(records.decode(records.encode(Csr.of(X)[2:])).dense(), X[2:])


def test_spans_hold_no_more_entries_than_asked_unless_one_row_does():
    counts, spans = np.count_nonzero(X, axis=1), list(Csr.of(X).spans(3))
    assert [row for span in spans for row in range(12)[span]] == list(range(12))
    assert all(counts[span].sum() <= 3 or len(counts[span]) == 1 for span in spans)


@pytest.mark.parametrize(
    ("indices", "expected"), [([0, 2, 1], True), ([2, 0, 1], False), ([1, 1, 2], False)]
)
def test_columns_must_rise_within_a_row_only(indices, expected):
    assert Csr(np.array([0, 2, 2, 3]), np.array(indices), np.ones(3), 3).is_canonical() is expected


@pytest.mark.parametrize(
    ("indptr", "indices", "words"),
    [
        ([0, 2, 1, 3], [0, 1, 2], "offsets"),
        ([0, 1, 2, 4], [0, 1, 2], "offsets"),
        ([0, 1, 2, 3], [0, 3, 2], "column 3"),
        ([0, 1, 2, 3], [0, -1, 2], "column -1"),
        ([0, 1, 2, 3], [0.0, 1.0, 2.0], "int32 or int64"),
    ],
)
def test_arrays_that_are_no_matrix_are_refused(indptr, indices, words):
    with pytest.raises(ValueError, match=words):
        Csr(np.array(indptr), np.array(indices), np.ones(3), 3).is_canonical()
