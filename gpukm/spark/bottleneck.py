"""InformationBottleneck on Spark, where a relevance variable is a column."""

import math
import warnings
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from pyspark.ml.linalg import DenseVector
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import AtomicType, DoubleType, FloatType

from gpukm.algorithms.survey import WEIGHTS
from gpukm.data import Dataset
from gpukm.models.bottleneck import BottleneckModel, cell_parameters
from gpukm.models.kmeans import KMeansModel
from gpukm.models.kmeans_parameters import KMeansParameters, to_json
from gpukm.models.parameters import checked, parameter
from gpukm.spark.columns import Features, find, weights
from gpukm.spark.engine.labelling import HANDLE_INVALID
from gpukm.spark.engine.spelling import in_spark_terms
from gpukm.spark.estimator import ClusteringEstimator
from gpukm.spark.estimators import GeneralizedKMeans, Outputs
from gpukm.spark.model import ClusteringModel
from gpukm.spark.params import Probabilities, _name

_CELL = "_gpukm_cell"
_FOR_CELLS = (
    *("featuresCol", "featuresCols", "weightCol", "handleInvalid", "executionMode"),
    *("device", "memoryLimit", "smoothing"),
)
_TYPICAL_CELLS = 1024
"""For choosing devices, which is done before the rows have been counted."""


@dataclass
class RelevanceColumn:
    relevance_col: Any = parameter(
        None,
        _name,
        "Each row's label, or its vector of counts or probabilities. Without it the features are "
        "the counts.",
    )


class InformationBottleneckModel(ClusteringModel, engine=BottleneckModel):
    """`transform` also adds a vector of p(t|x). It needs no relevance column."""

    _extras = (Probabilities, RelevanceColumn)
    _outputs: ClassVar[Outputs] = ClusteringModel._outputs | {
        "probabilityCol": ("shares", "vector")
    }

    @property
    def compression(self) -> float:
        """I(T;X), in nats."""
        return float(self._fitted.information[0])

    @property
    def relevance(self) -> float:
        """I(T;Y)."""
        return float(self._fitted.information[1])

    @property
    def totalRelevance(self) -> float:
        """I(X;Y), the most that `relevance` could be."""
        return float(self._fitted.information[2])

    @property
    def clusterPriors(self) -> list[float]:
        """p(t)."""
        return list(self._fitted.priors.tolist())

    @property
    def relevanceClasses(self) -> list[Any] | None:
        """The label of each place in `clusterDistributions`, if the relevance was labels."""
        classes: list[Any] | None = self._fitted.classes
        return classes

    def clusterDistributions(self) -> list[np.ndarray]:
        """p(y|t) for each cluster."""
        return self.clusterCenters() if self._fitted.cells is None else list(self._fitted.relevance)

    def predictProbability(self, value: Any) -> DenseVector:
        return DenseVector(self._of_one(value, "shares"))


