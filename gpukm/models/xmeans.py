"""XMeans: its parameters, and the score of each k."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from gpukm.algorithms.problem import Problem
from gpukm.algorithms.progress import Progress
from gpukm.algorithms.xmeans import xmeans
from gpukm.models.kmeans import Fitted, KMeansModel
from gpukm.models.kmeans_parameters import (
    Iterated,
    Measured,
    Placed,
    Restarted,
)
from gpukm.models.parameters import (
    group,
    one_of,
    parameter,
    whole_number,
)
from gpukm.models.starting import rules_of, start_of


@group
class XMeansParameters(Placed, Iterated, Restarted, Measured):
    min_k: int = parameter(2, whole_number(1), "The fewest clusters.")
    max_k: int = parameter(20, whole_number(1), "The most clusters.")
    criterion: str = parameter("bic", one_of("bic", "aic"), "What chooses among them.")


@dataclass(eq=False)
class XMeansModel(KMeansModel):
    estimator, parameters, effort = "XMeans", XMeansParameters, 30

    scores: list[list[float]]
    """Each k that was tried, and its score."""

    @classmethod
    def resolve(cls, settings: SimpleNamespace, names: list[str] | None) -> None:
        if settings.min_k > settings.max_k:
            raise ValueError(f"min_k={settings.min_k} is above max_k={settings.max_k}.")

    @classmethod
    def clusters_for(cls, settings: SimpleNamespace) -> int:
        return int(2 * settings.max_k)

    @classmethod
    def _cluster(cls, problem: Problem, settings: SimpleNamespace, seed: int) -> Fitted:
        start, rules = start_of(problem, settings, seed, settings.min_k), rules_of(settings)
        progress = Progress(settings.verbose)
        found, scores = xmeans(problem, start, settings.max_k, settings.criterion, rules, progress)
        return found, {"scores": [[k, score] for k, score in scores.items()]}

    def warnings(self, settings: SimpleNamespace) -> Iterator[tuple[bool, str]]:
        if (found := np.count_nonzero(self.weights)) < settings.min_k:
            yield True, f"Only {found} distinct clusters were found. Lower min_k."
        elif settings.min_k < found == settings.max_k:
            yield True, f"The best score is at max_k={found}, so there may be more. Raise max_k."
