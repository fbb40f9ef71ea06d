"""What every Spark estimator does: open the DataFrame as a Dataset, and fit the engine on it."""

import secrets
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

from pyspark.ml import Estimator
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable, DefaultParamsWriter
from pyspark.sql import Column, DataFrame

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
            cls._model_kind, cls._engine, cls._extras = model, model._engine, model._extras
            cls._derive(model._parameters, lambda _: True)

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(seed=secrets.randbits(31))
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        return self._set(**params)

    def _fit(self, dataset: DataFrame) -> ClusteringModel:
        return self._fit_by(dataset, self._engine.fit)

    def _fit_by(
        self, dataset: DataFrame, fit: Callable[..., Any], identity: Column | None = None
    ) -> ClusteringModel:
        began, parameters, engine = time.perf_counter(), self._in_python(), self._engine
        source = self._get("featuresCols") or self._get("featuresCol")
        names = source if isinstance(source, list) else None
        try:
            settings = checked(parameters)
            engine.resolve(settings, names)
            work = (
                engine.geometry_for(settings),
                engine.clusters_for(settings),
                engine.passes_for(settings, sys.maxsize),
            )
        except ValueError as error:
            raise ValueError(in_spark_terms(str(error))) from None
        with self._opened(dataset, source, *work, identity=identity) as rows:
            fitted = fit(rows, settings)
        fitted.summary = replace(
            fitted.summary,
            elapsed_millis=1000 * (time.perf_counter() - began),
            device=", ".join(sorted({device for device, _ in rows.tasks})),
            backend=", ".join(sorted({backend for _, backend in rows.tasks})),
        )
        for _, message in fitted.warnings(settings):
            warnings.warn(in_spark_terms(message), RuntimeWarning, stacklevel=4)
        model = self._model_kind()._resetUid(self.uid)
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
