"""InformationBottleneck, against its definitions worked out on dense tables."""

import pickle
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import rel_entr, softmax
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score, mutual_info_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpukm
from gpukm.arrays import to_host
from gpukm.backends import selection
from gpukm.data import Csr
from gpukm.models.parameters import checked
from tests import emulator, samples
from tests.estimators.test_scikit_learn import EXCUSED
from tests.family import assert_same_model
from tests.fits import figures
from tests.hostile import HostileDataset

TEXT, TOPICS = samples.topics(45, 120)
TEXT[7] = 0
DENSE = samples.counts(45, 4) + 0.5
WEIGHTS = samples.whole_weights(45)
SAVED = Path(__file__).parents[1] / "saved_models"
hard_and_soft = pytest.mark.parametrize("beta", [np.inf, 12.0])
QUICK = {"n_init": 2, "max_iter": 2}


def build(k=3, **parameters):
    return gpukm.InformationBottleneck(k, **{"device": "numpy", "random_state": 0} | parameters)


def fit(X, k=3, weights=None, relevance=None, **parameters):
    return build(k, **parameters).fit(X, sample_weight=weights, relevance=relevance)


def distributions(X):
    return X / np.maximum(X.sum(axis=1, keepdims=True), 1e-300)


def information(joint):
    joint = joint / joint.sum()
    return rel_entr(joint, np.outer(joint.sum(axis=1), joint.sum(axis=0))).sum()


def reported(model):
    return [model.compression_, model.relevance_, model.total_relevance_]


@hard_and_soft
@pytest.mark.parametrize("prior", ["uniform", "counts"])
@pytest.mark.parametrize("X", [TEXT * np.arange(1, 46)[:, None], DENSE], ids=["text", "dense"])
def test_the_informations_are_their_definitions(X, prior, beta):
    model = fit(X, 3, WEIGHTS, beta=beta * (4 if X is DENSE else 1), prior=prior)
    joint = WEIGHTS[:, None] * (X if prior == "counts" else distributions(X))
    shares, masses = model.predict_proba(X), joint.sum(axis=1)
    tables = masses[:, None] * shares, shares.T @ joint, joint
    assert reported(model) == pytest.approx([*map(information, tables)], rel=1e-7)
    np.testing.assert_array_equal(model.labels_, model.predict(X))
    np.testing.assert_array_equal(model.labels_, shares.argmax(axis=1))
    np.testing.assert_allclose(model.cluster_centers_.sum(axis=1), 1)
    assert model.score(X, sample_weight=WEIGHTS) == pytest.approx(-model.cost_)
    history = model.summary_.distortion_history
    assert (np.diff(history) <= 1e-9 * history[0]).all()
    assert model.summary_.converged


def test_it_finds_the_best_of_all_partitions():
    X = samples.counts(9, 6, seed=3)
    splits = (np.eye(2)[[0, *labels]] for labels in product((0, 1), repeat=8))
    best = max(information(split.T @ distributions(X)) for split in splits)
    assert fit(X, 2, n_init=20).relevance_ == pytest.approx(best)


def test_it_finds_topics_and_more_starts_never_lose():
    X, topics = samples.topics(300, 1200, length=40)
    assert adjusted_rand_score(topics, fit(sparse.csr_array(X)).labels_) > 0.95
    one, many = (fit(TEXT, 6, n_init=n, tol=0.01).relevance_ for n in (1, 8))
    assert many > one


def test_auto_stops_starting_once_starts_agree(monkeypatch):
    from gpukm.algorithms.hartigan import Partition

    starts, of = [], Partition.of
    monkeypatch.setattr(Partition, "of", lambda *given: starts.append(1) or of(*given))
    X = np.repeat(np.eye(6)[:2], 20, axis=0)
    for n_init, expected in ("auto", 3), (5, 5):
        starts.clear()
        assert fit(X, 2, n_init=n_init).relevance_ == pytest.approx(np.log(2))
        assert len(starts) == expected


