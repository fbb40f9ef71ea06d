"""A fitted k-means model: how it is made from a Dataset, how it predicts, and what it saves."""

import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields, replace
from types import SimpleNamespace
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from gpukm.algorithms.assignment import (
    Centres,
    write_costs,
    write_distances,
    write_labels,
    write_nearest,
)
from gpukm.algorithms.history import Course
from gpukm.algorithms.kmeans import Clustering, kmeans, label_rows
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.scoring import ClusterCosts, cluster_costs
from gpukm.algorithms.seeding import Seeding
from gpukm.algorithms.silhouette import silhouette
from gpukm.algorithms.survey import check_rows, check_weights
from gpukm.arrays import Array, on_device, to_host
from gpukm.backends.counter_rng import derive
from gpukm.data import Csr, Dataset
from gpukm.divergences.geometry import Geometry
from gpukm.models.consistency import require_shapes, require_types
from gpukm.models.kmeans_parameters import KMeansParameters
from gpukm.models.metrics import ClusterStatistics, Metrics
from gpukm.models.parameters import draw_seed
from gpukm.models.starting import is_fixed_start, progress_of, require_enough, rules_of, start_of
from gpukm.models.summary import Summary
from gpukm.persistence import SavedModel

_TYPICAL_PASSES = 30
_CSR_PARTS = "indptr", "indices", "values"

Fitted = tuple[Clustering, dict[str, Any]]
"""What an algorithm found, and the further fields of its model."""


