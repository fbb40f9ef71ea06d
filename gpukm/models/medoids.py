"""KMedoids: its parameters, and the choice between all rows and samples."""

import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from gpukm.algorithms.assignment import Centres
from gpukm.algorithms.held import require_room
from gpukm.algorithms.medoids import MedoidSearch, entry_type, medoid_rule
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.survey import any_sparse
from gpukm.data import Dataset
from gpukm.divergences import Divergence
from gpukm.divergences.base import describe
from gpukm.divergences.domain import Domain
from gpukm.divergences.geometry import Geometry
from gpukm.models.consistency import require_below
from gpukm.models.kmeans_parameters import (
    Counted,
    Placed,
    Restarted,
    rebuilt,
    seeding,
    spelled_out,
)
from gpukm.models.pairwise import Compared, Outcome, PairwiseModel, seeding_of
from gpukm.models.parameters import (
    Expected,
    group,
    one_of,
    or_else,
    parameter,
    refuse_unused,
    whole_number,
)
from gpukm.models.starting import progress_of, start_of

_MOST_FOR_PAM = 2**14
_SAMPLE_ROWS, _SAMPLE_ROWS_A_CLUSTER = 4096, 40
_OWN_METRICS = "euclidean", "precomputed"


def _metric(value: Any) -> Any:
    if isinstance(value, str) and value in _OWN_METRICS:
        return value
    try:
        return spelled_out(rebuilt(value))
    except ValueError:
        raise Expected(
            "'euclidean', 'precomputed', the name of a divergence such as 'manhattan' or "
            "'cosine', or an instance of gpukm.Divergence"
        ) from None


@group
class MedoidParameters(Placed, Restarted, Compared, Counted):
    metric: str | Divergence = parameter(
        "euclidean",
        _metric,
        "euclidean, any divergence, or precomputed: X[i, j] is then row i's distance from row j.",
    )
    method: str = parameter(
        "auto",
        one_of("auto", "pam", "clara"),
        "pam swaps among all rows, and needs a table of all their distances. clara swaps among "
        "samples. auto is pam up to 16,384 rows.",
    )
    init: Any = parameter(
        "auto",
        seeding("auto", "k-means++", "random"),
        "k-means++ (which auto chooses), random, or the centres: their nearest rows are the start.",
    )
    max_iter: int = parameter(100, whole_number(1), "The most passes over the candidates.")
    sample_size: int | None = parameter(
        None,
        or_else(whole_number(1), None),
        "The rows in each of clara's samples. By default 40 a cluster, from 4,096 to 16,384.",
    )
    n_samples: int = parameter(3, whole_number(1), "The samples that clara draws in a run.")


@dataclass(eq=False)
class MedoidModel(PairwiseModel):
    estimator, parameters, mode = "KMedoids", MedoidParameters, "metric"
    table_domain = Domain(0.0, remedy="Pass distances, not similarities.")
    axes: ClassVar[dict[str, str]] = {"medoids": "k"}

    metric: str
    """One of `_OWN_METRICS`, or the name of the divergence."""
    medoids: np.ndarray

    def _require_consistency(self) -> None:
        super()._require_consistency()
        if self.takes_a_table(self):
            require_below("medoids", self.medoids, 0, self.centres.shape[1])

    @classmethod
    def resolve(cls, settings: SimpleNamespace, names: list[str] | None) -> None:
        if settings.method == "pam":
            refuse_unused(cls.parameters, settings, "method", "sample_size", "n_samples")
        if cls.takes_a_table(settings):
            refuse_unused(cls.parameters, settings, "metric", "input_transform", "smoothing")
        if (settings.sample_size or math.inf) < settings.n_clusters:
            raise ValueError(
                f"sample_size={settings.sample_size} is below n_clusters={settings.n_clusters}. "
                "It should be forty times as large."
            )

    @classmethod
    def geometry_for(cls, settings: SimpleNamespace) -> Geometry:
        metric = "squared_euclidean" if settings.metric in _OWN_METRICS else settings.metric
        name, arguments = describe(rebuilt(metric))
        return Geometry(name, arguments, "mean", settings.input_transform, settings.smoothing)

    @classmethod
    def most_held(cls, settings: SimpleNamespace) -> int:
        return _MOST_FOR_PAM

    @classmethod
    def _check_table(cls, dataset: Dataset) -> None:
        if dataset.run(any_sparse):
            raise ValueError(
                "With metric='precomputed', X must be dense: a sparse matrix would say that most "
                "rows are at distance 0. Pass the rows themselves, or all their distances."
            )
        super()._check_table(dataset)

    @classmethod
    def _search(cls, problem: Problem, settings: SimpleNamespace, seed: int) -> Outcome:
        metric = settings.metric if settings.metric in _OWN_METRICS else problem.geometry.name
        start, rows = start_of(problem, settings, seed), problem.weighted_rows
        init = start.method if start.centres is None else start.centres
        search = MedoidSearch(
            problem, metric, start.k, init, settings.max_iter, progress_of(settings)
        )
        size = _rows_to_hold(problem, settings, metric)
        if whole := size >= rows:
            found, reason, course = search.among_all(start.restarts, seed)
        else:
            runs = (
                search.among_samples(size, settings.n_samples, run, seed)
                for run in range(start.restarts)
            )
            found, reason, course = min(runs, key=lambda run: run[0].costs.total)
        method, used = ("pam", None) if whole else ("clara", size)
        first = seeding_of(settings, "k-means++")
        further = {"metric": metric, "medoids": found.numbers}
        return Outcome(first, reason, course, found.centres, found.costs, method, used, further)

    @classmethod
    def _reports_means(cls, settings: SimpleNamespace) -> bool:
        return False

    def inertia(self, cost: float) -> float:
        return cost if self.metric in _OWN_METRICS else super().inertia(cost)

    def _own_rule(self, dataset: Dataset, nearest: Centres) -> Centres:
        return medoid_rule(nearest, self.metric, dataset.xp.asarray(self.medoids))


def _rows_to_hold(problem: Problem, settings: SimpleNamespace, metric: str) -> int:
    """All of them, or a sample's worth. The free memory can refuse a size, but never choose it."""
    rows, k, limit = problem.weighted_rows, settings.n_clusters, settings.memory_limit

    def bytes_for(size: int) -> int:
        return int((size + k) ** 2 * np.dtype(entry_type(problem, metric, size)).itemsize)

    small = rows <= _MOST_FOR_PAM and settings.sample_size is None
    if settings.method == "pam" or (
        settings.method == "auto" and small and bytes_for(rows) <= (limit or math.inf)
    ):
        size, remedy = rows, "Use method='clara'."
    else:
        usual = max(min(max(_SAMPLE_ROWS, _SAMPLE_ROWS_A_CLUSTER * k), _MOST_FOR_PAM), 2 * k)
        usual = min(usual, max(math.isqrt(limit // 16), 2 * k)) if limit else usual
        size, remedy = min(settings.sample_size or usual, rows), "Lower sample_size."
    what = f"A table of the distances among {size:,} rows"
    require_room(problem.dataset.backend, limit, bytes_for(size), what, remedy)
    return int(size)
