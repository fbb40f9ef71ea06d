"""`gpukm.sweep`, and what the pictures show."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.metrics import silhouette_score

import gpukm
from tests import samples
from tests.family import blobs, grid
from tests.fits import fit

X, _ = blobs(grid(2, 2), 50)


def test_a_sweep_has_the_figures_of_each_fit():
    table = gpukm.sweep(gpukm.GeneralizedKMeans(random_state=0), X, [1, 4, 3])
    frame, expected = pd.DataFrame(dict(table)).set_index("k"), fit(X, 3)
    assert frame["cost"][3] == expected.cost_
    assert frame["silhouette"][3] == pytest.approx(silhouette_score(X, expected.labels_))
    assert np.isnan(frame["silhouette"][1])
    np.testing.assert_array_equal(table.models[3].predict(X), expected.labels_)
    assert gpukm.plot.sweep(table).axes[1].get_title() == "Highest at k = 4"
    assert len(repr(table).splitlines()) == 4


def test_a_sweep_reads_a_file_once(tmp_path, monkeypatch):
    pd.DataFrame(X, columns=["a", "b"]).to_parquet(tmp_path / "rows.parquet")
    reads, read = [], gpukm.data.inputs.read_file
    monkeypatch.setattr(gpukm.data.inputs, "read_file", lambda *a: reads.append(a) or read(*a))
    assert gpukm.sweep(gpukm.KMedoids(), tmp_path / "rows.parquet", [2, 3])["k"].tolist() == [2, 3]
    assert len(reads) == 1


@pytest.mark.parametrize(
    ("estimator", "ks", "words"),
    [
        (gpukm.XMeans(), [2], "no n_clusters"),
        (gpukm.KMedoids(), [], "ks is empty"),
        (gpukm.KMedoids(), [2, 0], "at least 1"),
        (gpukm.KMedoids(), 5, "ks must be"),
        (gpukm.KMedoids, [2], "estimator must be"),
    ],
)
def test_a_sweep_that_cannot_be_made(estimator, ks, words):
    with pytest.raises((TypeError, ValueError), match=words):
        gpukm.sweep(estimator, X, ks)


def test_each_row_is_drawn_where_it_is_in_the_colour_of_its_cluster():
    frame = pd.DataFrame(X, columns=["width", "height"])
    [ax] = gpukm.plot.clusters(model := fit(frame, 4), frame).axes
    points, colours = ax.collections[0].get_offsets(), ax.collections[0].get_facecolors()
    np.testing.assert_array_equal(np.sort(points, axis=0), np.sort(X, axis=0))
    labels = model.predict(pd.DataFrame(points, columns=frame.columns))
    assert len({*map(tuple, np.c_[labels, colours])}) == len({*map(tuple, colours)}) == 4
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("width", "height")


@pytest.mark.parametrize("estimator", [gpukm.GeneralizedKMeans, gpukm.BalancedKMeans])
def test_rows_in_another_order_keep_their_clusters(estimator):
    model = estimator(4, random_state=0, device="numpy").fit(X)
    [dots] = gpukm.plot.clusters(model, np.random.default_rng(1).permutation(X)).axes[0].collections
    labels = model.predict(np.asarray(dots.get_offsets()))
    assert len({*map(tuple, np.c_[labels, dots.get_facecolors()])}) == 4


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", sorted({*gpukm.estimators.__all__} - {"load", "sweep"}))
def test_every_estimator_is_drawn_with_its_own_clusters(name):
    rows = samples.cloud("kl")
    model = getattr(gpukm, name)(max_iter=2, random_state=0, device="numpy").fit(rows)
    colours = gpukm.plot.clusters(model, rows).axes[0].collections[0].get_facecolors()
    drawn, fitted = (np.unique(x, axis=0, return_counts=True)[1] for x in (colours, model.labels_))
    assert sorted(drawn) == sorted(fitted)
    assert gpukm.plot.convergence(model).axes[0].lines


def test_a_sweep_is_drawn_against_the_clusters_that_were_found():
    table = gpukm.sweep(gpukm.ISODATA(random_state=0, device="numpy"), X, [2, 6])
    assert table["clusters"].tolist() == [4, 4]
    assert gpukm.plot.sweep(table).axes[1].get_title() == "Highest at k = 4"


def test_a_model_that_is_not_fitted_says_so():
    with pytest.raises(ValueError, match="not fitted yet"):
        gpukm.plot.clusters(gpukm.GeneralizedKMeans(), X)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_plane_of_rows_keeps_its_shape(layout):
    rows = layout(X @ np.linalg.qr(samples.cloud(n=5, d=2))[0].T)
    points = gpukm.plot.clusters(fit(rows, 4), rows).axes[0].collections[0].get_offsets()
    np.testing.assert_allclose(np.sort(pdist(points)), np.sort(pdist(X)), atol=1e-8)


def test_many_rows_are_sampled_but_a_tiny_cluster_is_drawn():
    rows = samples.cloud(n=100_000, d=1)
    rows[:3] = 1e6
    [ax] = gpukm.plot.clusters(fit(rows, [[0], [1e6]]), rows).axes
    points = ax.collections[0].get_offsets()
    assert len(points) < 32_000
    assert (points[:, 0] == 1e6).sum() == 3
    assert re.search(r"of 100,000 rows; \d off the edge", ax.get_title())


def test_convergence_and_barycentres():
    model = fit(samples.cloud(), 5)
    costs = gpukm.plot.convergence(model).axes[0].lines[0].get_ydata()
    np.testing.assert_array_equal(costs, model.summary_.distortion_history)
    rows = [np.hanning(n) for n in (9, 14)] + [np.linspace(0, 3, n) for n in (8, 11, 12)]
    model = gpukm.TimeSeriesKMeans(2, random_state=0).fit(rows)
    with pytest.raises(ValueError, match="several lengths"):
        gpukm.plot.clusters(model, rows)
    for j, ax in enumerate(gpukm.plot.series(model, rows).axes):
        np.testing.assert_array_equal(ax.lines[0].get_ydata(), model.cluster_centers_[j, :, 0])
        assert len(ax.collections[0].get_paths()) == (model.labels_ == j).sum()
