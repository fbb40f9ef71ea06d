"""A Dataset whose blocks are in other processes, which may lose them at any time."""

from abc import abstractmethod
from collections import Counter
from typing import Any, TypeVar

from gpukm.backends import Backend
from gpukm.data import Dataset, Step
from gpukm.data.steps import nothing
from gpukm.spark.engine.packing import Census
from gpukm.spark.engine.replies import Call, Reply

R = TypeVar("R")


class RemoteDataset(Dataset):
    """Durable columns are replayed: a new block first runs the calls that wrote them."""

    def __init__(self, backend: Backend, census: Census, dtype: Any, weighted: bool) -> None:
        super().__init__(backend, census.rows, census.width, dtype)
        self.census, self.weighted = census, weighted
        self.passes = 0
        self.tasks: Counter[tuple[str, str]] = Counter()
        """The tasks of the last pass, by their device and back end."""
        self.remark: str | None = None
        self._history: tuple[Call, ...] = ()
        self._postponed: tuple[Call, ...] = ()

    @abstractmethod
    def _ask(self, history: tuple[Call, ...], calls: tuple[Call, ...]) -> Reply: ...

    def _shorten_history(self) -> None:
        """A chance to store the durable columns, where replaying them has become too dear."""

    def _run(self, step: Step[Any, R], number: int, arguments: tuple[Any, ...]) -> R:
        calls = (*self._postponed, (step.name, number, arguments))
        if step.combine is nothing:  # Nobody waits for it, so it can ride with the next pass.
            self._postponed = calls
            return None  # type: ignore[return-value]
        reply = self._ask(self._history, calls).unless_failed()
        if not self.accounts_for_all(reply):
            raise RuntimeError(
                "Spark lost some cached rows, and computed different ones in their place: the "
                "DataFrame is not deterministic. Write it out, or checkpoint it, before the fit."
            )
        self._history += tuple(call for call in calls if call[1] in reply.writers)
        self._postponed, self.passes = (), self.passes + 1
        if reply.writers:
            self._shorten_history()
        self.tasks, self.remark = Counter(dict(reply.tasks)), reply.remark or self.remark
        result: R = reply.result
        return result

    def accounts_for_all(self, reply: Reply) -> bool:
        """Whether the tasks had the very rows that the first pass saw."""
        return (reply.rows, reply.checksum) == (self.census.rows, self.census.checksum)
