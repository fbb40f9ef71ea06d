"""An exact weighted quantile of a number that each row has, without gathering the rows.

Each pass makes a histogram of an interval and narrows it to one bin, until few enough rows are
left to be sorted. That is two passes from a good guess, and three or four without.
"""

import math
from typing import Protocol

import numpy as np

from gpukm.algorithms.problem import Problem
from gpukm.arrays import Array, to_host
from gpukm.data import Block, step
from gpukm.records import record

_BIN_BITS, _FEW_ROWS = 12, 4096
_KEY_OF_INFINITY = 0x7FF << 52
_GUESS_RATIO = 1.03


class RowValues(Protocol):
    """A record that can work out its number, which is not negative, for each row of a block."""

    def of(self, block: Block) -> tuple[Array, Array | None]:
        """The numbers, and their weights."""


@record
class Histogram:
    """Weights as whole votes. Keys are the bits of values, which sort as they do."""

    total: int
    below: int
    bins: np.ndarray
    ends: tuple[int, int]
    """The least and the greatest key inside the interval."""
    listed: np.ndarray
    """Those keys and their votes, in two rows. Beyond `_FEW_ROWS`, only some."""

    def merge(self, other: "Histogram") -> "Histogram":
        ends = min(self.ends[0], other.ends[0]), max(self.ends[1], other.ends[1])
        listed = np.concatenate([self.listed, other.listed], axis=1)[:, : _FEW_ROWS + 1]
        total, below = self.total + other.total, self.below + other.below
        return Histogram(total, below, self.bins + other.bins, ends, listed)


def quantile(
    problem: Problem, values: RowValues, share: float, guess: float | None = None
) -> float:
    """The least value at or below which `share` of the weight lies. Zero if there is no weight."""
    factor = 2.0 ** (
        61 - problem.dataset.size.bit_length() - math.frexp(problem.weights.high[0])[1]
    )
    low, high = 0, _KEY_OF_INFINITY
    if guess:
        low, high = _key(guess / _GUESS_RATIO), _key(guess * _GUESS_RATIO)
    while True:
        found = problem.dataset.run(count_votes, values, factor, low, high)
        if not found.total:
            return 0.0
        # 0.9 is a little over nine tenths, and should still take nine rows of ten.
        wanted = max(1, int(share * (1 - 1e-13) * found.total)) - found.below
        if wanted <= 0:
            low, high = 0, low - 1
        elif wanted > found.bins.sum():
            low, high = high + 1, _KEY_OF_INFINITY
        elif found.ends[0] == found.ends[1]:
            return _value(found.ends[0])
        elif found.listed.shape[1] <= _FEW_ROWS:
            keys, votes = found.listed[:, found.listed[0].argsort()]
            return _value(keys[votes.cumsum().searchsorted(wanted)])
        else:
            shift = _shift(low, high)
            start = low + (int(found.bins.cumsum().searchsorted(wanted)) << shift)
            low, high = max(start, found.ends[0]), min(start + (1 << shift) - 1, found.ends[1])


def _key(value: float) -> int:
    return int(np.float64(value).view("int64"))


def _value(key: int) -> float:
    return float(np.int64(key).view("float64"))


def _shift(low: int, high: int) -> int:
    return max(0, (high - low).bit_length() - _BIN_BITS)


@step(Histogram.merge)
def count_votes(block: Block, values: RowValues, factor: float, low: int, high: int) -> Histogram:
    xp, (numbers, weights) = block.backend.xp, values.of(block)
    below = numbers < _value(low)
    inside = xp.flatnonzero(~below & (numbers <= _value(high)))
    if weights is None:
        total, lower = len(block) * int(factor), int(xp.count_nonzero(below)) * int(factor)
        votes = xp.full(len(inside), int(factor), dtype="int64")
    else:
        votes = xp.rint(weights * factor).astype("int64")
        total, lower = int(votes.sum()), int((votes * below).sum())
        inside = inside[votes[inside] > 0]
        votes = votes[inside]
    keys, bins = (numbers[inside] + 0.0).view("int64"), xp.zeros(1 << _BIN_BITS, dtype="int64")
    xp.add.at(bins, (keys - low) >> _shift(low, high), votes)
    ends = (int(keys.min()), int(keys.max())) if len(keys) else (_KEY_OF_INFINITY, 0)
    listed = xp.stack([keys[: _FEW_ROWS + 1], votes[: _FEW_ROWS + 1]])
    return Histogram(total, lower, to_host(bins), ends, to_host(listed))
