"""SoftKMeans, StreamingKMeans, MiniBatchKMeans and CoresetKMeans."""

import pickle

import numpy as np
import pytest
from scipy import sparse, special

import gpukm
from gpukm import CoresetKMeans, MiniBatchKMeans, SoftKMeans, StreamingKMeans
from gpukm.algorithms.minibatch import _Watch
from tests import references, samples
from tests.family import blobs, grid, worst_miss
from tests.fits import fit


@pytest.mark.parametrize("name", [name for name in references.NAMES if name != "l1"])
@pytest.mark.parametrize(("d", "k", "beta"), [(3, 2, 2.0), (41, 7, 0.5), (5, 3, 1e9)])
def test_one_soft_step_is_the_formula(device, name, d, k, beta):
    X, weights = samples.cloud(name, 70, d), samples.whole_weights(70)
    start = X[[1, 2, 3, 4, 7, 8, 9][:k]]
    options = {"divergence": name, "beta": beta, "max_iter": 1, "device": device}
    model = SoftKMeans(k, init=start, **options).fit(X, sample_weight=weights)
    exponents = -beta * references.costs(name, X, start)
    shares = special.softmax(exponents, axis=1) * weights[:, None]
    assert shares.sum(axis=0).min() > 1e-9
    expected = [references.centre(name, X, column) for column in shares.T]
    np.testing.assert_allclose(model.cluster_centers_, expected, rtol=1e-6, atol=1e-9)
    energy = -weights @ special.logsumexp(exponents, axis=1) / beta
    assert model.summary_.distortion_history[0] == pytest.approx(energy, rel=1e-8)
    expected = special.softmax(-beta * references.costs(name, X, model.cluster_centers_), axis=1)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-7)


@pytest.mark.parametrize("rule", ["mean", "dual"])
@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "itakura_saito", "spherical"])
def test_the_free_energy_never_rises(numba, name, rule):
    model = SoftKMeans(5, divergence=name, centroid=rule, tol=0, max_iter=40, random_state=0)
    history = model.fit(samples.cloud(name, 500)).summary_.distortion_history
    assert len(history) == 40
    assert (np.diff(history) < 1e-10 * abs(history).max()).all()
    assert history[-1] < history[0]


def test_a_large_beta_gives_the_hard_result(device):
    X = samples.cloud(n=100)
    soft = SoftKMeans(4, init=X[:4], beta=1e12, max_iter=4, device=device).fit(X)
    np.testing.assert_allclose(soft.cluster_centers_, fit(X, X[:4], max_iter=4).cluster_centers_)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e6])
@pytest.mark.parametrize("d", [2, 50])
def test_by_default_the_centres_stay_distinct(scale, d):
    X = samples.cloud(n=600, d=d) * scale
    model, hard = SoftKMeans(6, random_state=0).fit(X), fit(X, 6)
    gaps = [np.sort(each.transform(each.cluster_centers_))[:, 1].min() for each in (model, hard)]
    assert gaps[0] > 0.5 * gaps[1]
    nearest = hard.nearest(X, 2)[1]
    assert model.beta_ == pytest.approx(5 / np.median(nearest[:, 1] - nearest[:, 0]), rel=0.02)


def test_soft_sums_do_not_depend_on_the_threads(numba, monkeypatch):
    X, found = samples.cloud(n=20_000), []
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        found.append(SoftKMeans(3, init=X[:3], beta=1, max_iter=2).fit(X).cluster_centers_)
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("policy", ["reseed_farthest", "drop"])
def test_a_soft_centre_far_from_all_rows(device, policy):
    X = samples.cloud()
    options = {"beta": 9, "empty_cluster": policy, "max_iter": 3, "device": device}
    model = SoftKMeans(3, init=[X[0], X[1], [1e9] * 3], **options).fit(X)
    assert model.n_clusters_ == (2 if policy == "drop" else 3)
    assert abs(model.cluster_centers_).max() < 4


