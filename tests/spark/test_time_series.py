"""TimeSeriesKMeans gives on Spark what it gives locally."""

import numpy as np
import pytest

from tests.series.samples import shapes, walks
from tests.spark.sessions import column

# isort: split
import gpukm
from gpukm.spark import TimeSeriesKMeans, TimeSeriesKMeansModel


def series_frame(spark, series, kind):
    rows = [(i, None if one is None else one.tolist(), 1.0 + i % 3) for i, one in enumerate(series)]
    return spark.createDataFrame(rows, f"id long, features {kind}, w double")


def test_unequal_lengths(spark, tmp_path):
    series, new = shapes()[0], [*shapes(4, (70, 90), seed=1)[0], np.empty(0), None]
    local = gpukm.TimeSeriesKMeans(3, max_iter=2, window=9, random_state=0)
    local.fit(series, sample_weight=1.0 + np.arange(18) % 3)
    estimator = TimeSeriesKMeans(k=3, maxIter=2, window=9, seed=0, weightCol="w", distanceCol="d")
    model = estimator.fit(series_frame(spark, series, "array<double>"))
    np.testing.assert_array_equal(model.clusterCenters(), local.cluster_centers_)
    assert (model.summary.wcss, model.inertia) == (local.cost_, local.inertia_)
    assert model.predict(new[1]) == local.predict(new[1:2])[0]

    model.save(str(tmp_path / "model"))
    assert gpukm.load(tmp_path / "model").inertia_ == local.inertia_
    model = TimeSeriesKMeansModel.load(str(tmp_path / "model")).setHandleInvalid("keep")
    found = model.transform(series_frame(spark, new, "array<double>")).orderBy("id").collect()
    labels, costs = local.nearest(new[:4])
    assert [row.prediction for row in found] == [*labels[:, 0], None, None]
    assert [row.d for row in found] == [*costs[:, 0], None, None]


def test_channels_and_bad_series(spark):
    series = [one.astype("float32") for one in walks([9, 14, 6, 11, 12, 7], channels=2)]
    options = {"kernel_type": "softdtw", "gamma": 0.5, "init": series[:2], "max_iter": 1}
    local = gpukm.TimeSeriesKMeans(2, **options).fit(series)
    bad = [np.ones((30, 3)), np.array([[1, 2], [np.nan, 3], [4, 5]]), None]
    table = series_frame(spark, series + bad, "array<array<float>>")
    estimator = TimeSeriesKMeans(
        kernelType="softdtw", gamma=0.5, initialCenters=series[:2], maxIter=1
    )
    with pytest.raises(ValueError, match="a step that has not 2 channels"):
        estimator.fit(table)
    model = estimator.setHandleInvalid("skip").fit(table)
    np.testing.assert_allclose(model.clusterCenters(), local.cluster_centers_, rtol=1e-6)
    np.testing.assert_array_equal(column(model.transform(table), "prediction"), local.labels_)
    with pytest.raises(ValueError, match="has one channel, but the model has 2"):
        model.transform(series_frame(spark, shapes(2)[0], "array<double>"))