def test_soft_clusters_solve_the_self_consistent_equations(device):
    X = np.random.default_rng(0).dirichlet([1, 2, 3], 45)
    X[:9] = [0.9, 0.05, 0.05]
    model = fit(X, 2, WEIGHTS, beta=8.0, device=device, n_init=1, tol=1e-5)
    centres, priors = model.cluster_centers_, model.cluster_priors_
    shares = softmax(np.log(priors) - 8 * rel_entr(X[:, None], centres).sum(axis=2), axis=1)
    np.testing.assert_allclose(model.predict_proba(X), shares, atol=1e-9)
    masses = WEIGHTS[:, None] * shares
    np.testing.assert_allclose(priors, masses.sum(axis=0) / WEIGHTS.sum(), atol=1e-4)
    np.testing.assert_allclose(centres, distributions(masses.T @ X), atol=1e-4)
    assert abs(priors[0] - 0.5) > 0.2


def test_beta_runs_from_no_information_to_hard_clusters():
    with pytest.warns(UserWarning, match="Raise beta"):
        curve = [reported(fit(DENSE, beta=beta))[:2] for beta in (1.0, 30.0, 100.0, 1e12)]
    assert curve[0] == pytest.approx([0, 0], abs=1e-6)
    assert (np.diff(curve, axis=0) > 0).all()
    assert curve[-1] == pytest.approx(reported(fit(DENSE))[:2], 1e-2)


@hard_and_soft
def test_a_row_with_no_counts_has_the_priors_and_no_say(beta):
    model = fit(TEXT, beta=beta)
    weighted = fit(np.where(TEXT.any(axis=1)[:, None], TEXT, 1), 3, TEXT.any(axis=1), beta=beta)
    np.testing.assert_allclose(model.cluster_centers_, weighted.cluster_centers_, atol=1e-12)
    assert model.labels_[7] == model.cluster_priors_.argmax()
    if beta < np.inf:
        np.testing.assert_allclose(model.predict_proba(TEXT[7:8])[0], model.cluster_priors_)


def test_from_given_centres_weights_act_as_repeated_rows():
    X, counts = samples.blobs("kl", 45)[0], WEIGHTS.astype(int)
    options = {"init": distributions(X[:3]), "beta": 3.0, "tol": 1e-6}
    weighted, repeated = fit(X, 3, counts, **options), fit(X.repeat(counts, 0), **options)
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, 1e-6)
    assert reported(weighted) == pytest.approx(reported(repeated))


@hard_and_soft
def test_every_back_end_and_layout_gives_one_model(device, beta):
    options = {"beta": beta, "prior": "counts", "n_init": 1, "max_iter": 2}
    expected = fit(TEXT, 3, WEIGHTS, **options)
    for rows in TEXT, sparse.csr_array(TEXT):
        found = fit(rows, 3, WEIGHTS, device=device, **options)
        assert_same_model(
            found, expected, 1e-9 if beta < np.inf else 0.0 if device != "cuda" else 1e-12
        )
        assert reported(found) == pytest.approx(reported(expected))


@hard_and_soft
@pytest.mark.parametrize("X", [TEXT, DENSE], ids=["text", "dense"])
def test_on_the_hostile_dataset(X, beta):
    estimator, rows = build(beta=4 * beta, prior="counts", **QUICK), Csr.of(X) if X is TEXT else X
    backend = selection.select("numpy", selection.Job.on(X, 3, 1, True))
    dataset, expected = HostileDataset(backend, rows, WEIGHTS), estimator.fit(X, None, WEIGHTS)
    with np.errstate(all="ignore"):
        model = estimator._engine.fit(dataset, checked(estimator))
    np.testing.assert_array_equal(dataset.column("labels"), expected.labels_)
    np.testing.assert_allclose(model.centres, expected.cluster_centers_, 0, 1e-12 * (beta < np.inf))
    assert model.information == pytest.approx(reported(expected))
    if beta == np.inf:
        np.testing.assert_equal(figures(model.summary), figures(expected.summary_))


