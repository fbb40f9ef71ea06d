"""Everything mathematical about one fit: how rows are prepared, compared and averaged."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from gpukm.arrays import Array, converted, namespace, squared_lengths
from gpukm.divergences.base import Divergence, as_float64, get
from gpukm.divergences.builtin import Separable, SquaredEuclidean, over
from gpukm.divergences.domain import REALS, Domain
from gpukm.records import record

_LONG_ROW = 64

TRANSFORM_DOMAINS = {
    None: REALS,
    "epsilon_shift": REALS,
    "log1p": Domain(-1.0, includes_ends=False, remedy="Shift the data, or drop the transform."),
    "normalize": Domain(0.0, remedy="To scale signed rows to unit length, use spherical."),
}


@record
class Geometry:
    """A divergence with its centroid rule, input transform and floor.

    A *point* is a row or a centre as the divergence sees it: float64, transformed and, under
    spherical, of unit length.
    """

    name: str = "squared_euclidean"
    parameters: str = "{}"
    centroid: str = "mean"
    transform: str | None = None
    smoothing: float = 1e-10
    floor: float = 1e-10

    def __post_init__(self) -> None:
        self.key = (
            *(self.name, self.parameters, self.centroid),
            *(self.transform, self.smoothing, self.floor),
        )
        # By name, so that a subclass with formulas of its own takes no built-in's short cuts.
        self.spherical = self.name == "spherical"
        self.manhattan = self.name == "l1"
        self.compares_ratios = self.name == "itakura_saito"
        self.euclidean = self.name == "squared_euclidean"
        self.quadratic = self.spherical or self.euclidean
        # For the symmetric divergences the three centroid rules coincide.
        self.averages_gradients = self.centroid != "mean" and not (self.quadratic or self.manhattan)
        self.dual = self.averages_gradients and self.centroid == "dual"
        # A cost that reads a zero as the floor is off from the mean's by about `smoothing`.
        coarse_zeros = self.zero_reads_as > 0 and self.smoothing > 1e-9
        minimised_by_mean = not self.manhattan and (self.dual or not self.averages_gradients)
        self.has_cost_identity = minimised_by_mean and not coarse_zeros
        """Whether a cluster's cost follows from its weight and mean: see `History`."""
        self.scales_rows = self.spherical or self.transform == "normalize"

    @cached_property
    def divergence(self) -> Divergence:
        divergence = get(self.name, **json.loads(self.parameters))
        divergence.floor = self.floor
        return divergence

    @cached_property
    def _between_points(self) -> Divergence:
        return SquaredEuclidean() if self.spherical else self.divergence

    @cached_property
    def _built_in(self) -> bool:
        return type(self.divergence).__module__ == SquaredEuclidean.__module__

    @cached_property
    def can_outgrow_scores(self) -> bool:
        """Whether a row's cost can grow faster than the square of its features."""
        return self.dual or not self._built_in

    @cached_property
    def skips_zeros(self) -> bool:
        """Whether a row's costs and its share of a centre follow from its non-zero entries."""
        return self._built_in and not self.averages_gradients and self.transform != "epsilon_shift"

    @property
    def separable(self) -> Separable:
        """The cost between points as a sum over columns, which it is for every built-in."""
        assert isinstance(self._between_points, Separable)
        return self._between_points

    @property
    def zero_reads_as(self) -> float:
        """What `feature` makes of a zero. Only Itakura-Saito takes no logarithm of the row."""
        return self.floor if self.compares_ratios and not self.dual else 0.0

    @property
    def features_by(self) -> Callable[[Array], Array] | None:
        """`feature`, if it takes a gradient. Kernels work out the other kinds by themselves."""
        return self.feature if self.dual else None

    @property
    def lifts_by(self) -> Callable[[Array], Array] | None:
        """`lift`, if it takes a gradient."""
        return self.lift if self.averages_gradients else None

    @property
    def staged(self) -> bool:
        """Whether only `transformed` can make points of the rows, and no kernel."""
        return self.transform not in TRANSFORM_DOMAINS

    @property
    def kinds(self) -> tuple[type[Divergence], ...]:
        """The divergences that must be registered wherever this is used."""
        return (type(self.divergence),)

    def domains(self) -> list[tuple[Domain, str]]:
        """What a point must lie in, and who says so."""
        return [(self.divergence.domain, f"divergence {self.name!r}")]

    def requirements(self) -> list[tuple["Geometry", Domain, str]]:
        """Views of the rows, the domain that each must lie in, and who says so."""
        [(domain, owner)] = self.domains()
        if self.transform is None:
            return [(EUCLIDEAN, domain, owner)]
        transform = f"input_transform={self.transform!r}"
        return [
            (EUCLIDEAN, TRANSFORM_DOMAINS[self.transform], transform),
            (self.plain_mean(), domain, f"after {transform}, {owner}"),
        ]

    def on_boundary(self, points: Array) -> Array:
        """A mask of the points that have a value at an end of the domain, to broadcast on them."""
        domain = self.divergence.domain
        return ((points == domain.low) | (points == domain.high)).any(axis=1)[:, None]

    def plain_mean(self) -> "Geometry":
        """The same rows and divergence under the mean rule, whose lift changes nothing."""
        return replace(self, centroid="mean")

    def transformed(self, values: Array) -> Array:
        """Input values after the entry-wise part of the transform, in float64."""
        values = as_float64(values)
        if self.transform == "log1p":
            return namespace(values).log1p(values)
        return values + self.smoothing if self.transform == "epsilon_shift" else values

    def points(self, centres: Array) -> Array:
        """Stored centres as points."""
        points = as_float64(centres)
        if not self.spherical:
            return points
        # Centres are of about unit length, so this needs none of the care that `lengths` takes.
        xp = namespace(points)
        squares = xp.ascontiguousarray(points * points)  # The layout decides the order of the sum.
        return over(points, xp.sqrt(squares.sum(axis=-1)))

    def stored(self, points: Array, dtype: np.dtype) -> Array:
        """Points in the form in which a model keeps its centres, as a new array."""
        found = converted(self.points(points), dtype)
        return found.copy() if found is points else found

    def cost(self, rows: Array, centres: Array) -> Array:
        """The divergence that the assignment minimises, between points."""
        if self.dual:
            rows, centres = centres, rows
        return self._between_points.divergence(rows, centres)

    def rough_cost(self, rows: Array, centres: Array) -> Array:
        """`cost` to rounding, for what decides no label. Adding long rows in order is slow."""
        if self.quadratic:
            return 0.5 * squared_lengths(rows - centres)
        if rows.shape[-1] < _LONG_ROW or not self._built_in:
            return self.cost(rows, centres)
        formula = self.separable
        terms = formula.terms(centres, rows) if self.dual else formula.terms(rows, centres)
        return namespace(terms).maximum(formula.share * terms.sum(axis=-1), 0.0)

    def distance(self, costs: Array) -> Array:
        """Costs as the distances that cluster metrics use: Euclidean, or else the cost itself."""
        return namespace(costs).sqrt(2 * costs) if self.euclidean else costs

    def feature(self, points: Array) -> Array:
        """u(x), where cost(x, c) is a term in x, plus a term in c, less <u(x), v(c)>."""
        if self.dual:
            return self.divergence.grad(points)
        return self.divergence.smooth(points) if self.zero_reads_as else points

    def slope(self, points: Array) -> Array:
        """v(c), the partner of `feature`."""
        if not self.dual:
            return self._between_points.grad(points)
        return self.divergence.smooth(points) if self.compares_ratios else points

    def lift(self, points: Array) -> Array:
        """What is averaged over a cluster's rows."""
        return self.divergence.grad(points) if self.averages_gradients else points

    def unlift(self, average: Array) -> Array:
        """The point whose lift is `average`."""
        if self.averages_gradients:
            return self.divergence.inv_grad(average)
        return self.divergence.domain.snapped(average)

    def middle(self, points: Array) -> Array:
        """A point among `points` to measure from, clear of outliers and of the domain's ends."""
        xp = namespace(points)
        ordered = xp.sort(points, axis=0)
        middle = ordered[len(points) // 2]
        if not self.divergence.logarithmic:
            return middle
        if not self.compares_ratios:  # The median of counts or bits is often an end of the domain.
            middle = xp.minimum(points, ordered[3 * len(points) // 4]).mean(axis=0)
        return xp.where(middle > 0, middle, points.mean(axis=0))


EUCLIDEAN = Geometry()
"""Rows as they are stored, under squared Euclidean."""

MANHATTAN = Geometry("l1")
