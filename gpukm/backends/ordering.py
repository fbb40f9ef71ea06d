"""Orders on float64 values: as integers, and the first few of many."""

import numpy as np

from gpukm.arrays import Array, namespace

LOWEST_KEY, HIGHEST_KEY = -(2**63) + 1, 2**63 - 1


def to_keys(values: Array) -> Array:
    """int64 keys that sort as the float64 `values` do, so that bisection ends in 64 steps."""
    return _flip_negatives((values + 0.0).view("int64"))  # Adding zero makes -0.0 into 0.0.


def from_keys(keys: Array) -> Array:
    return _flip_negatives(keys).view("float64")


def _flip_negatives(bits: Array) -> Array:
    return bits ^ ((bits >> 63) & np.int64(HIGHEST_KEY))


def least_by_label(values: Array, labels: Array, count: int) -> Array:
    """The least of the float64 `values` under each of `count` labels; infinity if there is none."""
    xp = namespace(values)
    least = xp.full(count, np.inf)
    if xp is np:
        np.minimum.at(least, labels, values)
        return least
    keys = to_keys(least)  # CuPy's `minimum.at` rounds float64 values to float32.
    xp.minimum.at(keys, labels, to_keys(values))
    return from_keys(keys)


def smallest(values: Array, count: int) -> Array:
    """The positions of the `count` smallest values, in order. Ties go to the earlier position."""
    xp = namespace(values)
    # CuPy's sort is always stable, and beats its partition. It would put a negative NaN first.
    if xp is not np:
        return xp.argsort(xp.fmin(values, np.inf))[:count]
    if len(values) <= max(256, 2 * count):
        return values.argsort(kind="stable")[:count]
    kept = np.flatnonzero(values <= np.partition(values, count - 1)[count - 1])
    return kept[values[kept].argsort(kind="stable")[:count]]
