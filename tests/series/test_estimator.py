"""TimeSeriesKMeans finds shapes, agrees with tslearn, and is the same wherever it runs."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpukm
from gpukm import TimeSeriesKMeans, series
from gpukm.arrays import to_host
from gpukm.backends import selection
from gpukm.models.parameters import checked
from gpukm.models.time_series import SeriesModel
from tests.hostile import HostileDataset
from tests.series.samples import KERNELS, band, padded, shapes, walks

pytestmark = pytest.mark.usefixtures("numba")
every_kernel = pytest.mark.parametrize("kernel", KERNELS)
SHAPES, GROUPS = shapes()
WEIGHTS = 1.0 + np.arange(18) % 4


def build(kernel="dtw", k=3, **changes):
    defaults = {"kernel_type": kernel, "device": "cpu", "random_state": 0}
    return TimeSeriesKMeans(k, **defaults | KERNELS[kernel] | changes)


@pytest.mark.parametrize("form", [list, tuple, np.array])
def test_plain_numbers_are_one_series(form):
    one = form([0, 1, 1, 5])
    assert series.dtw(one, form([0, 1, 3]), device="numpy").tolist() == [[2]]
    assert series.dtw([[0, 1, 5], [0, 1, 2]], one, device="numpy").tolist() == [[0], [3]]


def test_the_warning_names_a_gamma_that_blurs_all_shapes():
    with pytest.warns(ConvergenceWarning, match="gamma=1 blurs"):
        build("softdtw", gamma=None, device="numpy").fit([1e-30 * s[:6] for s in SHAPES])


@pytest.mark.parametrize("window", [None, 2])
def test_the_distances_are_tslearns(window):
    metrics = pytest.importorskip("tslearn.metrics")
    X, Y = walks([30, 7, 19, 1], 2), walks([12, 30, 25], 2, seed=1)
    both, limits = (padded(X), padded(Y)), band(window)
    for found, expected in [
        (series.dtw(X, Y, window=window), metrics.cdist_dtw(*both, **limits)),
        (
            series.soft_dtw(X, Y, gamma=0.3, window=window),
            metrics.cdist_soft_dtw(*both, gamma=0.3, **limits),
        ),
        (
            series.soft_dtw(X, Y, normalized=True, window=window),
            metrics.cdist_soft_dtw_normalized(*both, **limits),
        ),
        (series.gak(X, sigma=2.0), metrics.cdist_gak(both[0], sigma=2.0)),
    ]:
        np.testing.assert_allclose(found, expected, rtol=1e-11)


@pytest.mark.parametrize("kernel", ["dtw", "softdtw"])
def test_labels_distances_and_inertia_are_tslearns(kernel):
    clustering = pytest.importorskip("tslearn.clustering")
    ours, X = build(kernel).fit(SHAPES), padded(SHAPES)
    options = {"metric": kernel, "metric_params": KERNELS[kernel], "max_iter": 0}
    theirs = clustering.TimeSeriesKMeans(3, init=ours.cluster_centers_, **options).fit(X)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X), rtol=1e-11)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-11)


def test_one_step_is_a_step_of_dba():
    metrics = pytest.importorskip("tslearn.metrics")
    X, [start] = walks([20, 14, 25, 18], 2), walks([16], 2, seed=1)
    sums, masses = np.zeros((16, 2)), np.zeros((16, 1))
    for one, weight in zip(X, WEIGHTS, strict=False):
        for i, j in metrics.dtw_path(start, one)[0]:
            sums[i], masses[i] = sums[i] + weight * one[j], masses[i] + weight
    model = build(k=1, init=[start], max_iter=1, max_iter_barycenter=1)
    model.fit(X, sample_weight=WEIGHTS[:4])
    np.testing.assert_allclose(model.cluster_centers_[0], sums / masses, rtol=1e-13)


@every_kernel
def test_a_barycentre_is_a_minimum_of_its_cost(kernel):
    X = walks([8, 6, 9, 7], 2)
    model = build(kernel, 1, tol=0, max_iter=40).fit(X, sample_weight=WEIGHTS[:4])

    def cost(centres):
        if kernel == "gak":
            return WEIGHTS[:4] @ -np.log(series.gak(X, centres, **KERNELS[kernel]))
        if kernel == "softdtw":
            return WEIGHTS[:4] @ series.soft_dtw(X, centres, **KERNELS[kernel])
        return WEIGHTS[:4] @ series.dtw(X, centres) ** 2

    assert cost(model.cluster_centers_)[0] == pytest.approx(model.cost_, rel=1e-10)
    nudges = 1e-3 * np.concatenate([np.eye(18), -np.eye(18)]).reshape(-1, 9, 2)
    assert (cost(model.cluster_centers_ + nudges) > model.cost_).all()


@every_kernel
@pytest.mark.parametrize("window", [None, 12])
def test_shapes_are_found_and_new_lengths_predicted(kernel, window):
    model = build(kernel, window=window, sigma=None, n_init=2).fit(SHAPES)
    new, groups = shapes(9, (61, 90), seed=1)
    labels = np.append(model.labels_, model.predict(new))
    assert adjusted_rand_score(np.append(GROUPS, groups), labels) == 1
    assert model.cluster_centers_.shape == (3, max(map(len, SHAPES)), 1)
    np.testing.assert_array_equal(model.transform(SHAPES).argmin(axis=1), model.labels_)
    assert model.score(SHAPES) == -model.inertia_
    history = np.append(model.summary_.distortion_history, model.cost_)
    assert (np.diff(history) <= 1e-12 * abs(history[1:])).all()
    assert model.summary_.converged
    assert hasattr(model, "sigma_") == (kernel == "gak")


@pytest.mark.parametrize("window", [None, 0, 7])
def test_pruning_changes_no_label_or_cost(window):
    X = walks(np.random.default_rng(0).integers(50, 90, 60))
    model = build(k=6, init=[*X[:5], X[0]], max_iter=1, window=window).fit(X)
    labels, costs = model.nearest(X)
    all_labels, all_costs = model.nearest(X, 6)
    np.testing.assert_array_equal(labels[:, 0], all_labels[:, 0])
    np.testing.assert_array_equal(costs[:, 0], all_costs[:, 0])


@every_kernel
@pytest.mark.parametrize(
    "device", ["numpy", pytest.param("cuda", marks=pytest.mark.cuda)], indirect=True
)
def test_every_device_finds_the_same(kernel, device):
    X = shapes(9, (6, 12))[0]
    options = {"max_iter": 2, "max_iter_barycenter": 3, "sigma": None}
    found, expected = (
        build(kernel, device=each, **options).fit(X, sample_weight=WEIGHTS[:9])
        for each in (device, "cpu")
    )
    np.testing.assert_array_equal(found.labels_, expected.labels_)
    tolerance = 0 if kernel == "dtw" else 1e-10
    np.testing.assert_allclose(found.cluster_centers_, expected.cluster_centers_, 0, tolerance)
    silhouettes = [each.summary_.silhouette(X, 1.0) for each in (found, expected)]
    assert silhouettes[0] == pytest.approx(silhouettes[1])


def test_results_stay_on_the_gpu(cuda):
    X = shapes(6, (60, 64))[0]
    options = {"init": [X[0], X[1], X[1] + 99], "max_iter": 1, "max_iter_barycenter": 1}
    expected = build(**options).fit(X)
    for given in cuda.asarray(padded(X)), [*map(cuda.asarray, X)]:
        model = build(device="auto", **options).fit(given)
        assert isinstance(model.labels_, cuda.ndarray)
        np.testing.assert_array_equal(model.cluster_centers_.get(), expected.cluster_centers_)
        np.testing.assert_array_equal(model.labels_.get(), expected.labels_)
    np.testing.assert_allclose(series.gak(given[:2]).get(), series.gak(X[:2]), rtol=1e-10)


@every_kernel
@pytest.mark.parametrize("init", ["k-means++", "far"])
def test_blocks_caches_and_retries_change_no_bit(kernel, init):
    X = padded(shapes(18, (40, 70))[0])
    init = [SHAPES[0], SHAPES[1], SHAPES[1] + 99] if init == "far" else init
    estimator = build(kernel, init=init, max_iter=3, sigma=None)
    expected = estimator.fit(X, sample_weight=WEIGHTS)
    backend = selection.select("cpu", selection.Job(1, 1, 1, 1, 8))
    with np.errstate(all="ignore"):
        dataset = HostileDataset(backend, X[..., 0], WEIGHTS)
        found = SeriesModel.fit(dataset, checked(estimator), channels=1)
    np.testing.assert_array_equal(found.centres, expected.cluster_centers_[..., 0])
    np.testing.assert_array_equal(to_host(dataset.column("labels")), expected.labels_)
    assert (found.summary.wcss, found.mean_square) == (expected.cost_, expected.inertia_)
    assert found.weights.all()


def test_threads_and_streaming_change_no_bit(monkeypatch, tmp_path):
    X = padded(walks([100] * 2000))
    expected = build(max_iter=1, window=9).fit(X)
    np.save(tmp_path / "series.npy", X)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    found = build(max_iter=1, window=9, memory_limit="2MB").fit(tmp_path / "series.npy")
    assert found.summary_.streamed
    np.testing.assert_array_equal(found.cluster_centers_, expected.cluster_centers_)


@every_kernel
def test_weights_act_as_repeated_series(kernel):
    counts, options = np.arange(18) // 3 % 3, {"init": SHAPES[:3], "max_iter": 2}
    weighted = build(kernel, **options).fit(SHAPES, sample_weight=counts)
    repeated = build(kernel, **options).fit(padded(SHAPES).repeat(counts, axis=0))
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, atol=1e-10)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_)


def test_refining_leaves_a_local_minimum():
    plain = build(refine=False).fit(SHAPES)
    refined = build(init=plain.cluster_centers_, refine=True).fit(SHAPES)
    assert refined.cost_ < 0.995 * build(init=plain.cluster_centers_).fit(SHAPES).cost_
    assert (plain.summary_.refined, refined.summary_.refined) == (False, True)


def test_the_automatic_sigma_follows_cuturis_rule():
    X = np.random.default_rng(0).normal(0, 5, (40, 49))
    median_gap = 5 * np.sqrt(2) * 0.6745
    model = build("gak", 1, sigma=None, max_iter=1).fit(X)
    assert model.sigma_ == pytest.approx(7 * median_gap, rel=0.05)


def test_a_large_offset_changes_no_label():
    model = build().fit((padded(SHAPES) + 10_000).astype("float32"))
    assert adjusted_rand_score(GROUPS, model.labels_) == 1
    assert model.cluster_centers_.dtype == "float32"


def test_a_huge_series_does_not_blur_the_others():
    far, options = np.full(30, 1e40), {"max_iter": 2, "tol": 0}
    found = build(k=4, init=[*SHAPES[:3], far], **options).fit([*SHAPES, far])
    expected = build(init=SHAPES[:3], **options).fit(SHAPES)
    np.testing.assert_allclose(found.cluster_centers_[:3], expected.cluster_centers_, atol=1e-12)


def test_too_few_shapes_cost_nothing_and_warn():
    with pytest.warns(ConvergenceWarning, match="Only 2 distinct clusters"):
        model = build(k=4).fit(SHAPES[:2] * 5)
    assert model.cost_ == 0
    assert build(k=4, empty_cluster="drop").fit(SHAPES[:2] * 5).n_clusters_ == 2


def test_memory_does_not_grow_with_the_number_of_series(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    model, peaks = build(k=2, max_iter=1, max_iter_barycenter=1, memory_limit="8MB"), []
    for count in 10, 200, 800:  # The first loads the kernels.
        X = np.random.default_rng(0).normal(size=(count, 1000))
        tracemalloc.start()
        model.fit(X)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]
    assert peaks[2] < 8e6


@every_kernel
def test_the_silhouette_is_right_and_other_metrics_refused(kernel):
    model = build(kernel, k=4).fit(SHAPES)
    distances = {
        "dtw": lambda: series.dtw(SHAPES),
        "softdtw": lambda: series.soft_dtw(SHAPES, normalized=True, **KERNELS[kernel]),
        "gak": lambda: np.sqrt(-np.log(series.gak(SHAPES, **KERNELS[kernel]))),
    }[kernel]()
    expected = silhouette_score(distances, model.labels_, metric="precomputed")
    assert model.summary_.silhouette(SHAPES, 1.0) == pytest.approx(expected)
    for name in "bcss", "calinski_harabasz_index", "davies_bouldin_index":
        with pytest.raises(AttributeError, match="Use the silhouette"):
            getattr(model.summary_, name)


@every_kernel
def test_saving_and_pickling(kernel, tmp_path):
    X = walks([9, 12, 7, 10], 2)
    model = build(kernel, 2, window=3, init=X[:2], sigma=None).fit(X)
    model.save(tmp_path / "model")
    for twin in gpukm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(twin.cluster_centers_, model.cluster_centers_)
        np.testing.assert_array_equal(twin.transform(X), model.transform(X))
        assert (twin.inertia_, twin.window) == (model.inertia_, 3)
        assert not hasattr(twin.summary_, "bcss")
        assert twin.fit(X).cost_ == model.cost_


def test_a_model_of_format_1_opens():
    model = gpukm.load(Path(__file__).parents[1] / "saved_models" / "time_series_v1")
    assert model.score(SHAPES) == pytest.approx(-model.inertia_)
    assert adjusted_rand_score(GROUPS, model.predict(SHAPES)) == 1


ANY_LENGTH = "New series can have any length, so another number of columns is no error."
EXCUSED = {
    "check_n_features_in_after_fitting": ANY_LENGTH,
    "check_transformer_general": ANY_LENGTH,
    "check_sample_weight_equivalence_on_dense_data": "Seeding treats weights as repeated series in "
    "distribution, not draw for draw. scikit-learn excuses its own KMeans for the same reason.",
}


@parametrize_with_checks([TimeSeriesKMeans(device="cpu")], expected_failed_checks=lambda _: EXCUSED)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_estimator_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Or scikit-learn skips its array API check.
    check(estimator)
