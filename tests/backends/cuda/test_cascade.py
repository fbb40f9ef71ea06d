"""Each stage of the assignment decides only rows that it has right, and decides most of them."""

import contextlib

import numpy as np
import pytest

from gpukm.backends.cuda import tiling
from gpukm.backends.cuda.backend import CudaBackend
from gpukm.backends.cuda.card import open_card
from gpukm.backends.cuda.cascade import Cascade
from gpukm.backends.cuda.launcher import FUNCTORS
from gpukm.backends.reference import ReferenceBackend
from gpukm.backends.rows import Rows
from gpukm.divergences.geometry import Geometry
from tests import emulator

WORKSPACE = 2**28


@pytest.fixture
def backend(cuda):
    chosen = CudaBackend(open_card(0), WORKSPACE)
    with chosen.activate(), np.errstate(all="ignore"):
        yield chosen


def blobs(n, d, k, offset=0.0):
    """Positive, overlapping clusters, with centres that are means and not rows."""
    rng = np.random.default_rng(n + d + k)
    centres = 0.5 + 0.02 * rng.normal(size=(k, d))
    values = centres[rng.integers(k, size=n)] + 0.05 * rng.normal(size=(n, d))
    return (values + offset).astype("float32"), centres + offset


def run_stage(backend, stage, values, centres, geometry, tiles=None):
    xp, tiles = backend.xp, tiles or tiling.tiles_for(backend.card, *centres.shape)
    rows, points = Rows(xp.asarray(values), None, geometry), xp.asarray(centres)
    labels, frame = xp.empty(len(values), dtype="int32"), rows.frame(points)
    packed = backend.kernels.pack_centres(frame, points, tiles)
    cascade = Cascade(backend.kernels, rows, labels, None)
    if stage in ("float", "double"):
        cascade.scan(frame, packed, stage, into=0)
    elif stage == "narrow":
        cascade.narrow(frame, packed)
    else:
        cascade.tensor_cores(copy := backend.kernels.pack_rows(rows, frame), packed)
        if stage == "recheck":
            cascade.recheck(frame, packed, copy)
    decided = labels.get() >= 0
    for number in range(tiling.LISTS):
        decided[cascade.listed(number).get()] = False
    return labels.get(), decided


def close_calls(n, d, k, among=2):
    """Rows near the circumcentres of `among` centres, by margins from wide to a few roundings."""
    rng = np.random.default_rng(d)
    centres = rng.normal(size=(k, d))
    corners = centres[rng.random((n, k)).argsort(axis=1)[:, :among]]
    edges = corners[:, 1:] - corners[:, :1]
    gram = edges @ edges.swapaxes(1, 2)
    shares = np.linalg.solve(gram, np.einsum("nii->ni", gram)[..., None] / 2)
    shares += rng.normal(size=shares.shape) * 10.0 ** rng.uniform(-7, -1, (n, 1, 1))
    return corners[:, 0] + (shares * edges).sum(axis=1), centres


def nearest(values, centres):
    return np.argmin([((values - centre) ** 2).sum(axis=1) for centre in centres], axis=0)


@pytest.mark.parametrize("name", ["squared_euclidean", "kl", "itakura_saito", "logistic"])
@pytest.mark.parametrize("centroid", ["mean", "dual"])
@pytest.mark.parametrize(
    ("stage", "share"), [("tensor", 0.8), ("recheck", 1.0), ("float", 0.98), ("double", 1.0)]
)
def test_a_stage_decides_most_rows_and_all_of_those_rightly(backend, name, centroid, stage, share):
    geometry = Geometry(name, centroid=centroid)
    values, centres = blobs(600, 72, 150)
    labels, decided = run_stage(backend, stage, values, centres, geometry)
    expected = geometry.cost(values[:, None], centres).argmin(axis=1)
    np.testing.assert_array_equal(labels[decided], expected[decided])
    assert decided.mean() >= share


