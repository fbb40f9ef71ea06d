"""MultiViewKMeans: its parameters, and the views that they describe."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpukm.algorithms.assignment import Centres
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.scoring import cluster_costs
from gpukm.data import Dataset
from gpukm.divergences import Divergence
from gpukm.divergences.base import describe
from gpukm.divergences.geometry import TRANSFORM_DOMAINS, Geometry
from gpukm.divergences.views import Runs, View, ViewsGeometry
from gpukm.models.kmeans import KMeansModel, refuse_l1
from gpukm.models.kmeans_parameters import (
    Counted,
    Iterated,
    Placed,
    Refilled,
    Seeded,
    Smoothed,
    rebuilt,
    spelled_out,
)
from gpukm.models.parameters import (
    POSITIVE,
    Check,
    Expected,
    group,
    one_of,
    parameter,
    whole_number,
)


def _one_or_each(check: Check) -> Check:
    def either(value: Any) -> Any:
        try:
            return (
                [*map(check, value)]
                if isinstance(value, list | tuple | np.ndarray)
                else check(value)
            )
        except Expected as wanted:
            raise Expected(f"{wanted}; or a list with one for each view") from None

    return either


def _weights(value: Any) -> list[float] | str:
    if isinstance(value, str) and value == "auto":
        return value
    try:
        return [*map(POSITIVE, value)]
    except (Expected, TypeError):
        raise Expected("'auto', or a number above 0 for each view") from None


def _views(value: Any) -> list[list[int | str]] | None:
    if value is None:
        return None
    try:
        views = [
            range(v.start or 0, v.stop, v.step or 1) if isinstance(v, slice) else v for v in value
        ]
        if views and not any(isinstance(view, str) or not len(view) for view in views):
            return [
                [c if isinstance(c, str) else whole_number(0)(c) for c in view] for view in views
            ]
    except (Expected, TypeError):
        pass
    raise Expected(
        "a list that gives each view's columns, as numbers, names or a slice with a stop"
    )


@group
class MultiViewParameters(Placed, Refilled, Iterated, Seeded, Smoothed, Counted):
    divergences: str | Divergence | Sequence[str | Divergence] = parameter(
        "squared_euclidean",
        _one_or_each(lambda value: spelled_out(rebuilt(value))),
        "The divergence of each view, or one for all. l1 is not possible.",
    )
    input_transform: str | Sequence[str | None] | None = parameter(
        None,
        _one_or_each(one_of(*TRANSFORM_DOMAINS)),
        "log1p, epsilon_shift or normalize: for each view, or one for all.",
    )
    view_weights: str | Sequence[float] = parameter(
        "auto",
        _weights,
        "What each view's divergence is multiplied by. auto is 1 over its rows' mean divergence "
        "from their centre, so that no view wins by its units.",
    )
    views: Any = parameter(
        None, _views, "Each view's columns, by number or name, where the rows come as one matrix."
    )


@dataclass(eq=False)
class MultiViewModel(KMeansModel):
    estimator, parameters, geometry_kind = "MultiViewKMeans", MultiViewParameters, ViewsGeometry

    geometry: ViewsGeometry

    @classmethod
    def resolve(cls, settings: SimpleNamespace, names: list[str] | None) -> None:
        if settings.views is None:
            return
        numbers = {name: number for number, name in enumerate(names or ())}
        named = [c for view in settings.views for c in view if isinstance(c, str)]
        if unknown := [name for name in named if name not in numbers]:
            raise ValueError(f"views names the columns {unknown[:10]}, which X does not have.")
        settings.views = [[numbers.get(c, c) for c in view] for view in settings.views]

    @classmethod
    def geometry_for(cls, settings: SimpleNamespace) -> ViewsGeometry:
        runs = [((0, None),)] if settings.views is None else [*map(_runs, settings.views)]
        weights = 1.0 if settings.view_weights == "auto" else settings.view_weights
        given = {
            "divergences": settings.divergences,
            "input_transform": settings.input_transform,
            "view_weights": weights,
        }
        for name, value in given.items():
            given[name] = value if isinstance(value, list) else [value] * len(runs)
            if len(given[name]) != len(runs):
                raise ValueError(
                    f"{name} has {len(value)} entries, but the number of views is {len(runs)}. "
                    "Pass a list of matrices, or name each view's columns in views."
                )
        views = []
        for columns, divergence, transform, weight in zip(runs, *given.values(), strict=True):
            geometry = Geometry(*describe(rebuilt(divergence)), "mean", transform)
            views.append(
                View(refuse_l1(geometry, cls.estimator, "its centres are means"), columns, weight)
            )
        return ViewsGeometry.of(views, settings.smoothing)

    @classmethod
    def _problem(cls, dataset: Dataset, settings: SimpleNamespace) -> Problem:
        if settings.views is not None:
            _require_each_column_once(np.concatenate(settings.views), dataset.width)
        problem = super()._problem(dataset, settings)
        if settings.view_weights != "auto":
            return problem
        geometry, views = problem.geometry, []
        assert isinstance(geometry, ViewsGeometry)
        for view in geometry.views:
            alone = Centres(
                geometry.with_views([view]), problem.overall.means, dataset.fresh_number()
            )
            spread = cluster_costs(dataset, alone, problem.weights).total / float(
                problem.overall.weights[0]
            )
            views.append(view._replace(weight=1 / _unless_rounding(spread, view, problem)))
        return replace(problem, geometry=geometry.with_views(views))


def _unless_rounding(spread: float, view: View, problem: Problem) -> float:
    """A constant view has no spread to divide by, though rounding may seem to give it some."""
    size = float(view.formula.magnitude(problem.overall.means[0, view.columns]))
    return (
        spread
        if spread > size * (2.0**-90 if view.geometry.quadratic else 2.0**-48)
        else max(size, 1.0)
    )


def _runs(columns: list[int]) -> Runs:
    pieces = np.split(np.array(columns), 1 + np.flatnonzero(np.diff(columns) != 1))
    return tuple((int(piece[0]), int(piece[-1]) + 1) for piece in pieces)


def _require_each_column_once(columns: np.ndarray, width: int) -> None:
    if columns.max() >= width:
        raise ValueError(f"views names column {columns.max()}, but X has {width} columns.")
    if len(wrong := np.flatnonzero(np.bincount(columns, minlength=width) != 1)):
        raise ValueError(
            f"Each column of X must be in exactly one of the views, but {wrong[:10].tolist()} are "
            "not. Drop those columns, or change views."
        )
