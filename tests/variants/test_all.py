"""What every estimator of the family must do."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpukm
from gpukm.arrays import to_host
from gpukm.backends import selection
from gpukm.models.constrained import pairs_of_rows
from gpukm.models.parameters import checked
from tests import emulator, references, samples
from tests.custom_divergences import MATRIX, Mahalanobis
from tests.estimators.test_scikit_learn import EXCUSED
from tests.family import FAMILY, NO_L1, OWN_LABELS, PAIRS, assert_same_model, build, fitted
from tests.fits import figures
from tests.hostile import HostileDataset

SAVED = Path(__file__).parents[1] / "saved_models"
WEIGHTS = samples.whole_weights(60)
every_kind = pytest.mark.parametrize("kind", FAMILY)


@every_kind
@pytest.mark.parametrize("name", references.NAMES)
def test_each_divergence_or_a_clear_refusal(kind, name):
    X = samples.cloud(name, d=4)
    if name == "l1" and kind in NO_L1:
        with pytest.raises(ValueError, match=f"{FAMILY[kind][0]} cannot use the l1 divergence"):
            fitted(kind, X, divergence=name)
        return
    model = fitted(kind, X, WEIGHTS, name)
    if kind not in OWN_LABELS:
        np.testing.assert_array_equal(model.predict(X), model.labels_)
        assert model.score(X, sample_weight=WEIGHTS) == pytest.approx(-model.inertia_)
    inside = model.labels_ >= 0
    if kind != "multiview":
        costs = references.costs(name, X, model.cluster_centers_)[np.arange(60), model.labels_]
        assert model.cost_ == pytest.approx((WEIGHTS * costs)[inside].sum())
    assert model.summary_.cluster_sizes.tolist() == np.bincount(model.labels_[inside]).tolist()
    assert -1 <= model.summary_.silhouette(X, 1.0) <= 1


@every_kind
@pytest.mark.parametrize("name", ["squared_euclidean", "kl"])
def test_every_back_end_and_layout_gives_one_model(device, kind, name):
    X = samples.cloud("kl", d=4) * (samples.counts(60, 4) > 0)
    expected = fitted(kind, X, WEIGHTS, name, max_iter=2)
    rows = sparse.csr_array(X) if name == "kl" else X
    assert_same_model(fitted(kind, rows, WEIGHTS, name, device=device, max_iter=2), expected, 1e-9)


@every_kind
@pytest.mark.parametrize("seed", range(2))
def test_on_the_hostile_dataset(kind, seed):
    X, estimator = samples.cloud(d=4), build(kind)
    expected = fitted(kind, X, WEIGHTS)
    dataset = HostileDataset(
        selection.select("numpy", selection.Job.on(X, 3, 1, True)), X, WEIGHTS, seed
    )
    given = {"pairs": pairs_of_rows(**PAIRS)} if kind == "constrained" else {}
    with np.errstate(all="ignore"):
        model = estimator._engine.fit(dataset, checked(estimator), **given)
    np.testing.assert_array_equal(dataset.column("labels"), expected.labels_)
    exact = kind != "soft"  # Its sums over a block are in floating point.
    np.testing.assert_allclose(model.centres, expected.cluster_centers_, 0 if exact else 1e-10)
    if exact:
        np.testing.assert_equal(figures(model.summary), figures(expected.summary_))


@every_kind
def test_from_a_file_beyond_the_memory_limit(numba, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "_SMALLEST_WORKSPACE", 2**12)
    np.save(tmp_path / "rows.npy", X := samples.cloud(n=3000, d=4))
    model = fitted(kind, tmp_path / "rows.npy", device="cpu", memory_limit=200_000, max_iter=1)
    assert model.summary_.streamed
    assert_same_model(model, fitted(kind, X, device="cpu", max_iter=1), 1e-10)


@every_kind
@pytest.mark.cuda
@pytest.mark.skipif(not emulator.available(), reason="the emulator needs g++")
def test_on_two_gpus_with_rows_on_the_device(kind):
    X = samples.cloud(d=4)
    with emulator.installed(cards=2):
        import cupy

        model = fitted(kind, cupy.asarray(X), device=[0, 1], max_iter=1)
        expected = fitted(kind, X, max_iter=1)
        np.testing.assert_array_equal(model.labels_.get(), expected.labels_)
        np.testing.assert_array_equal(to_host(model.predict(cupy.asarray(X))), expected.predict(X))


@every_kind
def test_a_custom_divergence(kind):
    changes = {"views": [[0, 1, 2]]} if kind == "multiview" else {}
    X, root = samples.cloud(), np.linalg.cholesky(MATRIX)
    model = fitted(kind, X, divergence=Mahalanobis(MATRIX), **changes)
    nearest = references.costs("squared_euclidean", X @ root, model.cluster_centers_ @ root)
    np.testing.assert_array_equal(model.nearest(X)[0][:, 0], nearest.argmin(axis=1))


@every_kind
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_save_load_and_pickle(kind, layout, tmp_path):
    X = layout(samples.cloud("kl", d=4, dtype="float32"))
    model = fitted(kind, X, divergence="kl")
    model.save(tmp_path / "model")
    for twin in gpukm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert type(twin) is type(model)
        assert twin.get_params() | {"device": "numpy"} == model.get_params()
        np.testing.assert_array_equal(twin.predict(X), model.predict(X))
        for name in [n for n in dir(model) if n[0] != "_" and n[-1] == "_"]:
            if name not in ("labels_", "summary_"):
                pair = (getattr(each, name) for each in (twin, model))
                np.testing.assert_equal(*(v.toarray() if sparse.issparse(v) else v for v in pair))
        np.testing.assert_equal(figures(twin.summary_), figures(model.summary_))


@pytest.mark.parametrize("kind", sorted(FAMILY.keys() - {"mestimator"}))
def test_a_model_of_format_1_opens(kind):
    model, X = gpukm.load(SAVED / f"{kind}_v1"), samples.cloud(d=4)
    assert type(model).__name__ == FAMILY[kind][0]
    if kind not in OWN_LABELS:
        assert model.score(X) == pytest.approx(-model.inertia_)
        assert (
            np.bincount(model.predict(X) + 1)[1:].tolist() == model.summary_.cluster_sizes.tolist()
        )
    np.testing.assert_allclose(model.transform(model.cluster_centers_).diagonal(), 0, atol=1e-7)


@every_kind
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "spherical"])
def test_one_repeated_row(kind, name):
    model = fitted(kind, np.ones((60, 4)), divergence=name)
    assert model.cost_ == pytest.approx(0, abs=1e-20)
    assert np.isfinite(model.cluster_centers_).all()


@every_kind
@pytest.mark.parametrize("scale", [2.0**-40, 2.0**30])
def test_units_do_not_matter(kind, scale):
    X = samples.cloud(d=4) + 0.1
    X[0, 0] += 2.0**-45  # So that no scale makes the values whole numbers.
    changes = {"max_std": 50 * scale, "min_distance": 0.1 * scale} if kind == "isodata" else {}
    np.testing.assert_array_equal(
        fitted(kind, X * scale, **changes).labels_, fitted(kind, X).labels_
    )


@every_kind
def test_float32_far_from_the_origin(kind):
    X, groups = samples.blobs(k=4)
    X, groups = X[groups < 3][:45], groups[groups < 3][:45]
    changes = {"bisecting": {"n_clusters": 3}, "isodata": {"max_std": 0.2, "min_cluster_size": 1}}
    near, far = (fitted(kind, (X + o).astype("float32"), **changes.get(kind, {})) for o in (0, 1e4))
    inside = (near.labels_ >= 0) & (far.labels_ >= 0)
    assert references.same_partition(near.labels_[inside], far.labels_[inside])


@every_kind
def test_bad_rows_are_named_and_progress_is_shown(kind, capsys):
    X = samples.cloud(d=4)
    fitted(kind, X, verbose=True)
    assert "100%" in capsys.readouterr().err
    X[7, 3] = np.nan
    with pytest.raises(ValueError, match="row 7, column 3 is NaN"):
        fitted(kind, X)


def excused(estimator):
    if isinstance(estimator, gpukm.XMeans):
        return {}
    reason = "It takes whatever has predict_proba for a classifier of two or four classes."
    checks = "check_estimator_sparse_array", "check_estimator_sparse_matrix"
    return EXCUSED | dict.fromkeys(checks if hasattr(estimator, "predict_proba") else (), reason)


@parametrize_with_checks(
    [
        getattr(gpukm, name)(device="numpy", **{"max_k": 4} if name == "XMeans" else {})
        for name in sorted({name for name, _ in FAMILY.values()})
    ],
    expected_failed_checks=excused,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_estimator_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    check(estimator)
