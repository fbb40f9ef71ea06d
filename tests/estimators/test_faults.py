"""Inputs on which other k-means libraries have gone wrong."""

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import as_strided
from sklearn.exceptions import ConvergenceWarning

from tests import references, samples
from tests.fits import assert_identical, fit
from tests.references import NAMES

REAL_GPU = pytest.param("cuda", marks=[pytest.mark.cuda, pytest.mark.gpu])


def test_float32_blobs_far_from_the_origin(device):
    groups = np.arange(200) % 2
    X = (0.05 * samples.cloud(n=200, d=2) + groups[:, None] * [1, 0] + 10_000).astype("float32")
    model = fit(X, 2, device)
    assert references.same_partition(model.labels_, groups)
    distances = np.linalg.norm(X[:, None].astype(float) - model.cluster_centers_, axis=2)
    np.testing.assert_allclose(model.transform(X), distances, rtol=1e-6)


@pytest.mark.parametrize("device", ["numpy", "cpu", REAL_GPU], indirect=True)
def test_thirty_million_float32_values_sum_without_drift(device):
    X = np.tile(np.float32([[0.5], [-0.5]]), (15_000_000, 1))
    model = fit(X, [[0.25]], device, max_iter=1, tol=0)
    assert (model.inertia_, model.cluster_centers_.item()) == (7_500_000, 0)


def assert_last_rows_stand_apart(model, last):
    assert model.summary_.cluster_sizes.tolist() == [len(model.labels_) - last, last]
    assert model.labels_[-last:].all()
    assert model.cluster_centers_.tolist() == [[0] * 1024, [5] * 1024]
    assert model.cost_ == 0


def test_more_than_two_to_the_31_elements_on_the_cpu(numba):
    try:
        X = np.zeros((2**21 + 64, 1024), "float32")  # Pages that are only read take no memory.
    except MemoryError:
        pytest.skip("this machine does not lend 8 GB of address space")
    X[-40:] = 5
    assert_last_rows_stand_apart(fit(X, [[1] * 1024, [4] * 1024], "cpu", max_iter=1, tol=0), 40)


@pytest.mark.gpu
def test_more_than_two_to_the_31_elements_on_a_gpu(cuda):
    cuda.get_default_memory_pool().free_all_blocks()
    if cuda.cuda.Device().mem_info[0] < 15e9:
        pytest.skip("the card has less than 15 GB free")
    X = cuda.zeros((2**21 + 64, 1024), "float32")
    X[-40:] = 5
    model = fit(X, 2, "cuda", init="k-means++")
    assert_last_rows_stand_apart(model, 40)


@pytest.mark.parametrize("name", ["squared_euclidean", "kl"])
@pytest.mark.parametrize("d", [1, 2, 3, 15, 17, 1536, 5000])
def test_any_width(device, name, d):
    X = samples.cloud(name, 12, d, dtype="float32")
    model = fit(X, X[:3], device, divergence=name, max_iter=1)
    expected = references.lloyd(name, X, X[:3], max_iter=1)
    np.testing.assert_array_equal(model.labels_, expected.labels)
    np.testing.assert_allclose(model.cluster_centers_, expected.centres, rtol=1e-7)
    assert model.cost_ == pytest.approx(expected.cost, rel=1e-6)


@pytest.mark.parametrize("name", NAMES)
def test_one_cluster_and_as_many_clusters_as_rows(device, name):
    X = samples.cloud(name, 7)
    one, every = (fit(X, k, device, divergence=name) for k in (1, 7))
    np.testing.assert_allclose(one.cluster_centers_[0], references.centre(name, X), rtol=1e-14)
    assert sorted(every.labels_) == list(range(7))
    assert every.cost_ <= (1e-30 if name == "spherical" else 0)


def test_a_row_with_a_negative_cosine_to_every_centre(device):
    C = references.unit([[1, 0.1], [1, 0.5], [1, 0.3]])
    model = fit(C, C, device, divergence="spherical")
    assert model.predict([[-1, 0], [-1, -1]]).tolist() == [1, 0]


