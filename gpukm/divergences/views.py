"""Several views of each row, in columns of their own, each under its own divergence.

A weighted sum of Bregman divergences on separate columns is a Bregman divergence, whose generator
is the sum of theirs. So every kernel serves it through the linear form.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpukm.arrays import Array, namespace, ordered_sum
from gpukm.divergences.base import Divergence, as_float64
from gpukm.divergences.builtin import lengths, over
from gpukm.divergences.domain import Domain
from gpukm.divergences.geometry import EUCLIDEAN, TRANSFORM_DOMAINS, Geometry
from gpukm.records import record

Runs = tuple[tuple[int, int | None], ...]
"""Columns, as the starts and stops of their runs."""


class View(NamedTuple):
    geometry: Geometry
    runs: Runs
    weight: float

    @property
    def columns(self) -> slice | np.ndarray:
        return (
            slice(*self.runs[0]) if len(self.runs) == 1 else np.r_[*(slice(*r) for r in self.runs)]
        )

    @property
    def formula(self) -> Divergence:
        """The divergence between this view's points."""
        return EUCLIDEAN.divergence if self.geometry.spherical else self.geometry.divergence


def by_view(views: Sequence[View], values: Array, change: Callable[[View, Array], Array]) -> Array:
    """`values` in float64, with each view's columns changed."""
    result = as_float64(values).copy()
    for view in views:
        result[..., view.columns] = change(view, result[..., view.columns])
    return result


class Summed(Divergence):
    name = "views"

    def __init__(self, views: Sequence[View]) -> None:
        self.views = views
        self.logarithmic = any(view.formula.logarithmic for view in views)  # type: ignore[misc]

    def _sum(self, method: str, *points: Array) -> Array:
        total = 0.0
        for view in self.views:
            parts = (each[..., view.columns] for each in points)
            total = total + view.weight * getattr(view.formula, method)(*parts)
        return total

    def generator(self, x: Array) -> Array:
        return self._sum("generator", x)

    def grad(self, x: Array) -> Array:
        return by_view(self.views, x, lambda view, part: view.weight * view.formula.grad(part))

    def inv_grad(self, theta: Array) -> Array:
        return by_view(
            self.views, theta, lambda view, part: view.formula.inv_grad(part / view.weight)
        )

    def magnitude(self, x: Array) -> Array:
        return self._sum("magnitude", x)

    def shortfall(self, x: Array) -> Array:
        return self._sum("shortfall", x)

    def _direct(self, x: Array, y: Array) -> Array:
        return self._sum("_direct", x, y)


@record
class ViewsGeometry(Geometry):
    """`parameters` lists the views. `transform` is `views` if any of them changes its rows."""

    @classmethod
    def of(cls, views: Sequence[View], smoothing: float) -> "ViewsGeometry":
        listed = [(g.name, g.parameters, g.transform, runs, weight) for g, runs, weight in views]
        changes = any(view.geometry.transform or view.geometry.spherical for view in views)
        return cls("views", json.dumps(listed), "mean", "views" if changes else None, smoothing)

    def with_views(self, views: Sequence[View]) -> "ViewsGeometry":
        return replace(self, parameters=self.of(views, self.smoothing).parameters)

    @cached_property
    def views(self) -> list[View]:
        return [
            View(
                Geometry(name, given, "mean", transform, self.smoothing, self.floor),
                tuple(map(tuple, runs)),
                weight,
            )
            for name, given, transform, runs, weight in json.loads(self.parameters)
        ]

    @cached_property
    def divergence(self) -> Divergence:
        return Summed(self.views)

    @cached_property
    def can_outgrow_scores(self) -> bool:
        return any(view.geometry.can_outgrow_scores for view in self.views)

    @property
    def kinds(self) -> tuple[type[Divergence], ...]:
        return tuple(kind for view in self.views for kind in view.geometry.kinds)

    @property
    def features_by(self) -> Callable[[Array], Array] | None:
        return self.feature if any(view.geometry.zero_reads_as for view in self.views) else None

    def domains(self) -> list[tuple[Domain, str]]:
        return [
            (replace(g.divergence.domain, columns=runs), f"the divergence {g.name!r} of view {i}")
            for i, (g, runs, _) in enumerate(self.views)
        ]

    def requirements(self) -> list[tuple[Geometry, Domain, str]]:
        before = [
            (
                replace(TRANSFORM_DOMAINS[g.transform], columns=runs),
                f"input_transform={g.transform!r}",
            )
            for g, runs, _ in self.views
        ]
        seen = self if self.staged else EUCLIDEAN
        return [(EUCLIDEAN, *each) for each in before] + [(seen, *each) for each in self.domains()]

    def transformed(self, values: Array) -> Array:
        return by_view(self.views, values, _prepared) if self.staged else as_float64(values)

    def points(self, centres: Array) -> Array:
        return by_view(self.views, centres, lambda view, part: view.geometry.points(part))

    def feature(self, points: Array) -> Array:
        if not self.features_by:
            return points
        return by_view(self.views, points, lambda view, part: view.geometry.feature(part))

    def unlift(self, average: Array) -> Array:
        return by_view(self.views, average, lambda view, part: view.geometry.unlift(part))

    def middle(self, points: Array) -> Array:
        middle = points[0].copy()
        for view in self.views:
            middle[view.columns] = view.geometry.middle(points[:, view.columns])
        return middle

    def on_boundary(self, points: Array) -> Array:
        mask = namespace(points).zeros(points.shape, dtype="bool")
        for view in self.views:
            if view.formula.logarithmic:
                mask[:, view.columns] = view.geometry.on_boundary(points[:, view.columns])
        return mask


def _prepared(view: View, values: Array) -> Array:
    values = view.geometry.transformed(values)
    if view.geometry.spherical:
        return over(values, lengths(values))
    return over(values, ordered_sum(values)) if view.geometry.scales_rows else values
