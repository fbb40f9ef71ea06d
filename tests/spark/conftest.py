import contextlib

import pytest


class SharedSession:
    """Started when it is first wanted. A process can have only one session at a time."""

    def __init__(self):
        self._stack, self._session = contextlib.ExitStack(), None

    def get(self):
        from tests.spark import sessions

        if self._session is None:  # `local[2,4]` retries a failed task.
            self._session = self._stack.enter_context(sessions.started("local[2,4]"))
        return self._session

    def close(self):
        self._session = None
        self._stack.close()


@pytest.fixture(scope="package")
def shared_session():
    with contextlib.closing(SharedSession()) as shared:
        yield shared


@pytest.fixture(scope="module")
def spark(shared_session):
    return shared_session.get()


@pytest.fixture
def at_pass(monkeypatch):
    """`at_pass(n, action)` calls `action` with the Dataset just before a fit's n-th pass."""
    from gpukm.spark.dataset import SparkDataset

    actions, ask = {}, SparkDataset._ask

    def interfere(dataset, *arguments):
        actions.pop(dataset.passes, lambda _: None)(dataset)
        return ask(dataset, *arguments)

    monkeypatch.setattr(SparkDataset, "_ask", interfere)
    yield actions.__setitem__
    assert not actions, "The fit ended before that pass."
