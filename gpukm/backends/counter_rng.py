"""Random numbers that are a function of a key and a row number, and of nothing else.

No generator has state, so blocks, threads and devices can draw in any order and still agree.
"""

import hashlib

import numpy as np

from gpukm.arrays import Array, namespace

# The increment and the two multipliers of SplitMix64 (Steele, Lea and Flood, 2014).
_STEP, _FIRST, _SECOND = map(
    np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


def derive(*parts: int | str) -> int:
    """The 63-bit key of the stream named by `parts`, such as a seed, a purpose and a round."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1


def uniform(key: np.uint64, rows: Array) -> Array:
    """A number in (0, 1) for each uint64 row number. Operators only, so Numba compiles it too."""
    bits = rows * _STEP + key
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    bits = bits ^ (bits >> np.uint64(31))
    return ((bits >> np.uint64(12)) + 0.5) * 2.0**-52


def arrival_times(key: int, rows: Array, masses: Array) -> Array:
    """An exponential waiting time for each row, at the rate of its mass.

    The first row to arrive is a draw in proportion to mass, and the first m are a draw without
    replacement. A row with no mass never arrives.
    """
    return -namespace(masses).log1p(-uniform(np.uint64(key), rows.astype("uint64"))) / masses
