"""TimeSeriesKMeans: its parameters, its barycentres, and its inertia."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn, Self

import numpy as np

from gpukm.algorithms.assignment import Centres
from gpukm.algorithms.kmeans import Start
from gpukm.algorithms.lloyd import LloydRules
from gpukm.algorithms.scoring import cluster_costs
from gpukm.algorithms.series.barycentres import Barycentres
from gpukm.algorithms.series.centres import SquaredDistances, Warped
from gpukm.algorithms.series.fit import automatic_sigma, series_kmeans
from gpukm.algorithms.series.problem import SeriesProblem
from gpukm.algorithms.series.silhouette import between_series
from gpukm.algorithms.silhouette import silhouette
from gpukm.algorithms.survey import check_rows, check_weights
from gpukm.arrays import Array, to_host
from gpukm.backends.counter_rng import derive
from gpukm.backends.fixed_point import Extent
from gpukm.backends.series import Series
from gpukm.data import Dataset
from gpukm.data.series import read_series
from gpukm.divergences.elastic import KERNELS, Elastic
from gpukm.models.kmeans import KMeansModel, summarise
from gpukm.models.kmeans_parameters import Counted, Placed, Refilled, Restarted
from gpukm.models.metrics import NO_METRICS
from gpukm.models.parameters import (
    NOT_NEGATIVE,
    POSITIVE,
    Expected,
    draw_seed,
    group,
    one_of,
    or_else,
    parameter,
    refuse_unused,
    switch,
    whole_number,
)
from gpukm.models.starting import is_fixed_start, progress_of, require_enough
from gpukm.models.summary import Summary
from gpukm.persistence import SavedModel

_METHODS = "auto", "k-means++", "random"
PASSES_A_STEP = 64
"""A pass that aligns series costs about this many plain ones for each of their steps."""

_LARGEST_EXPONENT = 1e290
_BLURRED = " Or gamma={:g} blurs series of this scale: lower it, or scale them up."


def given_series(value: Any) -> np.ndarray:
    """Centres as an array of shape (series, steps, channels)."""
    if not isinstance(value, str):
        with suppress(TypeError, ValueError):
            centres = read_series(value, name="init")
            values = to_host(centres.matrix).astype("float64")
            return values.reshape(len(values), -1, centres.channels)
    raise Expected("a series for each centre")


def _seeding(value: Any) -> Any:
    with suppress(Expected):
        return value if isinstance(value, str) and value in _METHODS else given_series(value)
    raise Expected(", ".join(map(repr, _METHODS)) + ", or a series for each centre")


def _scale(value: Any) -> float:
    with suppress(Expected):
        if 1e-100 <= (number := POSITIVE(value)) <= 1e100:
            return float(number)
    raise Expected("a number from 1e-100 to 1e100")


@group
class Aligned:
    kernel_type: str = parameter(
        "dtw",
        one_of(*KERNELS),
        "dtw takes the best alignment, softdtw a soft minimum over all, and gak the global "
        "alignment kernel.",
    )
    window: int | None = parameter(
        None,
        or_else(whole_number(0), None),
        "The radius of the Sakoe-Chiba band, beyond any difference in length. By default, no band.",
    )
    gamma: float | None = parameter(
        None, or_else(_scale, None), "How soft the minimum of softdtw is. By default, 1."
    )
    sigma: float | None = parameter(
        None,
        or_else(_scale, None),
        "The bandwidth of gak. By default, the median distance between steps times the root of the "
        "median length.",
    )


@group
class SeriesParameters(Placed, Refilled, Restarted, Aligned, Counted):
    init: Any = parameter(
        "auto",
        _seeding,
        "k-means++ (which auto chooses), random, or the centres. The barycentres are as long as "
        "the longest of these, or else of the series.",
    )
    refine: str | bool = parameter(
        "auto",
        or_else(switch, "auto"),
        "Once a run has nearly settled, try respaced and smoothed barycentres, and keep those that "
        "end lower. auto does if the seeding is auto too.",
    )
    max_iter: int = parameter(100, whole_number(1), "The most iterations in a run.")
    max_iter_barycenter: int = parameter(
        8, whole_number(1), "The most steps towards the barycentres in an iteration."
    )
    tol: float = parameter(
        1e-5, NOT_NEGATIVE, "A run ends when an iteration lowers the cost by less than this share."
    )


class SeriesSummary(Summary):
    """It refuses the metrics that split a total cost into parts within and between clusters."""

    def _undefined(self) -> NoReturn:
        raise AttributeError(
            "Aligned series have no mean, so bcss and the Calinski-Harabasz and Davies-Bouldin "
            "indices are not defined for them. Use the silhouette."
        )

    bcss = calinski_harabasz_index = davies_bouldin_index = property(_undefined)


@dataclass(eq=False)
class SeriesModel(KMeansModel):
    """A centre is a row of equal steps, as `Elastic` lays them out, with no padding."""

    estimator, parameters, effort = "TimeSeriesKMeans", SeriesParameters, 200
    geometry_kind = Elastic

    geometry: Elastic
    mean_square: float
    """The weighted mean of the training series' squared distances from their centres."""

    @classmethod
    def resolve(cls, settings: SimpleNamespace, names: list[str] | None) -> None:
        for name, owner in ("gamma", "softdtw"), ("sigma", "gak"):
            if settings.kernel_type != owner:
                refuse_unused(cls.parameters, settings, "kernel_type", name)

    @classmethod
    def geometry_for(cls, settings: SimpleNamespace, channels: int = 1) -> Elastic:
        scales: dict[str, Any] = {"gamma": settings.gamma or 1.0, "sigma": settings.sigma or 1.0}
        return Elastic(settings.kernel_type, channels=channels, window=settings.window, **scales)

    @property
    def passes_to_predict(self) -> int:
        return PASSES_A_STEP * self.steps

    @property
    def steps(self) -> int:
        return int(self.centres.shape[1] // self.geometry.channels)

    @classmethod
    def fit(cls, dataset: Dataset, settings: SimpleNamespace, **given: Any) -> Self:
        """`channels` must be given."""
        began, seed = time.perf_counter(), draw_seed(settings.random_state)
        problem = _prepared(dataset, cls.geometry_for(settings, **given), settings, seed)
        start = _start(problem, settings, seed)
        rules = LloydRules(settings.max_iter, settings.tol, "cost", settings.empty_cluster)
        refine = settings.refine is True or (
            settings.refine == "auto" and isinstance(settings.init, str) and settings.init == "auto"
        )
        rule = partial(Barycentres, problem, settings.max_iter_barycenter, settings.tol, refine)
        found = series_kmeans(problem, start, rules, progress_of(settings), rule)
        mean_square = _mean_square(dataset, found.centres, problem.weights)
        usual = summarise(dataset, found, NO_METRICS, seed, began)
        summary = SeriesSummary(**vars(replace(usual, refined=refine)))
        centres, weights = found.centres.values, found.costs.weights
        return cls(problem.geometry, centres, weights, summary, mean_square)

    def warnings(self, settings: SimpleNamespace) -> Iterator[tuple[bool, str]]:
        for of_convergence, message in super().warnings(settings):
            blurs = "distinct rows" in message and settings.kernel_type == "softdtw"
            remedy = _BLURRED.format(self.geometry.gamma) if blurs else ""
            yield of_convergence, message.replace("distinct rows", "distinct shapes") + remedy

    def mean_square_of(self, dataset: Dataset) -> float:
        return _mean_square(dataset, self._ready(dataset), check_weights(dataset))

    def silhouette(self, dataset: Dataset, count: int, seed: int) -> float:
        key = derive(seed, "silhouette")
        return silhouette(dataset, self._ready(dataset), count, key, between_series)

    def _ready(self, dataset: Dataset) -> Warped:
        check_range(self.geometry, check_rows(dataset, self.geometry))
        return Warped(self.geometry, self._centres_on(dataset), dataset.fresh_number())

    @classmethod
    def from_saved(cls, saved: SavedModel) -> Self:
        model = super().from_saved(saved)
        model.summary = SeriesSummary(**vars(model.summary))
        return model


def check_range(geometry: Elastic, extent: Extent) -> None:
    """Refuse values whose squares overflow once they are divided by gamma or sigma."""
    largest = float(max(-extent.low.min(), extent.high.max()))
    if largest**2 > _LARGEST_EXPONENT / geometry.rate:
        name = "sigma" if geometry.normalised else "gamma"
        raise ValueError(
            f"{name}={getattr(geometry, name):g} is too small for values as large as {largest:g}. "
            "Raise it, or rescale the data."
        )


def checked_series(values: np.ndarray, geometry: Elastic, name: str) -> np.ndarray:
    """A few series of shape (series, steps, channels) as rows, if they suit X's geometry."""
    if values.shape[2] != geometry.channels:
        raise ValueError(
            f"{name} has {values.shape[2]} channels, but X has {geometry.channels}. A series has "
            "shape (steps, channels)."
        )
    rows, [(domain, owner)] = values.reshape(len(values), -1), geometry.domains()
    points = geometry.transformed(rows)
    domain.check(points, name, owner)
    check_range(geometry, Extent(points, points, points))
    return rows


def _prepared(
    dataset: Dataset, geometry: Elastic, settings: SimpleNamespace, seed: int
) -> SeriesProblem:
    """The series, once they are checked and sigma is chosen."""
    require_enough(dataset.size, settings.n_clusters, things="series")
    problem = SeriesProblem.from_input(dataset, geometry)
    assert isinstance(problem, SeriesProblem)
    if geometry.normalised and settings.sigma is None:
        problem.geometry = replace(geometry, sigma=automatic_sigma(problem, derive(seed, "sigma")))
    check_range(problem.geometry, problem.extent)
    return problem


def _start(problem: SeriesProblem, settings: SimpleNamespace, seed: int) -> Start:
    k, restarts = settings.n_clusters, 1 if is_fixed_start(settings) else settings.n_init
    if isinstance(init := settings.init, str):
        return Start(k, "k-means++" if init == "auto" else init, 1, restarts, seed)
    return Start(k, "given", 1, restarts, seed, _given(problem, init, k))


def _given(problem: SeriesProblem, init: np.ndarray, k: int) -> Array:
    if len(init) != k:
        raise ValueError(f"init has {len(init)} series, but n_clusters={k}. Change one of them.")
    series = Series.of(checked_series(init, problem.geometry, "init"), problem.geometry)
    centres = series.stretched(int(series.lengths.max())).astype(problem.dtype)
    if not np.isfinite(centres).all():
        raise ValueError("init has values too large for float32, in which X is. Rescale init.")
    return problem.dataset.xp.asarray(centres)


def _mean_square(dataset: Dataset, centres: Centres, weights: Extent) -> float:
    squared = SquaredDistances(centres.geometry, centres.values, dataset.fresh_number(), centres)
    costs = cluster_costs(dataset, squared, weights)
    return float(costs.total / costs.weights.sum())
