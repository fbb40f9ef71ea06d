"""Surveys, fixed-point sums and medians, against exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

from gpukm.arrays import to_host
from gpukm.backends.fixed_point import UNIT_WEIGHTS, Extent, FixedPoint
from gpukm.backends.ordering import HIGHEST_KEY, LOWEST_KEY, from_keys, smallest, to_keys
from gpukm.backends.rows import Rows
from gpukm.divergences.geometry import EUCLIDEAN, MANHATTAN, Geometry
from tests import references, samples
from tests.fits import blocks_of

K = 4


def labels_for(n, seed=0):
    return np.random.default_rng(seed).integers(0, K - 1, n, dtype="int32")  # The last is empty.


def rows_of(backend, X, weights=None, geometry=EUCLIDEAN):
    return blocks_of(backend, X, weights)[0].rows(geometry)


def format_for(backend, rows):
    weights = UNIT_WEIGHTS
    if rows.weights is not None:
        weights = backend.survey(Rows(rows.weights[:, None]))
    return FixedPoint.covering(backend.survey(rows), weights, len(rows), 8, backend.xp)


def totals_of(backend, rows, number_format, labels):
    zeros = backend.xp.zeros((K, number_format.limbs, rows.width + 1), dtype="int64")
    return backend.accumulate(rows, number_format, zeros, backend.xp.asarray(labels))


def as_fraction(number_format, digits, column):
    radix, factor = Fraction(number_format.radix), Fraction(2) ** int(number_format.shifts[column])
    return sum(digit / radix**limb for limb, digit in enumerate(digits.tolist())) / factor


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_survey_finds_each_columns_range(backend, dtype):
    X, _ = samples.awkward("zeros", "l1", dtype, n=131, d=19)
    X[:, 4], X[5] = 0, 1e-30
    weights = np.where(np.arange(131) == 5, 0.0, 2.0)
    extent = backend.survey(rows_of(backend, X, weights))
    np.testing.assert_array_equal([extent.low, extent.high], [X.min(axis=0), X.max(axis=0)])
    sizes = np.where(X == 0, np.inf, abs(X))[weights > 0]
    np.testing.assert_array_equal(extent.tiny, sizes.min(axis=0))


@pytest.mark.parametrize("row", [0, 33, 69])
def test_a_survey_shows_nan_and_infinity_wherever_they_are(backend, row):
    X = samples.cloud(n=70, d=19, dtype="float32")
    X[row, [0, 9, 18]] = np.nan, -np.inf, np.nan
    extent = backend.survey(rows_of(backend, X))
    assert np.flatnonzero(extent.high == np.inf).tolist() == [0, 18]
    assert np.flatnonzero(extent.low == -np.inf).tolist() == [9]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "kind", ["plain", "far_from_the_origin", "uneven_columns", "huge_rows", "tiny", "zeros"]
)
def test_totals_are_exact(backend, kind, weighted):
    X, _ = samples.awkward(kind, "l1", "float32" if weighted else "float64")
    labels, rng = labels_for(len(X)), np.random.default_rng(0)
    weights = 10 ** rng.uniform(-12, 6, len(X)) * (rng.random(len(X)) < 0.8) if weighted else None
    rows = rows_of(backend, X, weights)
    number_format = format_for(backend, rows)
    totals = to_host(totals_of(backend, rows, number_format, labels))
    terms = np.column_stack([X, np.ones(len(X))]) * (weights[:, None] if weighted else 1)
    for cluster, column in np.ndindex(K, terms.shape[1]):
        expected = references.exact_sum(terms[labels == cluster, column])
        assert as_fraction(number_format, totals[cluster, :, column], column) == expected


@pytest.mark.parametrize("layout", samples.LAYOUTS)
def test_totals_depend_on_neither_order_nor_blocks_nor_strides(backend, layout):
    X, _ = samples.awkward("seventeen_orders", "l1", "float64", n=150, d=19)
    labels, order = labels_for(150), np.random.default_rng(1).permutation(150)
    number_format = format_for(backend, rows_of(backend, X))
    whole = totals_of(backend, rows_of(backend, X), number_format, labels)
    parts = [
        totals_of(
            backend, Rows(samples.LAYOUTS[layout](backend.xp, X[i])), number_format, labels[i]
        )
        for i in np.split(order, [1, 80])
    ]
    np.testing.assert_array_equal(sum(map(to_host, parts)), to_host(whole))


@pytest.mark.parametrize(
    "geometry",
    [
        EUCLIDEAN,
        Geometry("spherical"),
        Geometry("kl", transform="log1p"),
        Geometry("kl", transform="normalize"),
        *(Geometry(name, centroid="dual") for name in references.LOGARITHMIC),
    ],
    ids=lambda geometry: f"{geometry.name}-{geometry.centroid}-{geometry.transform}",
)
def test_moving_rows_leaves_the_totals_of_a_fresh_sum(backend, geometry):
    X, weights = samples.cloud(geometry.name, 90, 5, dtype="float32"), samples.whole_weights(90)
    rows, before, after = rows_of(backend, X, weights, geometry), labels_for(90), labels_for(90, 1)
    after[after == 0] = K - 1
    number_format = format_for(backend, rows)
    start = totals_of(backend, rows, number_format, before)
    kept = to_host(start).copy()
    moved = backend.accumulate(
        rows, number_format, start, *map(backend.xp.asarray, (after, before))
    )
    fresh = totals_of(backend, rows, number_format, after)
    np.testing.assert_array_equal(to_host(moved), to_host(fresh))
    np.testing.assert_array_equal(to_host(start), kept)
    assert not to_host(moved)[0].any()

    found = geometry.points(geometry.unlift(number_format.averages(moved)[1][1:2]))
    points, mine = references.transformed(X, geometry.transform), after == 1
    expected = references.centre(geometry.name, points[mine], weights[mine], geometry.centroid)
    np.testing.assert_allclose(to_host(found)[0], expected, rtol=1e-12)


@pytest.mark.parametrize("rows", [1, 2**21, 2**31 + 1, 2**40])
def test_no_number_of_rows_overflows_a_total(rows):
    largest = np.array([np.nextafter(4, 0)])
    extent = Extent(-largest, largest, largest * 1e-9)
    number_format = FixedPoint.covering(extent, extent, rows, 8)
    values = np.random.default_rng(0).uniform(-1, 1, (200, 1)) * largest
    digits = number_format.digits(np.vstack([values, largest]), np.repeat(largest, 201))
    assert int(abs(digits).max()) * rows < 2**63


def test_keys_sort_as_their_values_do():
    values = np.array([-1e300, -1.0, -5e-324, 0.0, 5e-324, 1.0, np.nextafter(1, 2), 1e300])
    keys = to_keys(values).tolist()
    assert keys == sorted(set(keys))
    np.testing.assert_array_equal(from_keys(to_keys(values)), values)
    assert to_keys(np.array([-0.0])).tolist() == [keys[3]]


@pytest.mark.parametrize(("n", "count"), [(5, 9), (300, 7), (1000, 400)])
def test_the_smallest_values_come_in_order_and_ties_go_to_the_earlier(backend, n, count):
    values = samples.counts(n, 1)[:, 0]
    found = to_host(smallest(backend.xp.asarray(values), count))
    assert found.tolist() == sorted(range(n), key=values.__getitem__)[:count]


@pytest.mark.parametrize("kind", ["plain", "exact_ties", "huge_rows", "zeros"])
def test_median_bounds_contain_both_middle_values(backend, kind):
    X, _ = samples.awkward(kind, "l1", "float32", n=200, d=19)
    weights, labels, put = samples.whole_weights(200), labels_for(200), backend.xp.asarray
    rows = rows_of(backend, X, weights, MANHATTAN)
    low, high = map(to_host, backend.median_bounds(rows, put(labels), put(np.full(K, 2.0**50))))
    for j in range(K - 1):
        column = np.sort(np.repeat(X, (weights * (labels == j)).astype(int), axis=0), axis=0)
        middles = to_keys(column[[(len(column) - 1) // 2, len(column) // 2]].astype(float))
        assert ((low[:, j] <= middles) & (middles <= high[:, j])).all()


def test_a_split_counts_the_votes_between_two_keys(backend):
    X, weights, labels = samples.counts(80) - 1, samples.whole_weights(80), labels_for(80)
    start = samples.counts(K, seed=1) - 2
    pivot, factors = start + samples.counts(K, seed=2), np.array([1.0, 8.0, 2.0**50, 1.0])
    arguments = map(backend.xp.asarray, (labels, factors, to_keys(start), to_keys(pivot)))
    found = backend.split(rows_of(backend, X, weights, MANHATTAN), *arguments)
    votes, last, following = map(to_host, found)
    for cell in np.ndindex(start.shape):
        values, voters = X[:, cell[1]], (labels == cell[0]) & (weights > 0)
        inside = voters & (start[cell] <= values) & (values <= pivot[cell])
        beyond = voters & (values > pivot[cell])
        assert votes[cell] == weights[inside].sum() * factors[cell[0]]
        assert last[cell] == to_keys(values[inside]).max(initial=LOWEST_KEY)
        assert following[cell] == to_keys(values[beyond]).min(initial=HIGHEST_KEY)
