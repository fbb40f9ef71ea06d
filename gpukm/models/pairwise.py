"""What the models share that compare rows with each other, or take such a table as their input."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np

from gpukm.algorithms import survey
from gpukm.algorithms.assignment import Centres
from gpukm.algorithms.history import Course
from gpukm.algorithms.kmeans import conclude
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.scoring import ClusterCosts
from gpukm.algorithms.seeding import Seeding
from gpukm.algorithms.tabled import Relabelled
from gpukm.arrays import Array, to_host
from gpukm.backends.csr import arrays_of
from gpukm.data import Csr, Dataset
from gpukm.divergences.domain import Domain
from gpukm.divergences.geometry import EUCLIDEAN
from gpukm.models.kmeans import KMeansModel, statistics, summarise
from gpukm.models.kmeans_parameters import Measured, Smoothed
from gpukm.models.metrics import NO_METRICS, Metrics
from gpukm.models.parameters import group, taken_from

_SWEEPS = 4
"""About how many times a fit goes over its table."""
_ASYMMETRY = 1e-5
_TILE_VALUES = 2**18


@group
class Compared(Smoothed):
    input_transform: str | None = taken_from(Measured, "input_transform")


@dataclass
class Outcome:
    """`centres` labels the rows. Its values are the model's centres if the input is a table."""

    seeding: Seeding
    stop_reason: str
    course: Course
    centres: Centres
    costs: ClusterCosts
    method: str
    rows_used: int | None
    further: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class PairwiseModel(KMeansModel):
    """Its centres are points among the rows, for the user: it may predict by other means."""

    mode: ClassVar[str]
    """The parameter, and the field, that can be `precomputed`."""
    table_domain: ClassVar[Domain | None] = None

    @classmethod
    def takes_a_table(cls, source: Any) -> bool:
        """Whether parameters, or a model, are for precomputed input."""
        value = getattr(source, cls.mode)
        return isinstance(value, str) and value == "precomputed"

    @classmethod
    @abstractmethod
    def most_held(cls, settings: SimpleNamespace) -> int:
        """The most rows that a fit compares with each other."""

    @classmethod
    @abstractmethod
    def _search(cls, problem: Problem, settings: SimpleNamespace, seed: int) -> Outcome: ...

    @classmethod
    def _reports_means(cls, settings: SimpleNamespace) -> bool:
        """Whether its centres are the means of the clusters that it finds."""
        return True

    @classmethod
    def passes_for(cls, settings: SimpleNamespace, rows: int) -> int:
        sweeps = _SWEEPS * min(rows, cls.most_held(settings)) // settings.n_clusters
        return int(super().passes_for(settings, rows) + sweeps)

    @classmethod
    def _problem(cls, dataset: Dataset, settings: SimpleNamespace) -> Problem:
        problem = super()._problem(dataset, settings)
        if cls.takes_a_table(settings):
            cls._check_table(dataset)
            if dataset.size != dataset.width:
                raise ValueError(
                    f"With {cls.mode}='precomputed', X must be square, but has {dataset.size} rows "
                    f"and {dataset.width} columns."
                )
        return problem

    @classmethod
    def _check_table(cls, dataset: Dataset) -> None:
        if (domain := cls.table_domain) is None:
            return
        if offence := dataset.run(survey.first_outside, EUCLIDEAN, domain):
            row, column, value = offence
            place = f"Negative values in data: X at row {row}, column {column}"
            raise domain.refusal(place, value, f"{cls.mode}='precomputed'")

    @classmethod
    def _fit(
        cls, problem: Problem, settings: SimpleNamespace, seed: int, began: float, **given: Any
    ) -> Self:
        found = cls._search(problem, settings, seed, **given)
        centres = found.centres.values
        metrics: Metrics = NO_METRICS
        if not cls.takes_a_table(settings):
            if cls._reports_means(settings):
                centres = problem.assess(found.centres).centres
            plain = Relabelled(
                problem.geometry, centres, problem.dataset.fresh_number(), found.centres
            )
            view = conclude(problem, found.seeding, found.stop_reason, found.course, plain)
            metrics = statistics(problem, view)
        summary = summarise(problem.dataset, found, metrics, seed, began)
        summary = replace(summary, method=found.method, rows_used=found.rows_used)
        return cls(problem.geometry, centres, found.costs.weights, summary, **found.further)

    def _ready(self, dataset: Dataset) -> Centres:
        nearest = super()._ready(dataset)
        if self.takes_a_table(self):
            self._check_table(dataset)
        return self._own_rule(dataset, nearest)

    @abstractmethod
    def _own_rule(self, dataset: Dataset, nearest: Centres) -> Centres: ...

    def silhouette(self, dataset: Dataset, count: int, seed: int) -> float:
        if self.takes_a_table(self):
            raise ValueError(
                f"With {self.mode}='precomputed' there are no points to take a silhouette of. Pass "
                "distances and labels_ to sklearn.metrics.silhouette_score."
            )
        return super().silhouette(dataset, count, seed)


def seeding_of(settings: SimpleNamespace, automatic: str) -> Seeding:
    init = getattr(settings, "init", "auto")
    method = init if isinstance(init, str) else "given"
    return Seeding(None, automatic if method == "auto" else method, 1)


def kept_copy(matrix: Array | Csr) -> np.ndarray | Csr:
    """Rows on the host, which share no memory with the user's."""
    *layout, values = map(to_host, arrays_of(matrix.copy()))
    return Csr(layout[0], layout[1], values, matrix.shape[1]) if layout else values


def require_symmetry(matrix: Any, mode: str, remedy: str) -> None:
    """For a dense matrix, on any device."""
    size = max(64, _TILE_VALUES // len(matrix))
    for start in range(0, len(matrix), size):
        across, down = matrix[start : start + size, start:], matrix[start:, start : start + size].T
        if float(abs(across - down).max()) > _ASYMMETRY * float(abs(across).max()):
            raise ValueError(f"With {mode}='precomputed', X must be symmetric. {remedy}")