@pytest.mark.parametrize(
    ("options", "decay"),
    [
        ({}, lambda weight: 1),
        ({"decay_factor": 0.6}, lambda weight: 0.6),
        ({"decay_factor": 0}, lambda weight: 0),
        ({"half_life": 2}, lambda weight: 0.5**0.5),
        ({"half_life": 50, "time_unit": "points"}, lambda weight: 0.5 ** (weight / 50)),
        ({"decay_factor": 0.99, "time_unit": "points"}, lambda weight: 0.99**weight),
    ],
)
@pytest.mark.parametrize("name", ["squared_euclidean", "kl"])
def test_streaming_matches_the_decay_formula_and_resumes(options, decay, name, tmp_path):
    model = StreamingKMeans(3, divergence=name, random_state=0, **options).fit(samples.cloud(name))
    C, masses = model.cluster_centers_, np.bincount(model.labels_).astype(float)
    for seed in range(1, 5):
        X, weights = samples.cloud(name, seed=seed), samples.whole_weights(60, seed)
        members = np.eye(3)[references.costs(name, X, C).argmin(axis=1)].T * weights
        masses = masses * decay(weights.sum())
        C, masses = masses[:, None] * C + members @ X, masses + members.sum(axis=1)
        C /= masses[:, None]
        model.partial_fit(X, sample_weight=weights).save(tmp_path / f"{seed}")
        np.testing.assert_array_equal(model.labels_, model.predict(X))
        model = gpukm.load(tmp_path / f"{seed}")
        np.testing.assert_allclose(model.cluster_centers_, C)
        np.testing.assert_allclose(model.cluster_weights_, masses)
    assert model.n_steps_ == 5


def test_streaming_follows_drifting_centres(device):
    model = StreamingKMeans(3, half_life=1, random_state=0, device=device)
    for time in range(12):
        model.partial_fit(blobs(centres := grid(3, 1) + 0.5 * time, 20, 0.5, time)[0])
    assert worst_miss(centres, model.cluster_centers_) < 0.8


def test_a_dead_cluster_is_revived_where_rows_have_appeared():
    model = StreamingKMeans(3, decay_factor=0.3, random_state=0).fit(blobs(grid(3, 1), 30, 0.3)[0])
    centres = np.array([[0, 0], [10, 0], [-8, 0]])
    for time in range(14):
        model.partial_fit(blobs(centres, 30, 0.3, time)[0])
    assert worst_miss(centres, model.cluster_centers_) < 0.3


@pytest.mark.parametrize("kind", [StreamingKMeans, MiniBatchKMeans])
def test_batches_of_one_row_and_of_other_layouts(kind):
    X, groups = samples.blobs("kl", 30)
    model = kind(3, divergence="kl", random_state=0)
    for number, row in enumerate(X[:, None].astype("float32")):
        model.partial_fit(sparse.csr_array(row.astype(float)) if number % 2 else row)
    assert references.same_partition(model.predict(X), groups)
    assert model.cluster_centers_.dtype == "float32"
    before = model.cluster_centers_.copy()
    for change, rows, words in ({}, X[:, :2], "2 features"), ({"n_clusters": 4}, X, "have changed"):
        with pytest.raises(ValueError, match=words):
            model.set_params(**change).partial_fit(rows)
    np.testing.assert_array_equal(model.cluster_centers_, before)


@pytest.mark.parametrize("kind", [StreamingKMeans, MiniBatchKMeans])
@pytest.mark.parametrize("first", ["labels_", "cost_", "summary_", "pickle", "weightless"])
def test_a_batch_is_reported_as_it_came_though_its_array_is_reused(kind, first):
    X, weights = samples.cloud(n=3000, d=8, seed=1), 1.0 + samples.whole_weights(3000)
    model, batch, masses = kind(4, random_state=0).fit(samples.cloud(d=8)), X.copy(), weights.copy()
    model.partial_fit(X[:50]).partial_fit(batch, sample_weight=masses)
    batch[:], masses[:] = np.nan, np.nan
    costs = references.costs("squared_euclidean", X, model.cluster_centers_)
    if first == "pickle":
        pickled = pickle.dumps(model)
        assert len(pickled) < X.nbytes / 4
        model = pickle.loads(pickled)
    elif first == "weightless":
        model.partial_fit(X, sample_weight=0)
    else:
        getattr(model, first)
    assert model.cost_ == pytest.approx(costs.min(axis=1) @ weights)
    np.testing.assert_array_equal(model.labels_, costs.argmin(axis=1))
    np.testing.assert_array_equal(model.summary_.cluster_sizes, np.bincount(model.labels_))
    assert len(model.partial_fit(X[:9]).fit(X[:20]).labels_) == 20
    assert model.summary_.cluster_sizes.sum() == 20


def test_streaming_moves_an_idle_centre_but_keeps_a_small_far_cluster():
    start = np.array([[-1, 0], [1, 0], [500, 0], [0, -9.0]])
    model = StreamingKMeans(4, init=start, random_state=0).partial_fit(start)
    for seed in range(12):
        model.partial_fit(samples.cloud(n=400, d=2, seed=seed))
    assert model.cluster_centers_[2].tolist() == [500, 0]
    assert model.cluster_weights_[3] > 100
    assert model.cluster_weights_.sum() == 4804