def test_from_a_file_beyond_the_memory_limit(numba, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "_SMALLEST_WORKSPACE", 2**12)
    np.save(tmp_path / "rows.npy", X := samples.words(2000, 12))
    options = {"device": "cpu", "prior": "counts"} | QUICK
    model = fit(tmp_path / "rows.npy", memory_limit=200_000, **options)
    assert model.summary_.streamed
    assert_same_model(model, fit(X, **options))


@pytest.mark.cuda
@pytest.mark.skipif(not emulator.available(), reason="the emulator needs g++")
@pytest.mark.parametrize("relevance", [None, TOPICS], ids=["counts", "labels"])
def test_on_two_gpus_with_rows_on_the_device(relevance):
    options = {
        "n_init": 1,
        "max_iter": 1,
        "beta": 50.0,
        "n_cells": None if relevance is None else 6,
    }
    expected = fit(DENSE, 2, relevance=relevance, **options)
    with emulator.installed(cards=2):
        import cupy

        X, given = cupy.asarray(DENSE), None if relevance is None else cupy.asarray(relevance)
        model = fit(X, 2, relevance=given, device=[0, 1], **options)
        np.testing.assert_array_equal(model.labels_.get(), expected.labels_)
        np.testing.assert_allclose(to_host(model.predict_proba(X)), expected.predict_proba(DENSE))
        np.testing.assert_array_equal(
            to_host(model.nearest(X, 2)[0]), expected.nearest(DENSE, 2)[0]
        )


def test_labels_as_relevance_shape_the_clusters_of_new_rows():
    (X, rings), (new, truth) = (
        make_circles(600, noise=0.05, factor=0.5, random_state=s) for s in (0, 1)
    )
    model = fit(X, 2, relevance=np.array(["outer", "inner"])[rings])
    assert adjusted_rand_score(truth, model.predict(new)) > 0.95
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    assert model.relevance_ == pytest.approx(mutual_info_score(rings, model.labels_))
    names = model.relevance_classes_[model.cluster_distributions_.argmax(axis=1)]
    assert names[model.predict([[0.5, 0], [1, 0]])].tolist() == ["inner", "outer"]
    means = [X[model.labels_ == j].mean(axis=0) for j in (0, 1)]
    np.testing.assert_allclose(model.cluster_centers_, means, atol=0.01)
    assert model.summary_.cluster_sizes.tolist() == np.bincount(model.labels_).tolist()
    assert (model.summary_.method, model.score(X)) == ("cells", pytest.approx(-model.cost_))
    np.testing.assert_array_equal(model.transform(new).argmin(axis=1), model.predict(new))
    assert -1 <= model.summary_.silhouette(X) <= 1


def test_equal_rows_pool_their_labels():
    rng = np.random.default_rng(0)
    values, weights = rng.integers(6, size=400), rng.random(400)
    labels = (rng.random(400) < np.array([0.1, 0.9, 0.15, 0.85, 0.05, 0.8])[values]).astype(int)
    model = fit(values[:, None], 2, weights, pd.Series(labels, dtype="category"))
    joint = np.eye(6)[values].T @ (np.eye(2)[labels] * weights[:, None])
    assert model.total_relevance_ == pytest.approx(information(joint))
    assert adjusted_rand_score(values % 2, model.labels_) == 1


@hard_and_soft
@pytest.mark.parametrize("prior", ["uniform", "counts"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array, pd.DataFrame, np.ndarray.tolist])
def test_a_matrix_as_relevance_is_clustered_as_it_would_be_alone(layout, prior, beta):
    counts = samples.blobs("kl", 45)[0] * np.arange(1, 46)[:, None]
    options = {"beta": beta, "prior": prior, "n_init": 2}
    X, alone = samples.cloud(n=45), fit(counts, 3, WEIGHTS + 1, **options)
    model = fit(X, 3, WEIGHTS + 1, layout(counts), **options)
    assert adjusted_rand_score(alone.labels_, model.labels_) == 1
    assert reported(model) == pytest.approx(reported(alone))
    np.testing.assert_allclose(
        np.sort(model.predict_proba(X)), np.sort(alone.predict_proba(counts)), atol=1e-6
    )


