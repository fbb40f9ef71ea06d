"""Whole fits on awkward rows, and at the ends of the range of numbers."""

from functools import partial

import numpy as np
import pytest

import gpukm
from tests import references, samples
from tests.fits import fit

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

NAMES = [name for name in references.NAMES if name != "generalized_i"]


@pytest.mark.parametrize("kind", samples.AWKWARD[1:])
@pytest.mark.parametrize("name", NAMES)
def test_a_seeded_fit_is_exact_and_the_same_on_every_back_end(device, name, kind):
    number = samples.AWKWARD.index(kind) + NAMES.index(name)
    X = np.vstack(samples.awkward(kind, name, "float32" if number % 3 else "float64", n=40))
    options = {
        "divergence": name,
        "init": "k-means||" if number % 2 else "k-means++",
        "max_iter": 2,
    }
    model = fit(X, 4, device, **options)
    problem = name, X, model.cluster_centers_, "mean", references.floor_of(X)
    references.assert_nearest(model.labels_, *problem)
    own = np.arange(len(X)), model.labels_
    cost, slack = references.costs(*problem)[own].sum(), references.rounding(*problem)[own].sum()
    assert abs(model.cost_ - cost) <= slack + 1e-14 * cost
    np.testing.assert_array_equal(model.labels_, fit(X, 4, **options).labels_)


@pytest.mark.parametrize("name", [name for name in NAMES if name != "logistic"])
@pytest.mark.parametrize(
    ("dtype", "exponent"),
    [("float32", 120), ("float32", -115), ("float64", 320), ("float64", -320)],
)
def test_a_power_of_two_changes_only_the_exponents(device, name, dtype, exponent):
    X = samples.cloud(name, 40, 6, dtype=dtype)
    plain = fit(X, 3, divergence=name, max_iter=3)
    scaled = fit(np.ldexp(X, exponent), 3, device, divergence=name, max_iter=3)
    np.testing.assert_array_equal(scaled.labels_, plain.labels_)
    expected = np.ldexp(plain.cluster_centers_, 0 if name == "spherical" else exponent)
    np.testing.assert_allclose(scaled.cluster_centers_, expected, rtol=4 * np.finfo(dtype).eps)
    power = {"squared_euclidean": 2, "kl": 1, "l1": 1}.get(name, 0)
    assert np.ldexp(scaled.cost_, -power * exponent) == pytest.approx(plain.cost_, rel=1e-9)


@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "itakura_saito", "l1"])
def test_a_quiet_cluster_keeps_its_digits_beside_a_loud_one(device, name):
    quiet = samples.cloud("kl", 20)
    X = np.vstack([1e-17 * quiet, np.full((5, 3), 1e17)])
    model = fit(X, X[[0, -1]], device, divergence=name, tol=0)
    expected = references.lloyd(name, X, X[[0, -1]])
    np.testing.assert_allclose(model.cluster_centers_, expected.centres, rtol=1e-15)
    np.testing.assert_allclose(model.summary_.distortion_history, expected.history, rtol=1e-9)


def test_itakura_saito_tells_loudness_apart_over_seventeen_orders_of_magnitude(device):
    groups = np.arange(90) % 9
    X = (np.exp(0.2 * samples.cloud(n=90, d=6)) * np.logspace(-17, 0, 9)[groups, None]).astype("f4")
    assert references.same_partition(fit(X, 9, device, divergence="itakura_saito").labels_, groups)


@pytest.mark.parametrize("name", NAMES)
def test_a_column_of_zeros_stays_zero_and_changes_no_label(device, name):
    X = samples.cloud(name, 40)
    padded, plain = (
        fit(rows, rows[:3], device, divergence=name, tol=0, max_iter=3)
        for rows in (np.insert(X, 1, 0, axis=1), X)
    )
    np.testing.assert_array_equal(padded.labels_, plain.labels_)
    assert not padded.cluster_centers_[:, 1].any()


@pytest.mark.parametrize("name", NAMES)
def test_new_rows_far_outside_the_training_range_get_their_nearest_centre(device, name):
    X = samples.cloud(name, 30, 6, dtype="float32")
    model = fit(X, X[:5], device, divergence=name, max_iter=1)
    exponents = np.linspace(-90, 0 if name == "logistic" else 90, 30)
    new = X.astype("float64") * 10 ** exponents[:, None]
    references.assert_nearest(model.predict(new), name, new, model.cluster_centers_)


@pytest.mark.parametrize("length", [1e-160, 1e-300])
def test_a_row_too_short_to_square_still_has_a_direction(device, length):
    model = fit(np.eye(2), np.eye(2), device, divergence="spherical")
    labels, costs = model.nearest(length * np.array([[3.0, 4.0], [4.0, 3.0]]))
    assert labels.ravel().tolist() == [1, 0]
    np.testing.assert_allclose(costs, 0.2)


@pytest.mark.parametrize(
    ("estimator", "scale"),
    [
        (partial(gpukm.GeneralizedKMeans, divergence="l1"), 3e38),
        (gpukm.KMedoids, 3e38),
        (partial(gpukm.KernelKMeans, kernel="polynomial"), 1e15),
        (partial(gpukm.TimeSeriesKMeans, kernel_type="softdtw"), 1e20),
    ],
)
def test_distances_beyond_float32_are_refused_with_a_remedy_that_works(device, estimator, scale):
    X = (np.random.default_rng(0).random((20, 16)) * scale).astype("float32")
    model = estimator(2, max_iter=1, device=device, random_state=0).fit(X)
    with pytest.raises(ValueError, match=r"too large for float32\. Pass X as float64"):
        model.transform(X)
    assert 4e38 < model.transform(X.astype("float64")).max() < np.inf
