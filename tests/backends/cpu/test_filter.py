"""The 8-bit stage gives the labels of the direct formula, and steps aside where it cannot help."""

import numpy as np
import pytest

from gpukm.backends.cpu import cascade, int8_centres
from gpukm.backends.cpu.backend import NumbaBackend
from gpukm.backends.cpu.bounds import NO_MARGINS
from gpukm.backends.cpu.filter import filter_rows
from gpukm.backends.cpu.int8 import Axes, Int8Rows
from gpukm.backends.cpu.source import NO_ROWS, Source
from gpukm.backends.rows import Rows
from tests import samples
from tests.backends.cpu.test_int16 import nearest
from tests.backends.test_assignment import COSTS, DTYPES, Scene


def filtered(values, centres, trusting=False):
    """Labels, which of them are decided, and the re-checks for each row."""
    frame, source, n = Rows(values).frame(centres), Source.of(values), len(values)
    axes, labels, listed = Axes.of(frame), np.empty(n, np.int32), np.empty(n, np.intp)
    rows, packed = Int8Rows.of(source, n, axes), int8_centres.pack_centres(frame.form(centres))
    if trusting:
        rows.errors[:] = rows.lengths[:] = 0
    arguments = rows, source, axes, packed, NO_ROWS, labels, listed, NO_MARGINS
    left, rechecks = filter_rows(*arguments)
    return labels, ~np.isin(np.arange(n), listed[:left]), rechecks / n


@pytest.mark.parametrize(("d", "k"), [(1, 2), (17, 63), (64, 65), (130, 300), (5, 1500)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_nearly_all_rows_are_decided_by_a_few_rechecks(d, k, dtype):
    rng = np.random.default_rng(d)
    values = (rng.normal(size=(1001, d)) + 1e4).astype(dtype)
    centres = 0.5 * rng.normal(size=(k, d)) + 1e4
    labels, decided, rechecks = filtered(values, centres)
    np.testing.assert_array_equal(labels[decided], nearest(values, centres)[decided])
    assert decided.mean() > 0.99
    assert rechecks < 5


@pytest.mark.parametrize("d", [2, 3, 80])
@pytest.mark.parametrize("apart", [1, int8_centres.LANES])
def test_close_calls_fool_the_integers_but_not_their_bound(d, apart):
    rng = np.random.default_rng(d)
    centres = 4 * rng.normal(size=(4 * int8_centres.LANES, d))
    centres[: 4 * apart : apart] /= 8  # The rivals are in different lanes, or all in one.
    first = apart * rng.integers(3, size=20_000)
    share = 0.5 + rng.normal(size=(20_000, 1)) * 10.0 ** rng.uniform(-9, -1, (20_000, 1))
    values = (centres[first] * share + centres[first + apart] * (1 - share)).astype("float32")
    (labels, decided, _), expected = filtered(values, centres), nearest(values, centres)
    assert (filtered(values, centres, trusting=True)[0] != expected).sum() > 20
    np.testing.assert_array_equal(labels[decided], expected[decided])
    assert decided.mean() > 0.9


@pytest.mark.parametrize("d", [1, 16, 45, 1000])
@pytest.mark.parametrize("size", [1e-30, 1.0, 1e30])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_rounded_row_is_within_its_error(d, size, dtype):
    rng = np.random.default_rng(d)
    # Rows of a few whole numbers lose nothing to the codes, so that only the roundings are left.
    kinds = rng.normal(size=(300, d)), rng.integers(-1, 2, (300, d)) / 3
    values = ((np.concatenate(kinds) + 100) * size).astype(dtype)
    frame = Rows(values).frame(values[300:340] * np.float64(1 + 1e-9))
    rows, exact = Int8Rows.of(Source.of(values), 600, Axes.of(frame)), frame.rows(values)
    lost = exact - rows.codes[:, :d] * rows.steps.astype("float64")[:, None]
    assert (np.linalg.norm(lost, axis=1) <= rows.errors).all()
    assert (np.linalg.norm(exact, axis=1) <= rows.lengths).all()
    assert (rows.errors[:300] < 0.02 * rows.lengths[:300]).mean() > 0.99
    np.testing.assert_array_equal(rows.sums, rows.codes.sum(axis=1))


@pytest.mark.parametrize("kind", samples.AWKWARD)
@pytest.mark.parametrize(("name", "rule"), COSTS)
def test_labels_are_the_argmin_of_the_direct_cost(int8, name, rule, kind):
    for dtype in DTYPES:
        with np.errstate(all="ignore"):
            Scene(NumbaBackend(), name, rule, *samples.awkward(kind, name, dtype)).assert_assigned()


@pytest.mark.parametrize(("stretch", "kept"), [(1, True), (100, False)])
def test_it_is_given_up_where_one_column_drowns_the_rest(monkeypatch, stretch, kept):
    monkeypatch.setattr(cascade, "HAS_QUAD_PRODUCTS", True)
    values = np.random.default_rng(0).normal(size=(5000, 128))
    values[:, 0] = stretch * np.sign(values[:, 0])
    rows, centres = Rows(values), values[:512] * np.append(1, np.full(127, 0.5))
    np.testing.assert_array_equal(NumbaBackend().assign(rows, centres), nearest(values, centres))
    assert (cascade.first_stage(rows, 512) == 8) == kept


@pytest.mark.parametrize("name", ["squared_euclidean", "generalized_i"])
def test_a_recheck_that_overflows_float32_is_made_again(int8, name):
    rng = np.random.default_rng(0)
    if name == "generalized_i":  # One column's stretch is beyond float32.
        X = np.exp(rng.normal(size=(1000, 32)) / 2) * np.append(1e-43, np.full(31, 1e-33))
    else:  # So is a value less the shift.
        X = rng.normal(size=(1000, 32)) * 5e37
        X[:, 0] = rng.normal(-1e38, 1e37, 1000)
        X[256::2, 0] = 3e38
    with np.errstate(all="ignore"):
        X = X.astype("float32")
        Scene(NumbaBackend(), name, "mean", X, X[:256]).assert_assigned()
