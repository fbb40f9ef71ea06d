"""What every Spark model does: transform, cost, summary, save and load."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from typing import Any, ClassVar, Self

import numpy as np
from pyspark.ml import Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import Matrices, Matrix, Vector
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from gpukm.data import inputs
from gpukm.data.placing import Placement, open_dataset
from gpukm.errors import ModelFormatError
from gpukm.persistence import SavedModel, interpreting, read_model, write_model
from gpukm.spark import transforming
from gpukm.spark.cluster import Cluster
from gpukm.spark.columns import Features
from gpukm.spark.dataset import SparkDataset
from gpukm.spark.engine.labelling import Labeller
from gpukm.spark.folders import folder_at
from gpukm.spark.params import FOR_MODELS
from gpukm.spark.stage import Stage
from gpukm.spark.summary import Execution, TrainingSummary

_FOUND = "_gpukm_found"


class ClusteringModel(Stage, Model, MLReadable[Any], MLWritable):
    """A subclass names its class in `gpukm.models`."""

    _outputs: ClassVar[dict[str, tuple[str, str]]] = {
        "predictionCol": ("labels", "int32"),
        "distanceCol": ("costs", "float64"),
    }
    """For each Param that names an output: the engine's column, and its type."""
    _labeller: ClassVar[type[Labeller]] = Labeller

    def __init_subclass__(cls, engine: Any = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if engine is not None:
            cls._engine = engine
            cls._derive(engine.parameters, FOR_MODELS.__contains__)

    def _hold(
        self,
        fitted: Any,
        fitted_with: dict[str, Any],
        names: list[str] | None,
        execution: Execution,
        frame: DataFrame | None,
    ) -> None:
        self._fitted, self._fitted_with, self._feature_names = fitted, fitted_with, names
        self._execution, self._frame = execution, frame

    def clusterCenters(self) -> list[np.ndarray]:
        """The centres, in the space of the transformed rows."""
        return list(self._fitted.centres.astype("float64"))

    def clusterCenterMatrix(self) -> Matrix:
        return Matrices.dense(*self._fitted.centres.shape, self._fitted.centres.T.ravel())

    @property
    def numFeatures(self) -> int:
        return int(self._fitted.centres.shape[1])

    @property
    def hasSummary(self) -> bool:
        """Always true: the summary is saved with the model."""
        return True

    @property
    def summary(self) -> TrainingSummary:
        return TrainingSummary(self, self._fitted.summary, self._execution, self._frame)

    def predict(self, value: Any) -> int:
        """The cluster of one vector, found on the driver."""
        return int(self._of_one(value, "labels"))

    def _one_row(self, value: Any) -> inputs.Input:
        row = inputs.read([value.toArray() if isinstance(value, Vector) else value])
        self._require_width(row.matrix.shape[1])
        return row

    def _of_one(self, value: Any, column: str) -> Any:
        row = self._one_row(value)
        with open_dataset(row, None, Placement("cpu"), len(self._fitted.centres), 1, True) as rows:
            self._fitted.annotate(rows, (column,))
            return rows.column(column)[0]

    def computeCost(self, dataset: DataFrame) -> float:
        """The sum of each row's divergence from its centre, weighted if `weightCol` is set."""
        with self._opened_for_use(dataset, weighted=True) as rows:
            self._require_width(rows.width)
            return float(self._fitted.cost(rows))

    def _silhouette(self, frame: DataFrame, size: Callable[[int], int], seed: int) -> float:
        with self._opened_for_use(frame, weighted=False) as rows:
            self._require_width(rows.width)
            return float(self._fitted.silhouette(rows, min(size(rows.size), rows.size), seed))

    def _opened_for_use(
        self, frame: DataFrame, weighted: bool
    ) -> AbstractContextManager[SparkDataset]:
        fitted = self._fitted
        source = self._source(getattr(frame, "columns", []))
        return self._opened(frame, source, fitted.geometry, len(fitted.centres), 3, weighted)

    def _require_width(self, width: int) -> None:
        if width != self.numFeatures:
            raise ValueError(
                f"The rows have {width} features, but the model has {self.numFeatures}."
            )

    def _source(self, columns: list[str]) -> str | list[str]:
        """The feature columns. Those that the model knows by name are matched by name."""
        names, several, one = (
            self._feature_names,
            self._get("featuresCols"),
            self._get("featuresCol"),
        )
        if several:
            return names if names and sorted(names) == sorted(several) else several
        return names if names and not self.isSet("featuresCol") and one not in columns else one

    def _features(self, frame: DataFrame) -> Features:
        return Features.of(frame, self._source(frame.columns))

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return self._labelled(dataset, replace(self._fitted, summary=None))

    def _predictions(self, frame: DataFrame) -> DataFrame:
        """The training rows, with the labels that the fit gave them."""
        return self.transform(frame)

    def _labelled(self, dataset: DataFrame, fitted: Any, **extras: Column) -> DataFrame:
        """`dataset` with the outputs of `fitted`, whose blocks also get the columns `extras`."""
        outputs = {self._get(p): spec for p, spec in self._outputs.items() if self._get(p)}
        taken = [name for name in outputs if name.lower() in map(str.lower, dataset.columns)]
        if taken or len(outputs) < sum(bool(self._get(param)) for param in self._outputs):
            raise ValueError(
                f"The output column {(taken or list(outputs))[0]!r} already exists. "
                f"Drop it, or change {' or '.join(self._outputs)}."
            )
        features, policy = self._features(dataset), self._get("handleInvalid")
        kinds = dict([self._outputs["predictionCol"], *outputs.values()])
        if self._joins():
            frame = transforming.in_sql(dataset, features, fitted, policy == "error", _FOUND)
        else:
            allowance = self._allowance(Cluster(dataset.sparkSession))
            labeller = self._labeller(
                fitted, (*features.columns, *extras), kinds, policy == "error", allowance
            )
            frame = transforming.in_python(
                dataset, features, labeller, self._kinds(fitted.geometry), _FOUND, *extras.values()
            )
        # Spark would move a filter on an output below a join, and label rows that the join drops.
        frame = frame.withColumn(_FOUND, sql.explode(sql.array(_FOUND)))
        if policy == "skip":
            frame = frame.where(sql.col(_FOUND)["labels"].isNotNull())
        found = [self._output(name, *spec) for name, spec in outputs.items()]
        return frame.select("*", *found).drop(_FOUND)

    def _output(self, name: str, column: str, kind: str) -> Column:
        values = sql.col(_FOUND)[column]
        if kind == "vector":
            return sql.when(values.isNotNull(), array_to_vector(values)).alias(name)
        if column != "labels" or getattr(self._fitted, "limit", None) is not None:
            return values.alias(name)
        # With this, OneHotEncoder and VectorAssembler take the cluster for a category.
        nominal = {"ml_attr": {"type": "nominal", "num_vals": len(self._fitted.centres)}}
        return values.alias(name, metadata=nominal)

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader[Any]:
        return _Reader(cls)

    def _to_saved(self) -> SavedModel:
        saved: SavedModel = self._fitted.to_saved(self._fitted_with)
        own = {
            p.name: self._get(p.name) for p in self.params if p.name in FOR_MODELS and self.isSet(p)
        }
        # The cluster that opens a model need not have the devices or the memory that fitted it.
        portable = {
            n: v for n, v in own.items() if n not in ("device", "memoryLimit", "executionMode")
        }
        saved.state["spark"] = {"params": portable, "execution": asdict(self._execution)}
        if self._feature_names:
            saved.state["feature_names"] = self._feature_names
        return replace(saved, uid=self.uid)

    @classmethod
    def _from_saved(cls, saved: SavedModel) -> Self:
        model, own = cls()._resetUid(saved.uid), saved.state.get("spark", {})
        fitted, execution = cls._engine.from_saved(saved), Execution(**own.get("execution", {}))
        model._hold(fitted, saved.params, saved.state.get("feature_names"), execution, None)
        model._adopt(saved.params | {"device": None, "memory_limit": None})
        return model._set(**own.get("params", {}))

    def __repr__(self) -> str:
        k, width = self._fitted.centres.shape
        name = self._fitted.geometry.name
        return (
            f"{type(self).__name__}: uid={self.uid}, k={k}, divergence={name}, numFeatures={width}"
        )


class _Writer(MLWriter):
    def __init__(self, model: ClusteringModel) -> None:
        super().__init__()
        self._model = model

    def save(self, path: str) -> None:
        """Unlike MLlib's, this replaces only a model, and keeps it until the new one is whole."""
        folder = folder_at(self.sparkSession, os.fspath(path))
        try:
            write_model(folder, self._model._to_saved(), overwrite=self.shouldOverwrite)
        except FileExistsError as error:
            raise FileExistsError(str(error).replace(*_OVERWRITE)) from None


_OVERWRITE = "Pass overwrite=True", "Use write().overwrite().save(path)"


class _Reader(MLReader[Any]):
    def __init__(self, kind: type[ClusteringModel]) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> ClusteringModel:
        saved = read_model(folder_at(self.sparkSession, os.fspath(path)))
        if saved.estimator != self._kind._engine.estimator:
            raise ModelFormatError(
                f"{path} holds a {saved.estimator}. Open it with {saved.estimator}Model.load."
            )
        with interpreting(path):
            return self._kind._from_saved(saved)
