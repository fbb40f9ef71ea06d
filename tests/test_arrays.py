"""Helpers that must give NumPy's results on every device."""

import numpy as np
import pytest

from gpukm import arrays
from gpukm.arrays import to_host
from gpukm.backends.ordering import least_by_label, smallest

SHAPES = (7,), (0, 3), (5, 1), (300, 9), (2, 3, 70), (3, 1500)


def wide_ranging(shape):
    rng = np.random.default_rng(len(shape))
    return rng.normal(size=shape) * 10.0 ** rng.integers(-8, 8, shape)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("order", "CF")
def test_terms_are_added_from_left_to_right(backend, shape, order):
    terms = np.asarray(wide_ranging(shape), order=order)
    found = arrays.ordered_sum(backend.xp.asarray(terms))
    np.testing.assert_array_equal(to_host(found), terms.cumsum(axis=-1)[..., -1], strict=True)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_reductions_along_rows(cuda, shape):
    table = abs(wide_ranging(shape))
    table.flat[4::1000] = np.nan
    for reduce in arrays.squared_lengths, arrays.row_sums, arrays.row_minima:
        np.testing.assert_allclose(reduce(cuda.asarray(table)).get(), reduce(table), 1e-13)


@pytest.mark.parametrize(("given", "wanted"), [("float32", "float64"), ("float64", "float32")])
def test_conversions_keep_subnormal_numbers(cuda, given, wanted):
    edges = [0.0, 2.0**-150, 3 * 2.0**-150, 2.0**-126 * (1 - 2.0**-25), 2.0**-126, 1e39, np.inf]
    sizes = np.append(edges, np.geomspace(1e-47, 1e-36, 200))
    with np.errstate(all="ignore"):
        values = np.stack([sizes, -sizes]).astype(given).T
        expected = values.astype(wanted)
    found = arrays.converted(cuda.asarray(values), wanted).get()
    assert found.tobytes() == expected.tobytes()


def test_the_least_of_each_label_has_all_its_digits(backend):
    values, labels = (
        backend.xp.asarray([0.3, 0.1, -1e-300, np.inf]),
        backend.xp.asarray([0, 0, 1, 3]),
    )
    assert least_by_label(values, labels, 4).tolist() == [0.1, -1e-300, np.inf, np.inf]


def test_nan_is_never_among_the_smallest(backend):
    values = backend.xp.asarray([-np.nan, 2.0, np.nan, 1.0])
    assert smallest(values, 2).tolist() == [3, 1]
