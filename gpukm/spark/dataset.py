"""The Dataset whose blocks are a DataFrame's partitions."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from pyspark import StorageLevel
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from gpukm import records
from gpukm.backends import selection
from gpukm.divergences.geometry import Geometry
from gpukm.spark import cross_join
from gpukm.spark.cluster import Cluster
from gpukm.spark.columns import Features, weights
from gpukm.spark.engine import tasks
from gpukm.spark.engine.devices import Allowance
from gpukm.spark.engine.hub import TasksLostError
from gpukm.spark.engine.packing import ASSIGNED, Census, Reader
from gpukm.spark.engine.remote import RemoteDataset
from gpukm.spark.engine.replies import Call, Reply
from gpukm.spark.jobs import Jobs
from gpukm.spark.resident import ONE_AT_A_TIME, ResidentJob
from gpukm.spark.shipping import mapped, notes

_BYTES_A_TASK = 2**28
_DRIVER_ROWS_A_CLUSTER = 8
_LONGEST_REPLAY = {"jobs": 8, "resident": 256}
"""Every job replays the history, but a resident task only when it is new."""


@dataclass(frozen=True)
class Plan:
    """What is to be done with a DataFrame, and how."""

    features: str | list[str]
    weight: str | None
    geometry: Geometry
    skip_invalid: bool
    cross_join: bool
    mode: str
    allowance: Allowance
    clusters: int
    passes: int
    kinds: Sequence[type]
    identity: Column | None = None
    """A whole number that each row is known by."""


@dataclass
class Engagement:
    """One use of a cluster, shared by a Dataset and those that are made from it."""

    cluster: Cluster
    plan: Plan
    cleanup: ExitStack
    reason: str | None = None
    """Why passes have run as jobs, if any have had to."""
    settled: bool = False
    """Whether all further passes must."""
    modes: list[str] = field(default_factory=list)
    resident: "tuple[SparkDataset, ResidentJob] | None" = None

    def cached(self, frame: DataFrame) -> DataFrame:
        self.cleanup.callback(frame.unpersist)
        return frame.persist(StorageLevel.MEMORY_AND_DISK_DESER)

    def fall_back(self, reason: str) -> None:
        self.reason = reason
        if self.plan.mode == "resident":
            warnings.warn(f"The fit goes on by Spark jobs: {reason}.", RuntimeWarning, stacklevel=2)

    def free_slots(self) -> None:
        if self.resident:
            job, self.resident = self.resident[1], None
            try:
                job.close()
            finally:
                ONE_AT_A_TIME.release()


@contextmanager
def open_frame(cluster: Cluster, frame: DataFrame, plan: Plan) -> Iterator["SparkDataset"]:
    """`frame` as a Dataset. On leaving, no task and no cached row is left."""
    bar = "crossJoin assigns in Spark jobs" if plan.cross_join else cluster.bar_to_residence
    if bar and plan.mode == "resident":
        raise ValueError(f"executionMode='resident' is not possible: {bar}. Use 'auto'.")
    features = Features.of(frame, plan.features)
    columns = {"partition": sql.spark_partition_id(), **features.columns}
    if plan.weight:
        columns["weight"] = weights(frame, plan.weight)
    if plan.identity is not None:
        columns["id"] = plan.identity
    if plan.cross_join:
        cross_join.require_euclidean(plan.geometry)
        columns["row"] = features.as_array()
    # Spark evaluates a projection of local data on the driver, as partition 0. This stops it.
    rows = frame.select("*", sql.explode(sql.array(sql.lit(0))).alias("_gpukm_once"))
    rows = rows.select(*(column.alias(name) for name, column in columns.items()))
    reader = Reader(plan.geometry if plan.skip_invalid else None)

    with cluster.small_batches(), ExitStack() as cleanup, np.errstate(all="ignore"):
        engagement = Engagement(cluster, plan, cleanup, None if plan.mode == "jobs" else bar)
        engagement.settled = bool(bar) or plan.mode == "jobs"
        rows = engagement.cached(rows) if plan.cross_join else rows
        packed = mapped(
            rows.drop("row"), partial(tasks.pack, reader, cluster.chunk_bytes), plan.kinds
        )
        unpacked = (rows, reader) if plan.cross_join else None
        yield SparkDataset(engagement, packed, np.dtype(features.dtype), unpacked)


class SparkDataset(RemoteDataset):
    """Steps go to resident tasks for as long as that works, and otherwise run as jobs."""

    def __init__(
        self,
        engagement: Engagement,
        packed: DataFrame,
        dtype: Any,
        unpacked: tuple[DataFrame, Reader] | None = None,
    ) -> None:
        cluster, plan, packed = engagement.cluster, engagement.plan, engagement.cached(packed)
        census, linear = _census_of(packed), not plan.geometry.manhattan
        sizes = census.rows, census.width, plan.clusters, plan.passes, dtype.itemsize
        job = selection.Job(*sizes, None, linear, census.nbytes if census.sparse else None)
        # The driver works only on centres and samples, and Spark gives it no GPU.
        device = "numpy" if plan.allowance.device == "numpy" else "cpu"
        own = selection.select(
            device, job.share(1 + job.rows // (_DRIVER_ROWS_A_CLUSTER * job.clusters))
        )
        super().__init__(own, census, dtype, bool(plan.weight))

        self.engagement, self._job, self._unpacked = engagement, job, unpacked
        self._chunks, self._partitions = _chunks_of(packed), 1 + max(census.offsets)
        self._checkpoint: DataFrame | None = None
        self._slots = min(cluster.slots(), self._partitions)
        self._jobs = Jobs(plan.kinds, cluster.result_bytes)
        engagement.cleanup.callback(engagement.free_slots)

    def _ask(self, history: tuple[Call, ...], calls: tuple[Call, ...]) -> Reply:
        engagement = self.engagement
        if engagement.resident and engagement.resident[0] is not self:
            engagement.free_slots()
        reply, mode = self._ask_resident_tasks(history, calls), "resident"
        if reply is None:
            reply, mode = self._ask_by_job(history + calls), "jobs"
        if engagement.modes[-1:] != [mode]:
            engagement.modes.append(mode)
        return reply

    def _ask_resident_tasks(
        self, history: tuple[Call, ...], calls: tuple[Call, ...]
    ) -> Reply | None:
        engagement, job = self.engagement, None
        if engagement.settled:
            return None
        try:
            if (job := self._resident_job()) is None:
                if not engagement.reason:
                    engagement.fall_back("another resident fit has the slots")
                return None
            if self.accounts_for_all(reply := job.hub.ask(history, calls)):
                return reply
            reason = "a task's rows did not match their checksum"
        except (TasksLostError, MemoryError, OSError) as error:
            reason = str(error)
        engagement.free_slots()
        if job and job.cancellation:
            raise job.cancellation
        engagement.settled = True
        engagement.fall_back(reason)
        return None

    def _resident_job(self) -> ResidentJob | None:
        """This Dataset's resident job, started now unless another fit has the slots."""
        engagement = self.engagement
        if not engagement.resident and ONE_AT_A_TIME.acquire(blocking=False):
            try:
                frame, briefing = self._chunks.coalesce(self._slots), self._briefing(self._slots)
                job = ResidentJob(
                    engagement.cluster, frame, self._slots, briefing, engagement.plan.kinds
                )
            except BaseException:
                ONE_AT_A_TIME.release()
                raise
            engagement.resident = self, job
        return engagement.resident[1] if engagement.resident else None

    def _ask_by_job(self, calls: tuple[Call, ...]) -> Reply:
        if self._unpacked and (centres := tasks.centres_in(calls[-1])):
            rows, reader = self._unpacked
            found = cross_join.with_nearest(
                rows, sql.col("row"), centres.geometry, centres.values, ASSIGNED
            )
            labels = sql.coalesce(f"{ASSIGNED}.labels", sql.lit(0))
            frame = found.withColumn(ASSIGNED, labels).drop("row")
            briefing = replace(self._briefing(self._partitions), read=reader)
            return self._jobs.ask(frame, self._partitions, briefing, calls)
        # Whole waves of tasks, each large enough to repay its start.
        waves = -(-self.census.nbytes // (_BYTES_A_TASK * self._slots))
        count = min(self._partitions, waves * self._slots)
        return self._jobs.ask(self._chunks.coalesce(count), count, self._briefing(count), calls)

    def _briefing(self, count: int) -> tasks.Briefing:
        allowance = self.engagement.plan.allowance
        return tasks.Briefing(self.census.offsets, self._job.share(count), allowance)

    def subset(self, column: str, value: int) -> "SparkDataset":
        return SparkDataset(self.engagement, self._repacked(column, value), self.dtype)

    def derive(self, column: str) -> "SparkDataset":
        return SparkDataset(self.engagement, self._repacked(column, None), self.dtype)

    def _shorten_history(self) -> None:
        """Cache the rows again with their columns. Spark keeps the lineage, in case of a loss."""
        if len(self._history) < _LONGEST_REPLAY[self.engagement.modes[-1]]:
            return
        packed = self.engagement.cached(self._repacked(None, None))
        self.census, self._history = _census_of(packed), ()
        if self._checkpoint is not None:
            self._checkpoint.unpersist()
        self._checkpoint, self._chunks = packed, _chunks_of(packed)

    def _repacked(self, column: str | None, value: int | None) -> DataFrame:
        engagement, orders = self.engagement, records.encode(self._history + self._postponed)
        engagement.free_slots()
        briefing, chunk_bytes = self._briefing(self._partitions), engagement.cluster.chunk_bytes
        task = partial(tasks.repack, briefing, orders, column, value, chunk_bytes)
        return mapped(self._chunks, task, engagement.plan.kinds)


def _census_of(packed: DataFrame) -> Census:
    return Census.of(notes(packed.where(sql.col("data").isNull()).select("note", "error")))


def _chunks_of(packed: DataFrame) -> DataFrame:
    return packed.select("data").where(sql.col("data").isNotNull())
