"""Every kind of input gives the fit of the plain array, and the errors name columns."""

import decimal
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

import gpukm
from gpukm.arrays import to_host
from gpukm.data import inputs
from tests import samples
from tests.fits import assert_identical, fit

X = samples.counts(80, 4)
NAMES = ["a", "b", "c", "d"]
COLUMNS = dict(zip(NAMES, X.T, strict=True))
LISTS = pa.array(X.tolist())


def polars():
    return pytest.importorskip("polars", reason="polars is not installed")


def ml_vectors(X):
    """Spark's layout for vectors. Odd rows are sparse."""
    cells = [
        {"type": 0, "size": len(x), "indices": x.nonzero()[0], "values": x[x != 0]}
        if i % 2
        else {"type": 1, "size": None, "indices": None, "values": x}
        for i, x in enumerate(X)
    ]
    kinds = pa.int8(), pa.int32(), pa.list_(pa.int32()), pa.list_(pa.float64())
    return pa.array(cells, pa.struct(list(zip(cells[0], kinds, strict=True))))


TABLES = {
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "pandas, mixed": lambda: pd.DataFrame(COLUMNS).astype({"a": "int8", "b": "float32"}),
    "pandas, nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "pandas, objects": lambda: pd.DataFrame(COLUMNS).astype(object),
    "pandas, sparse": lambda: pd.DataFrame(COLUMNS).astype(pd.SparseDtype(float, 0)),
    "pandas, one sparse": lambda: pd.DataFrame(COLUMNS).astype({"a": pd.SparseDtype(float, 0)}),
    "polars": lambda: polars().DataFrame(COLUMNS),
    "arrow": lambda: pa.table(COLUMNS),
    "arrow, in chunks": lambda: pa.Table.from_batches(pa.table(COLUMNS).to_batches(7)),
    "arrow batch": lambda: pa.record_batch(COLUMNS),
    "arrow, decimals": lambda: pa.table(COLUMNS | {"a": [decimal.Decimal(x) for x in X[:, 0]]}),
    "arrow, with an index": lambda: pa.table(pd.DataFrame(COLUMNS, index=np.arange(80) ** 2)),
}
EMBEDDINGS = {
    "pandas arrays": lambda: pd.Series(list(X)),
    "an array of arrays": lambda: pd.Series(list(X)).to_numpy(),
    "pandas lists": lambda: pd.Series(X.tolist()),
    "polars lists": lambda: polars().Series(X.tolist()),
    "polars arrays": lambda: polars().Series(X),
    "arrow lists": lambda: LISTS,
    "arrow slice": lambda: pa.concat_arrays([LISTS[:3], LISTS])[3:],
    "arrow chunks": lambda: pa.chunked_array([LISTS[:9], LISTS[9:]]),
    "arrow tensors": lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(X),
    "ml vectors": lambda: ml_vectors(X),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_keeps_and_checks_its_names(kind):
    model = fit(TABLES[kind](), 3)
    assert_identical(model, fit(X, 3))
    assert model.feature_names_in_.tolist() == NAMES
    np.testing.assert_array_equal(model.predict(pa.table(COLUMNS)), model.labels_)
    with pytest.raises(ValueError, match="Out of place: b, a"):
        model.predict(pa.table(COLUMNS).select(["b", "a", "c", "d"]))
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- e\n.*missing:\n- d"):
        model.predict(pa.table(COLUMNS).rename_columns([*"abce"]))


@pytest.mark.parametrize("kind", EMBEDDINGS)
def test_a_column_of_embeddings(kind):
    assert_identical(fit(EMBEDDINGS[kind](), 3), fit(X, 3))


@pytest.mark.parametrize("wide", [4, 400])
def test_vectors_and_numbers_side_by_side(wide):
    words = samples.words(80, wide, share=0.02)
    words[::2] = 0
    vectors = ml_vectors(np.repeat(words, 2, axis=0)).take(np.arange(1, 160, 2))
    table = pa.table({"a": X[:, 0], "v": vectors, "w": LISTS})
    model = fit(table, 3)
    assert_identical(model, fit(np.column_stack([X[:, 0], words, X]), 3))
    assert model.feature_names_in_[[0, 1, -1]].tolist() == ["a", "v[0]", "w[3]"]


@pytest.mark.parametrize("frame", [pd.DataFrame, pa.table, lambda c: polars().DataFrame(c)])
@pytest.mark.parametrize(
    ("column", "words"),
    [
        (["x", "y", "z"], r"The columns \['bad'\] of X are not numeric"),
        ([["x"], ["y"], ["z"]], r"The columns \['bad'\] of X are not numeric"),
        (np.arange(3).astype("datetime64[ms]"), r"The columns \['bad'\] of X are not numeric"),
        ([1, None, 2], "row 1, column.*'bad'.*NaN"),
        ([1.0, 2.0, np.inf], r"row 2, column 1 \('bad'\) is inf"),
        ([[1.0], None, [2.0]], "row 1, column 'bad' is null"),
        ([[1, 2], [3, 4], [None, 5]], "row 2, column 'bad' is null"),
        ([[1.0], [2.0], [3.0, 4.0]], "row 2, column 'bad' has 2 features, but row 0 has 1"),
    ],
)
def test_a_bad_column_is_named(frame, column, words):
    with pytest.raises(ValueError, match=words):
        fit(frame({"good": [1.0, 2.0, 3.0], "bad": column}), 2)


@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "l1", "spherical"])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16"])
def test_other_types_give_the_fit_of_their_values(device, name, dtype):
    rows = X.astype(dtype)
    widened = rows.astype("float32" if dtype == "float16" else "float64")
    options = {"divergence": name, "max_iter": 2, "refine": False}
    options |= {"input_transform": "normalize"} if name == "l1" else {}
    assert_identical(fit(rows, 3, device, **options), fit(widened, 3, device, **options))


