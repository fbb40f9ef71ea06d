import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpukm.errors import ModelFormatError
from gpukm.persistence import SavedModel, metadata, read_model, write_model

METADATA = "metadata/part-00000.json"


def make_model(seed=0, **changes):
    rng = np.random.default_rng(seed)
    model = SavedModel(
        estimator="GeneralizedKMeans",
        params={"n_clusters": 3, "divergence": "kl"},
        state={"seed": seed},
        centers=rng.random((3, 5)),
        weights=rng.random(3),
        arrays={"sizes": rng.integers(100, size=3)},
    )
    return dataclasses.replace(model, **changes)


def assert_same(read, written):
    for name in ("estimator", "params", "state", "uid"):
        assert getattr(read, name) == getattr(written, name)
    np.testing.assert_array_equal(read.centers, written.centers, strict=True)
    np.testing.assert_array_equal(read.weights, written.weights, strict=True)
    assert read.arrays.keys() == written.arrays.keys()
    for name, array in written.arrays.items():
        np.testing.assert_array_equal(read.arrays[name], array, strict=True)


def snapshot(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def reseal(root, change):
    """Edit the metadata and give it a valid checksum again."""
    document = metadata.decode((root / METADATA).read_bytes(), root)
    change(document)
    (root / METADATA).write_bytes(metadata.encode(document))


@pytest.fixture
def saved(tmp_path):
    write_model(tmp_path / "model", make_model())
    return tmp_path / "model"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (70, 1536)])
def test_a_model_comes_back_unchanged_and_writable(tmp_path, dtype, shape):
    centers = np.asfortranarray(np.random.default_rng(0).normal(size=shape), dtype)
    model = make_model(centers=centers, weights=np.arange(shape[0]) / 7)
    write_model(str(tmp_path / "new" / "model"), model)
    read = read_model(str(tmp_path / "new" / "model"))
    assert_same(read, model)
    assert all(a.flags.writeable for a in (read.centers, read.weights, read.arrays["sizes"]))


@pytest.mark.parametrize(
    "array",
    [
        np.array(2.5),
        np.empty((0, 4), np.int16),
        np.empty(0, np.complex64),
        np.arange(24, dtype=np.uint8).reshape(2, 3, 4).T,
        np.arange(10)[::3],
        np.array([True, False]),
        np.array([2**64 - 1], np.uint64),
        np.array([np.nan, -np.inf, 6e-8], np.float16),
        np.array([1.5, 2], ">f8"),
        np.array([1 + 2j, 3j]),
        np.array([1 / 3], np.longdouble),
        np.array(["2020-02-29"], "datetime64[D]"),
        np.array([["größe", ""]]),
        np.array(["height", "width"], object),
        np.array([b"a\0b", b""]),
        np.array([(1, [2.0, 3.0])], [("parent", "i4"), ("cost", "f8", (2,))]),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_further_arrays_keep_shape_and_dtype(tmp_path, array):
    model = make_model(arrays={"metadata": array})
    write_model(tmp_path, model)
    assert_same(read_model(tmp_path), model)


json_keys = st.text() | st.sampled_from(["$float", "$$float", "$"])
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda values: st.lists(values) | st.dictionaries(json_keys, values),
    max_leaves=10,
)


@given(json_values)
@settings(deadline=None)
def test_any_value_survives_as_one_line_of_strict_json(value):
    content = metadata.encode({"state": value, "checksums": {}})
    json.loads(content, parse_constant=pytest.fail)
    assert len(content.decode("ascii").splitlines()) == 1
    # `repr` tells NaN, -0.0 and 1.0 from their look-alikes, which `==` does not.
    assert repr(metadata.decode(content, Path())["state"]) == repr(value)


def test_numpy_scalars_and_infinities_are_saved_exactly(tmp_path):
    state = {"a": np.float32(0.1), "b": np.int64(7), "c": [np.inf, -np.float64("inf"), np.nan]}
    write_model(tmp_path, make_model(state=state))
    expected = {"a": float(np.float32(0.1)), "b": 7, "c": [np.inf, -np.inf, np.nan]}
    assert repr(read_model(tmp_path).state) == repr(expected)


def test_spark_finds_its_keys_and_a_plain_table_of_centres(saved):
    document = json.loads((saved / METADATA).read_text())
    assert document["class"] == "gpukm.spark.GeneralizedKMeansModel"
    assert document["uid"] == read_model(saved).uid
    assert isinstance(document["timestamp"], int)
    assert re.fullmatch(r"\d+\.\d+\.\d+", document["sparkVersion"])
    assert document["paramMap"] == document["defaultParamMap"] == {}
    assert [path.name for path in (saved / "metadata").iterdir()] == ["part-00000.json"]

    table = pq.read_table(saved / "centers")
    assert table.column_names == ["center_id", "weight", "vector"]
    assert table["center_id"].type == pa.int32()
    assert table["vector"].to_pylist() == make_model().centers.tolist()


def test_importing_does_not_import_pyarrow():
    code = "import sys, gpukm.persistence; sys.exit('pyarrow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], check=True)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"centers": np.ones(3)}, ValueError, r"shape \(3,\)"),
        ({"centers": np.ones((3, 2), int)}, ValueError, "float32 or float64"),
        ({"weights": np.ones(4)}, ValueError, "3 centres"),
        ({"arrays": {"../up": np.ones(1)}}, ValueError, "identifier"),
        ({"arrays": {"things": np.array([{}])}}, TypeError, "'things'"),
        ({"state": {"sizes": {1: 2}}}, TypeError, "keys are strings"),
        ({"params": {"init": print}}, TypeError, "not a JSON value"),
    ],
)
def test_a_model_that_cannot_be_saved_touches_nothing(tmp_path, changes, error, message):
    with pytest.raises(error, match=message):
        write_model(tmp_path / "model", make_model(**changes))
    assert not snapshot(tmp_path)