class InformationBottleneck(ClusteringEstimator, model=InformationBottleneckModel):
    """Clusters that keep the most information about the features' counts, or about `relevanceCol`.

    With that column, the features are cut into cells by k-means. Only the table of cells against
    relevance comes to the driver.
    """

    def _fit(self, dataset: DataFrame) -> ClusteringModel:
        if (name := self._get("relevanceCol")) is None:
            return super()._fit(dataset)
        parameters = self._in_python()
        settings = checked(parameters)
        labelled = isinstance(find(dataset, name, "relevanceCol")[1], AtomicType)
        valid = _valid(dataset, name, labelled)
        if self._get("handleInvalid") == "error" and not dataset.where(~valid).isEmpty():
            raise ValueError(
                f"relevanceCol {name!r} holds a null, a NaN, or a count that is negative or "
                f"infinite. {HANDLE_INVALID}"
            )
        cells = self._cells(frame := dataset.where(valid), settings, labelled)
        joint, classes = self._joint(cells.transform(frame), labelled, cells.summary.k)
        try:
            fitted = BottleneckModel.of_cells(cells._fitted, joint, classes, settings)
        except ValueError as error:
            raise ValueError(in_spark_terms(str(error))) from None
        for _, message in fitted.warnings(settings):
            warnings.warn(in_spark_terms(message), RuntimeWarning, stacklevel=4)
        model = self._model_kind()._resetUid(self.uid)
        model._hold(fitted, to_json(parameters), cells._feature_names, cells._execution, dataset)
        return self._copyValues(model)

    def _cells(
        self, frame: DataFrame, settings: SimpleNamespace, labelled: bool
    ) -> ClusteringModel:
        def fit(rows: Dataset, _: SimpleNamespace) -> KMeansModel:
            BottleneckModel.resolve(settings, None)
            own = cell_parameters(settings, rows.size, rows.width, labelled)
            return KMeansModel.fit(rows, checked(KMeansParameters(**own)))

        return GeneralizedKMeans(
            k=settings.n_cells or _TYPICAL_CELLS,
            divergence=settings.cell_divergence,
            predictionCol=_CELL,
            **{name: self._get(name) for name in _FOR_CELLS if self.isSet(name)},
        )._fit_by(frame, fit)

    def _joint(self, frame: DataFrame, labelled: bool, count: int) -> tuple[Any, list[Any] | None]:
        """The weight of each cell for each value of Y, and those values if they are labels."""
        from scipy.sparse import csr_array

        from gpukm.models.relevance import Relevance

        name, weight = self._get("relevanceCol"), self._get("weightCol")
        masses = weights(frame, weight) if weight else sql.lit(1.0)
        # With other policies, a row whose features or weight are invalid is in no cell.
        frame = frame.where(sql.col(_CELL).isNotNull() & masses.between(0, WEIGHTS.high))
        if labelled:
            y = find(frame, name, "relevanceCol")[0]
            entries = frame.select(_CELL, y.alias("y"), masses.alias("mass"))
        else:
            entries = _entries(frame, name, masses, self._get("prior") == "uniform")
        table = entries.groupBy(_CELL, "y").agg(sql.sum("mass")).collect()
        cells, values, sums = (np.array(column) for column in zip(*table, strict=True))
        if not labelled:
            return csr_array((sums, (cells, values)), (count, values.max() + 1)), None
        given = Relevance.of_labels(values)
        return given.joint(cells, count, sums, "counts"), given.classes


def _valid(frame: DataFrame, name: str, labelled: bool) -> Column:
    """Whether a row's relevance is there and, for a vector, could be counts."""
    column, kind = find(frame, name, "relevanceCol")
    if isinstance(kind, FloatType | DoubleType):
        return column.isNotNull() & ~sql.isnan(column)
    if labelled:
        return column.isNotNull()
    values = Features.of(frame, name).columns["values"]
    counts = sql.forall(values, lambda x: (x >= 0) & (x < math.inf))
    return sql.coalesce(counts, sql.lit(False))


def _entries(frame: DataFrame, name: str, masses: Column, uniform: bool) -> DataFrame:
    """A row for each entry of each vector: its cell, its place `y`, and its weighted value."""
    parts = Features.of(frame, name).columns
    values, indices = parts["values"], parts.get("indices", sql.array().cast("array<int>"))
    if uniform:
        total = sql.aggregate(values, sql.lit(0.0), lambda total, x: total + x)
        masses = sql.when(total > 0, masses / total).otherwise(0.0)
    # A zero in the last place keeps the vector's length known.
    last = (
        sql.coalesce(parts.get("size", sql.lit(None)), sql.greatest(sql.size(values), sql.lit(1)))
        - 1
    )
    in_turn = sql.transform(values, lambda _, place: place)
    places = sql.when(sql.size(indices) > 0, indices).otherwise(in_turn)
    pairs = sql.arrays_zip(
        sql.concat(places, sql.array(last)).alias("y"),
        sql.concat(values.cast("array<double>"), sql.array(sql.lit(0.0))).alias("x"),
    )
    rows = frame.select(_CELL, masses.alias("mass"), pairs.alias("pairs"))
    entries = rows.select(_CELL, "mass", sql.inline("pairs").alias("y", "x"))
    return entries.select(_CELL, "y", (sql.col("mass") * sql.col("x")).alias("mass"))
