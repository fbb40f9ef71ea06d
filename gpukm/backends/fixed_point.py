"""Sums that do not depend on their order.

Each weighted value is cut into integer digits, and digits are summed in int64. Integer addition
is associative, so threads, blocks, devices and taking a row out again change no bit of a total.
Totals have the shape (clusters, limbs, d + 1); the last column sums the weights themselves.
"""

import math
from collections.abc import Hashable
from functools import cached_property

import numpy as np

from gpukm.arrays import Array, namespace
from gpukm.records import record

_SIGNIFICANT_BITS = {4: 28, 8: 53}
"""Bits kept of a column's smallest value, by the size of the type that stores the centres."""

_LARGEST_EXPONENT = 1000


@record
class Extent:
    """Each column's least and greatest value, and its least magnitude that is not zero.

    A NaN shows as an infinite `high`. Rows of weight zero do not count towards `tiny`.
    """

    low: np.ndarray
    high: np.ndarray
    tiny: np.ndarray

    def merge(self, other: "Extent") -> "Extent":
        return Extent(
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            np.minimum(self.tiny, other.tiny),
        )

    def with_zeros(self, columns: np.ndarray) -> "Extent":
        """The extent once a zero joins each column of the mask."""
        low = np.where(columns, np.minimum(self.low, 0.0), self.low)
        return Extent(low, np.where(columns, np.maximum(self.high, 0.0), self.high), self.tiny)


@record
class FixedPoint:
    """A number format: column c of a value times `factors[c]` gives its leading digit."""

    factors: Array
    shifts: np.ndarray
    """The exponents of `factors`, on the host."""
    limbs: int
    radix: float

    @classmethod
    def covering(
        cls, values: Extent, weights: Extent, rows: int, itemsize: int, xp: Array = np
    ) -> "FixedPoint":
        """The format in which no sum of `rows` rows overflows, and no small value is lost."""
        # With 32 bits a digit, a total of up to 2²¹ rows is exact in float64 too.
        bits = min(32, 63 - rows.bit_length())
        # Exponents are added, since the products themselves could leave float64's range.
        ends = np.ones((2, len(values.low) + 1))
        ends[0, :-1] = np.maximum(-values.low, values.high)
        ends[1, :-1] = np.minimum(values.tiny, ends[0, :-1])
        top, bottom = np.frexp(ends)[1]
        if weights.high[0] != 1 or weights.tiny[0] != 1:
            top += math.frexp(weights.high[0])[1]
            bottom += math.frexp(weights.tiny[0])[1] - 1
        shifts = np.minimum(bits - 1 - top, _LARGEST_EXPONENT)
        needed = _SIGNIFICANT_BITS[itemsize] - int((bottom + shifts).min())
        limbs = 1 + min(max(0, -(-needed // bits)), _LARGEST_EXPONENT // bits)
        return cls(xp.asarray(np.ldexp(1.0, shifts)), shifts, limbs, 2.0**bits)

    @cached_property
    def key(self) -> Hashable:
        return self.shifts.tobytes(), self.limbs, self.radix

    def on_host(self) -> "FixedPoint":
        return FixedPoint(np.ldexp(1.0, self.shifts), self.shifts, self.limbs, self.radix)

    def zeros(self, clusters: int, xp: Array) -> Array:
        """The totals of empty clusters."""
        return xp.zeros((clusters, self.limbs, len(self.shifts)), dtype="int64")

    def digits(self, values: Array, weights: Array | None) -> Array:
        """What each row of `values` adds to its cluster's totals."""
        xp = namespace(values)
        rest = xp.concatenate([values, xp.ones((len(values), 1))], axis=1)
        if weights is not None:
            rest *= weights[:, None]
        return self._cut(rest)

    def of_sums(self, sums: Array, weights: Array) -> Array:
        """The totals of clusters with these weighted sums and these weights."""
        return self._cut(namespace(sums).concatenate([sums, weights[:, None]], axis=1))

    def _cut(self, rest: Array) -> Array:
        xp = namespace(rest)
        rest *= self.factors
        digits = xp.empty((len(rest), self.limbs, rest.shape[1]), dtype="int64")
        for limb in range(self.limbs):
            digit = xp.rint(rest)
            digits[:, limb] = digit
            rest = (rest - digit) * self.radix
        return digits

    def sums(self, totals: Array) -> Array:
        """Totals as float64 numbers."""
        return self._join(totals) / self.factors

    def averages(self, totals: Array) -> tuple[Array, Array]:
        """Each cluster's weight, and its weighted mean (NaN where it has no weight)."""
        weights = self._join(totals[..., -1]) / self.factors[-1]
        # Dividing each limb first gives the mean of equal rows back exactly.
        means = self._join(totals / weights[:, None, None]) / self.factors
        return weights, means[:, :-1]

    def _join(self, limbs: Array) -> Array:
        value = limbs[:, -1]
        for limb in range(self.limbs - 2, -1, -1):
            value = value * (1 / self.radix) + limbs[:, limb]
        return value


UNIT_WEIGHTS = Extent(np.ones(1), np.ones(1), np.ones(1))
"""The extent of the weights when none are given."""
