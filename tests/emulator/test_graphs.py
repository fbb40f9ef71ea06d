"""A stream's launches can be captured and replayed, and nothing else can."""

import numpy as np
import pytest

from tests.emulator import KernelError
from tests.emulator.probes import BUGS


def captured(xp, work):
    with xp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        work()
        return stream.end_capture()


def copy(card, source, target):
    card.launch(BUGS, "missing_barrier", (), 1, 64, source, target, np.bool_(False))


def test_captured_launches_run_in_order_at_each_replay(machine, card, xp):
    rows = xp.zeros((3, 64), np.int32)
    rows[0] = 1
    graph = captured(xp, lambda: [copy(card, rows[i], rows[i + 1]) for i in range(2)])
    assert not rows[1:].any()
    assert not machine.launches
    for value in (2, 3):
        rows[0] = value
        graph.launch()
        assert (rows == value).all()
    assert (machine.graph_launches, machine.launches["missing_barrier"]) == (2, 4)


def test_a_capture_refuses_other_work(xp):
    values = xp.zeros(4)
    for work in [
        lambda: xp.empty(1),
        lambda: values.fill(1),
        lambda: values.set(np.ones(4)),
        lambda: xp.cuda.get_current_stream().synchronize(),
        values.get,
        values.sum,
    ]:
        with pytest.raises(RuntimeError, match="during stream capture"):
            captured(xp, work)
    assert not values.any()


def test_the_null_stream_cannot_capture(xp):
    with pytest.raises(RuntimeError, match="default"):
        xp.cuda.get_current_stream().begin_capture()


def test_a_graph_does_not_keep_its_arrays_alive(card, xp):
    arrays = [xp.zeros(64, np.int32), xp.zeros(64, np.int32)]
    graph = captured(xp, lambda: copy(card, *arrays))
    arrays.pop()
    with pytest.raises(KernelError, match="freed"):
        graph.launch()
