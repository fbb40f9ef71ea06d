"""A Spark job for each pass. It works on any cluster, and on data of any size."""

from collections.abc import Sequence
from functools import partial, reduce

from pyspark.sql import DataFrame

from gpukm import records
from gpukm.data import steps
from gpukm.spark.engine import tasks
from gpukm.spark.engine.replies import Call, Reply
from gpukm.spark.shipping import mapped, notes


class Jobs:
    """Runs calls, and brings no more than `most_bytes` of replies to any one process."""

    def __init__(self, kinds: Sequence[type], most_bytes: int) -> None:
        self._kinds, self._most_bytes = kinds, most_bytes
        self._reply_bytes: dict[str, int] = {}
        """For the steps whose replies have been too large to collect side by side."""

    def ask(
        self, frame: DataFrame, count: int, briefing: tasks.Briefing, calls: tuple[Call, ...]
    ) -> Reply:
        """Run `calls` on the `count` partitions of `frame`."""
        step, orders = calls[-1][0], records.encode(calls)
        # Most replies are about as large as the centres that they answer.
        size = max(self._reply_bytes.get(step, 0), len(orders))
        fan_in = max(2, self._most_bytes // (2 * size))
        limit = (
            self._most_bytes // count
            if 1 < count <= fan_in and step not in self._reply_bytes
            else None
        )
        replies = mapped(frame, partial(tasks.answer_once, briefing, orders, limit), self._kinds)
        left = count
        while left > fan_in:
            left = -(-left // fan_in)
            merge = partial(tasks.merge_replies, step)
            replies = mapped(replies.repartition(left), merge, self._kinds)
        found = notes(replies)
        if sizes := [each for each in found if isinstance(each, int)]:
            self._reply_bytes[step] = max(sizes)
            return self.ask(frame, count, briefing, calls)
        combine = steps.named(step).combine
        return reduce(lambda left, right: left.merge(right, combine), found, Reply())
