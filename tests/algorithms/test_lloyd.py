"""Lloyd's algorithm against a plain loop: centres, history, stopping and empty clusters."""

import numpy as np
import pytest

from tests import references, samples
from tests.fits import fit
from tests.references import NAMES, PAIRINGS


def assert_follows(model, expected):
    summary = model.summary_
    np.testing.assert_array_equal(model.labels_, expected.labels)
    np.testing.assert_allclose(model.cluster_centers_, expected.centres, rtol=1e-12, atol=1e-15)
    np.testing.assert_allclose(summary.distortion_history, expected.history, rtol=1e-10)
    np.testing.assert_allclose(summary.movement_history, expected.movements, atol=1e-12)
    assert model.cost_ == pytest.approx(expected.cost, rel=1e-12)
    assert model.n_iter_ == summary.iterations == len(expected.history)


@pytest.mark.parametrize(("name", "rule"), PAIRINGS)
def test_a_fit_follows_the_plain_loop(device, name, rule):
    X, weights = samples.cloud(name, 80), samples.whole_weights(80)
    start = samples.blobs(name)[0][:3]
    model = fit(X, start, device, weights, divergence=name, centroid=rule, tol=0, max_iter=8)
    assert_follows(model, references.lloyd(name, X, start, weights, rule, max_iter=8))


@pytest.mark.parametrize(("name", "rule"), [p for p in PAIRINGS if p[0] in references.LOGARITHMIC])
def test_a_fit_on_rows_with_zeros_follows_the_plain_loop(device, name, rule):
    X = np.minimum(samples.counts(50, 3), 4) / 4
    start, floor = samples.blobs("logistic")[0][:3], references.floor_of(X, 1e-3)
    model = fit(X, start, device, divergence=name, centroid=rule, smoothing=1e-3, max_iter=3, tol=0)
    expected = references.lloyd(name, X, start, None, rule, floor, max_iter=3)
    assert_follows(model, expected)


@pytest.mark.parametrize(("name", "rule"), [p for p in PAIRINGS if p[1] != "gradient"])
def test_the_cost_never_rises(name, rule):
    for seed in range(3):
        X = samples.cloud(name, 200, 4, seed)
        model = fit(X, 6, divergence=name, centroid=rule, init="random", tol=0)
        # Measured apart from the history, which is derived and could hide a rise.
        capped = (
            fit(X, 6, divergence=name, centroid=rule, init="random", tol=0, max_iter=i).cost_
            for i in range(1, min(model.n_iter_, 5))
        )
        history = model.summary_.distortion_history
        measured = list(capped)
        np.testing.assert_allclose(history[1 : len(measured) + 1], measured, rtol=1e-10)
        assert (np.diff([*history, model.cost_]) <= 0).all()


def test_the_gradient_rule_can_raise_the_cost(device):
    X = np.array([[1.0], [100.0]])
    model = fit(X, [[50.5]], device, divergence="kl", centroid="gradient")
    assert model.cluster_centers_.item() == pytest.approx(10)
    assert model.cost_ > model.summary_.distortion_history[0]


@pytest.mark.parametrize("name", ["squared_euclidean", "l1", "spherical"])
def test_the_rules_coincide_for_symmetric_divergences(name):
    X = samples.cloud()
    mean, *others = (fit(X, 4, divergence=name, centroid=r) for r in ("mean", "dual", "gradient"))
    for other in others:
        np.testing.assert_array_equal(other.cluster_centers_, mean.cluster_centers_)


@pytest.mark.parametrize("n", [1, 2, 7, 150])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_l1_centre_is_the_median_of_the_repeated_rows(device, n, dtype):
    X, weights = samples.awkward("zeros", "l1", dtype, n=max(n, 9))[0][-n:], np.arange(n) % 3 + 1
    for scale in (1, 2.0**-70):
        model = fit(X, 1, device, scale * weights, divergence="l1")
        expected = references.centre("l1", X, weights).astype(dtype)
        np.testing.assert_array_equal(model.cluster_centers_[0], expected)


@pytest.mark.parametrize("weight", [0.1, 1 / 3, 7e-9])
def test_equal_weights_of_any_size_give_the_plain_median(device, weight):
    X = samples.cloud(n=30)
    model = fit(X, 1, device, np.full(30, weight), divergence="l1")
    np.testing.assert_array_equal(model.cluster_centers_[0], np.median(X, axis=0))


