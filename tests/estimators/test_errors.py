"""A refusal says where the fault is, what it is, and what to do."""

import numpy as np
import pandas as pd
import pytest

from tests import samples
from tests.fits import assert_identical, fit


@pytest.mark.parametrize(
    ("parameters", "value", "words"),
    [
        ({}, np.nan, "NaN. Drop such rows"),
        ({"divergence": "spherical"}, np.inf, "inf. Drop such rows"),
        ({"divergence": "l1"}, -np.inf, "-inf. Drop such rows"),
        ({}, 1e200, r"1e\+200.*Rescale"),
        ({"divergence": "kl"}, -0.5, r"-0\.5, but divergence 'kl' needs values >= 0\. Shift"),
        ({"divergence": "itakura_saito", "centroid": "dual"}, -1e-300, "-1e-300, but"),
        ({"divergence": "logistic"}, 1.5, r"1\.5, but .* <= 1\. Scale"),
        ({"input_transform": "log1p"}, -1, r"-1\.0, but input_transform='log1p' needs values > -1"),
        ({"input_transform": "normalize"}, -2, r"-2\.0, but input_transform='normalize'"),
        ({"input_transform": "log1p", "divergence": "logistic"}, 5, r"5\.0, but after input_tr"),
    ],
)
def test_a_bad_value_in_the_last_row_is_named_by_every_method(device, parameters, value, words):
    X = samples.cloud("logistic", 300)
    model = fit(X[:9], X[:2], device, max_iter=1, **parameters)
    X[299, 1] = value
    uses = model.predict, model.transform, model.score, model.nearest, model.summary_.silhouette
    for method in (model.fit, *uses):
        with pytest.raises(ValueError, match=f"X at row 299, column 1 is {words}"):
            method(X)


@pytest.mark.parametrize(
    "X",
    [
        np.ma.masked_equal([[1, 2], [3, -9]], -9),
        pd.DataFrame({"a": [1, 3], "b": pd.array([2, None], dtype="Int64")}),
    ],
    ids=["masked", "nullable"],
)
def test_a_missing_value_is_refused_like_nan(X):
    with pytest.raises(ValueError, match=r"row 1, column (1 is|'b' is null or) NaN"):
        fit(X, 1)


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ([1, 1, -2], r"negative weight: sample_weight at row 2 is -2\.0"),
        ([1, np.nan, 1], "sample_weight at row 1 is NaN"),
        ([np.inf, 1, 1], "sample_weight at row 0 is inf"),
        ([0, 0, 0], "Every sample_weight is zero"),
        ([1, 1], r"shape \(2,\), but X has 3 rows"),
        ([[1], [1], [1]], r"shape \(3, 1\)"),
    ],
)
def test_bad_weights(device, weights, words):
    with pytest.raises(ValueError, match=words):
        fit(np.eye(3), 2, device, weights)


def test_score_checks_its_weights_too(device):
    with pytest.raises(ValueError, match="negative weight"):
        fit(np.eye(3), 2, device).score(np.eye(3), sample_weight=[1, -1, 1])


@pytest.mark.parametrize(
    ("X", "k", "parameters", "words"),
    [
        (np.eye(3), 5, {}, "3 rows, fewer than the 5 clusters"),
        (np.zeros((3, 2)), 1, {"divergence": "spherical"}, "Every row of X is zero"),
        (1e-170 * np.eye(3), 2, {}, "underflow. Rescale"),
        (np.eye(3), 2, {"init": np.eye(3)}, r"init has shape \(3, 3\).* need \(2, 3\)"),
        (np.eye(2), [[1, 1], [1, np.nan]], {}, "init at row 1, column 1 is NaN"),
        (np.eye(2), [[1, -1]], {"divergence": "kl"}, r"init at row 0, column 1 is -1\.0"),
        (np.eye(2), [[0, 0]], {"divergence": "spherical"}, "init has a row of zeros"),
    ],
)
def test_impossible_fits(device, X, k, parameters, words):
    with pytest.raises(ValueError, match=words):
        fit(X, k, device, **parameters)


@pytest.mark.parametrize(
    ("X", "words"),
    [
        (np.arange(4.0), r"reshape\(-1, 1\)"),
        (np.zeros((0, 2)), "0 sample"),
        (np.zeros((2, 2, 2)), "dim 3"),
        (np.eye(2) * 1j, "Complex"),
        ([["a", "b"]], "string"),
    ],
)
def test_what_is_no_matrix_of_numbers(X, words):
    with pytest.raises((TypeError, ValueError), match=words):
        fit(X, 1)


def test_new_rows_of_another_width():
    with pytest.raises(ValueError, match=r"2 features.* 3 features"):
        fit(np.eye(3), 2).predict(np.eye(2))


@pytest.mark.parametrize("m", [0, 3, 1.5, None])
def test_m_must_be_a_number_of_centres(m):
    with pytest.raises(ValueError, match=f"from 1 to the 2 clusters, but is {m}"):
        fit(np.eye(3), 2).nearest(np.eye(3), m)


def test_a_memory_limit_that_is_too_small_says_what_is_needed(device):
    with pytest.raises(MemoryError, match=r"needs [\d.]+ MB, but memory_limit is 100\.0 kB"):
        fit(samples.cloud(), 2, device, memory_limit="100kB")


def test_a_fit_that_fails_leaves_the_earlier_fit_whole():
    X = samples.cloud()
    model = fit(X, 3)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full((9, 7), np.nan))
    assert_identical(model, fit(X, 3))
    np.testing.assert_array_equal(model.predict(X), model.labels_)
