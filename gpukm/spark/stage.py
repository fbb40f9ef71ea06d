"""What an estimator and its model share: Params, and using them to open a DataFrame."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from pyspark.sql import Column, DataFrame

from gpukm.divergences.geometry import Geometry
from gpukm.errors import DeviceError
from gpukm.models.parameters import byte_count
from gpukm.spark.cluster import Cluster
from gpukm.spark.dataset import Plan, SparkDataset, open_frame
from gpukm.spark.engine.devices import Allowance
from gpukm.spark.engine.labelling import HANDLE_INVALID
from gpukm.spark.engine.spelling import in_spark_terms
from gpukm.spark.params import DerivedParams

_ABOUT_A_ROW = re.compile(r"at row \d+(?!\d| has)")


class Stage(DerivedParams):
    _engine: ClassVar[Any]
    """The class in `gpukm.models` that does the work."""

    @contextmanager
    def _opened(
        self,
        frame: DataFrame,
        source: str | list[str],
        geometry: Geometry,
        clusters: int,
        passes: int,
        weighted: bool = True,
        identity: Column | None = None,
    ) -> Iterator[SparkDataset]:
        """`frame` as a Dataset. The engine's errors leave the context in Spark's terms."""
        self._require_batch(frame)
        cluster = Cluster(frame.sparkSession)
        plan = Plan(
            features=source,
            weight=self._get("weightCol") if weighted else None,
            geometry=geometry,
            skip_invalid=self._get("handleInvalid") != "error",
            cross_join=self._joins(),
            mode=self._get("executionMode"),
            allowance=self._allowance(cluster),
            clusters=clusters,
            passes=passes,
            kinds=self._kinds(geometry),
            identity=identity,
        )
        try:
            with open_frame(cluster, frame, plan) as dataset:
                yield dataset
        except (ValueError, MemoryError, DeviceError) as error:
            if re.match(r"featuresCol|weightCol|The features column", str(error)):
                raise  # These are in Spark's terms already, and quote the user's own names.
            remedy = f" {HANDLE_INVALID}" if _ABOUT_A_ROW.search(str(error)) else ""
            error.args = (in_spark_terms(str(error)) + remedy,)
            raise
        if dataset.remark:
            message = f"A task ran on the CPU, though Spark gave it a GPU: {dataset.remark}"
            warnings.warn(message, RuntimeWarning, stacklevel=5)

    def _require_batch(self, frame: DataFrame) -> None:
        if not hasattr(frame, "mapInArrow"):
            raise TypeError(
                f"gpukm.spark takes a Spark DataFrame, not a {type(frame).__name__}. "
                "For data in this process, use the estimators in gpukm itself."
            )
        if frame.isStreaming:
            raise ValueError("This needs all the rows at once, and the DataFrame is a stream.")

    def _joins(self) -> bool:
        """Whether rows are to be assigned in Spark SQL."""
        return bool(
            "assignmentStrategy" in self._specs and self._get("assignmentStrategy") == "crossJoin"
        )

    def _allowance(self, cluster: Cluster) -> Allowance:
        return cluster.allowance(self._get("device"), byte_count(self._get("memoryLimit")))

    def _kinds(self, geometry: Geometry) -> tuple[type, ...]:
        return self._engine, *geometry.kinds