def stop_measures(name, X, run):
    """For each convergence test, the number that `tol` is compared with at each iteration."""
    spread = references.divergence(name, X, references.centre(name, X)).mean() / X.shape[1]
    shifts = references.divergence(name, run.path[1:], run.path[:-1]).sum(axis=1)
    changes = abs(np.diff(run.history)) / run.history[:-1]
    return {"relative": shifts / spread, "movement": run.movements, "cost": np.r_[np.inf, changes]}


@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "l1", "spherical"])
@pytest.mark.parametrize("convergence", ["relative", "movement", "cost"])
def test_a_fit_stops_at_the_first_iteration_that_passes_its_test(device, convergence, name):
    X = samples.cloud(name, 150, seed=2)
    measures = stop_measures(name, X, references.lloyd(name, X, X[:4]))[convergence]
    threshold = measures[:3].min()
    for tol in (threshold * 1.0001, threshold * 0.9999):
        model = fit(X, X[:4], device, divergence=name, convergence=convergence, tol=tol)
        assert model.n_iter_ == 1 + np.argmax(measures < tol)
        assert model.summary_.converged
        if tol > threshold:
            assert model.summary_.stop_reason == convergence


def test_a_fit_stops_when_no_label_changes_or_at_max_iter(device):
    X = samples.cloud()
    needed = len(references.lloyd("squared_euclidean", X, X[:3]).history)
    for max_iter, reason in ((needed - 1, "max_iter"), (needed + 9, "labels_unchanged")):
        summary = fit(X, X[:3], device, tol=0, max_iter=max_iter).summary_
        assert (summary.iterations, summary.stop_reason) == (min(needed, max_iter), reason)
        assert summary.converged == (reason != "max_iter")


LINE = np.array([[1.0], [2.0], [3.0], [10.0], [11.0], [18.0]])
ONE_FAR = np.array([[2.0], [1e6], [11.0]])


@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "l1"])
def test_an_empty_cluster_takes_the_farthest_row(device, name):
    model = fit(LINE, ONE_FAR, device, divergence=name)
    np.testing.assert_array_equal(model.cluster_centers_[:, 0], [2, 18, 10.5])


def test_a_reseeded_row_takes_its_copies_along_and_needs_weight(device):
    X = np.vstack([LINE, [[18.0], [18.0], [40.0]]])
    model = fit(X, ONE_FAR, device, np.r_[np.ones(8), 0], max_iter=1)
    np.testing.assert_array_equal(model.cluster_centers_[:, 0], [2, 18, 10.5])


def test_random_reseeding_takes_any_row_that_is_off_its_centre():
    options = {"empty_cluster": "reseed_random", "max_iter": 1}
    fits = (fit(LINE, ONE_FAR, random_state=seed, **options) for seed in range(40))
    assert {model.cluster_centers_[1, 0] for model in fits} == {1, 3, 10, 18}


def test_an_empty_cluster_can_be_dropped(device):
    model = fit(LINE, ONE_FAR, device, empty_cluster="drop")
    assert (model.n_clusters, model.n_clusters_) == (3, 2)
    np.testing.assert_array_equal(model.cluster_centers_[:, 0], [2, 13])
    np.testing.assert_array_equal(model.labels_, [0, 0, 0, 1, 1, 1])
    np.testing.assert_allclose(model.summary_.distortion_history, [26, 20])
    assert model.transform(LINE).shape == (6, 2)


@pytest.mark.parametrize("name", [name for name in NAMES if name != "generalized_i"])
@pytest.mark.parametrize("policy", ["reseed_farthest", "reseed_random", "drop"])
def test_no_cluster_ends_empty_and_every_centre_is_finite(device, name, policy):
    X = samples.cloud("logistic", 30, dtype="float32")
    far = {"logistic": 1e-30, "spherical": -1}.get(name, 1e6)
    start = np.vstack([X[:2], np.full((2, 3), far)])
    model = fit(X, start, device, divergence=name, empty_cluster=policy, max_iter=3)
    assert model.n_clusters_ == (2 if policy == "drop" else 4)
    assert np.isfinite(model.cluster_centers_).all()
    assert model.summary_.cluster_sizes.all()


@pytest.mark.parametrize("policy", ["reseed_farthest", "drop"])
def test_the_history_holds_through_an_empty_cluster(device, policy):
    X = samples.cloud()
    start = np.vstack([X[:3], [[50, 50, 50]]])
    centres = [start] + [
        fit(X, start, empty_cluster=policy, max_iter=i).cluster_centers_ for i in (1, 2)
    ]
    expected = [references.costs("squared_euclidean", X, C).min(axis=1).sum() for C in centres]
    model = fit(X, start, device, empty_cluster=policy, max_iter=3)
    np.testing.assert_allclose(model.summary_.distortion_history, expected, rtol=1e-12)
