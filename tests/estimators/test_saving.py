"""A model that is saved and opened again is the same model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import gpukm
from tests import references, samples
from tests.fits import assert_identical, figures, fit

SAVED_MODELS = Path(__file__).parents[1] / "saved_models"


@pytest.fixture
def reopened(tmp_path):
    def reopen(model):
        model.save(tmp_path / "model")
        return gpukm.load(tmp_path / "model")

    return reopen


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "rule"), references.PAIRINGS)
def test_a_round_trip_changes_no_result(reopened, name, rule, dtype):
    X, new = (samples.awkward("zeros", name, dtype, n=n)[0] for n in (40, 20))
    model = fit(X, 3, divergence=name, centroid=rule, smoothing=1e-4, max_iter=3)
    loaded = reopened(model).set_params(device="numpy")
    assert loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(loaded.cluster_centers_, model.cluster_centers_, strict=True)
    np.testing.assert_array_equal(loaded.transform(new), model.transform(new), strict=True)
    np.testing.assert_array_equal(loaded.predict(X), model.labels_)
    np.testing.assert_equal(figures(loaded.summary_), figures(model.summary_))
    assert loaded.summary_.silhouette(X) == model.summary_.silhouette(X)
    assert (loaded.inertia_, loaded.score(new)) == (model.inertia_, model.score(new))


def test_a_model_from_any_device_opens_with_the_device_left_open(reopened, device):
    X = samples.counts()
    model = fit(X, 3, device, input_transform="log1p", memory_limit="1GB", max_iter=2)
    loaded = reopened(model)
    assert (loaded.device, loaded.memory_limit) == ("auto", None)
    np.testing.assert_array_equal(loaded.predict(X), model.labels_)


def test_given_centres_and_dropped_clusters_survive(reopened):
    X = samples.cloud()
    model = fit(X, [[1, 0, 0], [99, 99, 99], [-1, 0, 0]], empty_cluster="drop")
    loaded = reopened(model)
    assert (loaded.n_clusters, loaded.n_clusters_) == (3, 2)
    assert_identical(clone(loaded).set_params(device="numpy").fit(X), model)


def test_metrics_that_are_not_defined_and_a_random_generator_do_not_stop_a_save(reopened):
    model = fit(samples.cloud(), 1, random_state=np.random.default_rng(0))
    loaded = reopened(model)
    assert np.isnan(loaded.summary_.davies_bouldin_index)
    assert loaded.summary_.seed == model.summary_.seed


def test_column_names_survive(reopened):
    frame = pd.DataFrame(samples.cloud(), columns=list("abc"))
    with pytest.raises(ValueError, match="Out of place: c, a"):
        reopened(fit(frame, 2)).predict(frame[list("cba")])


def test_parameters_set_after_the_fit_do_not_change_what_a_model_computes(reopened):
    X = samples.cloud("kl")
    model = fit(X, 3, divergence="kl")
    expected = model.transform(X)
    model.set_params(divergence="l1", n_clusters=9)
    for either in (model, reopened(model)):
        np.testing.assert_allclose(either.transform(X), expected)


def test_a_model_is_replaced_only_when_asked(tmp_path):
    X, path = samples.cloud(), tmp_path / "model"
    fit(X, 2).save(path)
    with pytest.raises(FileExistsError, match="overwrite"):
        fit(X, 3).save(path)
    assert gpukm.load(path).n_clusters_ == 2
    fit(X, 3).save(str(path), overwrite=True)
    assert gpukm.load(path).n_clusters_ == 3


def test_an_unfitted_model_writes_nothing(tmp_path):
    with pytest.raises(NotFittedError):
        gpukm.GeneralizedKMeans().save(tmp_path / "model")
    assert list(tmp_path.iterdir()) == []


def test_a_model_saved_in_the_first_format_opens():
    """Never write this folder again: it stands for the models that users have already saved."""
    model = gpukm.load(SAVED_MODELS / "generalized_kmeans_v1")
    rows = pd.DataFrame([[0, 1, 1], [0, 3, 1], [6, 1, 1], [2, 1, 1]], columns=["a", "b", "c"])
    centres = np.array([[0, 0.625, 0.375], [0.625, 0.1875, 0.1875]])
    expected = references.costs(
        "kl", references.transformed(rows, "normalize"), centres, floor=1.25e-11
    )
    assert (model.divergence, model.input_transform) == ("kl", "normalize")
    np.testing.assert_array_equal(model.cluster_centers_, centres)
    np.testing.assert_allclose(model.transform(rows), expected, rtol=1e-9)
    assert model.predict(rows).tolist() == [0, 0, 1, 1]
    assert model.cost_ == pytest.approx(expected.min(axis=1).sum())
    assert model.summary_.cluster_sizes.tolist() == [2, 2]
