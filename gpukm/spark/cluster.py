"""What a Spark session's settings mean for gpukm's tasks."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql import functions as sql

from gpukm.spark.engine.devices import Allowance
from gpukm.spark.engine.packing import PIECE_BYTES

_ENCRYPTION = (
    "spark.network.crypto.enabled",
    "spark.authenticate.enableSaslEncryption",
    "spark.ssl.rpc.enabled",
)
_BATCH_SETTING = "spark.sql.execution.arrow.maxBytesPerBatch"
_CHUNK_BYTES = 2**15
_MOST_RESULT_BYTES = 2**27
_LEAST_OVERHEAD, _JVM_OVERHEAD_SHARE = 384 * 2**20, 0.1


def is_connect(session: SparkSession) -> bool:
    return ".connect." in type(session).__module__


class Cluster:
    def __init__(self, session: SparkSession) -> None:
        self.session = session

    def setting(self, key: str, default: Any = None) -> Any:
        value = self.session.conf.get(key, None)
        return default if value is None else value

    def slots(self) -> int:
        """How many tasks can run at once."""
        if is_connect(self.session):  # A range is cut into as many partitions as there are cores.
            rows = self.session.range(2**20).select("id", sql.spark_partition_id().alias("part"))
            return int(rows.where(sql.col("id") == 2**20 - 1).collect()[0]["part"]) + 1
        context = self.session.sparkContext._jsc.sc()
        profile = context.resourceProfileManager().defaultResourceProfile()
        return max(1, int(context.maxNumConcurrentTasks(profile)))

    def allowance(self, device: str, memory_limit: int | None) -> Allowance:
        if not isinstance(device, str):
            raise ValueError("A Spark task works on one GPU. Give Spark the GPUs, and use 'cuda'.")
        master = self.setting("spark.master", "")
        local = re.fullmatch(r"local(\[(\d+|\*).*\])?", master)
        cores = int(float(self.setting("spark.task.cpus", 1)))
        if local:
            share = 1 / (self.slots() if local[2] == "*" else int(local[2] or 1))
            return Allowance(device, memory_limit, True, min(1.0, share), cores)
        if ":" in device:
            raise ValueError(
                f"On a cluster Spark chooses each task's GPU. Use 'cuda', not {device!r}."
            )
        share = min(1.0, float(self.setting("spark.task.resource.gpu.amount", 1)))
        tasks = max(1, int(self.setting("spark.executor.cores", 1)) // max(cores, 1))
        python = self._python_bytes(master)
        return Allowance(device, memory_limit, False, share, cores, python and python // tasks)

    def _python_bytes(self, master: str) -> int | None:
        """What an executor's Python processes may take together, if anything limits them."""
        if not master.startswith(("yarn", "k8s")):
            return None
        heap = self._size("spark.executor.memory", "1g", "m")
        usual = 0.4 if master.startswith("k8s") else _JVM_OVERHEAD_SHARE
        factor = float(self.setting("spark.executor.memoryOverheadFactor", usual))
        overhead = self._size("spark.executor.memoryOverhead", "0", "m") or factor * heap
        return max(1, int(overhead - max(_LEAST_OVERHEAD, _JVM_OVERHEAD_SHARE * heap)))

    def _size(self, key: str, default: str, unit: str) -> int:
        number, prefix = re.findall(r"(\d+)([bkmgtp]?)", self.setting(key, default).lower())[0]
        return int(int(number) * 1024 ** "bkmgtp".index(prefix or unit))

    @cached_property
    def bar_to_residence(self) -> str | None:
        """Why no task of this session can be resident, if none can."""
        if is_connect(self.session):
            return "under Spark Connect the executors cannot call this process"
        for key in _ENCRYPTION:
            if self.setting(key, "").strip().lower() == "true":
                return f"{key} is on, and the link to resident tasks is not encrypted"
        return None

    @property
    def addresses(self) -> tuple[str, str]:
        """Where the driver listens, and the name by which executors know it."""
        host = self.setting("spark.driver.host")
        return self.setting("spark.driver.bindAddress", host).strip("[]"), host.strip("[]")

    @property
    def timeout(self) -> float:
        return float(self.setting("spark.gpukm.timeoutSeconds", 30))

    @cached_property
    def before_spark_4(self) -> bool:
        return bool(self.session.version.startswith("3."))

    @contextmanager
    def small_batches(self) -> Iterator[None]:
        """Have Spark send batches that fit a core's cache, unless their size has been set.

        The JVM then fills one while Python reads another, which halves the time of a pass.
        """
        ours = not self.before_spark_4 and self.setting(_BATCH_SETTING) is None
        if ours:
            self.session.conf.set(_BATCH_SETTING, str(PIECE_BYTES))
        try:
            yield
        finally:
            if ours:
                self.session.conf.unset(_BATCH_SETTING)

    @cached_property
    def chunk_bytes(self) -> int:
        """The size of a row of packed data. Spark 3 limits a batch by its rows alone."""
        if not self.before_spark_4:
            return _CHUNK_BYTES
        rows = int(self.setting("spark.sql.execution.arrow.maxRecordsPerBatch", 10_000))
        return max(4 * PIECE_BYTES // rows, 2**9) if rows > 0 else _CHUNK_BYTES

    @cached_property
    def result_bytes(self) -> int:
        """The most that one job should bring to the driver."""
        limit = self._size("spark.driver.maxResultSize", "1g", "b")
        return min(limit // 2, _MOST_RESULT_BYTES) if limit else _MOST_RESULT_BYTES