def read_only(X):
    return as_strided(X, writeable=False)


def misaligned(X):
    packed = np.zeros(X.shape, [("flag", "u1"), ("value", X.dtype)])
    packed["value"] = X
    return packed["value"]


FORMS = {
    **{name: lambda X, make=make: make(np, X) for name, make in samples.LAYOUTS.items()},
    "read_only": read_only,
    "misaligned": misaligned,
    "big_endian": lambda X: X.astype(">f8"),
    "integers": lambda X: X.astype("int16"),
    "list": np.ndarray.tolist,
    "frame": pd.DataFrame,
}


@pytest.mark.parametrize("name", ["squared_euclidean", "spherical", "l1"])
def test_the_form_of_the_input_changes_nothing_and_the_input_is_unchanged(device, name):
    X, weights = samples.counts(40, 17), samples.whole_weights(40)
    options = {"divergence": name, "max_iter": 2, "init": "random"}
    expected = fit(X.copy(), 3, device, weights, **options)
    for form in FORMS.values():
        given = form(X.copy())
        model = fit(given, 3, device, read_only(np.repeat(weights, 2))[::2], **options)
        assert_identical(model, expected)
        np.testing.assert_array_equal(given, X)


def test_given_centres_and_weights_are_unchanged(device):
    X, start, weights = samples.cloud(), samples.cloud(n=3), samples.whole_weights(60)
    X[5] = 0
    fit(X, start, device, weights, divergence="spherical")
    np.testing.assert_array_equal(start, samples.cloud(n=3))
    np.testing.assert_array_equal(weights, samples.whole_weights(60))


@pytest.mark.parametrize(
    ("given", "stored"),
    [("float16", "float32"), ("float32", "float32"), ("int64", "float64"), ("bool", "float64")],
)
def test_the_type_of_the_centres(device, given, stored):
    X = samples.counts().astype(given)
    model = fit(X, 2, device, max_iter=1)
    assert model.cluster_centers_.dtype == model.transform(X).dtype == stored


@pytest.mark.parametrize("name", ["squared_euclidean", "l1", "kl", "spherical"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_on_a_grid_full_of_ties_labels_are_what_predict_gives(device, name, dtype):
    X = np.indices((5, 5, 2)).reshape(3, -1).T.astype(dtype)
    model = fit(X, 5, device, divergence=name, init="random", max_iter=1)
    np.testing.assert_array_equal(model.labels_, model.predict(X))
    references.assert_nearest(model.labels_, name, X, model.cluster_centers_)


@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random"])
def test_a_far_row_of_tiny_weight_gets_no_centre(device, init):
    for seed in range(2 if device == "cuda" else 10):
        model = fit([[0], [3], [500]], 2, device, [1, 1, 1e-12], init=init, random_state=seed)
        np.testing.assert_allclose(np.sort(model.cluster_centers_[:, 0]), [0, 3], atol=1e-8)


def test_inertia_is_weighted(device):
    assert fit([[0], [4]], 1, device, [3, 3]).inertia_ == 24


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random"])
def test_fewer_distinct_rows_than_clusters(device, name, init):
    X = np.tile(samples.cloud(name, 4), (50, 1))
    with pytest.warns(ConvergenceWarning, match="Only 4 distinct clusters"):
        model = fit(X, 10, device, divergence=name, init=init)
    assert model.cost_ <= (1e-28 if name == "spherical" else 0)
    assert model.summary_.converged
    assert np.isfinite(model.cluster_centers_).all()


def test_reordered_columns_are_refused_by_name():
    frame = pd.DataFrame(samples.cloud(), columns=["age", "height", "income"])
    with pytest.raises(ValueError, match="Out of place: income, height"):
        fit(frame, 2).predict(frame[["age", "income", "height"]])
