"""BalancedKMeans on Spark, whose labels depend on which row is which."""

from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from gpukm import records
from gpukm.algorithms.survey import WEIGHTS
from gpukm.models.balanced import BalancedModel
from gpukm.spark.columns import weights
from gpukm.spark.engine.labelling import ByRule
from gpukm.spark.estimator import ClusteringEstimator
from gpukm.spark.model import ClusteringModel

_NUMBER = "_gpukm_number"
_ROW_BITS = 33
"""Spark's increasing ids have the partition above so many bits."""


class BalancedKMeansModel(ClusteringModel, engine=BalancedModel):
    """`summary.predictions` keeps to the sizes. `transform` gives each row its nearest centre."""

    def _predictions(self, frame: DataFrame) -> DataFrame:
        """Solve the last assignment again, on a copy of the rows that cannot change its order."""
        weight = {"weight": weights(frame, name)} if (name := self._get("weightCol")) else {}
        if self._get("handleInvalid") != "error":
            checker = self.copy()._set(
                handleInvalid="skip", predictionCol=_NUMBER, distanceCol=None
            )
            frame = checker.transform(frame).drop(_NUMBER)
            if weight:
                frame = frame.where(weight["weight"].between(WEIGHTS.low, WEIGHTS.high))
        frozen = frame.localCheckpoint()
        with self._opened_for_use(frozen, weighted=True) as rows:
            rule, offsets = records.encode(self._fitted.balanced(rows)), rows.census.offsets
        ids = sql.monotonically_increasing_id()
        starts = sql.lit([offsets.get(part, 0) for part in range(1 + max(offsets))]).cast(
            "array<long>"
        )
        frozen = frozen.withColumn(_NUMBER, ids)
        part, place = (
            sql.shiftright(_NUMBER, _ROW_BITS).cast("int"),
            sql.col(_NUMBER) % 2**_ROW_BITS,
        )
        by_rule = ByRule(replace(self._fitted, summary=None), rule)
        return self._labelled(frozen, by_rule, id=starts[part] + place, **weight).drop(_NUMBER)


class BalancedKMeans(ClusteringEstimator, model=BalancedKMeansModel):
    """k-means with limits on the clusters' sizes."""
