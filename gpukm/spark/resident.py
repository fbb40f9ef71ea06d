"""Resident tasks: one long Spark job, whose tasks keep their rows and answer the driver's hub."""

import threading
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from pyspark.sql import DataFrame

from gpukm.spark.cluster import Cluster
from gpukm.spark.engine import tasks
from gpukm.spark.engine.hub import Hub
from gpukm.spark.shipping import mapped, notes

ONE_AT_A_TIME = threading.Lock()
"""Two resident fits could each hold half of the slots, and wait for the other half."""

_GRACE_SECONDS = 1.0


class ResidentJob:
    """Starts a task for each of the `seats` partitions of `frame`."""

    def __init__(
        self,
        cluster: Cluster,
        frame: DataFrame,
        seats: int,
        briefing: tasks.Briefing,
        kinds: Sequence[type],
    ) -> None:
        self.hub = Hub(
            seats, *cluster.addresses, cluster.timeout, int(cluster.setting("spark.gpukm.port", 0))
        )
        self.cancellation: Exception | None = None
        """Spark's error, if someone else cancelled the job."""
        self._context, self._tag = cluster.session.sparkContext, f"gpukm-{uuid.uuid4().hex}"
        self._closing = False
        try:
            job = mapped(frame, partial(tasks.serve, briefing, self.hub.invitation), kinds)
            # The job stays in the caller's group and pool, and under its tags.
            properties = self._context._jsc.sc().getLocalProperties().clone()
            session_tags = () if cluster.before_spark_4 else cluster.session.getTags()
            self._thread = threading.Thread(
                target=self._run, args=(job, properties, session_tags), daemon=True
            )
            self._thread.start()
        except BaseException:
            self.hub.close()
            raise

    def _run(self, job: DataFrame, properties: object, session_tags: Sequence[str]) -> None:
        reason = "the resident job ended early"
        try:
            self._context._jsc.sc().setLocalProperties(properties)
            self._context.addJobTag(self._tag)
            for tag in session_tags:
                job.sparkSession.addTag(tag)
            reason = next(iter(notes(job)), reason)
        except Exception as error:
            cause = next((line for line in str(error).splitlines() if "Job " in line), repr(error))
            reason = f"the resident job failed ({cause.partition('Exception: ')[2][:200] or cause})"
            if " cancelled" in cause and not self._closing:
                self.cancellation = error
        finally:
            self.hub.abandon(reason)

    def close(self) -> None:
        """Dismiss the tasks, and cancel the job if that does not end it."""
        self._closing = True
        self.hub.close()
        deadline = time.monotonic() + self.hub.invitation.timeout
        self._thread.join(_GRACE_SECONDS)
        while self._thread.is_alive() and time.monotonic() < deadline:
            with suppress(Exception):  # A context that has stopped has no job left to cancel.
                self._context.cancelJobsWithTag(self._tag)
            self._thread.join(_GRACE_SECONDS / 5)
