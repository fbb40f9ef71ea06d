"""What the driver asks of tasks, and what they answer."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from gpukm.errors import DeviceError
from gpukm.records import record
from gpukm.spark.engine.pieces import CHECKSUM_MODULUS

Call = tuple[str, int, tuple[Any, ...]]
"""A step's name, the call's number, and its arguments. Of several, only the last has a result."""

EXPECTED_ERRORS = (DeviceError, MemoryError, ValueError)
"""Errors that another attempt would only repeat. They reach the driver as words, not as a crash."""


@record
class Reply:
    """The answer of some tasks, with an account of the rows that it covers."""

    result: Any = None
    rows: int = 0
    checksum: int = 0
    writers: tuple[int, ...] = ()
    """The numbers of the calls that wrote a durable column."""
    tasks: tuple[tuple[tuple[str, str], int], ...] = ()
    """How many tasks ran on each device and back end."""
    remark: str | None = None
    error: tuple[str, str] | None = None

    @classmethod
    def failed(cls, error: Exception) -> "Reply":
        kind = next(kind for kind in EXPECTED_ERRORS if isinstance(error, kind))
        return cls(error=(kind.__name__, str(error)))

    def merge(self, other: "Reply", combine: Callable[[Any, Any], Any]) -> "Reply":
        if self.error or not other.rows:
            return other if other.error else self
        if not self.rows:
            return other
        return Reply(
            combine(self.result, other.result),
            self.rows + other.rows,
            (self.checksum + other.checksum) % CHECKSUM_MODULUS,
            self.writers,
            tuple((Counter(dict(self.tasks)) + Counter(dict(other.tasks))).items()),
            self.remark or other.remark,
        )

    def unless_failed(self) -> "Reply":
        """Raise the task's error here, if it had one."""
        if self.error:
            raise next(k for k in EXPECTED_ERRORS if k.__name__ == self.error[0])(self.error[1])
        return self
