"""A divergence as a matrix product, in coordinates that suit low precision.

For any point o, cost(x, c) = cost(x, o) + cost(o, c) - <u(x) - u(o), v(c) - v(o)>. The first term
is the same for every centre, so the nearest one minimises the *score*

    intercept[j] - <x̃, slopes[j]>,    x̃ = (u(x) - shift) * row_scale.

With o among the rows and the columns scaled alike, the products are as small as they can be, and
so are their rounding errors. A frame decides how many rows a fast kernel can be sure of. It never
decides a label, so it may come from any sample.

Under L1 there is no product: `slopes` holds the scaled centres, and the score is Σ |x̃ - slopes[j]|.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpukm.arrays import Array, namespace, squared_lengths
from gpukm.divergences.geometry import Geometry

TYPICAL_ENTRY = 16.0
"""The size that a typical row's largest entry is scaled to: mid-range even for float16."""


def float64_noise(d: int) -> float:
    """A generous bound on the relative error of a float64 sum of d terms with logarithms."""
    return (d + 1024) * 2.0**-50


def float32_rounding(d: int) -> float:
    """A bound on a float32 score's error, relative to the sum of its terms' magnitudes.

    Each of the d additions rounds once, and a few roundings make the operands and the bound.
    """
    steps = (d + 8) * 2.0**-24
    return steps / max(1 - 2 * steps, 2.0**-24)


class LinearForm(NamedTuple):
    """Centres in a frame. `noise` covers the float64 rounding of the direct formula."""

    slopes: Array
    intercepts: Array
    noise: Array


@dataclass(frozen=True, eq=False)
class Frame:
    """Coordinates for scores. A score is `unit` times a difference of costs."""

    geometry: Geometry
    origin: Array
    centred: bool
    shift: Array
    row_scale: Array
    slope_scale: Array
    unit: Array

    @classmethod
    def around(cls, geometry: Geometry, sample: Array) -> "Frame":
        """A frame that suits rows like the points of `sample`."""
        xp = namespace(sample)
        origin = geometry.middle(sample)
        # Itakura-Saito compares ratios. Where rows differ by orders of magnitude, subtracting a
        # middle row would drown the quiet ones.
        centred = not geometry.compares_ratios or bool(
            geometry.cost(sample, origin).mean() < len(origin)
        )
        shift = geometry.feature(origin) if centred else xp.zeros_like(origin)
        stretch = _stretch(geometry, origin)
        sizes = xp.sort(abs((geometry.feature(sample) - shift) * stretch).max(axis=1))
        typical = sizes[len(sizes) // 2]
        typical = xp.where(typical > 0, typical, sizes[-1])
        zoom = TYPICAL_ENTRY / xp.where(typical > 1e-140, typical, 1.0)
        if geometry.quadratic:  # So that scaling rounds nothing.
            zoom = 2.0 ** xp.rint(xp.log2(zoom))
        unit = zoom if geometry.manhattan else zoom * zoom
        return cls(geometry, origin, centred, shift, zoom * stretch, zoom / stretch, unit)

    def on(self, xp: Any) -> "Frame":
        """A frame of host arrays, in those of `xp`."""
        if xp is np:
            return self
        unit = np.full_like(self.origin, self.unit)
        parts = xp.asarray(
            np.stack([self.origin, self.shift, self.row_scale, self.slope_scale, unit])
        )
        return Frame(
            self.geometry, parts[0], self.centred, parts[1], parts[2], parts[3], parts[4, 0]
        )

    def rows(self, points: Array) -> Array:
        """x̃ for each point."""
        return (self.geometry.feature(points) - self.shift) * self.row_scale

    def row_costs(self, points: Array) -> Array:
        """The part of the cost that scores leave out: cost = row cost + score / unit."""
        if self.centred:
            return self.geometry.cost(points, self.origin)
        return self._generator_gap(points) - points.shape[-1]

    def drowns(self, points: Array) -> Array:
        """Which rows cost so much that the direct formula rounds by more than scores allow for."""
        features, d = self.rows(points), points.shape[-1]
        sizes = squared_lengths(features) / self.unit
        allowed = float64_noise(d) * (sizes + self.geometry.divergence.magnitude(self.origin))
        return abs(self.row_costs(points)) * (d * 2.0**-53) > allowed

    def form(self, centres: Array) -> LinearForm:
        """The linear form of `centres`, given as points."""
        geometry, xp = self.geometry, namespace(centres)
        if geometry.quadratic or geometry.manhattan:
            slopes = centres - self.origin
            slopes *= self.slope_scale
            zeros = xp.zeros(len(centres))
            squares = zeros if geometry.manhattan else 0.5 * squared_lengths(slopes)
            return LinearForm(slopes, squares, zeros)
        slope, size, cut = self._at_origin
        if self.centred:
            slopes = geometry.slope(centres) - slope
            intercepts = geometry.cost(self.origin, centres)
        else:
            slopes, intercepts = geometry.slope(centres), -self._generator_gap(centres)
        sizes = geometry.divergence.magnitude(centres) + size + abs(intercepts)
        # Costs are cut off at zero, which the linear form knows nothing of.
        cut = cut + (geometry.divergence.shortfall(centres) if geometry.dual else 0.0)
        noise = (sizes * float64_noise(len(self.origin)) + 2 * cut) * self.unit
        return LinearForm(slopes * self.slope_scale, intercepts * self.unit, noise)

    @cached_property
    def _at_origin(self) -> tuple[Array, Array, Array]:
        formula, origin = self.geometry.divergence, self.origin
        return self.geometry.slope(origin), formula.magnitude(origin), formula.shortfall(origin)

    def _generator_gap(self, points: Array) -> Array:
        generator = self.geometry.divergence.generator
        gap = generator(points) - generator(self.origin)
        return -gap if self.geometry.dual else gap


def _stretch(geometry: Geometry, origin: Array) -> Array:
    """Column scales under which the cost near `origin` is about ½‖x̃‖²."""
    xp = namespace(origin)
    if geometry.quadratic or geometry.manhattan:
        return xp.ones_like(origin)
    nearby = origin * (1 - 2.0**-10)
    rise = geometry.slope(origin) - geometry.slope(nearby)
    stretch = xp.sqrt(abs(rise / (geometry.feature(origin) - geometry.feature(nearby))))
    usable = xp.isfinite(stretch) & (stretch > 0)
    largest = xp.where(usable, stretch, 0.0).max()
    return xp.where(usable, stretch, xp.where(largest > 0, largest, 1.0))
