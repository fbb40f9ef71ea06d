"""The emulated instructions do what the hardware's do."""

import numpy as np

from tests.emulator.probes import WRAPPERS

# CuTe's layouts, as (shape, stride) with the thread's modes first. They map (lane, value) to a
# column-major position in the tile, and come from CUTLASS 4.2's
# MMA_Traits<SM80_16x8x16_F32F16F16F32_TN>.
A_LAYOUT = (4, 8, 2, 2, 2), (32, 1, 16, 8, 128)
B_LAYOUT = (4, 8, 2, 2), (16, 1, 8, 64)
C_LAYOUT = (4, 8, 2, 2), (32, 1, 16, 8)
# Copy_Traits<SM75_U32x4_LDSM_N>'s destination, in bits of the 32 rows that the lanes point at.
LOADED_LAYOUT = (32, 32, 4), (32, 1, 1024)


def fragments(tile, layout):
    """What each lane holds of `tile`."""
    shape, stride = layout
    coordinates = np.unravel_index(np.arange(np.prod(shape)), shape, order="F")
    positions = np.dot(stride, coordinates).reshape(-1, 32).T
    return np.ascontiguousarray(tile.ravel(order="F")[positions])


def multiply_fragments(card, a, b, c):
    tiles = (a.astype("f2"), A_LAYOUT), (b.astype("f2"), B_LAYOUT), (c.astype("f4"), C_LAYOUT)
    registers = [card.xp.asarray(fragments(*tile)) for tile in tiles]
    card.launch(WRAPPERS, "multiply_fragments", (), 1, 32, *registers)
    return registers[2].get()


def test_mma_has_the_layout_of_cute(card):
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-99, 99, shape) for shape in [(16, 16), (8, 16), (16, 8)])
    assert np.array_equal(multiply_fragments(card, a, b, c), fragments(a @ b.T + c, C_LAYOUT))


def test_ldmatrix_has_the_layout_of_cute(card, xp):
    rows = np.random.default_rng(0).integers(0, 256, 512, np.uint8)
    loaded = xp.empty((32, 16), np.uint8)
    card.launch(WRAPPERS, "load_fragments", (), 1, 32, xp.asarray(rows), loaded)
    bits = fragments(np.unpackbits(rows, bitorder="little"), LOADED_LAYOUT)
    assert np.array_equal(loaded.get(), np.packbits(bits, axis=1, bitorder="little"))


def test_mma_truncates(card):
    a, b, c = np.ones((16, 16)), np.full((8, 16), 0.75), np.full((16, 8), 2.0**23)
    assert np.all(multiply_fragments(card, a, b, c) == 2**23)
    assert np.all(multiply_fragments(card, -a, b, -c) == -(2**23))


def test_mma_keeps_infinities_and_nans_to_their_own_sums(card):
    a, b, c = np.ones((16, 16)), np.ones((8, 16)), np.zeros((16, 8))
    a[3, 9], c[5, 2] = np.nan, -np.inf
    expected = fragments(a.sum(axis=1, keepdims=True) + c, C_LAYOUT)
    assert np.array_equal(multiply_fragments(card, a, b, c), expected, equal_nan=True)


def test_the_wrappers_together_multiply_matrices(card, xp):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(16, 16)).astype("f2"), rng.normal(size=(11, 16)).astype("f2")
    product = xp.empty((16, 16), np.float32)
    args = xp.asarray(a), xp.asarray(b), np.int32(len(b)), product
    card.launch(WRAPPERS, "multiply", (), 1, 32, *args, shared=1024)
    np.testing.assert_allclose(product.get()[:, :11], a.astype("f8") @ b.astype("f8").T, atol=1e-5)
    assert not product[:, 11:].any()


def test_half_conversion_matches_numpy_at_every_value_and_tie(card, xp):
    halves = np.append(np.arange(0x7C00, dtype="u2").view("f2").astype("f4"), np.float32(2**16))
    ties = (halves[:-1] + halves[1:]) / 2
    sizes = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    values = np.concatenate([sizes, -sizes, [1e-30, 1e30, np.inf]], dtype="f4")
    bits, back = xp.empty(len(values), "u2"), xp.empty(len(values), "f4")
    args = xp.asarray(values), bits, back, np.int32(len(values))
    card.launch(WRAPPERS, "round_to_half", (), 3, 50, *args)
    with np.errstate(over="ignore"):
        expected = values.astype("f2")
    assert np.array_equal(bits.get(), expected.view("u2"))
    assert np.array_equal(back.get(), expected.astype("f4"))


def test_directed_rounding(card, xp):
    values = xp.asarray([2.5, 2.0**24 + 1, -(2.0**24) - 1, 1e300])
    down, up, nearest = xp.empty(4, "f4"), xp.empty(4, "f4"), xp.empty(4, "i8")
    card.launch(WRAPPERS, "round_doubles", (), 1, 4, values, down, up, nearest)
    assert down.tolist() == [2.5, 2**24, -(2**24) - 2, np.finfo("f4").max]
    assert up.tolist() == [2.5, 2**24 + 2, -(2**24), np.inf]
    assert nearest.tolist() == [2, 2**24 + 1, -(2**24) - 1, 2**63 - 1]


def test_warp_collectives(card, xp):
    results = xp.empty((64, 8), np.int64)
    card.launch(WRAPPERS, "exchange", (), 1, 64, results)
    for thread, result in enumerate(results.tolist()):
        lane = thread % 32
        assert result == [
            thread - lane + 5,
            thread - thread % 4 + 1,
            thread ^ 6,
            thread + 3 if lane < 29 else thread,
            thread - 2 if lane >= 2 else thread,
            2**31 + 2 * (thread < 32),
            thread >= 32,
            thread < 32,
        ]
