"""Sparse input, as a user gives it."""

import importlib
import tracemalloc
from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

from gpukm import InformationBottleneck
from gpukm.arrays import on_device, to_host
from gpukm.backends.csr import Csr
from gpukm.data.tensors import as_matrix
from tests import references, samples
from tests.custom_divergences import MATRIX, Exponential, Mahalanobis
from tests.fits import assert_identical, fit
from tests.references import NAMES, PAIRINGS

X = samples.words()


def assert_as_dense(X, k, device, **parameters):
    ours = fit(sparse.csr_array(X), k, device, **parameters)
    expected = fit(X, k, device, **parameters)
    assert_identical(ours, expected)
    return ours, expected


@pytest.mark.parametrize(("name", "rule"), PAIRINGS)
def test_a_fit_and_its_methods_are_those_of_the_dense_matrix(device, name, rule):
    weights = samples.whole_weights(len(X))
    ours, expected = assert_as_dense(
        X, 4, device, weights=weights, divergence=name, centroid=rule, max_iter=3
    )
    new = samples.words(n=20, seed=1)
    stored = sparse.csr_array(new)
    np.testing.assert_array_equal(ours.predict(stored), expected.predict(new), strict=True)
    np.testing.assert_equal(ours.nearest(stored, 2), expected.nearest(new, 2))
    np.testing.assert_allclose(ours.transform(stored), expected.transform(new), rtol=3e-9)
    assert ours.score(stored) == expected.score(new)
    if len(set(expected.labels_.tolist())) > 1:
        found = ours.summary_.silhouette(sparse.csr_array(X))
        assert found == pytest.approx(expected.summary_.silhouette(X), abs=1e-8)


@pytest.mark.parametrize("name", ["squared_euclidean", "spherical", "kl", "l1"])
@pytest.mark.parametrize(
    ("init", "transform"),
    [
        ("random", "epsilon_shift"),
        ("k-means++", "log1p"),
        ("k-means++", "normalize"),
        ("k-means||", "normalize"),
    ],
)
def test_seedings_and_transforms(device, init, transform, name):
    parameters = {"divergence": name, "init": init, "input_transform": transform, "max_iter": 2}
    assert_as_dense(X.astype("float32"), 4, device, **parameters)


@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "l1"])
@pytest.mark.parametrize("policy", ["reseed_farthest", "reseed_random", "drop"])
def test_empty_clusters(device, policy, name):
    init = np.concatenate([X[1:3], np.full((2, X.shape[1]), 50.0)])
    assert_as_dense(X, init, device, divergence=name, empty_cluster=policy, max_iter=2)


@pytest.mark.parametrize("divergence", [Exponential(), Mahalanobis(MATRIX)], ids=lambda d: d.name)
def test_custom_divergences(device, divergence):
    assert_as_dense(samples.counts(30, 3) / 2, 3, device, divergence=divergence, max_iter=2)


@pytest.mark.parametrize("transform", [None, "log1p", "epsilon_shift"])
def test_medians_that_are_not_zero(device, transform):
    signed = samples.counts(40, 6) * np.array([1, -0.1, 1, -0.1, 0, 1])
    weights = samples.whole_weights(40)
    parameters = {"divergence": "l1", "input_transform": transform, "weights": weights}
    model, _ = assert_as_dense(signed, 3, device, **parameters, tol=0)
    points = references.transformed(signed, transform)
    for j, centre in enumerate(model.cluster_centers_):
        mine = model.labels_ == j
        np.testing.assert_allclose(centre, references.centre("l1", points[mine], weights[mine]))


@pytest.mark.parametrize("name", NAMES)
def test_many_tiles_and_threads(numba, name):
    wide = samples.words(n=900, d=1100, share=0.004)
    parameters = {"divergence": name, "init": "k-means||", "max_iter": 2}
    ours, _ = assert_as_dense(wide, 4, "cpu", **parameters)
    assert_identical(
        ours, fit(sparse.csr_array(wide), 4, "cpu", memory_limit="2.5MB", **parameters)
    )


def test_it_agrees_with_scikit_learn(device):
    rows = sparse.random_array((300, 40), density=0.3, format="csr", rng=0)
    start = rows[:5].toarray()
    ours, theirs = fit(rows, start, device, tol=0), KMeans(5, init=start, tol=0).fit(rows)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    np.testing.assert_allclose(ours.transform(rows), theirs.transform(rows), rtol=1e-8)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    expected = silhouette_score(rows, ours.labels_)
    assert ours.summary_.silhouette(rows, 1.0) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
