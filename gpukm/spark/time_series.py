"""TimeSeriesKMeans on Spark.

A series is an ML vector or an array of numbers, or an array of steps that are arrays of channels.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from pyspark.ml.linalg import Vector
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import ArrayType

from gpukm.data.inputs import Input
from gpukm.data.series import read_series
from gpukm.errors import NoRowsError
from gpukm.models.parameters import parameter
from gpukm.models.time_series import SeriesModel, given_series
from gpukm.spark.columns import Features, find
from gpukm.spark.dataset import SparkDataset
from gpukm.spark.engine.labelling import HANDLE_INVALID
from gpukm.spark.engine.series import SeriesLabeller
from gpukm.spark.estimator import ClusteringEstimator
from gpukm.spark.model import ClusteringModel
from gpukm.spark.stage import Stage

_SERIES = "_gpukm_series"


def _plain(series: Any) -> Any:
    return series.toArray() if isinstance(series, Vector) else series


def _centres(value: Any) -> list[Any]:
    return list(given_series([*map(_plain, value)] if np.iterable(value) else value).tolist())


@dataclass
class GivenSeries:
    initial_centers: Any = parameter(None, _centres, "Series to start from, in place of seeding.")


@dataclass(frozen=True)
class _Series:
    """A column of series, each with its steps end to end."""

    values: Column
    dtype: str
    steps: Column | None
    """The column itself, if its steps are arrays."""

    @classmethod
    def of(cls, frame: DataFrame, source: str | list[str]) -> Self:
        steps = None
        if isinstance(source, str):
            column, kind = find(frame, source, "featuresCol")
            if isinstance(kind, ArrayType) and isinstance(kind.elementType, ArrayType):
                features, steps = Features.of_steps(source, column, kind.elementType), column
        features = Features.of(frame, source) if steps is None else features
        values = features.columns["values"] if features.vector is None else features.as_array()
        return cls(values, features.dtype, steps)

    def channels(self, frame: DataFrame) -> int:
        """Those of the first step that has any."""
        if self.steps is None:
            return 1
        sizes = frame.select(sql.size(sql.try_element_at(self.steps, sql.lit(1))).alias("size"))
        first = sizes.where(sql.col("size") > 0).first()
        return 1 if first is None else int(first[0])

    def misfits(self, channels: int) -> Column:
        """Whether a series has a step with another number of channels."""
        if self.steps is None:
            if channels > 1:
                raise ValueError(
                    f"The features column has one channel, but the model has {channels}. Give each "
                    "series as an array of steps, and each step as an array."
                )
            return sql.lit(False)
        odd = sql.exists(self.steps, lambda step: step.isNull() | (sql.size(step) != channels))
        return sql.coalesce(odd, sql.lit(False))


def _misfit(channels: int) -> str:
    return (
        f"The features column has a series with a step that has not {channels} channels. "
        f"{HANDLE_INVALID}"
    )


class _SeriesStage(Stage):
    _extras = (GivenSeries,)

    @contextmanager
    def _opened(
        self, frame: DataFrame, source: str | list[str], geometry: Any, *work: Any, **more: Any
    ) -> Iterator[SparkDataset]:
        """Series are padded to the longest, which takes one more pass to find."""
        self._require_batch(frame)
        series = _Series.of(frame, source)
        channels = self._channels(frame, series)
        odd = series.misfits(channels)
        values = sql.when(~odd, series.values)
        width, any_odd = frame.select(sql.max(sql.size(values)), sql.max(odd)).first()
        if any_odd is None:
            raise NoRowsError("The DataFrame has no rows, so there is nothing to work on.")
        if any_odd and self._get("handleInvalid") == "error":
            raise ValueError(_misfit(channels))
        blank = sql.lit(np.nan).cast("float" if series.dtype == "float32" else "double")
        missing = max(width or 0, channels) - sql.size(values)
        frame = frame.withColumn(_SERIES, sql.concat(values, sql.array_repeat(blank, missing)))
        geometry = replace(geometry, channels=channels)
        with super()._opened(frame, _SERIES, geometry, *work, **more) as dataset:
            yield dataset

    def _channels(self, frame: DataFrame, series: _Series) -> int:
        return series.channels(frame)


class TimeSeriesKMeansModel(_SeriesStage, ClusteringModel, engine=SeriesModel):
    """Barycentres. `transform` adds each series' nearest, and its cost there, at any length."""

    _labeller = SeriesLabeller

    def clusterCenters(self) -> list[np.ndarray]:
        """The barycentres, each of shape (steps, channels)."""
        return [centre.reshape(self._fitted.steps, -1) for centre in super().clusterCenters()]

    @property
    def inertia(self) -> float:
        """As tslearn's: the weighted mean of the training series' squared distances."""
        return float(self._fitted.mean_square)

    def _channels(self, frame: DataFrame, series: _Series) -> int:
        return int(self._fitted.geometry.channels)

    def _features(self, frame: DataFrame) -> Features:
        series = _Series.of(frame, self._source(frame.columns))
        channels = self._channels(frame, series)
        values = sql.when(~series.misfits(channels), series.values)
        if series.steps is not None and self._get("handleInvalid") == "error":
            values = values.otherwise(sql.raise_error(_misfit(channels)))
        return Features({"values": values}, series.dtype)

    def _one_row(self, value: Any) -> Input:
        row, channels = read_series([_plain(value)]), self._fitted.geometry.channels
        if row.channels != channels:
            raise ValueError(
                f"The series has {row.channels} channels, but the model has {channels}."
            )
        return row

    def _require_width(self, width: int) -> None:
        """Any length will do."""


class TimeSeriesKMeans(_SeriesStage, ClusteringEstimator, model=TimeSeriesKMeansModel):
    """k-means for time series, under DTW, soft-DTW or the global alignment kernel.

    The series stay on the executors: only the few that are tried as seeds come to the driver.
    """

    def _fit(self, dataset: DataFrame) -> ClusteringModel:
        self._require_batch(dataset)
        series = _Series.of(dataset, self._get("featuresCols") or self._get("featuresCol"))
        return self._fit_by(dataset, partial(self._engine.fit, channels=series.channels(dataset)))
