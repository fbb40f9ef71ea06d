"""The estimators that compare rows give on Spark what they give locally."""

import numpy as np
import pytest

from tests import samples
from tests.pairwise.kinds import KINDS, build, fitted
from tests.spark.sessions import frame

# isort: split
import gpukm.spark
from gpukm.spark.engine.spelling import param_name

X, WEIGHTS = samples.cloud(d=4), samples.whole_weights(60)


@pytest.mark.parametrize("kind", ["clara", "nystrom", "landmarks"])
def test_the_fit_is_the_local_fit(spark, kind, tmp_path):
    params = {param_name(name): value for name, value in build(kind).get_params().items()}
    estimator = getattr(gpukm.spark, KINDS[kind][0])(weightCol="w", distanceCol="cost", **params)
    model, expected = (
        estimator.fit(table := frame(spark, X, weights=WEIGHTS)),
        fitted(kind, X, WEIGHTS),
    )
    assert model.summary.wcss == pytest.approx(expected.cost_)
    assert model.summary.method == kind
    model.save(str(tmp_path / "model"))
    result = type(model).load(str(tmp_path / "model")).transform(table).orderBy("id").collect()
    assert [row.prediction for row in result] == expected.labels_.tolist()
    np.testing.assert_allclose([row.cost for row in result], expected.nearest(X)[1][:, 0], 1e-6)
    assert model.predict(X[0]) == expected.labels_[0]


def test_the_defaults_work_and_a_table_is_refused(spark):
    rows, groups = samples.blobs()
    table = frame(spark, rows)
    for name in "KMedoids", "KernelKMeans", "SpectralClustering":
        model = getattr(gpukm.spark, name)(k=3, seed=0).fit(table)
        assert sorted(model.summary.clusterSizes) == sorted(np.bincount(groups))
    with pytest.raises(ValueError, match="affinityType='precomputed' needs rows in a known order"):
        gpukm.spark.SpectralClustering(affinityType="precomputed").fit(table)