def test_every_format(numba, layout, family):
    assert_identical(fit(getattr(sparse, f"{layout}_{family}")(X), 3, "cpu"), fit(X, 3, "cpu"))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32", "longdouble"])
def test_every_type_of_value(numba, dtype):
    assert_as_dense((4 * X).astype(dtype), 3, "cpu")


def untidy(index_type="int32"):
    """X with its entries out of order, each in two halves, among stored zeros."""
    rng, columns = np.random.default_rng(0), np.tile(np.arange(X.shape[1]), 2)
    kept = [rng.permutation(columns[(row[columns] > 0) | (columns == 3)]) for row in X]
    values = np.concatenate([row[chosen] / 2 for row, chosen in zip(X, kept, strict=True)])
    matrix = sparse.csr_matrix(
        (values, np.concatenate(kept), np.cumsum([0, *map(len, kept)])), X.shape
    )
    matrix.indices, matrix.indptr = (a.astype(index_type) for a in (matrix.indices, matrix.indptr))
    return matrix


@pytest.mark.parametrize("name", ["squared_euclidean", "itakura_saito", "l1"])
def test_untidy_entries_are_read_and_left_alone(device, name):
    matrix, before = untidy(), untidy()
    matrix.has_canonical_format = True  # As it stays after a user has written to the arrays.
    parameters = {"divergence": name, "max_iter": 2}
    assert_identical(fit(matrix, 3, device, **parameters), fit(X, 3, device, **parameters))
    for part in "data", "indices", "indptr":
        np.testing.assert_array_equal(getattr(matrix, part), getattr(before, part))


@pytest.mark.parametrize("index_type", ["int32", "int64"])
def test_canonical_input_is_read_in_place(device, index_type):
    matrix = sparse.csr_array(X)
    matrix.indices, matrix.indptr = (a.astype(index_type) for a in (matrix.indices, matrix.indptr))
    for part in matrix.data, matrix.indices, matrix.indptr:
        part.flags.writeable = False
    ours = as_matrix(matrix)
    assert isinstance(ours, Csr)
    assert np.shares_memory(ours.values, matrix.data)
    assert np.shares_memory(ours.indices, matrix.indices)
    assert_identical(fit(matrix, 3, device), fit(X, 3, device))


@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "l1"])
def test_a_matrix_with_no_entries(device, name):
    model, _ = assert_as_dense(np.zeros((5, 4)), 1, device, divergence=name)
    assert model.cost_ == 0
    fitted = fit(X, 3, device, divergence=name, max_iter=1)
    blank = np.zeros((2, X.shape[1]))
    np.testing.assert_array_equal(fitted.predict(sparse.csr_array(blank)), fitted.predict(blank))


@pytest.mark.parametrize(
    ("value", "parameters", "words"),
    [
        (np.nan, {}, "is NaN"),
        (-np.inf, {}, "is -inf"),
        (-2.0, {"divergence": "kl"}, r"is -2\.0, but divergence 'kl'"),
        (3.0, {"divergence": "logistic", "input_transform": "log1p"}, r"is 3\.0, but after"),
    ],
)
def test_a_bad_value_is_named(device, value, parameters, words):
    bad = X.copy()
    bad[31, 7] = bad[35, 2] = value
    with pytest.raises(ValueError, match=f"row 31, column 7 {words}"):
        fit(sparse.csc_array(bad), 3, device, **parameters)
    model = fit(X, 3, device, max_iter=1, **parameters)
    with pytest.raises(ValueError, match=f"row 31, column 7 {words}"):
        model.predict(sparse.csr_array(bad))


@pytest.mark.parametrize("name", ["squared_euclidean", "spherical", "kl", "l1"])
@pytest.mark.parametrize("transform", [None, "normalize", "log1p"])
def test_work_that_threads_share_gives_the_same_fit(numba, monkeypatch, transform, name):
    rows = samples.topics()[0].astype("float32") / 7
    options = {"divergence": name, "input_transform": transform, "max_iter": 4}
    options["weights"] = samples.whole_weights(len(rows)) / 3
    expected = fit(rows, 5, "cpu", **options)
    for constant, value in {
        "cpu.sparse.staging._WORTH_A_THREAD": 1,
        "cpu.sparse.staging._LONGEST_RUN": 200,
        "cpu.sparse.sums._FEW_ENTRIES": 0,
        "reference.sums._WORTH_TILES": 0,
        "workbench.Workbench.largest_tile": 128,
    }.items():
        monkeypatch.setattr(f"gpukm.backends.{constant}", value)
    assert_identical(fit(sparse.csr_array(rows), 5, "cpu", **options), expected)