def test_a_model_is_replaced_only_when_asked(saved):
    before = snapshot(saved)
    new = make_model(1, arrays={})
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write_model(saved, new)
    assert snapshot(saved) == before

    write_model(saved, new, overwrite=True)
    assert_same(read_model(saved), new)
    assert len(list(saved.rglob("*.parquet"))) == 1
    assert not (saved / "arrays").exists()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("target", "a file"),
        ("target/thesis.tex", "years of work"),
        ("target/centers/part-00000.parquet", "another library's"),
        (f"target/{METADATA}", '{"class": "org.apache.spark.ml.clustering.KMeansModel"}'),
        (f"target/{METADATA}", "not JSON"),
    ],
)
def test_what_is_not_a_model_is_neither_replaced_nor_read(tmp_path, name, content):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(content)
    before = snapshot(tmp_path)
    with pytest.raises(FileExistsError, match="Choose"):
        write_model(tmp_path / "target", make_model(), overwrite=True)
    assert snapshot(tmp_path) == before
    with pytest.raises(ModelFormatError, match="target"):
        read_model(tmp_path / "target")


def test_replacing_a_model_spares_files_that_others_put_there(saved, tmp_path):
    strangers = [saved / name for name in ("notes.txt", "centers/a.parquet", "arrays/sizes/b")]
    for path in strangers:
        path.write_text("mine")
    shutil.copytree(saved / "centers", saved / "backup")
    shutil.copytree(saved / "centers", tmp_path / "elsewhere")
    (saved / "arrays" / "linked").symlink_to(tmp_path / "elsewhere")
    strangers += [*(saved / "backup").iterdir(), *(tmp_path / "elsewhere").iterdir()]

    write_model(saved, make_model(1, arrays={}), overwrite=True)
    assert all(path.exists() for path in strangers)


def save_until(step, root, model, monkeypatch):
    """Save, dying at the `step`-th write to the disk. Returns whether the save finished."""
    steps = iter(range(step))

    def fsync(descriptor):
        if next(steps, None) is None:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        try:
            write_model(root, model, overwrite=True)
        except KeyboardInterrupt:
            return False
    return True


