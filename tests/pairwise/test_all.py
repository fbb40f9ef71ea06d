"""What KMedoids, KernelKMeans and SpectralClustering must all do."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpukm
from gpukm.arrays import to_host
from gpukm.backends import selection
from gpukm.models.parameters import checked
from tests import emulator, references, samples
from tests.estimators.test_scikit_learn import EXCUSED
from tests.family import assert_same_model, blobs
from tests.fits import figures
from tests.hostile import HostileDataset
from tests.pairwise.kinds import KINDS, METHODS, build, fitted

X, NEW, WEIGHTS = samples.cloud(d=4), samples.cloud(d=4, seed=5), samples.whole_weights(60)
every_kind = pytest.mark.parametrize("kind", KINDS)
pytestmark = pytest.mark.filterwarnings("ignore:The graph falls into")


@every_kind
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_the_methods_agree_with_the_fit(kind, weights):
    model = fitted(kind, X, weights)
    assert model.summary_.method == METHODS.get(kind, "exact")
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    assert model.score(X, sample_weight=weights) == pytest.approx(-model.inertia_)
    distances = model.transform(NEW)
    np.testing.assert_array_equal(model.nearest(NEW, 2)[0], distances.argsort(axis=1)[:, :2])
    alone = np.vstack([model.transform(row[None]) for row in NEW[:5]])
    np.testing.assert_allclose(alone, distances[:5], 1e-9)
    assert model.summary_.cluster_sizes.tolist() == np.bincount(model.labels_).tolist()


@pytest.mark.parametrize("kind", ["pam", "gram", "knn"])
def test_the_metrics_are_those_of_the_labels(kind):
    model = fitted(kind, X)
    summary, pair = model.summary_, (X, model.labels_)
    assert summary.calinski_harabasz_index == pytest.approx(metrics.calinski_harabasz_score(*pair))
    assert summary.davies_bouldin_index == pytest.approx(metrics.davies_bouldin_score(*pair))
    assert summary.silhouette(X, 1.0) == pytest.approx(metrics.silhouette_score(*pair))


@every_kind
@pytest.mark.parametrize("layout", [np.asfortranarray, sparse.csr_array])
def test_every_back_end_and_layout_gives_one_model(device, kind, layout):
    rows = X * (abs(X) > 0.2)
    model, expected = fitted(kind, layout(rows), device=device), fitted(kind, rows)
    assert_same_model(model, expected, 1e-8)
    np.testing.assert_array_equal(model.predict(layout(NEW)), expected.predict(NEW))


@every_kind
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_on_the_hostile_dataset(kind, weights):
    estimator, expected = build(kind), fitted(kind, X, weights)
    backend = selection.select("numpy", selection.Job.on(X, 3, 1, True))
    dataset = HostileDataset(backend, X, weights)
    with np.errstate(all="ignore"):
        model = estimator._engine.fit(dataset, checked(estimator))
    np.testing.assert_array_equal(dataset.column("labels"), expected.labels_)
    np.testing.assert_array_equal(model.centres, expected.cluster_centers_)
    assert model.summary.wcss == pytest.approx(expected.cost_, 1e-9)


@pytest.mark.parametrize("kind", ["clara", "nystrom", "landmarks"])
def test_from_a_file_beyond_the_memory_limit(numba, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "_SMALLEST_WORKSPACE", 2**12)
    rows, groups = blobs(9 * np.eye(4)[:3], 1500)
    np.save(tmp_path / "rows.npy", rows)
    model = fitted(kind, tmp_path / "rows.npy", device="cpu", memory_limit=200_000)
    assert model.summary_.streamed
    assert references.same_partition(model.labels_, groups)


@pytest.mark.parametrize("kind", ["clara", "gram", "landmarks"])
@pytest.mark.cuda
@pytest.mark.skipif(not emulator.available(), reason="the emulator needs g++")
def test_on_two_gpus_with_rows_on_the_device(kind):
    with emulator.installed(cards=2):
        import cupy

        model, expected = fitted(kind, cupy.asarray(X), device=[0, 1]), fitted(kind, X)
        np.testing.assert_array_equal(model.labels_.get(), expected.labels_)
        np.testing.assert_array_equal(to_host(model.predict(cupy.asarray(X))), expected.labels_)
        if kind == "landmarks":
            np.testing.assert_allclose(model.embedding_.get(), expected.embedding_, atol=1e-8)


@every_kind
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_save_load_and_pickle(kind, layout, tmp_path):
    rows = layout(X.astype("float32"))
    model = fitted(kind, rows)
    expected = model.transform(NEW)
    rows *= 0  # The model must have its own copy.
    model.save(tmp_path / "model")
    for twin in gpukm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert twin.get_params() | {"device": "numpy"} == model.get_params()
        np.testing.assert_array_equal(twin.set_params(device="numpy").transform(NEW), expected)
        np.testing.assert_equal(figures(twin.summary_), figures(model.summary_))
        assert twin.summary_.method == model.summary_.method


@pytest.mark.parametrize("kind", ["pam", "gram", "nystrom", "landmarks"])
def test_a_model_of_format_1_opens(kind):
    model = gpukm.load(Path(__file__).parents[1] / "saved_models" / f"{kind}_v1")
    assert model.score(X) == pytest.approx(-model.inertia_)
    assert np.bincount(model.predict(X)).tolist() == model.summary_.cluster_sizes.tolist()


@every_kind
def test_four_distinct_rows_and_ten_clusters(kind):
    rows = np.repeat(X[:4], 50, axis=0)
    with pytest.warns(ConvergenceWarning, match="Only 4 distinct clusters"):
        model = fitted(kind, rows, n_clusters=10)
    assert model.cost_ == pytest.approx(0, abs=1e-7)
    assert references.same_partition(model.labels_, np.arange(200) // 50)
    assert np.isfinite(model.transform(NEW)).all()


@every_kind
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("rows", "k"), [(np.ones((30, 2)), 3), (X[:1], 1), (X[:7], 7), (X, 1)])
def test_degenerate_sizes(kind, rows, k):
    model = fitted(kind, rows, n_clusters=k)
    assert len(set(model.labels_)) == min(k, len(np.unique(rows, axis=0)))
    assert np.isfinite([model.cost_, *model.cluster_centers_.ravel()]).all()


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"polynomial"}))
def test_units_and_the_origin_do_not_matter(kind):
    expected = fitted(kind, X).labels_
    for scale in 2.0**-200, 2.0**100:
        np.testing.assert_array_equal(fitted(kind, X * scale).labels_, expected)
    rows, groups = blobs([[0, 0], [1, 0]], 40, 0.05)
    far = fitted(kind, (rows + 1e4).astype("float32"), n_clusters=2)
    assert references.same_partition(far.labels_, groups)


@every_kind
def test_a_row_with_no_weight_changes_nothing(kind):
    rows, weights = np.vstack([X, 50 + NEW[:3]]), np.append(np.ones(60), np.zeros(3))
    np.testing.assert_array_equal(fitted(kind, rows, weights).labels_[:60], fitted(kind, X).labels_)


@every_kind
def test_labels_equal_predict_on_a_grid_full_of_ties(numba, kind):
    rows = np.array(list(np.ndindex(7, 7, 2)), float)
    model = fitted(kind, rows, n_clusters=4, device="cpu")
    np.testing.assert_array_equal(model.predict(rows), model.labels_)


@every_kind
def test_bad_rows_are_named_and_progress_is_shown(kind, capsys):
    model, rows = fitted(kind, X, verbose=True), X.copy()
    assert "100%" in capsys.readouterr().err
    rows[7, 3] = np.nan
    for use in model.predict, model.fit:
        with pytest.raises(ValueError, match="row 7, column 3 is NaN"):
            use(rows)


@pytest.mark.parametrize(
    ("estimator", "words"),
    [
        (gpukm.KMedoids(2, method="pam"), "1,000,000 rows needs 4,000.0 GB.*method='clara'"),
        (gpukm.KernelKMeans(2, n_landmarks=10**6), "needs 8,000.1 GB.*Lower n_landmarks"),
        (gpukm.SpectralClustering(2, affinity_type="rbf", n_landmarks=10**6), "needs 32,000.2 GB"),
    ],
)
def test_an_exact_method_that_cannot_fit_is_refused_with_its_size(estimator, words):
    with pytest.raises(MemoryError, match=words):
        estimator.set_params(device="numpy").fit(np.arange(1e6)[:, None])


@pytest.mark.parametrize("name", ["KMedoids", "KernelKMeans", "SpectralClustering"])
def test_many_rows_need_no_square_table(numba, name):
    rows, groups = blobs(12 * np.eye(3), 20_000)
    estimator = getattr(gpukm, name)(3, device="cpu", random_state=0)
    tracemalloc.start()
    try:
        model, peak = estimator.fit(rows), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4e8
    assert model.summary_.rows_used < len(rows)
    assert references.same_partition(model.labels_, groups)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("pam", {"method": "pam", "n_samples": 9}),
        ("gram", {"degree": 2}),
        ("gram", {"kernel": "linear", "gamma": 1.0}),
        ("knn", {"gamma": 1.0}),
        ("rbf", {"n_neighbors": 5}),
    ],
)
def test_a_parameter_that_would_do_nothing_is_refused(kind, changes):
    with pytest.raises(ValueError, match=f"{[*changes][-1]} has no effect"):
        fitted(kind, X, **changes)


@parametrize_with_checks(
    [build(kind, n_clusters=3) for kind in ("pam", "gram", "knn")],
    expected_failed_checks=lambda each: EXCUSED if isinstance(each, gpukm.KernelKMeans) else {},
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_estimator_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    check(estimator)


_NOT_A_TABLE = dict.fromkeys(
    ("check_clustering", "check_estimators_nan_inf"), "It passes plain rows in place of a table."
)


@parametrize_with_checks(
    [
        build("pam", metric="precomputed"),
        build("gram", kernel="precomputed"),
        build("knn", affinity_type="precomputed"),
    ],
    expected_failed_checks=lambda _: _NOT_A_TABLE,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:The graph falls into")
def test_estimator_checks_on_tables(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    check(estimator)
