import os

import pytest


@pytest.fixture(scope="session" if os.environ.get("GPUKM_TEST_ONE_SESSION") else "module")
def spark():
    """`local[2,4]` retries a failed task. A process can have only one session at a time."""
    from tests.spark import sessions

    with sessions.started("local[2,4]") as session:
        yield session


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