@dataclass(eq=False)
class KMeansModel:
    """Centres in a geometry. It holds no reference to the rows that it was fitted on.

    A variant replaces `_cluster`, and `_rule` if it predicts by other than the nearest centre. Its
    further fields are saved with it, and must be host arrays, sparse matrices or JSON values.
    """

    estimator: ClassVar[str] = "GeneralizedKMeans"
    parameters: ClassVar[type] = KMeansParameters
    geometry_kind: ClassVar[type[Geometry]] = Geometry
    axes: ClassVar[dict[str, str]] = {}
    """Those of its further arrays, as `require_shapes` takes them."""
    effort: ClassVar[int] = 1
    """About how many plain fits one of these costs."""

    geometry: Geometry
    centres: Array
    weights: np.ndarray
    summary: Summary

    @classmethod
    def resolve(cls, settings: SimpleNamespace, names: list[str] | None) -> None:
        """Check the parameters against each other, and put numbers for any names of columns."""

    @classmethod
    def geometry_for(cls, settings: SimpleNamespace) -> Geometry:
        name, arguments = settings.divergence
        return Geometry(
            name, arguments, settings.centroid, settings.input_transform, settings.smoothing
        )

    @classmethod
    def clusters_for(cls, settings: SimpleNamespace) -> int:
        """The most centres that a fit will work on at once."""
        return int(settings.n_clusters)

    @classmethod
    def passes_for(cls, settings: SimpleNamespace, rows: int) -> int:
        """About how many passes a fit will make, by which its device is chosen."""
        return int(min(settings.max_iter, _TYPICAL_PASSES) * settings.n_init * cls.effort)

    @property
    def passes_to_predict(self) -> int:
        """About how many plain assignments a prediction costs."""
        return 1

    def inertia(self, cost: float) -> float:
        """A cost in the units that scikit-learn reports."""
        return 2 * cost if self.geometry.euclidean else cost

    @classmethod
    def fit(cls, dataset: Dataset, settings: SimpleNamespace, **given: Any) -> Self:
        """Cluster `dataset` under checked parameters, and write its column `labels`."""
        began = time.perf_counter()
        name = "n_clusters" if hasattr(settings, "n_clusters") else "min_k"
        require_enough(dataset.size, getattr(settings, name), name)
        problem, seed = cls._problem(dataset, settings), draw_seed(settings.random_state)
        return cls._fit(problem, settings, seed, began, **given)

    @classmethod
    def _fit(
        cls, problem: Problem, settings: SimpleNamespace, seed: int, began: float, **given: Any
    ) -> Self:
        return cls._of(problem, cls._cluster(problem, settings, seed, **given), seed, began)

    @classmethod
    def _problem(cls, dataset: Dataset, settings: SimpleNamespace) -> Problem:
        problem = Problem.from_input(dataset, cls.geometry_for(settings))
        algorithm = getattr(settings, "algorithm", "auto")
        problem.algorithm = "accelerated" if algorithm == "elkan" else algorithm
        return problem

    @classmethod
    def _cluster(cls, problem: Problem, settings: SimpleNamespace, seed: int) -> Fitted:
        start = start_of(problem, settings, seed)
        return kmeans(problem, start, rules_of(settings), progress_of(settings)), {}

    @classmethod
    def _of(cls, problem: Problem, fitted: Fitted, seed: int, began: float) -> Self:
        found, further = fitted
        summary = summarise(problem.dataset, found, statistics(problem, found), seed, began)
        further = {"weights": found.costs.weights} | further
        return cls(problem.geometry, found.centres.values, summary=summary, **further)

    def warnings(self, settings: SimpleNamespace) -> Iterator[tuple[bool, str]]:
        """What the user of a fit should hear: whether it is about convergence, and the words."""
        if settings.n_init > 1 and is_fixed_start(settings):
            yield False, f"With init given, all {settings.n_init} runs would be alike; one ran."
        if (found := np.count_nonzero(self.weights)) < (k := self._clusters_wanted(settings)):
            start = f"Only {found} distinct clusters were found, though n_clusters={k}."
            drop = ", or use empty_cluster='drop'" if hasattr(settings, "empty_cluster") else ""
            yield True, f"{start} {self._why_so_few()}{drop}."

    def _clusters_wanted(self, settings: SimpleNamespace) -> int:
        return len(self.weights)

    def _why_so_few(self) -> str:
        if not self.summary.converged:
            return "The last assignment left the others empty. Raise max_iter"
        if self.geometry.averages_gradients and not self.geometry.dual:
            return "Under centroid='gradient' a centre can lose all its rows. Try 'mean'"
        return "X may have no more distinct rows than that. Lower n_clusters"

    def annotate(self, dataset: Dataset, columns: tuple[str, ...]) -> None:
        """Write `columns`: each row's `labels`, its `costs` there, or what a variant adds."""
        self.write(dataset, self._rule(self._ready(dataset)), columns)

    def write(self, dataset: Dataset, centres: Centres, columns: tuple[str, ...]) -> None:
        """The same for rows that have been checked, under any rule."""
        for column in columns:
            self._write(dataset, centres, column)

    def _write(self, dataset: Dataset, centres: Centres, column: str) -> None:
        dataset.run({"labels": write_labels, "costs": write_costs}[column], centres)

    def nearest(self, dataset: Dataset, m: int) -> None:
        """Write the columns `labels` and `costs`, for each row's `m` nearest centres."""
        dataset.run(write_nearest, self._ready(dataset), m)

    def distances(self, dataset: Dataset) -> None:
        """Write the column `costs`: each row's distance from every centre."""
        dataset.run(write_distances, self._ready(dataset), dataset.dtype.name)

    def cost(self, dataset: Dataset) -> float:
        """The weighted sum of each row's divergence from its centre."""
        centres = self._rule(self._ready(dataset))
        return cluster_costs(dataset, centres, check_weights(dataset)).total

    def silhouette(self, dataset: Dataset, count: int, seed: int) -> float:
        centres = self._rule(self._ready(dataset))
        return silhouette(dataset, centres, count, derive(seed, "silhouette"))

    def _ready(self, dataset: Dataset) -> Centres:
        """The centres, beside a Dataset whose rows have been checked."""
        check_rows(dataset, self.geometry, by_column=False)
        return Centres(self.geometry, self._centres_on(dataset), dataset.fresh_number())

    def _centres_on(self, dataset: Dataset) -> Array:
        centres = self.centres
        if on_device(centres) and f"cuda:{centres.device.id}" != dataset.backend.device:
            centres = to_host(centres)
        return dataset.xp.asarray(centres)

    def _rule(self, nearest: Centres) -> Centres:
        """The centres, under the rule by which this model predicts."""
        return nearest

    def to_saved(self, parameters: dict[str, Any]) -> SavedModel:
        state: dict[str, Any] = {"geometry": asdict(self.geometry)}
        state["summary"] = self.summary.to_json()
        arrays: dict[str, np.ndarray] = {}
        for name in self._further_fields():
            value = getattr(self, name)
            if isinstance(value, Csr):
                state[f"{name}_width"] = value.width
                arrays |= {f"{name}_{part}": getattr(value, part) for part in _CSR_PARTS}
            else:
                (arrays if isinstance(value, np.ndarray) else state)[name] = value
        centres = to_host(self.centres)
        return SavedModel(self.estimator, parameters, state, centres, self.weights, arrays)

    @classmethod
    def from_saved(cls, saved: SavedModel) -> Self:
        geometry = cls.geometry_kind(**saved.state["geometry"])
        # An unregistered divergence is refused now, not at the first prediction.
        _ = geometry.kinds
        summary, stored = Summary.from_json(saved.state["summary"]), saved.state | saved.arrays
        further = {name: _field(stored, name) for name in cls._further_fields()}
        model = cls(geometry, saved.centers, saved.weights, summary, **further)
        model._require_consistency()
        return model

    def _require_consistency(self) -> None:
        for part in self, self.geometry, self.summary:
            require_types(part)
        require_shapes(self, self.axes)

    @classmethod
    def _further_fields(cls) -> list[str]:
        return [spec.name for spec in fields(cls)[len(fields(KMeansModel)) :]]