def test_fp16_decides_most_rows_far_from_the_origin(backend):
    values, centres = blobs(600, 40, 70, offset=1e4)
    labels, decided = run_stage(backend, "tensor", values, centres, Geometry())
    expected = ((values[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
    np.testing.assert_array_equal(labels[decided], expected[decided])
    assert decided.mean() >= 0.8


@pytest.mark.parametrize("among", [2, 3, 5])
def test_close_calls_are_left_to_float64_and_their_shortlists_hold_the_winner(backend, among):
    values, centres = close_calls(700, 250, 300, among)
    expected = nearest(values, centres)
    labels, decided = run_stage(backend, "tensor", values, centres, Geometry())
    assert 0 < decided.mean() < 0.7
    np.testing.assert_array_equal(labels[decided], expected[decided])
    labels, decided = run_stage(backend, "recheck", values, centres, Geometry())
    assert decided.mean() > 0.95
    np.testing.assert_array_equal(labels[decided], expected[decided])


@pytest.mark.parametrize(("d", "k"), [(1, 40), (2, 17), (3, 1100), (4, 70)])
def test_narrow_rows_are_decided_rightly_or_not_at_all(backend, d, k):
    values, centres = close_calls(1500, d, k)
    labels, decided = run_stage(backend, "narrow", values, centres, Geometry())
    np.testing.assert_array_equal(labels[decided], nearest(values, centres)[decided])
    assert decided.mean() > 0.8


@pytest.mark.parametrize("far", [1e3, 3e3, 1e4, 1e9, 1e40])
def test_a_far_centre_leaves_other_rows_to_the_tensor_cores(backend, far):
    values, centres = blobs(400, 24, 70)
    centres[3], values[7] = 0.05 * far, min(0.05 * far, 1e38)
    labels, decided = run_stage(backend, "tensor", values, centres, Geometry())
    np.testing.assert_array_equal(labels[decided], nearest(values, centres)[decided])
    assert decided.mean() > 0.8


@pytest.fixture
def hopper(request):
    """A back end on a real card of that kind, or on an emulated one."""
    with contextlib.ExitStack() as stack:
        request.getfixturevalue("cuda")
        if open_card(0).capability != (9, 0):
            if not emulator.available():
                pytest.skip("the emulator needs g++")
            stack.enter_context(
                emulator.installed(capability=(9, 0), shared_memory_limit=227 * 1024)
            )
        yield CudaBackend(open_card(0), WORKSPACE)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("tiles", "d"),
    [*zip(tiling.HOPPER, (5, 28, 100, 128, 256), strict=True), (tiling.HOPPER[-1], 770)],
    ids=str,
)
def test_hoppers_kernel_with_each_choice_of_tiles(hopper, tiles, d):
    values, centres = close_calls(1700, d, 300)
    for count in 1700, 1:
        labels, decided = run_stage(hopper, "recheck", values[:count], centres, Geometry(), tiles)
        assert decided.all()
        np.testing.assert_array_equal(labels, nearest(values[:count], centres))


@pytest.mark.parametrize("seed", range(4))
def test_copies_of_a_centre_do_not_shorten_a_shortlist(backend, seed):
    """Their tie must not be judged by the smaller error of a centre that is nearer the origin."""
    rng = np.random.default_rng(seed)
    centres, far = rng.normal(size=(128, 8)), 20 + rng.normal(size=8)
    centres[[1, 64]], centres[2] = far, far + 0.3 * rng.normal(size=8)
    values = np.vstack([rng.normal(size=(600, 8)), far + 0.3 * rng.normal(size=(200, 8))])
    labels = backend.assign(Rows(backend.xp.asarray(values)), backend.xp.asarray(centres))
    np.testing.assert_array_equal(labels.get(), nearest(values, centres))


def test_centres_too_large_for_fp16_tie_without_harm(backend):
    rng, geometry = np.random.default_rng(0), Geometry("itakura_saito")
    values = rng.uniform(0.5, 2, (300, 5))
    values[[1, 64]] *= 1e-12  # Their slopes are huge, so both seem to win every row.
    centres = values[:140]
    rows = Rows(backend.xp.asarray(values), None, geometry)
    expected = geometry.cost(values[:, None], centres).argmin(axis=1)
    np.testing.assert_array_equal(backend.assign(rows, backend.xp.asarray(centres)).get(), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("d", [28, 100, 256, 770])
def test_rows_enough_to_go_round_every_ring(backend, d):
    xp, (values, centres) = backend.xp, close_calls(1999, d, 300)
    index = np.arange(200_001) % len(values)
    rows, expected = xp.asarray(values)[xp.asarray(index)], nearest(values, centres)[index]
    for tiles in tiling.choices(backend.card):
        labels, decided = run_stage(backend, "recheck", rows, centres, Geometry(), tiles)
        assert decided.all()
        np.testing.assert_array_equal(labels, expected)


def test_rows_with_too_many_candidates_are_passed_on(backend):
    values, centres = blobs(300, 16, 2)
    copies = np.repeat(centres, 90, axis=0)
    assert not run_stage(backend, "recheck", values, copies, Geometry())[1].any()
    labels = backend.assign(Rows(backend.xp.asarray(values)), backend.xp.asarray(copies)).get()
    np.testing.assert_array_equal(labels, 90 * nearest(values, centres))


@pytest.mark.parametrize("name", FUNCTORS)
@pytest.mark.parametrize("centroid", ["mean", "dual"])
def test_each_functor_is_the_twin_of_its_divergence(backend, name, centroid):
    geometry, xp = Geometry(name, centroid=centroid, floor=1e-7), backend.xp
    rng = np.random.default_rng(1)
    values, centres = rng.choice([0, 1, *rng.random(8)], size=(2, 100, 19))
    if geometry.spherical:
        values, centres = geometry.points(values), geometry.points(centres)
    rows = Rows(xp.asarray(values), None, geometry)
    costs = backend.paired(rows, xp.asarray(centres), xp.arange(100, dtype="int32"))
    np.testing.assert_allclose(costs.get(), geometry.cost(values, centres), rtol=1e-13)
    lifted = backend.survey(Rows(xp.asarray(values[:1]), None, geometry))
    np.testing.assert_allclose(lifted.low, geometry.lift(values[0]), rtol=1e-14, atol=1e-15)


@pytest.mark.parametrize(
    ("shared_memory", "workspace", "fast", "used", "unused"),
    [
        (227 * 1024, WORKSPACE, True, "assign_tensor", None),  # The rows stay in shared memory.
        (64 * 1024, WORKSPACE, True, "assign_tensor", None),  # They stream through it.
        (64 * 1024, 2**17, True, "assign_scan_float", "pack_rows"),  # No room for the fp16 copy.
        (64 * 1024, WORKSPACE, False, "assign_direct", "pack_centres"),
    ],
)
def test_every_size_of_card_gives_the_same_labels(shared_memory, workspace, fast, used, unused):
    if not emulator.available():
        pytest.skip("the emulator needs g++")
    values, centres = blobs(1100, 200, 130)
    expected = ReferenceBackend().assign(Rows(values), centres)
    with emulator.installed(shared_memory_limit=shared_memory, multiprocessors=1) as machine:
        backend = CudaBackend(open_card(0), workspace, fast)
        labels = backend.assign(Rows(backend.xp.asarray(values)), backend.xp.asarray(centres))
        np.testing.assert_array_equal(labels.get(), expected)
        assert machine.launches[used]
        assert not machine.launches[unused]


@pytest.mark.parametrize("d", [3, 8])
def test_a_centre_whose_slope_overflows_float32_can_still_win(backend, d):
    rng = np.random.default_rng(d)
    levels = 10 ** rng.uniform(-6, 6, (220, 1))
    both = levels * rng.uniform(0.5, 2, (220, d))
    values, centres = both[:200], both[200:]  # More centres than a row may have candidates.
    values[1::10], centres[5] = 1e-45, 2e-45
    geometry, xp = Geometry("itakura_saito"), backend.xp
    labels = backend.assign(Rows(xp.asarray(values), None, geometry), xp.asarray(centres)).get()
    np.testing.assert_array_equal(labels, geometry.cost(values[:, None], centres).argmin(axis=1))
