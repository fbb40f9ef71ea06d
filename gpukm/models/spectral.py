"""SpectralClustering: its parameters, its landmarks, and k-means on their embedding."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from gpukm.algorithms.affinity import Affinity, graph_of
from gpukm.algorithms.assignment import Centres
from gpukm.algorithms.held import Held, distinct, hold, require_room
from gpukm.algorithms.kmeans import Clustering, Start, kmeans
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.scoring import cluster_costs
from gpukm.algorithms.spectral import Embedded, Embedding, Extension, embed, write_embedding
from gpukm.arrays import Array, to_host
from gpukm.backends.counter_rng import derive
from gpukm.backends.csr import arrays_of
from gpukm.data import Block, Csr, Dataset, LocalDataset
from gpukm.divergences import Divergence
from gpukm.divergences.domain import Domain
from gpukm.divergences.geometry import EUCLIDEAN, Geometry
from gpukm.models.kmeans_parameters import Counted, Iterated, Measured, Placed
from gpukm.models.pairwise import Compared, Outcome, PairwiseModel, kept_copy
from gpukm.models.parameters import (
    POSITIVE,
    group,
    one_of,
    or_else,
    parameter,
    refuse_unused,
    taken_from,
    whole_number,
)
from gpukm.models.starting import progress_of, rules_of

_LANDMARKS = {"knn": 50_000, "epsilon": 20_000, "rbf": 4096, "precomputed": 2**62}
_UNUSED = {
    "knn": ("gamma", "epsilon"),
    "rbf": ("epsilon", "n_neighbors"),
    "epsilon": ("gamma", "n_neighbors"),
    "precomputed": (
        *("gamma", "epsilon", "n_neighbors", "n_landmarks"),
        *("input_transform", "smoothing"),
    ),
}
_BYTES_A_PLACE = 160
_STRAYS = 0.01
"""The share of the rows that the default epsilon is meant to leave short of neighbours."""


@group
class SpectralParameters(Placed, Iterated, Compared, Counted):
    affinity_type: str = parameter(
        "knn",
        one_of("knn", "rbf", "epsilon", "precomputed"),
        "knn ties each row to its nearest, by local scales; rbf to all, by exp(-gamma ‖x - y‖²); "
        "epsilon to those within that distance. With precomputed, X[i, j] is the tie.",
    )
    laplacian_type: str = parameter(
        "symmetric",
        one_of("symmetric", "random_walk", "unnormalized"),
        "symmetric also scales each row of the embedding to length 1.",
    )
    num_eigenvectors: int | None = parameter(
        None, or_else(whole_number(1), None), "The columns of the embedding; by default n_clusters."
    )
    n_neighbors: int = parameter(10, whole_number(1), "The nearest rows that knn ties each row to.")
    gamma: float | None = parameter(
        None,
        or_else(POSITIVE, None),
        "By default a tie is exp(-4) at the median distance to a row's tenth neighbour.",
    )
    epsilon: float | None = parameter(
        None,
        or_else(POSITIVE, None),
        "By default, 99% of the rows have four neighbours within it.",
    )
    n_landmarks: int | None = parameter(
        None,
        or_else(whole_number(1), None),
        "The most rows in the graph; the rest are placed by their ties to those. By default "
        "50,000 under knn, 20,000 under epsilon and 4,096 under rbf.",
    )
    divergence: str | Divergence = taken_from(Measured, "divergence")
    n_init: int = parameter(3, whole_number(1), "Runs of k-means on the embedding.")


@dataclass(eq=False)
class SpectralModel(PairwiseModel):
    estimator, parameters, mode = "SpectralClustering", SpectralParameters, "affinity_type"
    table_domain = Domain(0.0, remedy="Pass ties that are larger for rows that are more alike.")
    axes: ClassVar[dict[str, str]] = {
        "scales": "m",
        "landmarks": "md",
        "landmark_weights": "m",
        "places": "mr",
        "stretches": "r",
        "embedded_centres": "kr",
    }

    affinity_type: str
    reach: float
    scales: np.ndarray | None
    landmarks: np.ndarray | Csr | None
    landmark_weights: np.ndarray
    places: np.ndarray
    stretches: np.ndarray
    unit_rows: bool
    """Up to here, the fields are those of `Affinity` and `Extension`."""
    embedded_centres: np.ndarray
    components: int
    solved: bool

    def _require_consistency(self) -> None:
        super()._require_consistency()
        if self.landmarks is None and len(self.places) != self.centres.shape[1]:
            raise ValueError("it has no landmarks, and not a column for each row of its fit")

    @classmethod
    def resolve(cls, settings: SimpleNamespace, names: list[str] | None) -> None:
        refuse_unused(cls.parameters, settings, cls.mode, *_UNUSED[settings.affinity_type])
        if cls.takes_a_table(settings) and not cls.geometry_for(settings).euclidean:
            raise ValueError("divergence has no effect with affinity_type='precomputed'.")
        if cls.most_held(settings) < settings.n_clusters:
            raise ValueError(
                f"n_landmarks={settings.n_landmarks} is below n_clusters={settings.n_clusters}. "
                "It should be hundreds of times as large."
            )

    @classmethod
    def geometry_for(cls, settings: SimpleNamespace) -> Geometry:
        name, arguments = settings.divergence
        return Geometry(name, arguments, "mean", settings.input_transform, settings.smoothing)

    @classmethod
    def most_held(cls, settings: SimpleNamespace) -> int:
        usual = max(_LANDMARKS[settings.affinity_type], 2 * settings.n_clusters)
        return int(settings.n_landmarks or usual)

    @property
    def passes_to_predict(self) -> int:
        return 1 + len(self.places) // len(self.centres)

    @classmethod
    def _search(
        cls, problem: Problem, settings: SimpleNamespace, seed: int, embedding: bool = False
    ) -> Outcome:
        """With `embedding`, it also writes that column."""
        dataset, size = problem.dataset, min(cls.most_held(settings), problem.weighted_rows)
        graph = _embedded_graph(problem, settings, size, seed)
        further = _placing(graph, settings, dataset.width)
        extension = _extension(dataset, SimpleNamespace(**further))
        places = extension.finished(dataset.backend.put(graph.embedding.places))
        run = _cluster(graph.landmarks, places, settings, seed)
        # Every row has its place already, unless some were left out of the graph.
        known = size == dataset.size and graph.owners is not None
        spare = graph.landmarks.rows.points(dataset.xp.zeros(settings.n_clusters, dtype="int64"))
        rule = Embedded(
            problem.geometry,
            problem.stored(spare),
            dataset.fresh_number(),
            run.centres.values,
            places[dataset.backend.put(graph.owners)] if known else extension,
        )
        costs = cluster_costs(dataset, rule, problem.weights)
        if embedding:
            dataset.run(write_embedding, rule)
        if cls.takes_a_table(settings):
            rule.values = _mean_ties(problem, rule)
        further["embedded_centres"] = to_host(run.centres.values)
        method, used = ("exact", None) if size == problem.weighted_rows else ("landmarks", size)
        return Outcome(run.seeding, run.stop_reason, run.course, rule, costs, method, used, further)

    def warnings(self, settings: SimpleNamespace) -> Iterator[tuple[bool, str]]:
        yield from super().warnings(settings)
        left_out = 1 - self.landmark_weights.sum() / self.weights.sum()
        by_design = self.affinity_type == "epsilon" and not settings.epsilon and left_out < _STRAYS
        if self.components > (columns := self.places.shape[1]) and not by_design:
            remedy = {"knn": "raise n_neighbors", "rbf": "lower gamma", "epsilon": "raise epsilon"}
            message = (
                f"The graph falls into {self.components} pieces, more than {columns} eigenvectors "
                f"tell apart, so {max(left_out, 0):.1%} of it is left out. Raise n_clusters, or "
                f"{remedy.get(self.affinity_type, 'add ties')}."
            )
            yield False, message
        if not self.solved:
            yield True, "The eigenvectors did not converge. Raise n_neighbors, or lower gamma."

    def inertia(self, cost: float) -> float:
        return 2 * cost

    def _own_rule(self, dataset: Dataset, nearest: Centres) -> Centres:
        centres, extension = dataset.backend.put(self.embedded_centres), _extension(dataset, self)
        return Embedded(nearest.geometry, nearest.values, nearest.number, centres, extension)

    def _write(self, dataset: Dataset, centres: Centres, column: str) -> None:
        if column == "embedding":
            assert isinstance(centres, Embedded)
            dataset.run(write_embedding, centres)
        else:
            super()._write(dataset, centres, column)


class _Graph(NamedTuple):
    affinity: Affinity | None
    """None if the ties were given."""
    landmarks: Held
    embedding: Embedding
    owners: np.ndarray | None
    """The landmark that each held row is a copy of; None if some pieces were left out."""


def _embedded_graph(problem: Problem, settings: SimpleNamespace, size: int, seed: int) -> _Graph:
    backend, count = problem.dataset.backend, settings.num_eigenvectors or settings.n_clusters

    def room(graph_bytes: int) -> None:
        needed = graph_bytes + _BYTES_A_PLACE * size * min(count, size) // 2
        what, remedy = f"The graph of {size:,} rows", "Lower n_landmarks, or make it sparser."
        require_room(backend, settings.memory_limit, needed, what, remedy)

    room(32 * size**2 if settings.affinity_type == "rbf" else 0)
    held = hold(problem, size, derive(seed, "landmarks"))
    if SpectralModel.takes_a_table(settings):
        nodes, owners, affinity, ties = held, np.arange(size), None, _given_graph(held, room)
    else:
        (nodes, owners), reach = distinct(held), settings.gamma or settings.epsilon
        affinity, ties = graph_of(nodes, settings.affinity_type, settings.n_neighbors, reach, room)
    normalised = settings.laplacian_type != "unnormalized"
    found = embed(backend, ties, nodes.weights, normalised, count, derive(seed, "block"))
    if len(found.nodes) == len(nodes):
        return _Graph(affinity, nodes, found, owners)
    return _Graph(affinity, nodes.take(found.nodes), found, None)


def _cluster(landmarks: Held, places: Array, settings: SimpleNamespace, seed: int) -> Clustering:
    backend = landmarks.backend
    dataset = LocalDataset([Block(backend, places, backend.put(landmarks.weights))])
    problem = Problem.from_input(dataset, EUCLIDEAN)
    start = Start(settings.n_clusters, "auto", 2, settings.n_init, seed)
    return kmeans(problem, start, rules_of(settings), progress_of(settings))


def _placing(graph: _Graph, settings: SimpleNamespace, width: int) -> dict[str, Any]:
    """The fields that the graph gives, by most of which new rows are placed."""
    affinity, landmarks, found, _ = graph
    common = {
        "affinity_type": settings.affinity_type,
        "stretches": found.stretches,
        "unit_rows": settings.laplacian_type == "symmetric",
        "components": int(found.components),
        "solved": bool(found.converged),
    }
    if affinity is None:  # A table has a column for every row of the fit.
        weights, places = np.zeros(width), np.zeros((width, found.places.shape[1]))
        weights[landmarks.numbers], places[landmarks.numbers] = landmarks.weights, found.places
        no_rows = {"reach": 0.0, "scales": None, "landmarks": None}
        return common | no_rows | {"landmark_weights": weights, "places": places}
    return common | {
        "reach": affinity.reach,
        "scales": None if affinity.scales is None else affinity.scales[found.nodes],
        "landmarks": kept_copy(landmarks.values),
        "landmark_weights": landmarks.weights.copy(),
        "places": found.places,
    }


def _extension(dataset: Dataset, model: Any) -> Extension:
    def put(values: Any) -> Any:
        return None if values is None else dataset.backend.put(values)

    affinity = Affinity(model.affinity_type, model.reach, put(model.scales))
    arrays = put(model.landmark_weights), put(model.places), put(model.stretches)
    if model.landmarks is None:
        return Extension(None, None, *arrays, model.unit_rows)
    return Extension(affinity, put(model.landmarks), *arrays, model.unit_rows)


def _given_graph(held: Held, room: Callable[[int], None]) -> Any:
    """A tie in one direction counts in both, as in a graph of nearest neighbours."""
    if isinstance(held.values, Csr):
        room(80 * held.values.entries)
        indptr, indices, values = map(to_host, arrays_of(held.values))
        graph = sparse.csr_array((values.astype("float64"), indices, indptr), held.values.shape)
        graph = graph[:, held.numbers] if len(held) < graph.shape[1] else graph
        return graph.maximum(graph.T)
    room(32 * len(held) ** 2)
    graph = to_host(held.among_themselves("float64", False))
    return np.maximum(graph, graph.T)


def _mean_ties(problem: Problem, rule: Centres) -> Any:
    """Each cluster's mean row. Ties can be as small as 1e-300, and need no exact sums."""
    coarse = replace(problem.number_format, limbs=min(2, problem.number_format.limbs))
    return replace(problem, number_format=coarse).assess(rule).centres