def _field(stored: dict[str, Any], name: str) -> Any:
    if name in stored:
        return stored[name]
    matrix = Csr(*(stored[f"{name}_{part}"] for part in (*_CSR_PARTS, "width")))
    matrix.is_canonical()  # Kernels trust its indices.
    return matrix


def refuse_l1(geometry: Geometry, estimator: str, reason: str) -> Geometry:
    if geometry.manhattan:
        raise ValueError(
            f"{estimator} cannot use the l1 divergence, since {reason}. Choose another divergence, "
            "or use GeneralizedKMeans or RobustKMeans."
        )
    return geometry


class Run(Protocol):
    """What a summary is made from."""

    seeding: Seeding
    stop_reason: str
    course: Course
    centres: Centres
    costs: ClusterCosts


def summarise(dataset: Dataset, found: Run, metrics: Metrics, seed: int, began: float) -> Summary:
    """It also writes the column `labels`."""
    sizes = label_rows(dataset, found.centres)
    return Summary(
        iterations=len(found.course.costs),
        stop_reason=found.stop_reason,
        distortion_history=found.course.costs,
        movement_history=found.course.movements,
        elapsed_millis=1000 * (time.perf_counter() - began),
        device=dataset.device,
        backend=dataset.backend.name,
        init=found.seeding.method,
        init_steps=found.seeding.rounds,
        seed=seed,
        wcss=found.costs.total,
        cluster_sizes=sizes,
        metrics=metrics,
        refined=found.seeding.refined,
        streamed=dataset.streamed,
    )


def statistics(problem: Problem, found: Clustering) -> ClusterStatistics:
    geometry, costs = problem.geometry, found.costs
    overall = problem.overall if geometry.manhattan else problem.merged(found.update)
    assert costs.radii is not None
    return ClusterStatistics(
        replace(geometry, transform=None),
        costs.weights.copy(),
        centres.get() if on_device(centres := found.centres.values) else centres.copy(),
        to_host(found.update.means) if geometry.euclidean else None,
        to_host(problem.centre_of(overall))[0],
        costs.costs,
        costs.radii,
    )
