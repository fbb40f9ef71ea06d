"""The primitives on sparse rows, against plain formulas and the same rows made dense."""

import mmap

import numpy as np
import pytest

from gpukm.arrays import to_host
from gpukm.backends import selection
from gpukm.backends.csr import Csr
from gpukm.backends.fixed_point import UNIT_WEIGHTS, FixedPoint
from gpukm.backends.ordering import to_keys
from gpukm.backends.reference import ReferenceBackend
from gpukm.data import Block
from gpukm.divergences.geometry import Geometry
from tests import references, samples
from tests.references import NAMES

FLOOR = 1e-11


def rows_of(backend, values, name="squared_euclidean", weights=None, transform=None):
    weights = None if weights is None else backend.put(weights)
    geometry = Geometry(name, transform=transform, floor=FLOOR)
    return Block(backend, backend.put(values), weights).rows(geometry)


def both_layouts(backend, X, *arguments):
    return (rows_of(backend, values, *arguments) for values in (Csr.of(X), X))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", samples.AWKWARD)
def test_labels_among_close_calls(backend, kind, name):
    dtype = "float32" if samples.AWKWARD.index(kind) % 2 else "float64"
    X, C = samples.awkward(kind, name, dtype, n=24)
    X[np.random.default_rng(0).random(X.shape) < 0.5] = 0
    X[:, 1], C[:, 1] = 0, 0
    sparse, dense = both_layouts(backend, X, name)
    points = backend.put(sparse.geometry.points(C))
    labels = to_host(backend.assign(sparse, points))
    references.assert_nearest(labels, name, X, C, floor=FLOOR)
    np.testing.assert_array_equal(labels, to_host(backend.assign(dense, points)))


@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "l1"])
@pytest.mark.parametrize("k", [17, 40, 56, 150])
def test_every_width_of_vector_over_the_centres(backend, k, name):
    X, C = samples.words(n=20, d=70, share=0.6), samples.words(n=k, d=70, seed=1, share=0.9)
    if name != "kl":
        X[:, ::2] *= -1
        C[:, ::3] *= -1
    rows = rows_of(backend, Csr.of(X), name)
    labels = to_host(backend.assign(rows, backend.put(C)))
    references.assert_nearest(labels, name, X, C, floor=FLOOR)
    found = to_host(backend.pairwise(rows, backend.put(C), "float64", False))
    np.testing.assert_allclose(found, references.costs(name, X, C, floor=FLOOR), rtol=2e-9)


@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "l1"])
def test_centres_that_are_taken_in_groups(numba, monkeypatch, name):
    monkeypatch.setattr("gpukm.backends.cpu.sparse.scores._CACHED_BYTES", 0)
    X, C = samples.words(n=300, d=6, share=0.6), samples.words(n=150, d=6, seed=1, share=0.8)
    X[::2] *= np.random.default_rng(0).random((150, 6))
    backend = selection.select("cpu", selection.Job(*X.shape, 150, 1, 8))
    rows = rows_of(backend, Csr.of(X), name)
    references.assert_nearest(backend.assign(rows, C), name, X, C, floor=FLOOR)
    expected = references.costs(name, X, C, floor=FLOOR)
    np.testing.assert_allclose(backend.pairwise(rows, C, "float64", False), expected, rtol=2e-9)


@pytest.mark.parametrize("name", NAMES)
def test_rows_that_share_no_word_with_any_seed_fall_as_dense_ones_do(backend, name):
    rng = np.random.default_rng(0)
    X, C = np.zeros((40, 120)), np.zeros((6, 120))
    X[:, ::2] = rng.random((40, 60)) * (rng.random((40, 60)) < 0.1)
    # The same values in other columns: costs that differ only in the order of their terms.
    C[:, 1::2] = rng.permuted(np.tile(rng.random(60) * (np.arange(60) < 20), (6, 1)), axis=1)
    C += 0.001 * (name in references.LOGARITHMIC)
    sparse, dense = both_layouts(backend, X, name)
    points = backend.put(sparse.geometry.points(C))
    labels = to_host(backend.assign(sparse, points))
    assert len(set(labels.tolist())) > 1
    np.testing.assert_array_equal(labels, to_host(backend.assign(dense, points)))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("transform", [None, "normalize", "log1p", "epsilon_shift"])
def test_direct_costs_have_the_bits_of_dense_ones(backend, transform, name):
    rng, X = np.random.default_rng(0), samples.words(n=30, d=40).astype("float32")
    X *= rng.uniform(0.5, 0.9, X.shape).astype("float32")
    sparse, dense = both_layouts(backend, X, name, None, transform)
    C = backend.put(samples.words(n=3, d=40, seed=1, share=0.6) / 3)
    labels, index = backend.put(rng.integers(3, size=50, dtype="int32")), rng.integers(30, size=50)
    for pairs in (), (labels, backend.put(index)):
        costs = (to_host(backend.paired(rows, C, *pairs)) for rows in (sparse, dense))
        np.testing.assert_array_equal(*costs)