def test_cells_take_a_divergence_and_sparse_rows():
    X = sparse.csr_array(samples.topics(150, 120, length=80)[0])
    model = fit(X[:120], 3, relevance=np.arange(120) % 3, cell_divergence="cosine", n_cells=12)
    assert adjusted_rand_score(np.arange(30) % 3, model.predict(X[120:])) == 1


def test_too_few_distinct_rows_or_cells_are_a_warning():
    for relevance in None, np.arange(40) % 2:
        with pytest.warns(UserWarning, match="Only 2 distinct clusters"):
            model = fit(np.tile(np.eye(2), (20, 1)), 4, relevance=relevance)
        assert model.relevance_ == pytest.approx(np.log(2))
        assert np.isfinite(model.cluster_centers_).all()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"X": -DENSE}, "row 0, column 0 is -.*a table of counts needs"),
        ({"X": 0 * DENSE}, "Every row of X that has weight is zero"),
        ({"X": DENSE[:2]}, "2 rows, fewer than the 3"),
        ({"X": DENSE[:2], "relevance": [0, 1]}, "2 rows, fewer than the 3"),
        ({"beta": 0}, "beta must be a number above 0, or infinity"),
        ({"n_cells": 9}, "n_cells has no meaning without a relevance"),
        ({"cell_divergence": "l1"}, "cell_divergence has no meaning"),
        ({"n_cells": 2, "relevance": TOPICS}, "n_cells=2 is below n_clusters=3"),
        ({"relevance": TOPICS[1:]}, r"shape \(44,\), but X has 45 rows"),
        ({"relevance": TOPICS / 2}, "label 0.5.*bins"),
        ({"relevance": np.where(TOPICS, TOPICS, np.nan)}, "label nan"),
        ({"relevance": [None, *"a" * 44]}, "some are missing"),
        ({"relevance": DENSE - np.eye(45, 4, -1) * 9}, "relevance at row 1, column 0 is -"),
        ({"relevance": np.full((45, 2), "a")}, "relevance is not a matrix of numbers"),
        ({"relevance": 0 * DENSE}, "relevance is zero in every row"),
    ],
)
def test_bad_input_is_named(changes, words):
    with pytest.raises(ValueError, match=words):
        fit(**{"X": DENSE} | changes)


@hard_and_soft
@pytest.mark.parametrize("relevance", [None, np.array([*"abc"])[TOPICS]], ids=["counts", "labels"])
def test_save_load_and_pickle(relevance, beta, tmp_path, capsys):
    X = sparse.csr_array(TEXT.astype("float32"))
    model = fit(X, relevance=relevance, beta=beta, verbose=True, **QUICK)
    assert "100%" in capsys.readouterr().err
    model.save(tmp_path / "model")
    for twin in gpukm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert twin.get_params() | {"device": "numpy"} == model.get_params()
        np.testing.assert_array_equal(twin.predict_proba(X), model.predict_proba(X), strict=True)
        for name in "cluster_priors_", "cluster_distributions_", "relevance_classes_":
            np.testing.assert_array_equal(getattr(twin, name), getattr(model, name))
        assert reported(twin) == reported(model)
        np.testing.assert_equal(figures(twin.summary_), figures(model.summary_))


def test_a_model_of_format_1_opens():
    model = gpukm.load(SAVED / "bottleneck_v1")
    assert model.beta == np.inf
    assert model.score(DENSE) == pytest.approx(-model.cost_)
    assert model.relevance_ == pytest.approx(mutual_info_score(TOPICS, model.predict(DENSE)))


_AS_A_CLASSIFIER = "It takes whatever has predict_proba for a classifier of two or four classes."
_EXCUSED = EXCUSED | {
    "check_clustering": "It fits negative values, whatever the tags say, and counts have none.",
    "check_estimator_sparse_array": _AS_A_CLASSIFIER,
    "check_estimator_sparse_matrix": _AS_A_CLASSIFIER,
}


@parametrize_with_checks([build(8, n_init=1)], expected_failed_checks=lambda _: _EXCUSED)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_estimator_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    check(estimator)
