"""Every back end's alignments are the reference's, and the reference's are the definition's."""

import numpy as np
import pytest

from gpukm.arrays import to_host
from gpukm.backends.reference import ReferenceBackend
from gpukm.backends.series import Pairs, Series
from gpukm.divergences.elastic import Elastic
from tests.series.samples import KERNELS, padded, walks

REFERENCE = ReferenceBackend()
every_kernel = pytest.mark.parametrize("kernel", KERNELS)
every_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)], indirect=True
)


def pairs_on(backend, left, right, geometry):
    rows = (backend.put(padded(side).reshape(len(side), -1)) for side in (left, right))
    numbers = backend.xp.arange(len(left))
    return Pairs(*(Series.of(side, geometry) for side in rows), numbers, numbers)


def paths(n, m):
    if n == m == 1:
        return [[(0, 0)]]
    steps = (n - 1, m - 1), (n - 1, m), (n, m - 1)
    return [[*path, (n - 1, m - 1)] for step in steps if min(step) for path in paths(*step)]


@every_kernel
@pytest.mark.parametrize("window", [None, 0, 1])
def test_the_reference_sums_over_every_path(kernel, window):
    geometry = Elastic(kernel, channels=2, window=window, **KERNELS[kernel])
    left, right = walks([4, 5, 1, 3], 2), walks([4, 3, 4, 5], 2, seed=1)
    found = REFERENCE.alignments(pairs_on(REFERENCE, left, right, geometry), geometry)
    for y, x, row in zip(left, right, found, strict=True):
        cells, slopes = ((y[:, None] - x) ** 2).sum(axis=2), 1
        if kernel == "gak":
            local = np.exp(-cells / (2 * geometry.sigma**2))
            cells, slopes = -np.log(local / (2 - local)), 2 / (2 - local)
        radius, excess = 9 if window is None else window, len(x) - len(y)
        taken = np.array(
            [
                [[(i, j) in path for j in range(len(x))] for i in range(len(y))]
                for path in paths(len(y), len(x))
                if all(min(excess, 0) - radius <= j - i <= max(excess, 0) + radius for i, j in path)
            ]
        )
        costs = (taken * cells).sum(axis=(1, 2))
        chances = costs == costs.min() if kernel == "dtw" else np.exp(-costs / geometry.gamma)
        cost = costs.min() if kernel == "dtw" else -geometry.gamma * np.log(chances.sum())
        weights = np.tensordot(chances / chances.sum(), taken, 1) * slopes
        assert row[-1] == pytest.approx(cost, rel=1e-12)
        expected = np.column_stack([weights @ x, weights.sum(axis=1)])
        np.testing.assert_allclose(row[: expected.size], expected.ravel(), 1e-11, 1e-13)


def assert_as_reference(backend, left, right, geometry):
    expected = REFERENCE.alignments(pairs_on(REFERENCE, left, right, geometry), geometry)
    pairs, tolerance = pairs_on(backend, left, right, geometry), 0 if geometry.hard else 1e-9
    found = to_host(backend.alignments(pairs, geometry))
    np.testing.assert_allclose(found, expected, tolerance, tolerance)
    np.testing.assert_array_equal(to_host(backend.warp_costs(pairs, geometry)), found[:, -1])
    return found


@every_device
@every_kernel
@pytest.mark.parametrize(("window", "channels"), [(None, 1), (0, 1), (3, 3), (40, 2)])
def test_unequal_lengths_in_one_group(backend, kernel, window, channels):
    left = walks([1, 1, 70, 33, 32, 64, 5, 97, 40, 66, 2], channels)
    right = walks([1, 9, 70, 1, 32, 90, 71, 35, 41, 65, 3], channels, seed=1)
    geometry = Elastic(kernel, channels=channels, window=window, **KERNELS[kernel])
    assert_as_reference(backend, left, right, geometry)


@every_device
def test_tied_paths_are_chosen_alike(backend):
    left, right = ([one.round() for one in walks([37] * 9, seed=seed)] for seed in (0, 1))
    assert_as_reference(backend, left, right, Elastic("dtw"))


@every_device
@every_kernel
@pytest.mark.parametrize("window", [None, 6])
def test_a_small_workspace_changes_no_bit(backend, kernel, window):
    left, right = walks([75, 80, 31]), walks([80, 66, 40], seed=1)
    geometry = Elastic(kernel, window=window, **KERNELS[kernel])
    ample = assert_as_reference(backend, left, right, geometry)
    backend.tile = 1
    np.testing.assert_array_equal(assert_as_reference(backend, left, right, geometry), ample)


@every_device
@pytest.mark.parametrize("scale", [1e-6, 1e3, 1e60])
@pytest.mark.parametrize("kernel", ["softdtw", "gak"])
def test_soft_costs_neither_overflow_nor_underflow(backend, kernel, scale):
    """The number of paths is beyond float64, and so is each one's weight at the larger scales."""
    geometry, length = Elastic(kernel), 450 if backend.name == "numba" else 40
    left, right = ([scale * one for one in walks([length], seed=seed)] for seed in (0, 1))
    expected = REFERENCE.warp_costs(pairs_on(REFERENCE, left, right, geometry), geometry)
    found = to_host(backend.alignments(pairs_on(backend, left, right, geometry), geometry))
    assert np.isfinite(found).all()
    assert (found[0, 1:-1:2] > 0.999).all()
    assert found[0, -1] == pytest.approx(expected[0], rel=1e-12)


@every_device
@pytest.mark.parametrize("window", [None, 5])
def test_a_limit_hides_only_the_costs_above_it(backend, window):
    random, geometry = np.random.default_rng(0), Elastic("dtw", window=window)
    left, right = (walks(random.integers(20, 70, 40), seed=seed) for seed in (0, 1))
    costs = REFERENCE.warp_costs(pairs_on(REFERENCE, left, right, geometry), geometry)
    pairs = pairs_on(backend, left, right, geometry)
    for limits in costs, np.nextafter(costs, 0), costs * random.choice([-1, 0.1, 1, 2], 40):
        found = to_host(backend.warp_costs(pairs, geometry, backend.put(limits)))
        np.testing.assert_array_equal(found, np.where(costs > limits, np.inf, costs))
