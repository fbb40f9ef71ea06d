"""What must not change a result, and what the transforms and the weights mean."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests import references, samples
from tests.fits import assert_identical, fit
from tests.references import NAMES, PAIRINGS

SEEDINGS = ["random", "k-means++", "k-means||"]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("name", "rule"), PAIRINGS)
@given(data=st.data())
def test_any_small_fit_is_valid_and_repeats_itself(name, rule, data):
    values = st.sampled_from([0, 0.25, 1]) | st.floats(2.0**-20, 1, width=32)
    dtype = data.draw(st.sampled_from(["float32", "float64"]))
    shapes = st.tuples(st.integers(1, 12), st.integers(1, 3))
    X = data.draw(arrays(dtype, shapes, elements=values).filter(np.any))
    k, init = data.draw(st.integers(1, min(4, len(X)))), data.draw(st.sampled_from(SEEDINGS))
    model, again = (fit(X, k, divergence=name, centroid=rule, init=init, max_iter=5) for _ in "12")
    assert_identical(model, again)
    problem = name, X, model.cluster_centers_, rule, references.floor_of(X)
    references.assert_nearest(model.labels_, *problem)
    expected = np.maximum(references.costs(*problem), 0).min(axis=1).sum()
    assert model.cost_ == pytest.approx(expected, rel=1e-9, abs=1e-13)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("init", SEEDINGS)
@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)], indirect=True
)
def test_one_seed_gives_one_clustering_on_every_back_end(device, name, init):
    X = samples.cloud(name, 120, 5, dtype="float64" if init == "random" else "float32")
    ours, expected = (
        fit(X, 5, d, divergence=name, init=init, max_iter=4) for d in (device, "numpy")
    )
    np.testing.assert_array_equal(ours.labels_, expected.labels_)
    rounding = 4 * np.finfo(X.dtype).eps
    np.testing.assert_allclose(ours.cluster_centers_, expected.cluster_centers_, rounding, 1e-15)
    assert ours.n_iter_ == expected.n_iter_
    assert ours.cost_ == pytest.approx(expected.cost_, rel=1e-12)


@pytest.mark.parametrize(
    ("name", "rule"), [*((name, "mean") for name in NAMES[:2] + NAMES[-2:]), ("kl", "dual")]
)
@pytest.mark.parametrize("init", SEEDINGS[1:])
def test_the_number_of_threads_changes_no_bit(numba, monkeypatch, name, rule, init):
    X, weights = samples.cloud(name, 60_000, 24, dtype="float32"), samples.whole_weights(60_000)

    def fit_on(threads):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        return fit(X, 6, "cpu", weights, divergence=name, centroid=rule, init=init, max_iter=3)

    assert_identical(fit_on("1"), fit_on("2"))


@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "l1", "spherical"])
def test_the_memory_limit_changes_no_bit(device, name):
    X = samples.cloud(name, 1500, 12, dtype="float32")
    tight, free = (
        fit(X, 4, device, divergence=name, max_iter=2, memory_limit=limit)
        for limit in ("1.25MB", None)
    )
    assert_identical(tight, free)


@pytest.mark.parametrize("name", ["squared_euclidean", "itakura_saito", "l1", "spherical"])
def test_the_order_of_the_rows_changes_no_bit_of_a_centre(device, name):
    X = samples.cloud(name)
    forward, backward = (fit(rows, X[:3], device, divergence=name) for rows in (X, X[::-1]))
    np.testing.assert_array_equal(forward.cluster_centers_, backward.cluster_centers_)
    assert forward.cost_ == backward.cost_


@pytest.mark.parametrize(("name", "rule"), [p for p in PAIRINGS if p[0] != "logistic"])
def test_units_do_not_matter(device, name, rule):
    X = samples.cloud("kl", 50) * (samples.counts(50, 3) > 0)
    options = {"divergence": name, "centroid": rule, "max_iter": 3 if device == "cuda" else 30}
    plain, scaled = (fit(rows, 3, device, **options) for rows in (X, 1e-12 * X))
    np.testing.assert_array_equal(scaled.labels_, plain.labels_)
    assert scaled.n_iter_ == plain.n_iter_
    expected = plain.cluster_centers_ * (1 if name == "spherical" else 1e-12)
    np.testing.assert_allclose(scaled.cluster_centers_, expected, rtol=1e-9)


def test_a_zero_stands_for_smoothing_times_the_smallest_training_value(device):
    model = fit([[0.0, 4.0], [0.0, 8.0]], 1, device, divergence="kl", smoothing=1e-3)
    np.testing.assert_array_equal(model.cluster_centers_, [[0, 6]])
    expected = [[x * np.log(x / 4e-3) - x] for x in (1.0, 0.5)]
    np.testing.assert_allclose(model.transform([[1.0, 6.0], [0.5, 6.0]]), expected)


def test_logistic_takes_float32_zeros_and_ones(device):
    X = np.repeat(np.eye(2, dtype="float32"), 5, axis=0)
    model = fit(X, 2, device, divergence="logistic")
    assert model.cost_ == 0
    np.testing.assert_allclose(np.sort(model.transform(X[:1])), [[0, 2 * np.log(1e10)]], rtol=1e-6)


@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "l1", "spherical"])
@pytest.mark.parametrize("transform", ["log1p", "epsilon_shift", "normalize"])
def test_a_transform_is_as_if_done_beforehand_in_fit_and_afterwards(device, name, transform):
    X, new = (samples.cloud("kl", 40, seed=s) * (samples.counts(40, 3, s) > 0) for s in (0, 1))
    options = {"divergence": name, "smoothing": 0.01, "max_iter": 3}
    model = fit(X, 3, device, input_transform=transform, **options)
    prepared, new_prepared = (references.transformed(rows, transform, 0.01) for rows in (X, new))
    expected = fit(prepared, 3, **options)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-14)
    np.testing.assert_array_equal(model.predict(new), expected.predict(new_prepared))
    np.testing.assert_allclose(model.transform(new), expected.transform(new_prepared), atol=1e-9)
    assert model.score(new) == pytest.approx(expected.score(new_prepared))
    silhouette = expected.summary_.silhouette(prepared)
    assert model.summary_.silhouette(X) == pytest.approx(silhouette)


@pytest.mark.parametrize("name", NAMES)
def test_from_given_centres_weights_act_as_repeated_rows(device, name):
    X, weights = samples.cloud(name, 40), samples.whole_weights(40)
    start, repeats = np.vstack([X[:3], X[:1]]), weights.astype(int)  # The last cluster is empty.
    weighted = fit(X, start, device, weights, divergence=name, tol=0.01)
    repeated = fit(np.repeat(X, repeats, axis=0), start, device, divergence=name, tol=0.01)
    np.testing.assert_array_equal(np.repeat(weighted.labels_, repeats), repeated.labels_)
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, atol=1e-14)
    assert weighted.n_iter_ == repeated.n_iter_
    assert weighted.cost_ == pytest.approx(repeated.cost_, rel=1e-12)


@pytest.mark.parametrize("name", ["squared_euclidean", "itakura_saito", "l1", "spherical"])
@pytest.mark.parametrize("init", SEEDINGS)
def test_rows_of_weight_zero_have_no_effect(device, name, init):
    X, options = samples.counts(30, 3), {"divergence": name, "init": init, "max_iter": 3}
    padded = np.vstack([X, [[1e20, 0, 1], [1e-20, 1e-20, 1e-20]]])
    ours = fit(padded, 3, device, np.r_[np.ones(30), 0, 0], **options)
    expected = fit(X, 3, device, **options)
    np.testing.assert_array_equal(ours.labels_[:30], expected.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, expected.cluster_centers_, rtol=1e-14)
    assert ours.cost_ == pytest.approx(expected.cost_, rel=1e-14)


def test_the_scale_of_the_weights_scales_only_the_cost(device):
    X, weights = samples.cloud(), samples.whole_weights(60)
    plain, tiny, huge = (fit(X, 3, device, weights * scale) for scale in (1, 1e-40, 1e40))
    for model, scale in ((tiny, 1e-40), (huge, 1e40)):
        np.testing.assert_array_equal(model.labels_, plain.labels_)
        assert model.cost_ / scale == pytest.approx(plain.cost_, rel=1e-12)


def test_spherical_ignores_lengths_and_a_zero_row_moves_no_centre(device):
    X = samples.cloud()
    stretched = np.vstack([X * np.logspace(-15, 15, 60)[:, None], np.zeros((2, 3))])
    ours, expected = (fit(rows, 3, device, divergence="cosine") for rows in (stretched, X))
    np.testing.assert_array_equal(ours.labels_, np.r_[expected.labels_, 0, 0])
    np.testing.assert_allclose(ours.cluster_centers_, expected.cluster_centers_, atol=1e-14)
    np.testing.assert_allclose(np.linalg.norm(ours.cluster_centers_, axis=1), 1)
    assert ours.cost_ == pytest.approx(expected.cost_ + 2)
    np.testing.assert_array_equal(ours.transform(stretched[-1:]), [[1, 1, 1]])


def test_opposite_rows_leave_a_spherical_centre_a_direction(device):
    model = fit([[1.0, 0.0], [-1.0, 0.0]], 1, device, divergence="spherical")
    assert np.linalg.norm(model.cluster_centers_) == 1
    assert model.cost_ == pytest.approx(2)


@pytest.mark.parametrize("name", NAMES)
def test_nearest_transform_predict_and_score_agree_with_the_formula(device, name):
    X, new = samples.cloud(name, 30), samples.cloud(name, 20, seed=1)
    model = fit(X, X[:5], device, divergence=name, max_iter=1)
    costs, euclidean = references.costs(name, new, model.cluster_centers_), name == NAMES[0]
    for m in (1, 3, 5):
        labels, found = model.nearest(new, m)
        np.testing.assert_array_equal(labels, costs.argsort()[:, :m])
        np.testing.assert_allclose(found, np.sort(costs)[:, :m], rtol=1e-11)
    np.testing.assert_array_equal(model.predict(new), costs.argmin(axis=1))
    np.testing.assert_allclose(model.transform(new), np.sqrt(2 * costs) if euclidean else costs)
    assert -model.score(new) == pytest.approx((1 + euclidean) * costs.min(axis=1).sum(), rel=1e-12)
    assert model.score(X) == -model.inertia_
