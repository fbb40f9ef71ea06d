"""The 16-bit stage decides only rows that it has right, and its copy obeys the memory limit."""

import numpy as np
import pytest

from gpukm.backends.cpu import cascade, int16
from gpukm.backends.cpu.assign import assign_int16_rows
from gpukm.backends.cpu.backend import NumbaBackend
from gpukm.backends.cpu.bounds import NO_MARGINS
from gpukm.backends.cpu.source import Source, frame_terms
from gpukm.backends.cpu.x86 import HAS_PAIR_PRODUCTS
from gpukm.backends.rows import Rows
from gpukm.divergences.linear_form import float64_noise

pytestmark = pytest.mark.skipif(not HAS_PAIR_PRODUCTS, reason="this processor lacks AVX2")


def first_stage(values, centres):
    frame = Rows(values).frame(centres)
    n, d = values.shape
    copy, labels, listed = int16.blank_rows(n, d), np.empty(n, np.int32), np.empty(n, np.intp)
    int16.quantise_rows(Source.of(values), frame_terms(frame, np.float32), n, copy)
    packed = int16.pack_centres(frame.form(centres))
    left = assign_int16_rows(copy, packed, float64_noise(d), labels, listed, NO_MARGINS)
    return labels, ~np.isin(np.arange(n), listed[:left])


def nearest(values, centres):
    return np.stack([((values - centre) ** 2).sum(axis=1) for centre in centres]).argmin(axis=0)


@pytest.mark.parametrize("d", [1, 2, 7, 64, 513])
@pytest.mark.parametrize("offset", [0.0, 1e4])
def test_most_rows_are_decided_and_all_of_those_rightly(d, offset):
    rng = np.random.default_rng(d)
    values = (rng.normal(size=(1000, d)) + offset).astype("float32")
    centres = 0.5 * rng.normal(size=(20, d)) + offset
    labels, decided = first_stage(values, centres)
    np.testing.assert_array_equal(labels[decided], nearest(values, centres)[decided])
    assert decided.mean() > 0.85


@pytest.mark.parametrize("d", [2, 3, 40])
def test_close_calls_fool_the_integers_but_not_their_bound(d):
    rng = np.random.default_rng(d)
    centres = rng.normal(size=(4, d))
    first = rng.integers(3, size=50_000)
    share = 0.5 + rng.normal(size=(50_000, 1)) * 10.0 ** rng.uniform(-7, -2, (50_000, 1))
    values = centres[first] * share + centres[first + 1] * (1 - share)
    labels, decided = first_stage(values, centres)
    expected = nearest(values, centres)
    assert (labels != expected).sum() > 100
    np.testing.assert_array_equal(labels[decided], expected[decided])


def count_roundings(monkeypatch, backend, rows, centres, passes):
    """How many times over the rows are rounded in so many assignments."""
    rounded, quantise = [], int16.quantise_rows
    monkeypatch.setattr(
        cascade.int16, "quantise_rows", lambda *args: rounded.append(args[2]) or quantise(*args)
    )
    for _ in range(passes):
        labels = backend.assign(rows, centres)
    np.testing.assert_array_equal(labels, nearest(rows.values, centres))
    return sum(rounded) / len(rows)


@pytest.mark.parametrize(("workspace", "roundings"), [(2**26, 1), (2**20, 0)])
def test_the_copy_is_made_once_and_only_if_it_fits(monkeypatch, workspace, roundings):
    rows = Rows(np.random.default_rng(0).normal(size=(20_000, 32)))
    centres = rows.values[:10] / 2
    assert count_roundings(monkeypatch, NumbaBackend(workspace), rows, centres, 5) == roundings


def test_a_copy_that_decides_too_little_is_given_up(monkeypatch):
    values = np.random.default_rng(0).normal(size=(20_000, 8))
    values[::2] += 1e5  # Two groups so far apart that 16 bits cannot see within both.
    values[1::4] -= 1e5
    assert 0 < count_roundings(monkeypatch, NumbaBackend(2**17), Rows(values), values[:100], 4) <= 1
