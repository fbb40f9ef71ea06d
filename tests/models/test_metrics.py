"""The summary's figures: scikit-learn's under squared Euclidean, and their like elsewhere."""

import math

import numpy as np
import pytest
from sklearn import metrics

from tests import references, samples
from tests.fits import fit


@pytest.mark.parametrize("max_iter", [1, 300])
def test_metrics_equal_scikit_learns_whether_or_not_the_fit_converged(device, max_iter):
    X = samples.cloud(n=80) + 1000
    model = fit(X, 4, device, max_iter=max_iter)
    summary, labels, X_centred = model.summary_, model.labels_, X - 1000
    found = summary.calinski_harabasz_index, summary.davies_bouldin_index, summary.silhouette(X, 1)
    scores = metrics.calinski_harabasz_score, metrics.davies_bouldin_score, metrics.silhouette_score
    assert found == pytest.approx([score(X_centred, labels) for score in scores], rel=1e-8)
    np.testing.assert_array_equal(summary.cluster_sizes, np.bincount(labels))
    assert summary.wcss == model.cost_ == model.inertia_ / 2


def test_weights_count_as_repeats_in_the_metrics_but_not_in_the_sizes(device):
    X, weights = samples.cloud(), samples.whole_weights(60)
    model = fit(X, 3, device, weights)
    repeated = [np.repeat(part, weights.astype(int), axis=0) for part in (X, model.labels_)]
    summary = model.summary_
    assert summary.calinski_harabasz_index == pytest.approx(
        metrics.calinski_harabasz_score(*repeated)
    )
    assert summary.davies_bouldin_index == pytest.approx(metrics.davies_bouldin_score(*repeated))
    np.testing.assert_array_equal(summary.cluster_sizes, np.bincount(model.labels_))


@pytest.mark.parametrize(("name", "rule"), references.PAIRINGS[1:])
def test_metrics_under_other_divergences(name, rule):
    X = samples.cloud(name)
    model = fit(X, 3, divergence=name, centroid=rule, tol=0)
    summary, labels, C = model.summary_, model.labels_, model.cluster_centers_
    sizes, overall = np.bincount(labels), references.centre(name, X, rule=rule)[None]
    own = references.costs(name, X, C, rule).min(axis=1)
    between = sizes @ references.costs(name, C, overall, rule)[:, 0]
    assert summary.bcss == pytest.approx(between)
    assert summary.calinski_harabasz_index == pytest.approx((between / 2) / (own.sum() / 57))

    radii, gaps = np.bincount(labels, own) / sizes, references.costs(name, C, C, rule)
    np.fill_diagonal(gaps, np.inf)
    overlaps = (radii[:, None] + radii) / gaps
    assert summary.davies_bouldin_index == pytest.approx(overlaps.max(axis=1).mean())

    pairs = references.costs(name, X, X, rule) * (1 - np.eye(60))
    expected = metrics.silhouette_score(pairs, labels, metric="precomputed")
    assert summary.silhouette(X, 1.0) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["squared_euclidean", *references.LOGARITHMIC])
def test_within_and_between_add_up_to_the_total(name):
    X = samples.cloud(name)
    summary = fit(X, 3, divergence=name, tol=0).summary_
    total = references.divergence(name, X, X.mean(axis=0)).sum()
    assert summary.wcss + summary.bcss == pytest.approx(total, rel=1e-12)


def test_a_silhouette_of_more_rows_than_a_tile_with_a_cluster_of_one():
    X = np.vstack([samples.cloud(n=600), [[90, 90, 90]]])
    model = fit(X, 4)
    assert 1 in model.summary_.cluster_sizes
    expected = metrics.silhouette_score(X, model.labels_)
    assert model.summary_.silhouette(X, 1.0) == pytest.approx(expected)


def test_a_sampled_silhouette_is_seeded_and_near_the_whole():
    X = samples.cloud(n=2000)
    model = fit(X, 3)
    silhouette = model.summary_.silhouette
    assert silhouette(X) == silhouette(X, 200) != silhouette(X, random_state=1)
    assert silhouette(X, 0.25) == pytest.approx(
        metrics.silhouette_score(X, model.labels_), abs=0.03
    )


def test_one_cluster_has_no_index_and_no_silhouette():
    X = samples.cloud()
    summary = fit(X, 1).summary_
    assert math.isnan(summary.calinski_harabasz_index)
    assert math.isnan(summary.davies_bouldin_index)
    with pytest.raises(ValueError, match="from 2 to n - 1 clusters"):
        summary.silhouette(X)


@pytest.mark.parametrize("sample", [0, -0.1, 1.5, "all"])
def test_a_sample_is_a_fraction_or_a_count(sample):
    X = samples.cloud()
    with pytest.raises(ValueError, match="sample must be"):
        fit(X, 2).summary_.silhouette(X, sample)


def test_the_summary_says_where_the_fit_ran(device):
    summary = fit(samples.cloud(), 2, device).summary_
    assert summary.backend == {"cpu": "numba"}.get(device, device)
    assert summary.device.partition(":")[0] == ("cuda" if device == "cuda" else "cpu")


def test_a_summary_stays_that_of_its_own_fit():
    X = samples.cloud()
    model = fit(X, 2)
    summary, before = model.summary_, model.summary_.silhouette(X)
    model.set_params(n_clusters=5).fit(X)
    assert (len(summary.cluster_sizes), summary.silhouette(X)) == (2, before)