def test_an_interrupted_save_leaves_the_old_model_or_the_new(tmp_path, monkeypatch):
    models = [make_model(0), make_model(1)]
    survivors = []
    for step in range(100):
        root = tmp_path / str(step)
        write_model(root, models[0])
        if save_until(step, root, models[1], monkeypatch):
            break
        read = read_model(root)
        survivors.append(read.state["seed"])
        assert_same(read, models[survivors[-1]])
    assert survivors == sorted(survivors)
    assert set(survivors) == {0, 1}


@pytest.mark.parametrize("step", range(6))
def test_an_interrupted_first_save_does_not_block_the_next(tmp_path, monkeypatch, step):
    assert not save_until(step, tmp_path, make_model(0), monkeypatch)
    with pytest.raises(ModelFormatError, match="interrupted"):
        read_model(tmp_path)
    model = make_model(1)
    write_model(tmp_path, model)
    assert_same(read_model(tmp_path), model)
    assert sum(path.is_file() for path in tmp_path.rglob("*")) == 3


@pytest.mark.skipif(os.name != "posix", reason="folders cannot be locked here")
def test_saves_and_loads_at_the_same_time_see_whole_models(saved):
    models = [make_model(seed) for seed in range(24)]

    def save_and_load(model):
        write_model(saved, model, overwrite=True)
        return read_model(saved)

    with ThreadPoolExecutor(4) as pool:
        for read in pool.map(save_and_load, models):
            assert_same(read, models[read.state["seed"]])


@pytest.mark.parametrize("pattern", ["centers/*", "arrays/sizes/*", METADATA])
@pytest.mark.parametrize(
    "harm",
    [
        lambda file: file.write_bytes(file.read_bytes()[:-9]),
        lambda file: file.write_bytes(file.read_bytes().replace(b"e", b"f", 3)),
        lambda file: file.write_bytes(b""),
        Path.unlink,
    ],
    ids=["cut", "changed", "emptied", "deleted"],
)
def test_damage_is_reported_with_the_file(saved, pattern, harm):
    [file] = saved.glob(pattern)
    harm(file)
    with pytest.raises(ModelFormatError, match=re.escape(file.name)):
        read_model(saved)


def test_an_edited_parameter_fails_the_checksum_and_can_be_saved_over(saved):
    file = saved / METADATA
    file.write_text(file.read_text().replace('"kl"', '"l1"'))
    with pytest.raises(ModelFormatError, match=r"checksum.*save the model again"):
        read_model(saved)
    write_model(saved, make_model(), overwrite=True)
    assert read_model(saved).params["divergence"] == "kl"


def test_a_newer_format_is_refused_by_name_and_left_alone(saved):
    (saved / METADATA).write_text('{"gpukmFormatVersion": 2}')
    with pytest.raises(ModelFormatError, match=r"format version 2.*Upgrade"):
        read_model(saved)
    with pytest.raises(FileExistsError, match="format version 2"):
        write_model(saved, make_model(), overwrite=True)


@pytest.mark.parametrize("route", ["relative", "absolute", "link"])
def test_a_listed_file_cannot_lie_outside_the_folder(saved, tmp_path, route):
    [file] = saved.glob("centers/*")
    outside = file.rename(tmp_path / "outside.parquet")
    file.symlink_to(outside)
    listed = f"centers/{file.name}"
    name = {"relative": "../outside.parquet", "absolute": str(outside), "link": listed}[route]

    def redirect(document):
        document["centers"]["file"] = name
        document["checksums"][name] = document["checksums"][listed]

    reseal(saved, redirect)
    with pytest.raises(ModelFormatError, match="outside its folder"):
        read_model(saved)


@pytest.mark.parametrize(
    "change",
    [
        lambda document: document.pop("state"),
        lambda document: document["arrays"]["sizes"].update(shape=[4]),
        lambda document: document.update(centers=document["arrays"]["sizes"]),
    ],
)
def test_metadata_that_misdescribes_its_files_is_damage(saved, change):
    reseal(saved, change)
    with pytest.raises(ModelFormatError, match="does not describe"):
        read_model(saved)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        read_model(tmp_path / "nowhere")