def test_small_updates_are_not_lost_in_float32():
    model = StreamingKMeans(1).fit(np.ones((1, 1), "float32"), sample_weight=[4e7])
    for _ in range(40):
        model.partial_fit(np.full((1, 1), 2, "float32"))
    assert model.cluster_centers_[0, 0] == pytest.approx(1 + 1e-6, abs=1e-7)


def test_half_life_and_decay_factor_exclude_each_other():
    with pytest.raises(ValueError, match="Give only one"):
        StreamingKMeans(2, half_life=2, decay_factor=0.5).partial_fit(samples.cloud())


def test_mini_batches_come_close_to_the_full_fit_and_count_passes():
    X = samples.cloud(n=20_000, d=4)
    model = MiniBatchKMeans(12, batch_size=500, random_state=0).fit(X)
    assert model.cost_ < 1.03 * fit(X, 12).cost_
    assert model.summary_.stop_reason == "no_improvement"
    model.set_params(max_no_improvement=None, max_iter=3).fit(X)
    assert (model.n_iter_, model.n_steps_, model.cluster_weights_.sum()) == (3, 120, 20_000)


@pytest.mark.parametrize("seed", range(4))
def test_mini_batches_where_few_rows_have_weight(seed):
    X, weights = blobs(grid(3, 1), 5000)[0], 1.0 * (np.arange(15_000) < 30)
    model = MiniBatchKMeans(3, random_state=seed).fit(X, sample_weight=weights)
    assert model.cost_ < 1.1 * fit(X[:30], 3).cost_


def test_a_batch_with_no_weight_changes_nothing_and_no_decay_forgets_nothing():
    X, _ = blobs(grid(3, 1), 200)
    model = StreamingKMeans(3, random_state=0).fit(X, sample_weight=1 / 600)
    before = model.cluster_centers_.copy()
    np.testing.assert_array_equal(
        model.partial_fit(X[:2], sample_weight=0).cluster_centers_, before
    )
    assert model.labels_.tolist() == model.predict(X[:2]).tolist()
    assert worst_miss(before, model.partial_fit(X[::3], sample_weight=50).cluster_centers_) < 0.1


def test_mini_batches_move_an_idle_centre_but_keep_a_small_far_cluster():
    X = np.concatenate([samples.cloud(n=8000, d=2), blobs([[500, 0]], 16)[0]])
    start = [[-1, 0], [1, 0], [500, 0], [0, -900]]
    centres = MiniBatchKMeans(4, init=start, random_state=0).fit(X).cluster_centers_
    assert abs(centres[2] - [500, 0]).max() < 2
    assert abs(centres[3]).max() < 2


def test_a_coreset_stands_for_all_rows_and_keeps_a_tiny_far_cluster():
    X = np.concatenate([samples.cloud(n=30_000, d=4), blobs([[300] * 4], 3)[0]])
    weights = 1 + samples.whole_weights(len(X))
    model = CoresetKMeans(6, refinement_iterations=0, random_state=0).fit(X, sample_weight=weights)
    assert model.cost_ < 1.02 * fit(X, 6, weights=weights).cost_
    assert model.coreset_.shape == (2000, 4)
    assert {*map(bytes, model.coreset_)} <= {*map(bytes, X)}
    for seed in range(5):
        C = samples.cloud(n=6, d=4, seed=seed)
        small, whole = (
            references.costs("squared_euclidean", A, C).min(axis=1) for A in (model.coreset_, X)
        )
        assert small @ model.coreset_weights_ == pytest.approx(whole @ weights, rel=0.1)
    refined = CoresetKMeans(6, refinement_iterations=3, random_state=0).fit(
        X, sample_weight=weights
    )
    expected = fit(X, model.cluster_centers_, weights=weights, max_iter=3, tol=0)
    np.testing.assert_array_equal(refined.cluster_centers_, expected.cluster_centers_)


def test_a_coreset_of_few_rows_is_the_rows():
    X = sparse.csr_array(samples.counts(40))
    model = CoresetKMeans(3, random_state=0).fit(X)
    assert sorted(model.coreset_.toarray().tolist()) == sorted(X.toarray().tolist())
    assert model.coreset_weights_.tolist() == [1] * 40
    with pytest.raises(ValueError, match="coreset_size=2 is below n_clusters=3"):
        CoresetKMeans(3, coreset_size=2).fit(X)


def test_a_first_batch_that_is_cheap_by_chance_does_not_end_the_fit():
    watch = _Watch(rate=0.01, patience=10)
    for cost in [0.97, *np.linspace(1.03, 1.0, 40)]:
        watch.add(cost)
        assert not watch.stalled
    for _ in range(10):
        watch.add(1.1)
    assert watch.stalled
