"""Files give the fit of their rows in memory, under any limit, or an error that names them."""

import re
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpukm
from gpukm.data import Csr, inputs, mapped
from tests import samples
from tests.data.test_inputs import ml_vectors
from tests.fits import assert_identical, fit, run_python

X = samples.cloud(n=30_000, d=16, dtype="float32")
NAMES = [f"x{j}" for j in range(16)]


def table(rows):
    return pa.table(dict(zip(NAMES, rows.T, strict=True)))


def write_folder(folder, parts):
    folder.mkdir()
    for number, part in enumerate(parts):
        pq.write_table(part, folder / f"part-{number}.parquet", 4000, write_page_checksum=True)
    (folder / "_SUCCESS").touch()
    (folder / ".part-0.parquet.crc").write_text("Spark leaves these")
    return folder


def stored(kind, folder):
    if kind == "folder":
        return write_folder(folder / "rows", map(table, np.split(X, [7000, 7000])))
    if kind in ("parquet", "embeddings"):
        frame = (
            pd.DataFrame(X, columns=NAMES) if kind == "parquet" else pd.DataFrame({"v": list(X)})
        )
        frame.set_index(np.arange(len(X))[::-1] ** 2).to_parquet(folder / "rows.parquet")
        return folder / "rows.parquet"
    np.save(folder / "rows.npy", np.asfortranarray(X) if kind == "fortran" else X)
    return np.load(folder / "rows.npy", "r") if kind == "memmap" else str(folder / "rows.npy")


@pytest.mark.parametrize("limit", [None, "2MB"])
@pytest.mark.parametrize("kind", ["npy", "fortran", "memmap", "parquet", "embeddings", "folder"])
def test_a_file_gives_the_fit_in_memory(numba, tmp_path, kind, limit):
    source, expected = stored(kind, tmp_path), fit(X, 4, "cpu", max_iter=3)
    model = fit(source, 4, "cpu", max_iter=3, memory_limit=limit)
    assert_identical(model, expected)
    assert model.summary_.streamed == bool(limit)
    np.testing.assert_array_equal(model.predict(source), expected.labels_)
    np.testing.assert_allclose(model.transform(source), expected.transform(X), rtol=1e-6)


def test_changes_to_a_copy_on_write_map_are_not_lost(numba, tmp_path):
    rows = np.load(stored("npy", tmp_path), "c")
    rows *= 2
    assert_identical(
        fit(rows, 4, "cpu", max_iter=2, memory_limit="2MB"), fit(2 * X, 4, "cpu", max_iter=2)
    )
    np.testing.assert_array_equal(rows, 2 * X)


@pytest.mark.parametrize("limit", [None, 100_000])
def test_sparks_sparse_vectors_stay_sparse(tmp_path, limit):
    words = samples.words(400, 2000, share=0.01)
    vectors = ml_vectors(np.repeat(words, 2, axis=0)).take(np.arange(1, 800, 2))
    pq.write_table(pa.table({"id": [*map(str, range(400))], "v": vectors}), tmp_path / "v.bin", 90)
    rows = inputs.read(gpukm.Parquet(tmp_path / "v.bin", ["v"]), limit).matrix
    assert isinstance(rows, Csr)
    assert mapped.is_mapped(rows) == bool(limit)
    mapped.release(rows[5:50])
    np.testing.assert_array_equal(rows.dense(), words)


def test_parts_are_matched_by_column_name(tmp_path):
    folder = write_folder(tmp_path / "rows", [table(X[:5]), table(X[5:9]).select(NAMES[::-1])])
    np.testing.assert_array_equal(inputs.read(folder).matrix, X[:9])
    np.testing.assert_array_equal(
        inputs.read(gpukm.Parquet(folder, ["x3", "x1"])).matrix, X[:9, [3, 1]]
    )


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (table(X[:9].astype("float64")), "'x0' is double in {}, but float in"),
        (table(X[:9]).drop_columns("x3"), "'x3' is missing in {}, but float in"),
        (table(X[:9]).append_column("y", [range(9)]), "'y' is int64 in {}, but missing in"),
        (
            table(X[:2]).set_column(1, "x1", pa.array([1, None], "f4")),
            "In {}: X at row 1, column 'x1'",
        ),
    ],
)
def test_a_part_that_differs_is_named(tmp_path, second, words):
    folder = write_folder(tmp_path / "rows", [table(X[:9]), second])
    with pytest.raises(ValueError, match=re.escape(words.format(folder / "part-1.parquet"))):
        fit(folder, 2)


def test_vectors_of_another_length_in_a_later_part(tmp_path):
    folder = write_folder(tmp_path / "rows", [pa.table({"v": [[1.0] * d] * 3}) for d in (2, 3)])
    with pytest.raises(ValueError, match=r"part-1.parquet: X at row 0 has 3 features, but .* 2"):
        fit(folder, 2)


