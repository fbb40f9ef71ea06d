"""`gpukm fit` and `gpukm predict`, from files to files."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpukm
from gpukm.cli.options import ESTIMATORS
from tests import samples
from tests.cli.running import error, facts, run
from tests.fits import fit, run_python

X = samples.cloud("kl")
FRAME = pd.DataFrame(
    {"name": [f"row {i}" for i in range(60)], **dict(zip("abc", X.T, strict=True))}
)
EXPECTED = fit(X, 3)
USUAL = "-k", 3, "--seed", 0, "--device", "numpy"


@pytest.fixture(autouse=True)
def in_a_folder_with_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("rows.csv", index=False)


def test_every_kind_of_file_gives_the_python_fit(tmp_path):
    FRAME.to_csv("rows.tsv", sep="\t")
    FRAME.to_parquet("rows.parquet")
    pd.DataFrame({"id": range(60), "vector": list(X)}).to_parquet("vectors.parquet")
    (tmp_path / "parts").mkdir()
    for part in range(3):
        FRAME[20 * part : 20 * part + 20].to_parquet(f"parts/{part}.parquet")
    np.save("rows.npy", X)
    np.savez("rows.npz", X=X, y=np.arange(60))
    sparse.save_npz("sparse.npz", sparse.csr_array(X))
    for data in sorted(tmp_path.iterdir()):
        found = facts("fit", data, *USUAL, "--labels", "out.npy", "--model", "model", "--overwrite")
        assert (found["cost"], found["features"]) == (pytest.approx(EXPECTED.cost_), 3)
        np.testing.assert_array_equal(np.load("out.npy"), EXPECTED.labels_)
        facts("predict", "model", data, "--labels", "out.parquet")
        np.testing.assert_array_equal(pd.read_parquet("out.parquet")["cluster"], EXPECTED.labels_)


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_estimator_fits_saves_and_predicts(estimator):
    size = ("--max-k", 3) if estimator == "xmeans" else ("-k", 3)
    options = "--estimator", estimator, *size, "--max-iter", 2, "--device", "numpy", "--model", "m"
    assert facts("fit", "rows.csv", *options)["estimator"] == ESTIMATORS[estimator]
    facts("predict", "m", "rows.csv", "--labels", "out.tsv")
    found = pd.read_csv("out.tsv", sep="\t")
    assert found["cluster"].tolist() == gpukm.load("m").predict(FRAME[[*"abc"]]).tolist()


def test_there_is_a_name_for_every_estimator():
    assert {*ESTIMATORS.values()} == {*gpukm.estimators.__all__} - {"load", "sweep"}


def test_the_summary_says_which_columns_were_used():
    text = run("fit", "rows.csv", *USUAL, "--ignore", "c").stdout
    assert "Columns:  a, b\nLeft out: name, c\n" in text
    assert "--seed 0" in text


def test_weights_parameters_and_pairs_reach_the_fit():
    found = facts("fit", "rows.csv", *USUAL, "--weights", "c", "--divergence", "kl", "--tol", 0)
    assert found["cost"] == pytest.approx(
        fit(X[:, :2], 3, weights=X[:, 2], divergence="kl", tol=0).cost_
    )
    apart = np.flatnonzero(EXPECTED.labels_ == 0)[:2].tolist()
    options = "--estimator", "constrained", "--cannot-link", [apart], "--labels", "out.npy"
    facts("fit", "rows.csv", *USUAL, *options)
    assert len(set(np.load("out.npy")[apart])) == 2


def test_predict_matches_columns_by_name():
    facts("fit", "rows.csv", *USUAL, "--model", "model")
    FRAME.assign(extra=1.5, cluster="old").iloc[:, ::-1].to_csv("new.csv", index=False)
    facts("predict", "model", "new.csv", "--labels", "out.csv")
    found = pd.read_csv("out.csv")
    assert found.columns.tolist() == ["cluster", "extra", "name", "new_cluster"]
    assert found["new_cluster"].tolist() == EXPECTED.labels_.tolist()
    FRAME.drop(columns="b").to_csv("new.csv", index=False)
    assert "no column 'b'" in error("predict", "model", "new.csv", "--labels", "out.csv")


def predicted(data, *options):
    notes = facts("predict", "model", data, "--labels", "out.npy", *options)["notes"]
    return np.load("out.npy").tolist(), " ".join(notes)


def test_predict_says_when_it_takes_columns_in_order():
    facts("fit", "rows.csv", *USUAL, "--model", "model")
    assert predicted("rows.csv", "--columns", "c,a,b") == (EXPECTED.labels_.tolist(), "")
    pd.DataFrame(X[:, ::-1], columns=[*"zyx"]).to_csv("renamed.csv", index=False)
    np.savetxt("bare.txt", X)
    for data in ("renamed.csv", "--columns", "x,y,z"), ("bare.txt",):
        labels, notes = predicted(*data)
        assert labels == EXPECTED.labels_.tolist()
        assert "in order, for the model's a, b, c" in notes


def test_a_model_remembers_the_order_of_columns_with_no_header():
    np.savetxt("bare.csv", X, delimiter=",")
    facts("fit", "bare.csv", *USUAL, "--columns", "3,1,2", "--model", "model")
    assert predicted("bare.csv")[0] == fit(X[:, [2, 0, 1]], 3).labels_.tolist()


def test_labels_of_a_partitioned_folder_come_with_their_keys():
    frame = FRAME.assign(size=np.tile([10, 2, 3], 20), raw=b"\xff")
    frame.to_parquet("parts", partition_cols=["size"])
    facts("fit", "parts", *USUAL, "--weights", "size", "--labels", "out.csv", "--model", "model")
    found = pd.read_csv("out.csv").set_index("name").loc[FRAME["name"]]
    assert (found["size"].tolist(), {*found["raw"]}) == (frame["size"].tolist(), {"ff"})
    assert found["cluster"].tolist() == gpukm.load("model").predict(FRAME[[*"abc"]]).tolist()
    assert "must name a column of numbers" in error("fit", "parts", "--weights", "name")


def test_files_of_a_folder_can_store_their_text_differently(tmp_path):
    (tmp_path / "parts").mkdir()
    FRAME[:30].to_parquet("parts/0.parquet")
    FRAME[30:].astype({"name": "category"}).iloc[:, ::-1].to_parquet("parts/1.parquet")
    facts("fit", "parts", *USUAL, "--labels", "out.csv")
    expected = FRAME[["name"]].assign(cluster=EXPECTED.labels_)
    assert pd.read_csv("out.csv").to_dict("list") == expected.to_dict("list")


@pytest.mark.parametrize("data", ["series.csv", "series.parquet"])
def test_series_of_several_lengths(data, tmp_path):
    series = [X[i : i + 4 + i % 3, 0] for i in range(9)]
    (tmp_path / "series.csv").write_text("\n".join(",".join(map(str, one)) for one in series))
    pd.DataFrame({"id": range(9), "steps": series}).to_parquet("series.parquet")
    expected = gpukm.TimeSeriesKMeans(3, random_state=0, device="numpy").fit(series)
    found = facts("fit", data, *USUAL, "--estimator", "timeseries", "--model", "model")
    assert found["cost"] == pytest.approx(expected.cost_)
    assert predicted(data)[0] == expected.labels_.tolist()


def test_new_series_are_not_cut_to_the_length_of_the_old():
    facts("fit", "rows.csv", *USUAL, "--estimator", "timeseries", "--model", "model")
    FRAME.assign(d=X[::-1, 0] * 9).to_csv("new.csv", index=False)
    assert "'d' may be a step" in error("predict", "model", "new.csv", "--labels", "out.npy")
    expected = gpukm.load("model").predict(np.c_[X, X[::-1, 0] * 9]).tolist()
    assert predicted("new.csv", "--columns", "a,b,c,d")[0] == expected


def test_sparse_series_are_an_error_and_no_traceback():
    sparse.save_npz("sparse.npz", sparse.csr_array(X))
    assert "must be dense" in error("fit", "sparse.npz", "--estimator", "timeseries")


def test_an_array_with_one_axis_is_a_column():
    np.save("values.npy", X[:, 0])
    expected = fit(X[:, :1], 3)
    found = facts("fit", "values.npy", *USUAL, "--model", "model")
    assert (found["rows"], found["features"], found["cost"]) == (60, 1, expected.cost_)
    assert "each value is a row" in found["notes"][0]
    facts("predict", "model", "values.npy", "--labels", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), expected.labels_)
    facts("fit", "rows.csv", *USUAL, "--model", "wide")
    assert "reshape" not in error("predict", "wide", "values.npy", "--labels", "out.npy").lower()


@pytest.mark.parametrize(
    ("data", "shape", "estimator", "words"),
    [
        ("odd.npy", (), "kmeans", "Save it as (rows, features)."),
        ("odd.npy", (0,), "kmeans", "is empty"),
        ("odd.npy", (9,), "timeseries", "Save it as (series, steps)"),
        ("odd.npy", (9, 4, 2), "kmeans", "--estimator timeseries"),
        ("odd.npz", (9, 4, 2), "kmeans", "--estimator timeseries"),
        ("odd.npz", (9, 0), "kmeans", "is empty"),
    ],
)
def test_an_array_of_another_shape_gets_advice_about_the_file(data, shape, estimator, words):
    (np.save if data == "odd.npy" else np.savez)(data, np.ones(shape))
    message = error("fit", data, "--estimator", estimator)
    assert message.startswith(f"Error: {data}: ")
    assert words in message


def test_text_cannot_become_a_formula():
    names = ["=1+1", "@x", "-2+3", "+cmd", "-5", "007", *"x" * 54]
    FRAME.assign(name=names).rename(columns={"name": "=n"}).to_csv("rows.csv", index=False)
    facts("fit", "rows.csv", *USUAL, "--labels", "out.csv")
    found = pd.read_csv("out.csv", dtype=str)["'=n"]
    assert found[:6].tolist() == ["'=1+1", "'@x", "'-2+3", "'+cmd", "-5", "007"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--labels", "rows.csv"), "would write over or into rows.csv"),
        (("--labels", "link.csv"), "would write over or into rows.csv"),
        (("--labels", "out.xlsx"), "must end in .csv"),
        (("--labels", "no/out.csv"), "needs a folder"),
        (("--model", "."), "must be a folder of its own, but would hold rows.csv"),
        (("--model", "out.csv"), "must be a folder of its own, but would hold out.csv"),
        (("-k", 0), "-k must be a whole number"),
        (("-k", 61), "The data has 60 rows, fewer than the 61 clusters asked for. Lower -k."),
        (("--max-iter", "many"), "--max-iter must be"),
        (("--columns", "a,z"), "no column 'z'. It has: name, a, b, c"),
        (("--divergence", "logistic"), "The data on line"),
        (
            ("--init", "random", "--init-steps", 3),
            "--init-steps has no effect with --init 'random'",
        ),
        (("--device", "tpu"), "--device must be"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(options, words, tmp_path):
    (tmp_path / "link.csv").symlink_to("rows.csv")
    before = (tmp_path / "rows.csv").read_bytes()
    assert words in error("fit", "rows.csv", "--labels", "out.csv", *options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link.csv", "rows.csv"]
    assert (tmp_path / "rows.csv").read_bytes() == before


def test_a_write_that_fails_leaves_the_old_labels(tmp_path, monkeypatch):
    def full(table, path, options):
        path.write_text("half")
        raise OSError("No space left on device")

    (tmp_path / "out.csv").write_text("old")
    monkeypatch.setattr("pyarrow.csv.write_csv", full)
    assert "No space" in error("fit", "rows.csv", "--labels", "out.csv")
    assert (tmp_path / "out.csv").read_text() == "old"
    assert len([*tmp_path.iterdir()]) == 2


def test_help_loads_no_engine_unless_an_estimator_is_named():
    script = """
        import sys
        from gpukm.cli import main
        main(["fit", "--help"], standalone_mode=False)
        print("numpy" in sys.modules)
    """
    text = run_python(script)
    assert "--divergence" in text
    assert text.endswith("False")
    assert "--max-k" in run("fit", "--estimator", "xmeans", "--help").stdout
    assert "No such option" in run("fit", "rows.csv", "--max-k", 4).stderr


@pytest.mark.parametrize("estimator", ["kmeans", "timeseries"])
def test_a_plot_is_written(estimator, tmp_path):
    facts("fit", "rows.csv", *USUAL, "--estimator", estimator, "--plot", "out.png")
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
