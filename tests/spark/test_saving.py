"""Models cross between Spark and Python, through any file system that Spark has."""

import numpy as np
import pandas as pd
import pytest

from tests import samples
from tests.spark.sessions import CONNECT, ROOT, column, frame, local_fit, setting

# isort: split
import gpukm
from gpukm.spark import GeneralizedKMeans, GeneralizedKMeansModel, folders

pytestmark = pytest.mark.portable

X = samples.counts(40, 3)
PARAMS = {"k": 3, "seed": 0, "divergence": "kl", "inputTransform": "epsilonShift", "maxIter": 2}
EXPECTED = local_fit(X, 3, divergence="kl", input_transform="epsilon_shift", max_iter=2)


@pytest.fixture(scope="module")
def model(spark):
    return GeneralizedKMeans(**PARAMS, distanceCol="cost", device="numpy").fit(frame(spark, X))


def files(folder):
    return [path for path in folder.rglob("[!._]*") if path.is_file()]


def test_a_model_comes_back_whole(spark, model, tmp_path):
    model.save(str(tmp_path / "a [model] 100%"))
    loaded = GeneralizedKMeansModel.load(str(tmp_path / "a [model] 100%"))
    np.testing.assert_array_equal(loaded.clusterCenters(), model.clusterCenters())
    assert loaded.uid == model.uid
    assert loaded.extractParamMap() == model.extractParamMap() | {model.device: "auto"}
    for name in set(dir(model.summary)) - {"predictions", "silhouette"}:
        assert getattr(loaded.summary, name) == getattr(model.summary, name)
    table = frame(spark, X)
    assert loaded.transform(table).collect() == model.transform(table).collect()
    loaded.setDevice(model.getDevice())  # Another back end would agree only to nine digits.
    assert loaded.summary.silhouette(dataset=table) == model.summary.silhouette()
    with pytest.raises(ValueError, match="does not have its training rows"):
        loaded.summary.silhouette()


def test_python_and_spark_replace_each_others_models(spark, model, tmp_path):
    other = local_fit(X.astype("float32"), 2, init=X[:2])
    for _ in range(2):
        model.write().overwrite().save(str(tmp_path))
        opened = gpukm.load(tmp_path)
        assert opened.get_params() == EXPECTED.get_params() | {"device": "auto"}
        np.testing.assert_array_equal(opened.predict(X), EXPECTED.labels_)
        assert len(files(tmp_path)) == 2

        other.save(tmp_path, overwrite=True)
        loaded = GeneralizedKMeansModel.load(str(tmp_path))
        assert loaded.getInitialCenters() == X[:2].tolist()
        assert column(loaded.transform(frame(spark, X))) == other.labels_.tolist()
        assert len(files(tmp_path)) == 2


def test_column_names_cross_too(spark, tmp_path):
    table = pd.DataFrame(X, columns=list("abc"))
    expected = local_fit(table, 3)
    expected.save(tmp_path / "from python")
    loaded = GeneralizedKMeansModel.load(str(tmp_path / "from python"))
    shuffled = spark.createDataFrame(
        [(i, *x[::-1]) for i, x in enumerate(X.tolist())], ["id", *"cba"]
    )
    assert column(loaded.transform(shuffled)) == expected.labels_.tolist()
    assert column(loaded.transform(frame(spark, X))) == expected.labels_.tolist()
    loaded.save(str(tmp_path / "from spark"))
    assert gpukm.load(tmp_path / "from spark").feature_names_in_.tolist() == list("abc")


def test_a_model_of_the_first_format_opens(spark):
    path = ROOT / "tests" / "saved_models" / "generalized_kmeans_v1"
    centres = GeneralizedKMeansModel.load(str(path)).clusterCenters()
    np.testing.assert_array_equal(centres, gpukm.load(path).cluster_centers_)


def test_a_file_system_that_only_spark_knows(spark, model, tmp_path):
    with setting(spark, "fs.viewfs.mounttable.test.link./models", tmp_path.as_uri()):
        for _ in range(2):
            model.write().overwrite().save("viewfs://test/models/one")
        loaded = GeneralizedKMeansModel.load("viewfs://test/models/one")
    np.testing.assert_array_equal(loaded.clusterCenters(), model.clusterCenters())
    assert len(files(tmp_path / "one")) == 2


def test_only_a_model_is_replaced_and_only_when_asked(spark, model, tmp_path):
    (tmp_path / "table" / "centers").mkdir(parents=True)
    (tmp_path / "table" / "centers" / "part-0.parquet").write_text("mine")
    (tmp_path / "file").write_text("mine")
    for name in "table", "file":
        with pytest.raises(FileExistsError, match="Choose"):
            model.write().overwrite().save(str(tmp_path / name))
    assert [path.read_text() for path in files(tmp_path)] == ["mine"] * 2
    model.save(str(tmp_path / "model"))
    with pytest.raises(FileExistsError, match=r"write\(\).overwrite\(\)"):
        model.save(str(tmp_path / "model"))


def test_damage_and_absence_are_named(spark, tmp_path):
    EXPECTED.save(tmp_path / "model")
    [table] = tmp_path.glob("model/centers/*")
    table.write_bytes(table.read_bytes()[:-1])
    with pytest.raises(gpukm.ModelFormatError, match=f"{table.name} does not match"):
        GeneralizedKMeansModel.load(str(tmp_path / "model"))
    with pytest.raises(FileNotFoundError, match="nowhere"):
        GeneralizedKMeansModel.load(str(tmp_path / "nowhere"))


def test_a_save_that_stops_anywhere_leaves_the_old_model_or_the_new(model, tmp_path, monkeypatch):
    kind, survivors = folders.ConnectFolder if CONNECT else folders.HadoopFolder, []
    for allowed in range(7):
        local_fit(X, 2).save(tmp_path / str(allowed))
        left = iter(range(allowed))

        def stopping(method, left=left):
            return lambda *a: 1 / 0 if next(left, None) is None else method(*a)

        with monkeypatch.context() as patch:
            for name in {"_write", "_rename", "_append", "remove"} & set(vars(kind)):
                patch.setattr(kind, name, stopping(getattr(kind, name)))
            try:
                model.write().overwrite().save(str(tmp_path / str(allowed)))
                break
            except ZeroDivisionError:
                survivors.append(gpukm.load(tmp_path / str(allowed)).n_clusters_)
    assert survivors == sorted(survivors)
    assert set(survivors) == {2, 3}


def test_an_estimator_comes_back_with_its_seed(spark, tmp_path):
    estimator = GeneralizedKMeans(k=7, featuresCols=["a", "b"], initialCenters=[[1, 2]])
    for _ in range(2):
        estimator.write().overwrite().save(str(tmp_path / "estimator"))
    loaded = GeneralizedKMeans.load(str(tmp_path / "estimator"))
    assert loaded.extractParamMap() == estimator.extractParamMap()
