"""ConstrainedKMeans on Spark, where pairs name rows by a column of ids."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from gpukm import records
from gpukm.algorithms.assignment import Centres, Overridden
from gpukm.algorithms.constrained import Pairs
from gpukm.models.constrained import ConstrainedModel
from gpukm.spark.columns import find, quoted
from gpukm.spark.engine.labelling import ByRule
from gpukm.spark.estimator import ClusteringEstimator
from gpukm.spark.model import ClusteringModel
from gpukm.spark.params import Identities


class ConstrainedKMeansModel(ClusteringModel, engine=ConstrainedModel):
    """`summary.predictions` keeps to the pairs. `transform` gives each row its nearest centre."""

    _extras = (Identities,)

    @property
    def numViolations(self) -> int:
        """The pairs that `summary.predictions` breaks."""
        return int(self._fitted.violations)

    def _predictions(self, frame: DataFrame) -> DataFrame:
        fitted = self._fitted
        if fitted.moved is None:
            return super()._predictions(frame)
        identities, labels = fitted.moved.T
        nearest = Centres(fitted.geometry, fitted.centres, 0)
        rule = Overridden(
            fitted.geometry, fitted.centres, 1, nearest, identities, labels.astype("int32")
        )
        by_rule = ByRule(replace(fitted, summary=None, moved=None), records.encode(rule))
        return self._labelled(
            frame, by_rule, id=_identity(find(frame, self._get("idCol"), "idCol")[0])
        )


class ConstrainedKMeans(ClusteringEstimator, model=ConstrainedKMeansModel):
    """k-means that keeps some pairs of rows together, and others apart.

    `mustLink` and `cannotLink` are DataFrames whose first two columns hold values of `idCol`. A
    third multiplies `constraintWeight`. The pairs, and their rows, come to the driver.
    """

    def __init__(self, **params: Any) -> None:
        self._links: dict[str, DataFrame | None] = {"mustLink": None, "cannotLink": None}
        super().__init__(**params)

    def setParams(self, **params: Any) -> Self:
        self._links = {name: params.pop(name, frame) for name, frame in self._links.items()}
        return super().setParams(**params)

    def setMustLink(self, pairs: DataFrame | None) -> Self:
        return self.setParams(mustLink=pairs)

    def setCannotLink(self, pairs: DataFrame | None) -> Self:
        return self.setParams(cannotLink=pairs)

    def write(self) -> Any:
        if any(frame is not None for frame in self._links.values()):
            raise ValueError(
                "An estimator's pairs are DataFrames, and cannot be saved with it. Save its model, "
                "or set mustLink and cannotLink after loading."
            )
        return super().write()

    def _fit(self, dataset: DataFrame) -> ClusteringModel:
        links = {name: frame for name, frame in self._links.items() if frame is not None}
        if not links:
            return super()._fit(dataset)
        ids, kind = find(dataset, self._get("idCol"), "idCol")
        rows = [row for name, frame in links.items() for row in _collected(name, frame, kind)]
        names = {row[2 + side]: row[side] for row in rows for side in (0, 1)}
        ends = np.array([row[2:4] for row in rows], "int64").reshape(-1, 2)
        together, weights = (
            np.array([row[j] for row in rows], t) for j, t in ((4, bool), (5, float))
        )
        fit = partial(self._engine.fit, pairs=Pairs(ends, together, weights, names.__getitem__))
        return self._fit_by(dataset, fit, _identity(ids))


def _identity(ids: Column) -> Column:
    """Two ids that hash alike would show as one repeated id, which is refused."""
    return sql.xxhash64(ids)


def _collected(name: str, pairs: Any, kind: Any) -> list[Any]:
    """For each pair: its ids, their identities, whether it must link, and its weight."""
    if not hasattr(pairs, "mapInArrow") or len(pairs.columns) not in (2, 3):
        raise ValueError(f"{name} must be a DataFrame of two columns of ids, and perhaps a weight.")
    columns = [sql.col(quoted(column)) for column in pairs.columns]
    ids, weight = [column.cast(kind) for column in columns[:2]], [*columns, sql.lit(1)][2]
    rows = pairs.select(
        *ids, *map(_identity, ids), sql.lit(name == "mustLink"), weight.cast("double")
    ).collect()
    for row in rows:
        if None in tuple(row) or not 0 <= row[5] < np.inf:
            raise ValueError(
                f"{name} has the pair {row[:2]} of weight {row[5]}. Drop nulls and bad weights."
            )
    return list(rows)
