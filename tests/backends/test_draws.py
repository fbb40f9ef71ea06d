"""Counter-based random numbers, and the race that draws rows with them."""

import math

import numpy as np
import pytest
from scipy import stats

from gpukm.arrays import to_host
from gpukm.backends.counter_rng import arrival_times, derive, uniform
from gpukm.backends.rows import Rows
from gpukm.divergences.geometry import EUCLIDEAN
from tests import samples
from tests.fits import blocks_of


def split_mix(key, row):
    """SplitMix64 on Python's integers, as a number in (0, 1)."""
    bits = (key + row * 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ bits >> shift) * factor % 2**64
    return ((bits >> 12) + 0.5) / 2**52


@pytest.mark.parametrize("offset", [0, 2**33 + 5])
@pytest.mark.parametrize("count", [1, 7, 300, 900])
@pytest.mark.parametrize("masses", ["equal", "weights", "rates", "both"])
def test_a_race_is_won_by_the_earliest_arrivals(backend, masses, count, offset):
    n, key = 700, derive(count, masses)
    weights = samples.whole_weights(n) if masses in ("weights", "both") else None
    rates = samples.cloud("kl", n, 1)[:, 0] ** 20 if masses in ("rates", "both") else None
    mass = math.prod((part for part in (weights, rates) if part is not None), start=np.ones(n))
    arrivals = [
        (-math.log1p(-split_mix(key, offset + i)) / mass[i], i) for i in range(n) if mass[i]
    ]
    expected_times, expected_rows = zip(*sorted(arrivals)[:count], strict=True)

    rows = blocks_of(backend, np.zeros((n, 1)), weights)[0].rows(EUCLIDEAN)
    rates = None if rates is None else backend.xp.asarray(rates)
    index, times = map(to_host, backend.race(rows, rates, key, offset, count))
    assert tuple(index[times < np.inf].tolist()) == expected_rows
    np.testing.assert_allclose(times[times < np.inf], expected_times, rtol=1e-14)


def test_numbers_are_uniform_and_streams_are_unrelated():
    rows = np.arange(20_000, dtype="uint64")
    first, second = (uniform(np.uint64(derive(0, "round", i)), rows) for i in (1, 2))
    assert stats.kstest(first, "uniform").pvalue > 1e-3
    assert stats.pearsonr(first, second).pvalue > 1e-3
    assert stats.pearsonr(first[1:], first[:-1]).pvalue > 1e-3


def test_the_first_arrival_is_a_draw_in_proportion_to_mass():
    masses = np.array([1.0, 2.0, 3.0, 14.0])
    winners = [arrival_times(derive(i), np.arange(4), masses).argmin() for i in range(2000)]
    assert stats.chisquare(np.bincount(winners), 100 * masses).pvalue > 1e-3


def test_a_race_finds_the_few_times_that_do_not_overflow(backend):
    rates, rows = np.full(200, 1e-310), np.zeros((200, 1))
    index, times = backend.race(Rows(backend.put(rows)), backend.put(rates), 5, 0, 3)
    every_time = arrival_times(5, np.arange(200), rates)
    assert np.isfinite(to_host(times)).all()
    assert to_host(index).tolist() == every_time.argsort()[:3].tolist()