@pytest.mark.parametrize("kind", ["npy", "folder"])
@pytest.mark.parametrize("damage", ["empty", "half", "one byte short", "start"])
def test_a_damaged_file_is_named(tmp_path, kind, damage):
    source = stored(kind, tmp_path)
    file = tmp_path / ("rows.npy" if kind == "npy" else "rows/part-2.parquet")
    whole = file.read_bytes()
    damaged = {"empty": b"", "half": whole[: len(whole) // 2], "one byte short": whole[:-1]}
    file.write_bytes(damaged.get(damage, whole[:20] + b"\xff" * 60 + whole[80:]))
    with pytest.raises(ValueError, match=re.escape(f"{file} cannot be read")):
        fit(source, 2)


def test_what_is_no_matrix_is_explained(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.save(tmp_path / "vector.npy", np.ones(3))
    pq.write_table(pa.table({"a": [1, 2], "s": ["x", "y"]}), tmp_path / "text.parquet")
    pq.write_table(table(X[:0]), tmp_path / "none.parquet")
    (tmp_path / "rows.txt").touch()
    (tmp_path / "empty").mkdir()
    for name, words in {
        "objects.npy": "cannot be read as a NumPy array of numbers",
        "vector.npy": "must be a matrix",
        "text.parquet": r"\['s'\] of X are not numeric.*gpukm.Parquet",
        "none.parquet": "has no rows",
        "rows.txt": "is not a .npy or .parquet file",
        "empty": "has no Parquet files",
    }.items():
        with pytest.raises(ValueError, match=f"{name}.*{words}"):
            fit(tmp_path / name, 2)
    with pytest.raises(ValueError, match=r"has no column 'b'. It has: a, s"):
        fit(gpukm.Parquet(tmp_path / "text.parquet", ["b"]), 2)
    with pytest.raises(FileNotFoundError, match=r"absent\.npy"):
        fit(tmp_path / "absent.npy", 2)


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
@pytest.mark.parametrize(("width", "ending"), [(16, "npy"), (256, "npy"), (256, "parquet")])
def test_a_file_four_times_the_limit_stays_under_it(tmp_path, width, ending):
    rows = np.random.default_rng(0).random((2**26 // width, width), "float32")
    for name, part in ("small", rows[: len(rows) // 32]), ("large", rows):
        if ending == "npy":
            np.save(tmp_path / f"{name}.npy", np.asfortranarray(part) if width == 16 else part)
        else:
            lists = pa.FixedSizeListArray.from_arrays(part.ravel(), width)
            pq.write_table(
                pa.table({"v": lists}), tmp_path / f"{name}.parquet", use_dictionary=False
            )
    script = """
        import sys
        from bench.meters import peak_rise
        from gpukm import GeneralizedKMeans
        from gpukm.backends import selection

        selection._work_left_to_numpy = -1
        model = GeneralizedKMeans(8, max_iter=2, device="cpu", memory_limit=2**26)
        model.fit(sys.argv[1])  # The libraries' own code is not counted.
        print(peak_rise(lambda: model.fit(sys.argv[2]))[1])
    """
    assert (
        int(run_python(script, *(tmp_path / f"{n}.{ending}" for n in ("small", "large")))) < 2**26
    )


def test_a_partitioned_folder_needs_its_columns_named(tmp_path):
    frame = pd.DataFrame({"a": np.arange(24.0), "_year": np.arange(24) % 12, "s": "x"})
    frame.to_parquet(tmp_path, partition_cols=["_year", "s"])
    with pytest.raises(ValueError, match=r"partitioned by \['_year', 's'\].*from: _year, s, a"):
        fit(tmp_path, 2)
    with pytest.raises(ValueError, match=r"\['s'\] of X are not numeric"):
        fit(gpukm.Parquet(tmp_path, ["a", "s"]), 2)
    rows = inputs.read(gpukm.Parquet(tmp_path, ["_year", "a"])).matrix
    assert sorted(rows.tolist()) == sorted(frame[["_year", "a"]].to_numpy().tolist())


def test_a_folder_is_read_as_arrow_reads_it(tmp_path):
    kinds = pa.list_(pa.float64()), pa.large_list(pa.float64()), pa.list_(pa.float64(), 1)
    parts = [pa.table({"v": pa.array([[float(n)]], kinds[n % 3])}) for n in range(12)]
    folder = write_folder(tmp_path / "rows", [*parts, pa.table({"v": pa.array([])})])
    (folder / "sub").symlink_to(write_folder(tmp_path / "elsewhere", parts[5:6]))
    assert inputs.read(folder).matrix.ravel().tolist() == [0, 1, 10, 11, *range(2, 10), 5]
    (folder / "broken.parquet").symlink_to(tmp_path / "absent")
    with pytest.raises(ValueError, match=r"broken\.parquet cannot be read"):
        fit(folder, 2)
    (folder / "_delta_log").mkdir()
    with pytest.raises(ValueError, match="versioned table"):
        fit(folder, 2)


def test_sparse_rows_after_dense_ones_are_spilled_sparse():
    rows = mapped.collected([np.ones((2, 50)), np.ones((1, 50)), Csr.of(np.eye(50))], 0)
    assert isinstance(rows, Csr)
    np.testing.assert_array_equal(rows.dense(), np.concatenate([np.ones((3, 50)), np.eye(50)]))
