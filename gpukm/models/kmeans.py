"""A fitted k-means model: how it is made from a Dataset, how it predicts, and what it saves."""

import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from gpukm.algorithms.assignment import Centres, write_labels, write_nearest, write_pairwise
from gpukm.algorithms.hartigan import suits_hartigan
from gpukm.algorithms.kmeans import PARTITION, Clustering, Start, kmeans, label_rows
from gpukm.algorithms.lloyd import LloydRules
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.progress import Progress
from gpukm.algorithms.scoring import cluster_costs
from gpukm.algorithms.silhouette import silhouette
from gpukm.algorithms.survey import check_rows, check_weights
from gpukm.arrays import Array, on_device, to_host
from gpukm.backends.counter_rng import derive
from gpukm.data import Dataset
from gpukm.divergences.geometry import Geometry
from gpukm.models.kmeans_parameters import KMeansParameters, is_fixed_start
from gpukm.models.metrics import ClusterStatistics
from gpukm.models.parameters import draw_seed
from gpukm.models.summary import Summary
from gpukm.persistence import SavedModel

_SHORTEST_CENTRE = 1e-30
_TYPICAL_PASSES = 30


@dataclass(eq=False)
class KMeansModel:
    """Centres in a geometry. It holds no reference to the rows that it was fitted on."""

    estimator: ClassVar[str] = "GeneralizedKMeans"
    parameters: ClassVar[type] = KMeansParameters

    geometry: Geometry
    centres: Array
    weights: np.ndarray
    summary: Summary

    @staticmethod
    def geometry_for(settings: SimpleNamespace) -> Geometry:
        name, arguments = settings.divergence
        return Geometry(
            name, arguments, settings.centroid, settings.input_transform, settings.smoothing
        )

    @staticmethod
    def clusters_for(settings: SimpleNamespace) -> int:
        """The most centres that a fit will work on at once."""
        return int(settings.n_clusters)

    @staticmethod
    def passes_for(settings: SimpleNamespace) -> int:
        """About how many passes a fit will make, by which its device is chosen."""
        return int(min(settings.max_iter, _TYPICAL_PASSES) * settings.n_init)

    @classmethod
    def fit(cls, dataset: Dataset, settings: SimpleNamespace) -> "KMeansModel":
        """Cluster `dataset` under checked `KMeansParameters`, and write its column `labels`."""
        began = time.perf_counter()
        if dataset.size < settings.n_clusters:
            raise ValueError(
                f"X has {dataset.size} rows, fewer than the {settings.n_clusters} clusters asked "
                f"for. Lower n_clusters (n_samples={dataset.size})."
            )
        problem = Problem.from_input(dataset, cls.geometry_for(settings))
        start = _start(problem, settings)
        rules = LloydRules(
            settings.max_iter, settings.tol, settings.convergence, settings.empty_cluster
        )
        found = kmeans(problem, start, rules, Progress(settings.verbose, start.restarts))
        centres, cost = found.centres.values, found.costs.total
        summary = Summary(
            iterations=len(found.course.costs),
            stop_reason=found.stop_reason,
            distortion_history=found.course.costs,
            movement_history=found.course.movements,
            elapsed_millis=0.0,
            device=dataset.device,
            backend=dataset.backend.name,
            init=found.seeding.method,
            init_steps=found.seeding.rounds,
            seed=start.seed,
            wcss=cost,
            cluster_sizes=label_rows(dataset, found.centres),
            metrics=_statistics(problem, found),
            refined=start.method == PARTITION,
            streamed=dataset.streamed,
        )
        summary.elapsed_millis = 1000 * (time.perf_counter() - began)
        return cls(problem.geometry, centres, found.costs.weights, summary)

    def warnings(self, settings: SimpleNamespace) -> Iterator[tuple[bool, str]]:
        """What the user of a fit should hear: whether it is about convergence, and the words."""
        if settings.n_init > 1 and is_fixed_start(settings):
            yield False, f"With init given, all {settings.n_init} runs would be alike; one ran."
        found, k = np.count_nonzero(self.weights), len(self.weights)
        if found < k:
            if not self.summary.converged:
                cause = "The last assignment left the others empty. Raise max_iter"
            elif settings.centroid == "gradient" and self.geometry.averages_gradients:
                cause = "Under centroid='gradient' a centre can lose all its rows. Try 'mean'"
            else:
                cause = "X may have no more distinct rows than that. Lower n_clusters"
            start = f"Only {found} distinct clusters were found, though n_clusters={k}."
            yield True, f"{start} {cause}, or use empty_cluster='drop'."

    def annotate(self, dataset: Dataset, columns: tuple[str, ...]) -> None:
        """Write at least `columns`, out of each row's `labels` and `costs`."""
        if "costs" in columns:
            self.nearest(dataset, 1)
        else:
            self.predict(dataset)

    def predict(self, dataset: Dataset) -> None:
        """Write the column `labels`."""
        dataset.run(write_labels, self._ready(dataset))

    def nearest(self, dataset: Dataset, m: int) -> None:
        """Write the columns `labels` and `costs`, for each row's `m` nearest centres."""
        dataset.run(write_nearest, self._ready(dataset), m)

    def distances(self, dataset: Dataset) -> None:
        """Write the column `costs`: each row's distance from every centre."""
        dataset.run(write_pairwise, self._ready(dataset), dataset.dtype.name, True)

    def cost(self, dataset: Dataset) -> float:
        """The weighted sum of each row's divergence from its centre."""
        return cluster_costs(dataset, self._ready(dataset), check_weights(dataset)).total

    def silhouette(self, dataset: Dataset, count: int, seed: int) -> float:
        return silhouette(dataset, self._ready(dataset), count, derive(seed, "silhouette"))

    def _ready(self, dataset: Dataset) -> Centres:
        """The centres, beside a Dataset whose rows have been checked."""
        check_rows(dataset, self.geometry)
        centres = self.centres
        if on_device(centres) and f"cuda:{centres.device.id}" != dataset.backend.device:
            centres = to_host(centres)
        return Centres(self.geometry, dataset.xp.asarray(centres), dataset.fresh_number())

    def to_saved(self, parameters: dict[str, Any]) -> SavedModel:
        state = {"geometry": asdict(self.geometry), "summary": self.summary.to_json()}
        return SavedModel(
            self.estimator, parameters, state, to_host(self.centres), self.weights, {}
        )

    @classmethod
    def from_saved(cls, saved: SavedModel) -> "KMeansModel":
        geometry = Geometry(**saved.state["geometry"])
        _ = geometry.divergence  # An unregistered one is refused now, not at the first prediction.
        return cls(
            geometry, saved.centers, saved.weights, Summary.from_json(saved.state["summary"])
        )