def test_threads_that_share_a_batch_of_hartigans_rule_give_the_same_fit(numba, monkeypatch):
    rows = sparse.csr_array(samples.topics()[0])
    model = partial(InformationBottleneck, 4, device="cpu", random_state=0)
    expected = model().fit(rows)
    monkeypatch.setattr("gpukm.backends.cpu.sparse.staging._WORTH_A_THREAD", 1)
    monkeypatch.setattr("gpukm.backends.cpu.sparse.staging._LONGEST_RUN", 200)
    assert_identical(model().fit(rows), expected)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_few_rows_among_many_centres(numba, layout, name):
    rows = samples.words(n=310, d=128)
    model = fit(rows, rows[10:], "cpu", divergence=name, max_iter=1)
    expected = model.predict(rows)
    for count in 1, 3, 4:
        np.testing.assert_array_equal(model.predict(layout(rows[:count])), expected[:count])


@pytest.mark.parametrize(
    ("matrix", "words"),
    [
        (sparse.coo_array(np.ones(4)), "reshape"),
        (sparse.csr_array((0, 4)), "at least one row"),
        (sparse.csr_array(np.eye(3) * 1j), "real numbers"),
    ],
)
def test_what_is_no_real_matrix_is_refused(matrix, words):
    with pytest.raises(ValueError, match=words):
        fit(matrix, 1)


def test_another_width_is_refused():
    with pytest.raises(ValueError, match="X has 5 features"):
        fit(sparse.csr_array(X), 2).predict(sparse.csr_array(X[:, :5]))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_a_matrix_on_a_gpu_stays_there(cuda, layout):
    kind = getattr(importlib.import_module("cupyx.scipy.sparse"), f"{layout}_matrix")
    matrix = kind(untidy())
    before = matrix.data.get()
    model = fit(matrix, 3, "auto", max_iter=3)
    results = model.labels_, model.cluster_centers_, model.predict(matrix), model.transform(matrix)
    assert all(map(on_device, results))
    np.testing.assert_array_equal(to_host(model.labels_), fit(X, 3, max_iter=3).labels_)
    np.testing.assert_array_equal(matrix.data.get(), before)
    with pytest.raises(ValueError, match="X is on GPU 0"):
        fit(matrix, 3, "cpu")


def peak_bytes(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_two_thousand_rows_of_a_hundred_thousand_columns_stay_sparse(numba):
    matrix = sparse.random_array((2000, 100_000), density=2e-4, format="csr", dtype="f4", rng=0)
    model, peak = peak_bytes(lambda: fit(matrix, 200, "cpu", init="random", max_iter=1))
    assert peak < 100 * model.cluster_centers_.size
    centres = model.cluster_centers_.astype("float64")
    scores = (centres * centres).sum(axis=1) / 2 - matrix @ centres.T
    np.testing.assert_allclose(scores[np.arange(2000), model.labels_], scores.min(axis=1))


@pytest.mark.parametrize("parameters", [{}, {"divergence": "l1"}, {"divergence": "kl"}], ids=str)
def test_no_method_takes_memory_for_dense_rows(numba, parameters):
    matrix = sparse.random_array((2000, 40_000), density=2e-4, format="csr", rng=0)
    fit(matrix[:50], 2, "cpu", **parameters)

    def use():
        model = fit(matrix, 4, "cpu", init="k-means||", max_iter=2, **parameters)
        model.nearest(matrix, 2), model.transform(matrix), model.score(matrix)

    assert peak_bytes(use)[1] < 2000 * 40_000 * 8 / 10


@pytest.mark.parametrize("limit", [27_000_000, 47_000_000], ids=["streamed", "whole"])
def test_short_rows_keep_to_the_memory_limit(numba, limit):
    rng, n = np.random.default_rng(0), 400_000
    columns, starts = rng.integers(50, size=n, dtype="i4"), np.arange(n + 1, dtype="i4")
    matrix = sparse.csr_array((rng.random(n) + 1, columns, starts), shape=(n, 50))
    options = {"divergence": "spherical", "max_iter": 2, "memory_limit": limit}
    fit(matrix, 2, "cpu", **options)
    assert peak_bytes(lambda: fit(matrix, 2, "cpu", **options))[1] < limit


def test_the_sample_of_a_silhouette_stays_sparse(numba):
    matrix = sparse.random_array((1000, 100_000), density=1e-4, format="csr", rng=0)
    model = fit(matrix, 3, "cpu", divergence="spherical", max_iter=2)
    found, peak = peak_bytes(lambda: model.summary_.silhouette(matrix, 1000))
    assert found == pytest.approx(
        silhouette_score(matrix, model.labels_, metric="cosine"), abs=1e-8
    )
    assert peak < 1000 * 100_000 * 8 / 4
