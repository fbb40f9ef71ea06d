"""Every way of holding the same series gives the same fit, and bad ones are named."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from gpukm import TimeSeriesKMeans, series
from tests.series.samples import padded, walks

pytestmark = pytest.mark.usefixtures("numba")
ONE, TWO = [one[:, 0] for one in walks([5, 9, 3, 7])], walks([5, 9, 3, 7], 2)


def fit(X, **changes):
    return TimeSeriesKMeans(**{"n_clusters": 2, "random_state": 0} | changes).fit(X)


def polars():
    return pytest.importorskip("polars", reason="polars is not installed")


def lists(ragged):
    return [one.tolist() for one in ragged]


def by_channel():
    return {name: lists(one[:, channel] for one in TWO) for channel, name in enumerate("ab")}


FORMS = {
    "matrix": lambda: (ONE, padded(ONE)[..., 0]),
    "fortran": lambda: (TWO, np.asfortranarray(padded(TWO))),
    "padded further": lambda: (ONE, padded([*ONE, np.ones(20)])[:4]),
    "masked": lambda: (TWO, np.ma.masked_invalid(padded(TWO))),
    "lists": lambda: (TWO, lists(TWO)),
    "objects": lambda: (ONE, np.array(ONE, dtype=object)),
    "pandas": lambda: (ONE, pd.DataFrame(padded(ONE)[..., 0])),
    "pandas nullable": lambda: (ONE, pd.DataFrame(padded(ONE)[..., 0]).astype("Float64")),
    "pandas column": lambda: (TWO, pd.Series(TWO)),
    "pandas channels": lambda: (TWO, pd.DataFrame(by_channel())),
    "polars nulls": lambda: (
        ONE,
        polars().DataFrame(padded(ONE)[..., 0], orient="row").fill_nan(None),
    ),
    "polars channels": lambda: (TWO, polars().DataFrame(by_channel())),
    "polars column": lambda: (ONE, polars().Series(lists(ONE))),
    "arrow steps": lambda: (TWO, pa.array(lists(TWO))),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_fit(form):
    plain, X = FORMS[form]()
    np.testing.assert_array_equal(fit(X).cluster_centers_, fit(plain).cluster_centers_, strict=True)


def test_whole_numbers_and_one_step():
    model = fit([[0], [1, 1, 1], [10, 10], [11]])
    assert sorted(model.predict([[0], [12] * 9])) == [0, 1]
    assert fit(np.arange(12, dtype="uint8").reshape(4, 3)).cluster_centers_.dtype == "float64"


def test_reordered_columns_are_refused():
    frame = pd.DataFrame(padded(ONE)[:, :3, 0], columns=list("abc"))
    with pytest.raises(ValueError, match="Out of place: b, a"):
        fit(frame).predict(frame[list("bac")])


@pytest.mark.parametrize(
    ("X", "words"),
    [
        ([[1, 2], [], [3]], "X at row 1 is a series that is empty"),
        ([[1, 2], [3], None], "X at row 2 is a series that is empty"),
        ([[], []], "X at row 0 is a series that is empty"),
        (pa.array([[1.0], None]), "X at row 1 is a series that is empty"),
        (np.array([[1, 2], [np.nan] * 2]), "X at row 1 is a series that is empty"),
        ([[1, 2], [3, np.nan, 4]], "X at row 1, step 1 is NaN, which may only follow"),
        ([[[1, 2]], [[3, 4], [5, np.nan]]], "X at row 1, step 1, channel 1 is NaN"),
        ([[1, 2], [3, np.inf]], "X at row 1, step 1 is inf"),
        ([[1, 2], [1e200]], "overflow"),
        ([TWO[0], ONE[1]], "X at row 1 has a step with 1 channels, but the first step has 2"),
        (pa.array([[[1, 2]], [[1, 2], [3]]]), "X at row 1 has a step with 1 channels"),
        ([["a"], ["b"]], "real numbers"),
        ([1.0, 2.0], "must be a matrix"),
        ([], "must be a matrix"),
        (np.ones((2, 2, 2, 2)), "has shape"),
        ([[1, 2]], "X has 1 series, fewer than the 2 clusters"),
    ],
)
def test_bad_series_are_named(X, words):
    with pytest.raises(ValueError, match=words):
        fit(X)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"gamma": 1.0}, "gamma has no effect with kernel_type='dtw'"),
        ({"kernel_type": "softdtw", "sigma": 1.0}, "sigma has no effect with kernel_type"),
        ({"kernel_type": "softdtw", "gamma": 0}, "gamma must be a number"),
        ({"window": 0.1}, "window must be a whole number"),
        ({"init": "k-means||"}, "init must be"),
        ({"init": ONE}, "init has 4 series, but n_clusters=2"),
        ({"init": TWO[:2]}, "init has 2 channels, but X has 1"),
        ({"init": [[1], []]}, "init at row 1 is a series that is empty"),
    ],
)
def test_bad_parameters_are_named(changes, words):
    with pytest.raises(ValueError, match=words):
        fit(ONE, **changes)


def test_other_refusals():
    with pytest.raises(ValueError, match="X has 1 channels, but the model has 2"):
        fit(TWO).predict(ONE)
    with pytest.raises(TypeError, match="must be dense"):
        fit(sparse.eye_array(3))
    with pytest.raises(ValueError, match="sigma=1e-100 is too small"):
        series.gak([[1e90]], sigma=1e-100)
