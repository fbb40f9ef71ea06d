"""Series to test on, and their costs and alignments by the textbook's loops."""

import numpy as np

KERNELS = {"dtw": {}, "softdtw": {"gamma": 0.5}, "gak": {"sigma": 2.0}}


def walks(lengths, channels=1, seed=0):
    random = np.random.default_rng(seed)
    return [random.normal(size=(length, channels)).cumsum(axis=0) / 2 for length in lengths]


def shapes(count=18, lengths=(20, 60), seed=0):
    """A bump, a dip and a stair in turn, each at a place and of a length of its own."""
    random, series = np.random.default_rng(seed), []
    for number in range(count):
        t = np.linspace(0, 1, random.integers(lengths[0], lengths[1] + 1))
        t -= random.uniform(0.3, 0.7)
        bump = np.exp(-((t / 0.12) ** 2))
        series.append((bump, -bump, t > 0)[number % 3] * 3.0 + random.normal(0, 0.05, len(t)))
    return series, np.arange(count) % 3


def padded(series):
    """As tslearn holds them: (series, steps, channels), with NaN after the end."""
    series = [np.reshape(one, (len(one), -1)) for one in series]
    array = np.full((len(series), max(map(len, series)), series[0].shape[1]), np.nan)
    for row, one in zip(array, series, strict=True):
        row[: len(one)] = one
    return array


def band(window):
    """tslearn's arguments for a window."""
    if window is None:
        return {}
    return {"global_constraint": "sakoe_chiba", "sakoe_chiba_radius": window}