CENTRES = {
    "even": lambda rng, d: rng.random(d),
    "thirty_orders": lambda rng, d: 10 ** rng.uniform(-30, 0, d),
    "rising": lambda rng, d: np.geomspace(1e-25, 1e3, d),
    "halfway_cases": lambda rng, d: rng.integers(0, 8, d) * 2.0 ** rng.integers(-56, -48, d),
    "float32": lambda rng, d: (rng.random(d) ** 8).astype("float32").astype("float64"),
    "underflowing": lambda rng, d: rng.random(d) * 1e-305,
}


@pytest.mark.parametrize("name", ["l1", "squared_euclidean", "kl"])
@pytest.mark.parametrize("kind", CENTRES)
def test_long_gaps_are_crossed_with_the_roundings_of_every_addition(numba, kind, name):
    rng, (n, d) = np.random.default_rng(0), (600, 1500)
    X = (rng.random((n, d)) < 4 / d) * rng.random((n, d)) * 4.0 ** rng.integers(-3, 3, (n, 1))
    centre = CENTRES[kind](rng, d)[None]
    X[::7] *= centre
    backend = selection.select("cpu", selection.Job(n, d, 1, 1, 8))
    with np.errstate(all="ignore"):
        found = backend.paired(rows_of(backend, Csr.of(X), name), centre)
        terms = Geometry(name, floor=FLOOR).separable.terms(X, centre)
    share = 0.5 if name == "squared_euclidean" else 1
    np.testing.assert_array_equal(found, np.maximum(share * references.left_to_right(terms), 0))


@pytest.mark.parametrize("transform", [None, "normalize", "log1p"])
def test_extents_and_totals_are_those_of_dense_rows(backend, transform):
    X, weights = samples.words(n=40, d=12), samples.whole_weights(40) / 3
    X[:, 0], X[:, 1] = 0.3, 0
    if transform != "normalize":
        X[:, 2], X[::2, 3] = -0.7, -0.1
    reference, rng = ReferenceBackend(), np.random.default_rng(0)
    first, second = rng.integers(4, size=(2, 40), dtype="int32")
    found = []
    for engine, values in (backend, Csr.of(X)), (reference, X):
        rows = rows_of(engine, values, "squared_euclidean", weights, transform)
        extent = engine.survey(rows)
        number_format = FixedPoint.covering(extent, UNIT_WEIGHTS, 40, 8, engine.xp)
        zeros = engine.xp.zeros((4, number_format.limbs, 13), dtype="int64")
        before = engine.accumulate(rows, number_format, zeros, engine.put(first))
        after = engine.accumulate(rows, number_format, before, *map(engine.put, (second, first)))
        found.append([extent.low, extent.high, extent.tiny, to_host(before), to_host(after)])
    # A GPU's logarithm may differ in the last bit, which the lower digits show.
    exact = transform != "log1p" or backend.name != "cuda"
    for ours, expected in zip(*found, strict=True):
        if exact:
            np.testing.assert_array_equal(ours, expected)
        else:
            leading = [array[:, 0] if array.ndim == 3 else array for array in (ours, expected)]
            np.testing.assert_allclose(*leading, rtol=1e-8)


def test_the_zeros_that_are_not_stored_vote_for_medians(backend):
    rng, X = np.random.default_rng(0), samples.counts(40, 6) * np.array([1, -1, 1, -1, 0, 1])
    labels, factors = rng.integers(3, size=40, dtype="int32"), np.full(4, 8.0)
    start, pivot = np.sort(to_keys(rng.integers(-2, 3, (2, 4, 6)).astype(float)), axis=0)
    found = []
    for engine, values in (backend, Csr.of(X)), (ReferenceBackend(), X):
        rows = rows_of(engine, values, "l1", samples.whole_weights(40))
        split = engine.split(rows, *map(engine.put, (labels, factors, start, pivot)))
        found.append([to_host(part) for part in split])
    np.testing.assert_equal(*found)


def test_entries_beyond_the_two_billionth(numba):
    X, skipped = samples.words(n=20, d=8).astype("float32"), 2**31 + 5
    small, backend = Csr.of(X), selection.select("cpu", selection.Job(20, 8, 3, 1, 4))
    try:  # Pages that are never touched take no memory.
        buffers = [mmap.mmap(-1, 4 * (skipped + small.entries)) for _ in range(2)]
    except OSError:
        pytest.skip("this machine will not map 17 GB")
    indices, values = np.frombuffer(buffers[0], "int32"), np.frombuffer(buffers[1], "float32")
    indices[skipped:], values[skipped:] = small.indices, small.values
    far = Csr(small.indptr + skipped, indices, values, 8)
    assert far.is_canonical()
    np.testing.assert_array_equal(far[np.array([5, 2])].dense(), X[[5, 2]])
    rows, C = Block(backend, far).rows(Geometry()), X[1:4].astype("float64")
    labels = backend.assign(rows, C)
    references.assert_nearest(labels, "squared_euclidean", X, C)
    expected = references.divergence("squared_euclidean", X, C[labels])
    np.testing.assert_array_equal(backend.paired(rows, C, labels), expected)
    np.testing.assert_array_equal(backend.survey(rows).high, X.max(axis=0))