@pytest.mark.parametrize("dtype", [*"bBhHiIlL", ">f4", "longdouble"])
def test_the_ends_of_every_type_are_read_rightly(device, dtype):
    info = np.iinfo(dtype) if np.dtype(dtype).kind in "iu" else np.finfo("float16")
    rows = np.array([[info.min], [info.max]], dtype)
    centres = fit(rows, rows.astype(float), device, max_iter=1).cluster_centers_
    np.testing.assert_array_equal(centres, rows.astype(centres.dtype))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "int32"])
def test_other_types_are_not_copied(numba, dtype):
    rows = np.random.default_rng(0).integers(0, 99, (40_000, 128)).astype(dtype)
    fit(rows[:9000], rows[:3], "cpu", max_iter=2)
    tracemalloc.start()
    fit(rows, rows[:3], "cpu", max_iter=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * rows.size


def test_sparse_counts_too_large_for_float32_keep_their_digits():
    rows = sparse.csr_array([[2**24 + 1, 0], [0, 3]])
    assert fit(rows, rows.toarray()).cluster_centers_.tolist() == rows.toarray().tolist()
    assert inputs.read(rows[1:]).matrix.dtype == "float32"


class Lent:
    """An array of another library, which offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack_shares_host_memory():
    assert np.shares_memory(inputs.read(Lent(X)).matrix, X)
    assert_identical(fit(Lent(X), 3, weights=Lent(X[:, 0])), fit(X, 3, weights=X[:, 0]))


def test_dlpack_shares_device_memory(cuda):
    on_card = cuda.asarray(X)
    assert inputs.read(Lent(on_card)).matrix.data.ptr == on_card.data.ptr
    model = fit(Lent(on_card), 3, "auto", max_iter=2)
    np.testing.assert_array_equal(model.labels_.get(), fit(X, 3, max_iter=2).labels_)


def test_a_tensor_on_another_kind_of_device_is_refused():
    with pytest.raises(ValueError, match="not an NVIDIA GPU"):
        fit(SimpleNamespace(__dlpack_device__=lambda: (8, 0)), 2)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_jax_arrays(dtype):
    rows = pytest.importorskip("jax.numpy", reason="JAX is not installed").asarray(X, dtype)
    for each in rows, np.asarray(rows):
        assert_identical(fit(each, 3), fit(X.astype("float32"), 3))
    if dtype != "bfloat16":
        assert inputs.read(rows).matrix.ctypes.data == rows.unsafe_buffer_pointer()


@pytest.mark.gpu
@pytest.mark.parametrize("place", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_pytorch_tensors(cuda, place, dtype):
    torch = pytest.importorskip("torch")
    rows = torch.tensor(X, dtype=getattr(torch, dtype), device=place, requires_grad=True)
    assert_identical(fit(rows, 3, "cuda"), fit(X.astype("float32"), 3, "cuda"))


@pytest.mark.gpu
def test_cudf_frames_and_list_columns(cuda):
    cudf = pytest.importorskip("cudf")
    frame, expected = cudf.DataFrame(COLUMNS), fit(X, 3, "cuda")
    for rows in frame, cudf.Series(X.tolist()), frame[["a"]].assign(v=X[:, 1:].tolist()):
        model = gpukm.GeneralizedKMeans(3, random_state=0).fit(rows)
        assert isinstance(model.labels_, cuda.ndarray)
        np.testing.assert_array_equal(to_host(model.labels_), expected.labels_)
    with pytest.raises(ValueError, match=r"\['s'\] of X are not numeric"):
        fit(frame.assign(s="x"), 3, "cuda")
    with pytest.raises(ValueError, match="row 1, column 'n' is null"):
        fit(cudf.DataFrame({"n": [1, None, 3]}), 2, "cuda")


def test_one_column_does_not_widen_or_fill_in_the_others():
    mixed = inputs.read(pd.DataFrame(COLUMNS).astype("float32").astype({"a": "int64"}))
    assert (mixed.matrix.dtype, mixed.dtype) == ("float32", "float64")
    dummies = pd.get_dummies(pd.DataFrame({"a": X[:, 0], "s": [*map(str, range(80))]}), sparse=True)
    rows = inputs.read(dummies)
    assert (rows.matrix.entries, rows.names) == (80 + np.count_nonzero(X[:, 0]), list(dummies))
    np.testing.assert_array_equal(rows.matrix.dense(), dummies.to_numpy(float))


def test_a_stream_is_read_once_and_a_lazy_frame_is_explained():
    found = gpukm.GeneralizedKMeans(3, random_state=0).fit_transform(pa.table(COLUMNS).to_reader())
    np.testing.assert_allclose(found, fit(X, 3).transform(X))
    with pytest.raises(ValueError, match=r"X.collect\(\)"):
        fit(polars().LazyFrame(COLUMNS), 3)


def test_a_large_array_goes_to_the_card_in_pieces(cuda, monkeypatch):
    monkeypatch.setattr("gpukm.backends.cuda.backend._PIECE_BYTES", 200)
    monkeypatch.setattr("gpukm.backends.cuda.feeder._BYTES_WORTH_A_THREAD", 60)
    assert_identical(
        fit(X, 3, "cuda", X[:, 0], max_iter=2), fit(cuda.asarray(X), 3, "cuda", X[:, 0], max_iter=2)
    )
