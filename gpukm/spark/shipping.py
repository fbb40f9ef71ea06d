"""Sending a function to the executors, and hearing in plain words if they cannot run it."""

import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pyspark import cloudpickle
from pyspark.errors import PythonException
from pyspark.sql import DataFrame, SparkSession

import gpukm
from gpukm import records
from gpukm.spark.cluster import is_connect
from gpukm.spark.engine.pieces import SCHEMA


def shipped(function: Callable[..., Any], kinds: Sequence[type]) -> Callable[..., Any]:
    """`function`, to be called in a task with its `Seat` first.

    `kinds` are classes that must exist there: a model's, whose steps register on import, and a
    divergence's. The result is pickled by value and refers to no module of ours, so it arrives
    even on an executor that lacks them, and can raise an ImportError that says so.
    """
    parcel, version = cloudpickle.dumps((function, kinds)), gpukm.__version__
    opened: list[Any] = []
    # Spark shares a cache between equal plans, and then one fit's end would drop another's rows.
    parcel += uuid.uuid4().bytes

    def call(*arguments):  # type: ignore[no-untyped-def]
        if not opened:
            import pickle
            import socket
            import sys

            from pyspark import TaskContext

            try:
                from gpukm import __version__, divergences
                from gpukm.spark.engine.devices import Seat
                from gpukm.spark.engine.worker import shorten_waits

                if __version__ != version:
                    raise ImportError(f"it has version {__version__}")
                function, kinds = pickle.loads(parcel)
            except ImportError as error:
                raise ImportError(
                    f"The executor on {socket.gethostname()} cannot run gpukm {version} ({error}). "
                    f"Install it for {sys.executable} on every executor, or ship an environment "
                    "with spark-submit --archives."
                ) from None
            for kind in kinds:
                if issubclass(kind, divergences.Divergence):
                    divergences.register(kind)
            shorten_waits()
            context = TaskContext.get()
            gpu = context.resources().get("gpu")
            opened.extend(
                [function, Seat(context.partitionId(), tuple(gpu.addresses if gpu else ()))]
            )
        return opened[0](opened[1], *arguments)

    return call


def mapped(frame: DataFrame, task: Callable[..., Any], kinds: Sequence[type]) -> DataFrame:
    """The rows of `SCHEMA` that one of `engine.tasks` gives for each partition of `frame`."""
    call = shipped(task, kinds)

    def run(batches):  # type: ignore[no-untyped-def]
        import pyarrow as pa

        try:
            yield from call(batches)
        except ImportError as error:  # As a row: a failed task would be retried, and fill the log.
            blank = pa.nulls(1, pa.binary())
            yield pa.record_batch({"data": blank, "note": blank, "error": pa.array([str(error)])})

    return frame.mapInArrow(run, SCHEMA)


def notes(frame: DataFrame) -> list[Any]:
    """Run `frame`, which is of `SCHEMA`, and decode its notes."""
    with _briefly(), _cancelled_if_left(frame.sparkSession):
        rows = frame.collect()
    for row in rows:
        if row["error"] is not None:
            raise ImportError(row["error"])
    return [records.decode(row["note"]) for row in rows]


@contextmanager
def _cancelled_if_left(session: SparkSession) -> Iterator[None]:
    """Ctrl-C ends the wait for a job. PySpark's own handler then often fails to end the job."""
    if is_connect(session):
        add, remove, cancel = session.addTag, session.removeTag, session.interruptTag
    else:
        context = session.sparkContext
        add, remove, cancel = context.addJobTag, context.removeJobTag, context.cancelJobsWithTag
    add(tag := f"gpukm-{uuid.uuid4().hex}")
    try:
        yield
    except KeyboardInterrupt:
        cancel(tag)
        raise
    finally:
        remove(tag)


@contextmanager
def _briefly() -> Iterator[None]:
    """Spark's own part of a task needs pandas and PyArrow, and fails before ours can speak."""
    try:
        yield
    except PythonException as error:
        if lacks := re.search(r"No module named '(pandas|pyarrow|numpy)'", str(error)):
            raise ImportError(
                f"An executor lacks {lacks[1]}. Install gpukm, with its spark extra, on every "
                "executor, or ship an environment with spark-submit --archives."
            ) from None
        raise