def _start(problem: Problem, settings: SimpleNamespace) -> Start:
    k, dataset = settings.n_clusters, problem.dataset
    seed = draw_seed(settings.random_state)
    if isinstance(settings.init, str):
        text = settings.init == settings.refine == "auto" and k > 1 and suits_hartigan(problem)
        return Start(
            k, PARTITION if text else settings.init, settings.init_steps, settings.n_init, seed
        )
    if settings.init.shape != (k, dataset.width):
        raise ValueError(
            f"init has shape {settings.init.shape}, but {k} clusters of rows with "
            f"{dataset.width} features need {(k, dataset.width)}."
        )
    geometry = problem.geometry
    geometry.divergence.domain.check(settings.init, "init", f"divergence {geometry.name!r}")
    centres = settings.init
    if geometry.spherical:  # Only the direction counts, and a very short row would lose it.
        short = abs(centres).max(axis=1, keepdims=True) < _SHORTEST_CENTRE
        centres = np.where(short, geometry.divergence.grad(centres), centres)
    centres = centres.astype(problem.dtype)
    if not np.isfinite(centres).all():
        raise ValueError("init has values too large for float32, in which X is. Rescale init.")
    if geometry.spherical and not centres.any(axis=1).all():
        raise ValueError("init has a row of zeros, but a spherical centre needs a direction.")
    restarts = 1 if is_fixed_start(settings) else settings.n_init
    return Start(k, "given", settings.init_steps, restarts, seed, dataset.xp.asarray(centres))


def _statistics(problem: Problem, found: Clustering) -> ClusterStatistics:
    geometry, costs = problem.geometry, found.costs
    overall = problem.overall if geometry.manhattan else problem.merged(found.update)
    centres = to_host(geometry.points(found.centres.values))
    anchors = to_host(found.update.means) if geometry.euclidean else centres
    used = costs.weights > 0
    assert costs.radii is not None
    return ClusterStatistics(
        replace(geometry, transform=None),
        costs.weights[used],
        centres[used],
        anchors[used],
        to_host(problem.centre_of(overall))[0],
        costs.costs[used],
        costs.radii[used] / costs.weights[used],
    )
