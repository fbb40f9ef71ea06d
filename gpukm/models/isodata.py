"""ISODATA: its parameters, and the thresholds that it ended under."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace

from gpukm.algorithms.isodata import isodata
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.progress import Progress
from gpukm.models.kmeans import Fitted, KMeansModel
from gpukm.models.kmeans_parameters import (
    Counted,
    Iterated,
    Measured,
    Placed,
    Seeded,
)
from gpukm.models.parameters import (
    NOT_NEGATIVE,
    POSITIVE,
    group,
    or_else,
    parameter,
    whole_number,
)
from gpukm.models.starting import rules_of, start_of


@group
class IsodataParameters(Placed, Iterated, Seeded, Measured, Counted):
    n_clusters: int = parameter(
        8, whole_number(1), "A first guess at the number of clusters.", positional=True
    )
    min_cluster_size: int = parameter(1, whole_number(1), "A cluster of fewer rows is discarded.")
    max_std: float | None = parameter(
        None,
        or_else(POSITIVE, None),
        "A cluster with a larger standard deviation in some column is split. By default, 1.1 times "
        "the largest in a pilot XMeans fit.",
    )
    min_distance: float | None = parameter(
        None,
        or_else(NOT_NEGATIVE, None),
        "Centres that are closer than this are merged. By default, 0.9 times the smallest gap in "
        "that fit.",
    )
    max_merges: int = parameter(4, whole_number(1), "The most pairs that are merged in one round.")


@dataclass(eq=False)
class IsodataModel(KMeansModel):
    estimator, parameters, effort = "ISODATA", IsodataParameters, 30

    max_std: float
    min_distance: float

    @classmethod
    def clusters_for(cls, settings: SimpleNamespace) -> int:
        return max(64, int(2 * settings.n_clusters))

    @classmethod
    def _cluster(cls, problem: Problem, settings: SimpleNamespace, seed: int) -> Fitted:
        start, progress = start_of(problem, settings, seed), Progress(settings.verbose)
        given = (
            settings.min_cluster_size,
            settings.max_std,
            settings.min_distance,
            settings.max_merges,
        )
        found, limits, met = isodata(problem, start, rules_of(settings), given, progress)
        found.stop_reason = found.stop_reason if met else "thresholds_conflict"
        return found, {"max_std": limits.max_std, "min_distance": limits.min_distance}

    def warnings(self, settings: SimpleNamespace) -> Iterator[tuple[bool, str]]:
        yield from super().warnings(settings)
        if self.summary.stop_reason == "thresholds_conflict":
            message = (
                f"No clustering was found that meets max_std={self.max_std:g}, min_distance="
                f"{self.min_distance:g} and min_cluster_size={settings.min_cluster_size}; this one "
                "comes closest. Raise the first, or lower the others."
            )
            yield True, message
