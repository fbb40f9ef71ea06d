"""The emulator must expose the mistakes that a GPU would hide, or show only now and then."""

import numpy as np
import pytest

from tests.emulator import KernelError
from tests.emulator.probes import BUGS, SCALING, WRAPPERS

EXPECTED = list(range(64))


def run(card, kernel, bug, out=None, shared=256):
    out = card.xp.zeros(64, np.int32) if out is None else out
    values = card.xp.arange(64, dtype=np.int32)
    card.launch(BUGS, kernel, (), 2, 64, values, out, np.bool_(bug), shared=shared)
    return out.tolist()


@pytest.mark.parametrize(
    "kernel",
    [
        "missing_barrier",
        "missing_barrier_before_reuse",
        "missing_warp_barrier",
        "missing_wait",
        "uninitialised_static",
        "uninitialised_dynamic",
    ],
)
def test_a_race_gives_a_wrong_answer_in_every_order(card, kernel):
    for _ in range(8):
        assert run(card, kernel, bug=False) == EXPECTED
        assert run(card, kernel, bug=True) != EXPECTED


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("read_past_the_end", r"illegal memory access .* thread 63"),
        ("past_dynamic_shared", "illegal memory access"),
        ("past_static_shared", r"bugs.cu:\d+: array index out of bounds"),
        ("misaligned_vector", r"bugs.cu:\d+: misaligned"),
        ("misaligned_copy", r"bugs.cu:\d+: misaligned"),
        ("divergent_barrier", r"bugs.cu:\d+: deadlock"),
        ("shuffle_after_exit", "deadlock: .* thread 7 is at the end"),
    ],
)
def test_a_fault_raises_and_the_next_launch_works(card, kernel, message):
    with pytest.raises(KernelError, match=message):
        run(card, kernel, bug=True)
    assert run(card, kernel, bug=False) == EXPECTED


def test_a_write_that_stops_short_of_the_guard_page_raises(card, xp):
    with pytest.raises(KernelError, match="past the end"):
        run(card, "read_past_the_end", bug=False, out=xp.zeros(63, np.int32))


def test_blocks_run_in_a_new_order_at_each_launch(card, xp):
    orders = xp.empty((2, 16), np.int32)
    for order in orders:
        card.launch(BUGS, "record_order", (), 16, 1, xp.zeros(1, np.int32), order)
    first, second = orders.tolist()
    assert first != second
    assert sorted(first) == sorted(second) == list(range(16))


def test_static_shared_memory_counts_against_the_limit(card):
    run(card, "missing_barrier", bug=False, shared=card.shared_memory_limit - 256)
    with pytest.raises(KernelError, match="together exceed"):
        run(card, "missing_barrier", bug=False, shared=card.shared_memory_limit)
    with pytest.raises(KernelError, match="exceed the limit"):
        run(card, "read_past_the_end", bug=False, shared=card.shared_memory_limit + 1)


@pytest.mark.parametrize(("kernel", "block"), [("multiply", 64), ("stamp", 1025)])
def test_a_block_beyond_its_launch_bounds_raises(card, kernel, block):
    with pytest.raises(KernelError, match=f"{block} threads"):
        card.launch(WRAPPERS, kernel, (), 1, block)


def test_arguments_are_checked_against_the_signature(card, xp):
    ints, flag = xp.zeros(64, np.int32), np.bool_(False)
    with xp.cuda.Device(1):
        elsewhere = xp.zeros(64, np.int32)
    for args, message in [
        ((ints, ints), "takes 3 arguments"),
        ((ints, ints, np.int32(0)), "argument 2: expected bool, got int32"),
        ((ints, ints, ints), "argument 2: expected bool"),
        ((np.uint64(0), ints, flag), "argument 0: expected a device array"),
        ((ints, xp.zeros(64, np.float32), flag), "argument 1: expected an array of int32"),
        ((ints, xp.zeros(128, np.int32)[::2], flag), "not C-contiguous"),
        ((ints, elsewhere, flag), "on card 1"),
    ]:
        with pytest.raises(TypeError, match=message):
            card.launch(BUGS, "missing_barrier", (), 1, 64, *args)


def test_structs_are_checked_member_by_member(card, xp):
    members = [(name, SCALING[name]) for name in SCALING.names]
    dangling = np.zeros((), SCALING)
    dangling["values"] = xp.zeros(4, np.float32).data.ptr
    for struct, message in [
        (np.zeros((), members), "32 bytes, got one of 28"),
        (np.zeros((), np.dtype([*members[:3], ("offsets", "f8")], align=True)), "5 members"),
        (np.zeros((), np.dtype([members[i] for i in (0, 2, 1, 3)], align=True)), "member factor"),
        (dangling, "no live device array"),
    ]:
        with pytest.raises(TypeError, match=message):
            card.launch(WRAPPERS, "scale", (), 1, 1, struct, None, None)
