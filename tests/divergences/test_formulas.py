"""Each divergence's formulas, and the invariants that hold all over its domain."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gpukm import divergences
from gpukm.arrays import on_device
from tests import references, samples
from tests.references import LOGARITHMIC, NAMES

BREGMAN = ["squared_euclidean", *LOGARITHMIC]


def draw_points(data, name, *, boundary=True):
    """Three points of one width, over many orders of magnitude."""
    values = st.floats(1e-12, 1 - 1e-6) if name == "logistic" else st.floats(1e-12, 1e12)
    if name not in LOGARITHMIC:
        values |= st.floats(-1e12, -1e-12)
    if boundary:
        values |= st.sampled_from([0.0, 1.0])
    return data.draw(arrays(float, (3, data.draw(st.integers(1, 6))), elements=values))


@pytest.mark.parametrize(
    ("name", "x", "y", "expected"),
    [
        ("squared_euclidean", [0, 3], [4, 0], 12.5),
        ("kl", [0.5, 0.5], [0.25, 0.75], 0.5 * math.log(4 / 3)),
        ("kl", [1, 0], [2, 3], 4 - math.log(2)),
        ("generalized_i", [1, 0], [2, 3], 4 - math.log(2)),
        ("itakura_saito", [2, 5], [1, 5], 1 - math.log(2)),
        ("logistic", [1, 0], [0.5, 0.75], math.log(8)),
        ("logistic", [0], [1], math.log(1e10)),
        ("l1", [0, 3], [4, 0], 7),
        ("spherical", [2, 0], [3, 4], 0.4),
        ("spherical", [1, 1], [-5, -5], 2),
        ("spherical", [0, 0], [3, 4], 1),
    ],
)
def test_worked_examples(name, x, y, expected):
    assert divergences.get(name).divergence(x, y) == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize("name", NAMES)
@given(data=st.data())
def test_the_divergence_is_its_formula_and_never_negative(name, data):
    X = draw_points(data, name)
    found = divergences.get(name).pairwise(X, X[:2])
    assert (found >= 0).all()
    expected = np.maximum(references.costs(name, X, X[:2]), 0)
    assert (abs(found - expected) <= references.rounding(name, X, X[:2])).all()


@pytest.mark.parametrize("name", NAMES)
@given(data=st.data())
def test_a_point_is_at_zero_from_itself(name, data):
    X = draw_points(data, name)
    directionless = (name == "spherical") & ~X.any(axis=1)
    np.testing.assert_array_equal(divergences.get(name).divergence(X, X), directionless)


@pytest.mark.parametrize("name", [*BREGMAN, "spherical"])
@given(data=st.data())
def test_inv_grad_undoes_grad(name, data):
    X, divergence = draw_points(data, name, boundary=False), divergences.get(name)
    expected = references.unit(X) if name == "spherical" else X
    np.testing.assert_allclose(divergence.inv_grad(divergence.grad(X)), expected, rtol=1e-13)


@pytest.mark.parametrize("name", BREGMAN)
@given(data=st.data())
def test_the_divergence_is_the_gap_between_the_generator_and_its_tangent(name, data):
    (x, y, _), divergence = draw_points(data, name, boundary=False), divergences.get(name)
    terms = [divergence.generator(x), -divergence.generator(y), *(divergence.grad(y) * (y - x))]
    noise = 1e-13 * (sum(map(abs, terms)) + abs(x).sum() + abs(y).sum() + 30 * len(x))
    assert divergence.divergence(x, y) == pytest.approx(math.fsum(terms), abs=noise)


@pytest.mark.parametrize("name", [*BREGMAN, "l1"])
def test_grad_is_the_slope_of_the_generator(name):
    divergence, X = divergences.get(name), samples.cloud(name, 10, 4)[:, None]
    steps = 1e-6 * np.eye(4)
    slopes = (divergence.generator(X + steps) - divergence.generator(X - steps)) / 2e-6
    np.testing.assert_allclose(divergence.grad(X[:, 0]), slopes, rtol=1e-6, atol=1e-8)


def test_kl_and_generalized_i_have_their_own_generators():
    assert divergences.get("kl").generator([math.e]) == pytest.approx(math.e)
    assert divergences.get("generalized_i").generator([math.e]) == pytest.approx(0)


@pytest.mark.parametrize("name", NAMES)
def test_the_methods_work_where_their_arrays_are(cuda, name):
    divergence, X = divergences.get(name), samples.awkward("zeros", name, "float32", n=12)[0]
    for method in (divergence.generator, divergence.grad, lambda X: divergence.pairwise(X, X[:3])):
        found = method(cuda.asarray(X))
        assert on_device(found)
        np.testing.assert_allclose(found.get(), method(X), rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        *((name, -0.5, r"-0\.5, but .* needs values >= 0") for name in LOGARITHMIC),
        ("logistic", 1.5, r"1\.5, but .* <= 1\. Scale the data"),
        ("l1", np.nan, "NaN. Drop such rows"),
        ("spherical", -np.inf, "-inf. Drop such rows"),
    ],
)
def test_validate_names_the_first_value_outside_the_domain(name, value, words):
    X = np.tile([0.0, 0.5, 1.0], (4, 1))
    divergences.get(name).validate(X)
    X[2, 1] = X[3, 0] = value
    with pytest.raises(ValueError, match=f"row 2, column 1 is {words}"):
        divergences.get(name).validate(X)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("squaredEuclidean", "squared_euclidean"),
        ("itakuraSaito", "itakura_saito"),
        ("generalizedI", "generalized_i"),
        ("cosine", "spherical"),
        ("manhattan", "l1"),
    ],
)
def test_other_spellings(spelling, name):
    assert divergences.get(spelling).name == name


def test_an_unknown_name_is_refused_with_the_known_ones():
    with pytest.raises(ValueError, match="Unknown divergence 'euclid'") as refusal:
        divergences.get("euclid")
    assert all(name in str(refusal.value) for name in NAMES)
