"""Each library's Spark, as the suites drive it."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bench import referee
from bench.processes import Process, WorkerError
from bench.results import Measurement
from bench.spark import worker
from bench.spark.worker import Effort

_FILES = 4


class Cluster:
    """A process with a `local[2]`, cached rows, and the model that it last fitted to them."""

    def __init__(self, package: str, process: Process, folder: str) -> None:
        self._package, self._process, self._folder = package, process, folder

    def hold(self, X: np.ndarray, with_ids: bool = False) -> None:
        self._X = X.astype(np.float64)
        self._X *= np.pi / 3  # gpukm would halve the size of doubles that float32 can hold.
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        for number, ids in enumerate(np.array_split(np.arange(len(X)), _FILES)):
            part = self._X[ids]
            cuts = np.arange(0, part.size + 1, X.shape[1], dtype=np.int32)
            table = pa.table({"values": pa.ListArray.from_arrays(cuts, part.ravel()), "id": ids})
            pq.write_table(table, folder / f"{number}.parquet", 50_000, use_dictionary=False)
        self._process.ask(worker.hold, folder, with_ids)

    def fit(
        self, name: str, kind: str, params: dict[str, Any], effort: Effort, judged: bool = True
    ) -> Measurement:
        try:
            path = f"{self._package}.{kind}"
            result, centers = self._process.ask(worker.fit, name, path, params, effort)
        except WorkerError as error:
            return Measurement(name, error=str(error))
        if judged and centers is not None:
            result.cost = referee.cost(self._X, centers, "squared_euclidean")
        return result

    def use(self, name: str, operation: str, effort: Effort) -> Measurement:
        try:
            return self._process.ask(worker.use, name, operation, effort)
        except WorkerError as error:
            return Measurement(name, error=str(error))


@contextmanager
def clusters() -> Iterator[tuple[Cluster, ...]]:
    """gpukm's and MLlib's."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        yield tuple(
            Cluster(package, stack.enter_context(closing(Process())), folder)
            for package in ("gpukm.spark", "pyspark.ml.clustering")
        )
