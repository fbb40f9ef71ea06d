"""`refine=True`, against the cost of the clusters that the rows were drawn from."""

import numpy as np
import pytest
from scipy import sparse

import gpukm
from gpukm.algorithms import breathing
from gpukm.arrays import to_host
from gpukm.data import Csr
from tests import references, samples
from tests.algorithms.test_hostile import assert_unmoved  # noqa: F401
from tests.custom_divergences import MATRIX, Mahalanobis
from tests.family import assert_same_model, blobs, fitted, grid
from tests.fits import assert_identical, fit

TEXT = {"divergence": "kl", "input_transform": "normalize"}


def trapped(name="squared_euclidean", size=8):
    """Five tight groups, and centres of which two share a group and one lies between two."""
    centres = np.array([[3, 0, 0], [0, 3, 0], [0, 0, 3], [-2, -2, 1], [-2, 1, -2.0]])
    rows, groups = blobs(centres, size, 0.05)
    start = np.vstack([rows[[0, 5, 1, 2]], [-2, -0.5, -0.5]])
    return samples.into_domain(name, rows), groups, samples.into_domain(name, start)


@pytest.mark.parametrize("seed", range(4))
def test_it_finds_every_cluster_of_a_grid(seed):
    X, _ = blobs(true := grid(6, 6), 20)
    plain, refined = (fit(X, 36, init="random", refine=r, random_state=seed) for r in (False, True))
    assert refined.cost_ == pytest.approx(fit(X, true).cost_)
    assert plain.cost_ > 1.5 * refined.cost_
    assert (plain.summary_.refined, refined.summary_.refined) == (False, True)
    np.testing.assert_array_equal(refined.predict(X), refined.labels_)


@pytest.mark.parametrize(("name", "rule"), references.PAIRINGS)
def test_it_frees_given_centres_under_every_divergence(name, rule):
    X, groups, start = trapped(name)
    options = {"divergence": name, "centroid": rule, "weights": 1 + samples.whole_weights(40)}
    assert not references.same_partition(fit(X, start, **options).labels_, groups)
    assert references.same_partition(fit(X, start, refine=True, **options).labels_, groups)


def test_a_custom_divergence_and_float32_far_from_the_origin():
    X, groups, start = trapped()
    custom = fit(X, start, refine=True, divergence=Mahalanobis(MATRIX))
    far = fit((X + 1e4).astype("float32"), start + 1e4, refine=True)
    assert references.same_partition(custom.labels_, groups)
    assert references.same_partition(far.labels_, groups)


def test_a_row_of_weight_zero_draws_no_centre():
    X, _, start = trapped()
    expected, weights = fit(X, start, refine=True), np.append(np.ones(40), np.zeros(5))
    found = fit(np.vstack([X, X[:5] + 500]), start, weights=weights, refine=True)
    np.testing.assert_allclose(found.cluster_centers_, expected.cluster_centers_)


@pytest.mark.parametrize("name", references.NAMES)
def test_it_never_ends_higher(name):
    for seed, k in enumerate((2, 5, 12, 40)):
        X = samples.cloud(name, 40, seed=seed)
        options = {"divergence": name, "random_state": seed, "max_iter": 1 + 5 * seed}
        assert fit(X, k, refine=True, **options).cost_ <= fit(X, k, **options).cost_


@pytest.mark.parametrize("init", ["auto", "k-means++"])
def test_on_text_it_beats_both_other_settings(init):
    X = sparse.csr_array(samples.topics(120, 360, k=6, length=40)[0])
    costs = [fit(X, 6, init=init, refine=r, **TEXT).cost_ for r in (True, "auto", False)]
    assert costs[0] <= costs[1]
    assert costs[0] < 0.99 * costs[2]


@pytest.mark.parametrize("empty_cluster", ["reseed_farthest", "reseed_random", "drop"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_few_distinct_rows_and_one_cluster(empty_cluster):
    X = np.repeat(samples.cloud(n=4), 5, axis=0)
    for k in 1, 3, 4, 10:
        plain, refined = (fit(X, k, refine=r, empty_cluster=empty_cluster) for r in (False, True))
        assert refined.cost_ <= plain.cost_
        assert refined.n_clusters_ == plain.n_clusters_
        assert np.isfinite(refined.cluster_centers_).all()


def test_a_breath_that_only_undoes_itself_is_the_last(monkeypatch):
    X, _ = blobs(true := grid(3, 3), 20)
    runs, lloyd = [], breathing.lloyd
    monkeypatch.setattr(
        breathing, "lloyd", lambda *a, **o: runs.append(len(a[1])) or lloyd(*a, **o)
    )
    refined = fit(X, true, refine=True)
    assert runs == [14]
    np.testing.assert_array_equal(refined.cluster_centers_, fit(X, true).cluster_centers_)


@pytest.mark.parametrize("kind", ["soft", "streaming", "balanced", "constrained", "coreset"])
def test_each_estimator_that_takes_it(kind):
    X, _ = blobs(grid(4, 3), 10)
    options = {"n_clusters": 12, "init": "random", "max_iter": 1}
    options |= {"coreset_size": 100} if kind == "coreset" else {}
    pairs = [
        [fitted(kind, X, random_state=s, refine=r, **options) for r in (True, False)]
        for s in range(2)
    ]
    assert all(refined.summary_.refined for refined, _ in pairs)
    assert all(refined.cost_ <= plain.cost_ for refined, plain in pairs)
    assert any(refined.cost_ < 0.9 * plain.cost_ for refined, plain in pairs)


def test_the_first_batch_of_a_stream_is_refined(tmp_path, capsys):
    X, groups, start = trapped()
    model = gpukm.StreamingKMeans(5, init=start, refine=True, verbose=True).partial_fit(X)
    assert references.same_partition(model.labels_, groups)
    assert "breathing" in capsys.readouterr().err
    model.save(tmp_path / "model")
    assert gpukm.load(tmp_path / "model").refine is True


def test_every_back_end_and_layout_gives_one_result(device):
    X, _, start = trapped(size=4)
    X, weights = np.where(abs(X) < 0.03, 0, X), 1 + samples.whole_weights(20)
    expected = fit(X, start, "numpy", weights, refine=True)
    for rows in X, sparse.csr_array(X):
        found = fit(rows, start, device, weights, refine=True)
        assert_same_model(found, expected) if device == "cuda" else assert_identical(
            found, expected
        )


@pytest.mark.parametrize("options", [{"divergence": "l1"}, TEXT], ids=["l1", "text"])
def test_the_other_ways_to_settle_on_a_gpu(cuda, options):
    X = samples.topics(16, 60, length=12)[0] if options is TEXT else samples.cloud(n=12, d=2)
    found, expected = (
        fit(X, 2, device, refine=True, max_iter=1, **options) for device in ("cuda", "numpy")
    )
    np.testing.assert_array_equal(to_host(found.labels_), expected.labels_)


@pytest.mark.parametrize("device", ["numpy"], indirect=True)
def test_on_the_hostile_dataset(assert_unmoved):  # noqa: F811
    X, _, start = trapped(size=4)
    assert_unmoved(X, 1 + samples.whole_weights(20), k=5, init=start, refine=True)
    assert_unmoved(
        Csr.of(samples.topics(20, 90)[0]), k=2, init="random", max_iter=2, refine=True, **TEXT
    )
