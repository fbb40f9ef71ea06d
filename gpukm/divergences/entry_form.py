"""A divergence as a sum over the entries that a sparse row stores.

Where a cost is a sum over columns, and zeros stay zeros,

    cost(x, c) = cost(0, c) + Σ over the row's entries of F(x) - F(0) - (u(x) - u(0)) v(c),

with the generator F, and the features u and slopes v of `Geometry`. The first term is the centre's
*intercept*. Under L1, twice the overlap of the intervals from 0 to x and from 0 to c takes the
place of the product.

Nothing is centred, since that would fill in the zeros. A kernel instead adds up the products'
magnitudes beside the products, which bounds its error for each centre apart: see `Tolerances`.
"""

from typing import NamedTuple

from gpukm.arrays import Array, namespace
from gpukm.divergences.geometry import Geometry


class Tolerances(NamedTuple):
    """How far a cost in this form can be from the direct formula's. For a row of m entries:

    error = (m + 8) · rounding · Σ |products|
          + (m + 1024) · 2⁻⁵⁰ · (Σ |products| + the row's size + the intercept)
          + summation · (|cost| + the intercept) + m · an_entry
    """

    rounding: float
    summation: float
    an_entry: float

    @classmethod
    def of(cls, geometry: Geometry, width: int, single: bool) -> "Tolerances":
        """For products in float32 if `single`, and otherwise in float64."""
        summation, underflow = width * 2.0**-52, 2.0**-120 if single else 2.0**-1000
        if geometry.compares_ratios:  # A factor that underflows may meet one near the largest.
            return cls(2.0**-23 * single, summation, 2.0**-20 if single else underflow)
        # Smoothing can take a term below zero, where it cancels others: see `shortfall`.
        dip = 8 * geometry.floor if geometry.divergence.logarithmic else 0.0
        return cls(2.0**-23 * single, summation, underflow + summation * dip)


MOST_ENTRIES_IN_FLOAT32 = 2**22
"""In a longer row, errors of second order could pass the margin that `rounding` leaves."""


def intercepts(geometry: Geometry, centres: Array) -> Array:
    """cost(0, c) for each centre, given as a point."""
    formula = geometry.separable
    return formula.share * formula.terms_at_zero(centres).sum(axis=-1)


def slopes(geometry: Geometry, centres: Array) -> Array:
    """v(c), entry by entry."""
    return centres if geometry.manhattan else geometry.slope(centres)


def features(geometry: Geometry, entries: Array) -> Array:
    """u(x) - u(0), entry by entry."""
    zero = geometry.zero_reads_as
    return geometry.feature(entries) - zero if zero else entries


def own_terms(geometry: Geometry, entries: Array) -> tuple[Array, Array]:
    """Under a logarithm: F(x) - F(0) for each entry, and the size of all that cancels in it."""
    formula, column = geometry.separable, entries[:, None]
    terms, at_zero = formula.generator(column), formula.generator(namespace(entries).zeros(1))
    return terms - at_zero, abs(terms) + (abs(at_zero) + formula.magnitude(column))
