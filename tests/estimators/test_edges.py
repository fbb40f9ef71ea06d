"""Unusual but legitimate uses: each gives the right result, or an error that names the cause."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

import gpukm
from gpukm.backends.reference import ReferenceBackend
from tests import references, samples
from tests.fits import assert_identical, fit


def counts(n=400):
    return np.random.default_rng(0).poisson(0.7, (n, 10)).astype(float)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("rule", ["mean", "dual", "gradient"])
@pytest.mark.parametrize("name", ["kl", "logistic"])
def test_labels_stay_exact_under_the_coarsest_smoothing(device, name, rule):
    X = (np.random.default_rng(0).random((600, 10)) < 0.08) * 1.0
    model = fit(X, 8, device, divergence=name, centroid=rule, smoothing=0.1, max_iter=4)
    # Smoothing this coarse takes the formula below zero, where a divergence is cut off.
    costs = np.maximum(references.costs(name, X, model.cluster_centers_, rule, 0.1), 0)
    np.testing.assert_allclose(costs[np.arange(600), model.labels_], costs.min(axis=1), atol=1e-12)
    np.testing.assert_array_equal(model.predict(X), model.labels_)


def test_smoothing_that_is_meant_as_laplaces_is_pointed_to_the_shift():
    with pytest.raises(ValueError, match="epsilon_shift"):
        fit(counts(), 3, divergence="kl", smoothing=1.0)
    shifted = fit(counts(), 3, divergence="kl", smoothing=1.0, input_transform="epsilon_shift")
    assert_identical(shifted, fit(counts() + 1, 3, divergence="kl"))


def test_a_sentinel_value_does_not_send_every_row_to_the_direct_formula(monkeypatch):
    X = np.random.default_rng(0).random((3000, 17))
    X[::997, 1] = 1e12
    pairs, paired = [], ReferenceBackend.paired

    def counting(*arguments):
        costs = paired(*arguments)
        pairs.append(len(costs))
        return costs

    monkeypatch.setattr(ReferenceBackend, "paired", counting)
    fit(X, X[:30], divergence="kl", max_iter=5, tol=0)
    assert sum(pairs) < 8 * len(X)  # Of the 180 pairs a row that six assignments have.


def test_the_gradient_rule_measures_its_shift_against_the_spread_about_the_mean():
    X = counts()
    options = {"divergence": "itakura_saito", "centroid": "gradient", "max_iter": 3}
    assert fit(X, X[:4] + 0.5, empty_cluster="drop", **options).n_iter_ > 1


def test_rows_of_weight_zero_do_not_change_the_choice_of_seeding(device):
    X = samples.cloud(n=900)
    weights = np.arange(900) < 700
    with_them = fit(X, 8, device, weights, max_iter=1)
    without = fit(X[:700], 8, device, max_iter=1)
    np.testing.assert_allclose(with_them.cluster_centers_, without.cluster_centers_, rtol=1e-12)


@pytest.mark.parametrize(("n", "k"), [(100, 3), (1000, 8)])
def test_the_summary_holds_what_repeats_a_run(n, k):
    X = samples.cloud(n=n)
    first = fit(X, k, random_state=None)
    chosen = first.summary_
    again = fit(X, k, init=chosen.init, init_steps=chosen.init_steps, random_state=chosen.seed)
    assert_identical(again, first)


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        (np.full(50, 1e-300), "Rescale the weights"),
        (np.ma.masked_array(np.ones(50), np.arange(50) == 7), "row 7 is NaN"),
    ],
)
def test_weights_that_cannot_be_used_are_refused(weights, words):
    with pytest.raises(ValueError, match=words):
        fit(samples.cloud(n=50), 3, weights=weights)


@pytest.mark.parametrize(
    "column", [list("abc"), pd.Categorical(list("abc")), pd.date_range("2020", periods=3)]
)
def test_a_column_that_is_not_numeric_is_named(column):
    with pytest.raises(ValueError, match=r"\['odd'\] of X are not numeric"):
        fit(pd.DataFrame({"x": [1.0, 2.0, 3.0], "odd": column}), 2)


def test_first_centres_with_their_columns_in_another_order_are_refused():
    X = pd.DataFrame(counts(20)[:, :3], columns=list("abc"))
    with pytest.raises(ValueError, match=r"Out of place: b, a\. Reorder the columns of init"):
        fit(X, X[["b", "a", "c"]].head(2))


def test_a_model_is_saved_with_the_parameters_that_fitted_it(tmp_path):
    fit(counts(), 3).set_params(divergence="kl", n_clusters=9).save(tmp_path / "model")
    loaded = gpukm.load(tmp_path / "model")
    assert (loaded.divergence, loaded.n_clusters) == ("squared_euclidean", 3)


def test_restarts_from_given_centres_are_not_dropped_in_silence():
    X = samples.cloud(n=50)
    with pytest.warns(RuntimeWarning, match="one ran"):
        fit(X, X[:3], n_init=5)


def test_clusters_emptied_by_the_last_assignment_are_not_blamed_on_the_data():
    X = np.array([[0.0], [0.9], [1.1], [3.9], [4.1], [5.0]])
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        fit(X, np.array([[-0.5], [2.5], [5.5]]), max_iter=1)


def test_pairwise_needs_two_matrices():
    with pytest.raises(ValueError, match="matrices of one width"):
        gpukm.divergences.get("kl").pairwise([[1, 2, 3]], [1, 2, 3])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_weighted_mean_of_ones_is_exactly_one(device, dtype):
    rng = np.random.default_rng(0)
    X = np.repeat(np.eye(40, dtype=dtype), 5, axis=0)
    model = fit(X, X[::5], device, 10 ** rng.uniform(-3, 3, 200), divergence="logistic")
    np.testing.assert_array_equal(model.cluster_centers_, np.eye(40))
    assert model.cost_ == 0
