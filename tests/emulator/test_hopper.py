"""The twins of hopper_ptx.cuh do what the hardware does, and expose mistakes of order."""

import numpy as np
import pytest

from tests import emulator
from tests.emulator import KernelError
from tests.emulator.probes import PIPELINE

BUGS = """none early_release early_sums missing_wait missing_release missing_set_up missing_publish
    missing_fence extra_arrival unannounced_bytes extra_copy odd_size misaligned_source
    past_shared past_global greedy_claim"""


@pytest.fixture
def machine():
    if not emulator.available():
        pytest.skip("the emulator needs g++")
    with emulator.installed(capability=(9, 0), shared_memory_limit=227 * 1024) as machine:
        yield machine


def fragments(tile):
    """What each thread of a warpgroup holds of 64 rows, by CuTe's CLayout_64xN."""
    shape, stride = (4, 8, 4, 2, 2, tile.shape[1] // 8), (128, 1, 16, 64, 8, 512)
    coordinates = np.unravel_index(np.arange(tile.size), shape, order="F")
    return tile.ravel(order="F")[np.dot(stride, coordinates).reshape(-1, 128).T]


def pipeline_is_right(card, bug="none", steps=5, blocks=2):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, (rows, 16 * steps)) for rows in (256, 64))
    parts = [m.reshape(-1, steps, 2, 8).transpose(1, 2, 0, 3).reshape(steps, -1) for m in (a, b)]
    stages = card.xp.asarray(np.ascontiguousarray(np.hstack(parts), "f2"))
    out = card.xp.empty((512, 32), "f4")
    args = stages, out, np.int32(steps), np.int32(BUGS.split().index(bug))
    card.launch(PIPELINE, "multiply_in_stages", (), blocks, 640, *args, shared=32 + 2 * 320 * 32)
    return np.array_equal(out.get(), np.vstack([fragments(t) for t in np.split(a @ b.T, 4)]))


@pytest.mark.parametrize("bug", ["early_release", "early_sums", "missing_wait"])
def test_a_race_gives_a_wrong_answer_in_every_order(card, bug):
    for _ in range(8):
        assert pipeline_is_right(card)
        assert not pipeline_is_right(card, bug)


@pytest.mark.parametrize(
    ("bug", "message"),
    [
        ("missing_release", r"pipeline.cu:\d+: deadlock.*thread 517 waits at .*pipeline.cu:\d+"),
        ("missing_set_up", r"pipeline.cu:\d+: the barrier is not set up"),
        ("missing_publish", "not published"),
        ("missing_fence", "needs begin_products"),
        ("extra_arrival", "too many arrivals"),
        ("unannounced_bytes", "unannounced bytes"),
        ("extra_copy", "bulk copy in flight"),
        ("odd_size", "multiple of 16"),
        ("misaligned_source", "misaligned"),
        ("past_shared", "outside shared memory"),
        ("past_global", "illegal memory access"),
        ("greedy_claim", "more registers are claimed"),
    ],
)
def test_a_fault_raises_and_the_next_launch_works(card, bug, message):
    with pytest.raises(KernelError, match=message):
        pipeline_is_right(card, bug)
    assert pipeline_is_right(card)


def multiply_described(card, chunks, *operands):
    """Each operand is a start, a leading offset and a stride offset, in chunks of 16 bytes."""
    a, b = (np.uint64(start | leading << 16 | stride << 32) for start, leading, stride in operands)
    out = card.xp.empty((128, 128), "f4")
    args = card.xp.asarray(chunks.astype("f2")), np.int32(len(chunks)), a, b, out
    card.launch(PIPELINE, "multiply_described", (), 1, 128, *args, shared=16 * len(chunks))
    return out.get()


@pytest.mark.parametrize("operands", [[(0, 64, 8), (128, 256, 8)], [(3, 0, 9), (100, 8, 16)]])
def test_products_have_the_layouts_of_cute(card, operands):
    chunks = np.random.default_rng(0).integers(-99, 99, (640, 8))

    def matrix(rows, start, leading, stride):  # ((8, n), 2):((1, SBO), LBO)
        group, row, half = np.indices((rows // 8, 8, 2))
        return chunks[start + row + group * stride + half * leading].reshape(rows, 16)

    expected = matrix(64, *operands[0]) @ matrix(256, *operands[1]).T
    assert np.array_equal(multiply_described(card, chunks, *operands), fragments(expected))


@pytest.mark.parametrize(
    ("b", "message"), [((1, 256, 8), "outside dynamic shared"), ((0, 1 << 14, 8), "overflows")]
)
def test_a_bad_descriptor_raises(card, b, message):
    with pytest.raises(KernelError, match=message):
        multiply_described(card, np.ones((512, 8)), (0, 64, 8), b)


def test_products_truncate(card):
    chunks = np.repeat([2.0**10, 0.125], 256 * 8).reshape(-1, 8)
    assert np.all(multiply_described(card, chunks, (0, 256, 8), (0, 256, 8)) == 2**23)


def test_a_block_barrier_gathers_votes(card, xp):
    voters, out = xp.asarray([70, -1, 0, 33, -1], np.int32), xp.empty((5, 80), np.int32)
    card.launch(PIPELINE, "vote_in_turn", (), 1, 80, voters, np.int32(5), out)
    assert out.tolist() == [[vote] * 80 for vote in (1, 0, 1, 1, 0)]
