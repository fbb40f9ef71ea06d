"""The clusters' sums, laid out for Hartigan's rule: see `algorithms/hartigan.py`."""

from gpukm.arrays import Array, namespace
from gpukm.records import record

SPARE_COLUMNS = 4
"""After the last, so that a kernel can read a whole vector from any cell."""

TIE = 2.0**-42
"""Gains that differ by less than this share of a cluster's terms are equal, on every device."""

LAST_ROW = 1e-6
"""A row that would leave less than this share of its own weight behind is alone in its cluster."""


def times_log(factors: Array, values: Array) -> Array:
    """Zero where a value is not positive."""
    xp = namespace(values)
    return factors * xp.log(xp.where(values > 0, values, 1.0))


def x_log_x(values: Array) -> Array:
    return times_log(values, values)


@record
class EntropyTable:
    """`cells[column]` holds each cluster's sum S, and then S log S."""

    cells: Array
    masses: Array
    """T, each cluster's total of S."""
    weights: Array
    gain: float
    """Σ S log S - Σ T log W. The cost under KL is a constant less this."""
    tie: float
    """The least change in `gain` that is no rounding."""

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def sums(self) -> Array:
        """S, with a column for each cluster."""
        return self.cells[:-SPARE_COLUMNS, 0]

    @classmethod
    def of(cls, sums: Array, weights: Array) -> "EntropyTable":
        (k, d), xp = sums.shape, namespace(sums)
        cells, terms = xp.zeros((d + SPARE_COLUMNS, 2, k)), x_log_x(sums)
        cells[:d, 0], cells[:d, 1] = sums.T, terms.T
        return cls.around(cells, sums.sum(axis=1), weights, float(terms.sum()))

    @classmethod
    def around(cls, cells: Array, masses: Array, weights: Array, total: float) -> "EntropyTable":
        """From its cells, and their `total` of S log S."""
        terms = times_log(masses, weights)
        tie = TIE * float((abs(terms) + masses).max())
        return cls(cells, masses, weights, total - float(terms.sum()), tie)
