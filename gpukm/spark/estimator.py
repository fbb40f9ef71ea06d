"""What every Spark estimator does: open the DataFrame as a Dataset, and fit the engine on it."""

import secrets
import time
import warnings
from dataclasses import replace
from typing import Any, ClassVar, Self

from pyspark.ml import Estimator
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable, DefaultParamsWriter
from pyspark.sql import DataFrame

from gpukm.models.kmeans_parameters import to_json
from gpukm.models.parameters import checked
from gpukm.spark.cluster import is_connect
from gpukm.spark.engine.spelling import in_spark_terms
from gpukm.spark.folders import delete_on_server
from gpukm.spark.model import ClusteringModel
from gpukm.spark.stage import Stage
from gpukm.spark.summary import Execution


class ClusteringEstimator(Stage, Estimator[Any], DefaultParamsReadable[Any], DefaultParamsWritable):
    """A subclass names its model, and gets that model's parameters."""

    _model_kind: ClassVar[type[ClusteringModel]]

    def __init_subclass__(cls, model: type[ClusteringModel] | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if model is not None:
            cls._model_kind, cls._engine = model, model._engine
            cls._derive(model._parameters, lambda _: True)

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(seed=secrets.randbits(31))
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        return self._set(**params)

    def _fit(self, dataset: DataFrame) -> ClusteringModel:
        began, parameters = time.perf_counter(), self._in_python()
        settings = checked(parameters)
        geometry, passes = self._engine.geometry_for(settings), self._engine.passes_for(settings)
        clusters = self._engine.clusters_for(settings)
        source = self._get("featuresCols") or self._get("featuresCol")
        with self._opened(dataset, source, geometry, clusters, passes) as rows:
            fitted = self._engine.fit(rows, settings)
        fitted.summary = replace(
            fitted.summary,
            elapsed_millis=1000 * (time.perf_counter() - began),
            device=", ".join(sorted({device for device, _ in rows.tasks})),
            backend=", ".join(sorted({backend for _, backend in rows.tasks})),
        )
        for _, message in fitted.warnings(settings):
            warnings.warn(in_spark_terms(message), RuntimeWarning, stacklevel=3)
        model = self._model_kind()._resetUid(self.uid)
        names = source if isinstance(source, list) else None
        model._hold(fitted, to_json(parameters), names, Execution.of(rows), dataset)
        return self._copyValues(model)

    def write(self) -> DefaultParamsWriter:
        return _ParamsWriter(self)


class _ParamsWriter(DefaultParamsWriter):
    def _handleOverwrite(self, path: str) -> None:
        if is_connect(self.sparkSession):  # PySpark's own needs a JVM.
            delete_on_server(path)
        else:
            super()._handleOverwrite(path)
