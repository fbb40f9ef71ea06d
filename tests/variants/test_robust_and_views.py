"""RobustKMeans, its quantiles, and MultiViewKMeans."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import normalized_mutual_info_score

from gpukm import MultiViewKMeans, RobustKMeans
from gpukm.algorithms import quantiles
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.robust import RowCosts
from gpukm.divergences.geometry import MANHATTAN
from tests import references, samples
from tests.family import blobs, grid, worst_miss
from tests.fits import assert_identical, fit
from tests.hostile import HostileDataset

MODES = ["trim", "noise", "mestimator"]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("ties", [False, True])
def test_quantiles_are_exact(backend, monkeypatch, weighted, ties):
    monkeypatch.setattr(quantiles, "_FEW_ROWS", 3)
    X = samples.counts(200, 1) if ties else samples.cloud("kl", 200, 1) ** 9
    weights = samples.whole_weights(200) if weighted else np.ones(200)
    problem = Problem.from_input(
        HostileDataset(backend, X, weights if weighted else None), MANHATTAN
    )
    values = RowCosts(problem.named(backend.xp.zeros((1, 1))))
    for share, guess in (0.5, None), (0.9, 1e-9), (0.05, 1e9), (1.0, 2.0):
        expected = np.quantile(np.repeat(X, weights.astype(int)), share, method="inverted_cdf")
        assert quantiles.quantile(problem, values, share, guess) == expected


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("centres", [grid(4, 2), 2 * samples.cloud(n=16, d=100)], ids=["2", "100"])
@pytest.mark.parametrize("seed", range(3))
def test_centres_are_recovered_among_far_rows(mode, centres, seed):
    X, _ = blobs(centres, 2400 // len(centres), seed=seed)
    X[:120] = np.random.default_rng(seed).normal(300 * seed, 300, X[:120].shape)
    model = RobustKMeans(len(centres), robust_mode=mode, random_state=seed).fit(X)
    assert worst_miss(centres, model.cluster_centers_) < 0.25
    assert worst_miss(centres, fit(X, len(centres)).cluster_centers_) > 1
    assert (model.labels_[120:] < 0).mean() < 0.01
    assert (
        (model.labels_[:120] < 0).mean() >= 0.98
        if mode != "mestimator"
        else model.labels_.min() == 0
    )
    assert np.median(model.outlier_score(X[:120])) > 30


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "l1"])
def test_one_step_is_the_formula(device, mode, name):
    X, weights = samples.cloud(name, 80), 1 + samples.whole_weights(80)
    options = {"max_iter": 1, "device": device}
    options |= {"outlier_fraction": 0.2} if mode == "trim" else {"outlier_threshold": 1.5}
    model = RobustKMeans(2, init=X[:2], robust_mode=mode, divergence=name, **options)
    costs = references.costs(name, X, X[:2])
    labels, costs = costs.argmin(axis=1), costs.min(axis=1)
    share, factor = (0.8, 1) if mode == "trim" else (0.5, 1.5**2)
    limit = factor * np.quantile(costs, share, weights=weights, method="inverted_cdf")
    counted = weights * (
        np.maximum(1 - costs / limit, 0) ** 2 if mode == "mestimator" else costs <= limit
    )
    expected = [references.centre(name, X, counted * (labels == j)) for j in range(2)]
    if name == "l1" and mode == "mestimator":  # That reference repeats rows by their weights.
        median = partial(np.quantile, X, 0.5, 0, method="inverted_cdf")
        expected = [median(weights=counted * (labels == j)) for j in range(2)]
    np.testing.assert_allclose(model.fit(X, sample_weight=weights).cluster_centers_, expected)


def test_trimming_leaves_out_the_fraction_and_never_raises_its_cost():
    model = RobustKMeans(5, outlier_fraction=0.1, tol=0, random_state=0).fit(samples.cloud(n=500))
    assert (model.labels_ < 0).sum() == 50
    assert (np.diff(model.summary_.distortion_history) < 1e-9).all()
    assert model.summary_.distortion_history[-1] == pytest.approx(model.cost_)


@pytest.mark.parametrize("mode", MODES)
def test_a_row_scores_the_same_alone(mode):
    X = samples.cloud(n=101) ** 3
    model = RobustKMeans(2, robust_mode=mode, random_state=0).fit(X)
    scores, labels = model.outlier_score(X), model.predict(X)
    assert np.median(scores) == 1
    for row in scores.argmax(), scores.argmin():
        assert (model.outlier_score(X[[row]]), model.predict(X[[row]])) == (
            scores[row],
            labels[row],
        )


def test_outliers_beside_rows_that_are_on_their_centres():
    X = np.concatenate([np.repeat(grid(3, 1), 100, axis=0), 1000 * samples.cloud(n=10, d=2)])
    model = RobustKMeans(3, robust_mode="noise", random_state=0).fit(X)
    assert np.flatnonzero(model.labels_ < 0).tolist() == list(range(300, 310))
    assert model.outlier_score([[1, 0]]) == pytest.approx(0.6)


def test_an_empty_cluster_is_not_given_an_outlier():
    X = np.concatenate([blobs(grid(2, 1), 50)[0], [[1e6, 0]]])
    model = RobustKMeans(2, init=[[5, 0], [0, -1e9]]).fit(X)
    assert worst_miss(grid(2, 1), model.cluster_centers_) < 0.5


def mixed_views(n=80):
    names = ["squared_euclidean", "kl", "spherical", "itakura_saito", "logistic"]
    views = [samples.cloud(name, n, 2 + seed, seed) for seed, name in enumerate(names)]
    views[1][::3, 0] = views[3][::4, 1] = 0
    return names, views


@pytest.mark.parametrize("weights", ["auto", [1, 2, 3, 1e-9, 5]])
def test_each_view_has_its_own_divergence(device, weights):
    names, views = mixed_views()
    transforms = [None, "normalize", None, None, None]
    options = {"divergences": names, "input_transform": transforms, "view_weights": weights}
    first = MultiViewKMeans(3, random_state=0, max_iter=1, device=device, **options).fit(views)
    second = MultiViewKMeans(
        3, init=first.cluster_centers_, max_iter=1, device=device, **options
    ).fit(views)
    views[1] = references.transformed(views[1], "normalize")
    floor, total = first._model.geometry.floor, 0
    for j, (name, X) in enumerate(zip(names, views, strict=True)):
        total += first.view_weights_[j] * references.costs(
            name, X, first.view_centers_[j], floor=floor
        )
        spread = references.costs(name, X, references.centre(name, X)[None], floor=floor).mean()
        assert first.view_weights_[j] == pytest.approx(
            1 / spread if weights == "auto" else weights[j]
        )
        expected = [references.centre(name, X[first.labels_ == c]) for c in range(3)]
        np.testing.assert_allclose(second.view_centers_[j], expected, atol=1e-12)
    np.testing.assert_array_equal(first.labels_, total.argmin(axis=1))
    assert first.cost_ == pytest.approx(total.min(axis=1).sum())


def test_views_together_beat_each_alone_whatever_their_units():
    X, groups = blobs(grid(2, 2, 6), 100)
    views = [X[:, :1] * 1e6, X[:, 1:] * 1e-3]
    alone = max(normalized_mutual_info_score(groups, fit(view, 4).labels_) for view in views)
    labels = MultiViewKMeans(4, random_state=0).fit_predict(views)
    assert normalized_mutual_info_score(groups, labels) > max(0.9, alone + 0.3)


def test_every_way_to_give_views(tmp_path):
    X = samples.counts(60, 5)
    frame, parts = pd.DataFrame(X[:, [0, 2, 1, 3, 4]], columns=[*"acbde"]), [X[:, :2], X[:, 2:]]
    np.save(tmp_path / "view.npy", parts[0])
    expected = MultiViewKMeans(3, random_state=0).fit(parts)
    for rows, views in [
        (X, [slice(0, 2), range(2, 5)]),
        (frame, [["a", "b"], ["c", "d", "e"]]),
        ([sparse.csr_array(parts[0]), parts[1].tolist()], None),
        ((tmp_path / "view.npy", frame[[*"cde"]]), None),
    ]:
        model = MultiViewKMeans(3, views=views, random_state=0).fit(rows)
        np.testing.assert_array_equal(model.predict(rows), expected.labels_)
        np.testing.assert_allclose(model.view_centers_[1], expected.view_centers_[1])
    with pytest.raises(
        ValueError, match=r"have \[3, 2\] features, but those of the fit had \[2, 3\]"
    ):
        expected.predict(parts[::-1])


@pytest.mark.parametrize(
    ("options", "rows", "words"),
    [
        ({"views": [[0], [1]]}, np.ones((9, 3)), r"exactly one of the views, but \[2\]"),
        ({"views": [[0, 1], [1, 2]]}, np.ones((9, 3)), r"but \[1\]"),
        ({"views": [[0], [7]]}, np.ones((9, 2)), "column 7, but X has 2"),
        ({"views": [slice(1), slice(1, None)]}, np.ones((9, 3)), "a slice with a stop"),
        ({"views": [["a"]]}, np.ones((9, 1)), r"columns \['a'\], which X does not have"),
        (
            {"divergences": ["kl"] * 3},
            [np.ones((9, 1))] * 2,
            "3 entries, but the number of views is 2",
        ),
        ({}, [np.ones((9, 1)), np.ones((8, 1))], r"same rows, but they have \[9, 8\]"),
        (
            {"divergences": ["cosine", "kl"]},
            [-np.ones((9, 1))] * 2,
            "column 1 is -1.0, but the divergence 'kl' of view 1",
        ),
    ],
)
def test_bad_views_are_explained(options, rows, words):
    with pytest.raises(ValueError, match=words):
        MultiViewKMeans(2, **options).fit(rows)


@pytest.mark.parametrize("name", ["squared_euclidean", "generalized_i", "itakura_saito"])
def test_views_label_rows_with_extreme_values_by_the_direct_formula(numba, name):
    rng = np.random.default_rng(0)
    X, options = rng.gamma(2, size=(300, 8)), {"views": [range(4), range(4, 8)], "max_iter": 3}
    model = MultiViewKMeans(5, divergences=["kl", name], random_state=0, **options).fit(X)
    X *= 10.0 ** (rng.integers(-60, 60, X.shape) * (rng.random(X.shape) < 0.03))
    costs = [model._model.geometry.cost(X, centre) for centre in model.cluster_centers_]
    np.testing.assert_array_equal(model.predict(X), np.argmin(costs, axis=0))


@pytest.mark.parametrize("seed", [1, 2])
def test_a_spherical_view_of_scattered_columns_has_the_same_bits_in_tiles(seed):
    X = np.random.default_rng(seed).normal(size=(300, 400))
    options = {
        "views": [list(range(0, 400, 2)), list(range(1, 400, 2))],
        "divergences": ["spherical", "squared_euclidean"],
    }
    model = partial(MultiViewKMeans, 40, device="numpy", random_state=0, max_iter=2, **options)
    assert_identical(model().fit(X), model(memory_limit=5_400_000).fit(X))
