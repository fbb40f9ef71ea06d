"""BalancedKMeans: its parameters, and the prices at which its sizes are met."""

import math
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import ClassVar

import numpy as np

from gpukm.algorithms.assignment import Centres
from gpukm.algorithms.balanced import Balanced, Sizes
from gpukm.algorithms.kmeans import kmeans
from gpukm.algorithms.problem import Problem
from gpukm.backends.counter_rng import derive
from gpukm.data import Dataset
from gpukm.models.kmeans import Fitted, KMeansModel
from gpukm.models.kmeans_parameters import (
    Counted,
    Iterated,
    Measured,
    Placed,
    Refined,
)
from gpukm.models.parameters import (
    POSITIVE,
    group,
    one_of,
    or_else,
    parameter,
    refuse_unused,
    whole_number,
)
from gpukm.models.starting import progress_of, rules_of, start_of


@group
class BalancedParameters(Placed, Iterated, Refined, Measured, Counted):
    min_cluster_size: int | None = parameter(
        None,
        or_else(whole_number(0), None),
        "The fewest rows in a cluster. With neither limit given, sizes are equal.",
    )
    max_cluster_size: int | None = parameter(
        None, or_else(whole_number(1), None), "The most rows in a cluster."
    )
    balance_mode: str = parameter(
        "hard", one_of("hard", "soft"), "Whether the limits hold, or can be passed at a price."
    )
    balance_penalty: float | str = parameter(
        "auto",
        or_else(POSITIVE, "auto"),
        "In soft mode, the cost of each row beyond a limit. auto is a row's mean cost from the "
        "centre of all rows, over n_clusters.",
    )


@dataclass(eq=False)
class BalancedModel(KMeansModel):
    estimator, parameters, effort = "BalancedKMeans", BalancedParameters, 30
    axes: ClassVar[dict[str, str]] = {"prices": "k"}

    sizes: list[float]
    """The fields of `Sizes`."""
    scale: float
    prices: np.ndarray

    @classmethod
    def resolve(cls, settings: SimpleNamespace, names: list[str] | None) -> None:
        low, high = settings.min_cluster_size, settings.max_cluster_size
        if low is not None and high is not None and low > high:
            raise ValueError(f"min_cluster_size={low} is above max_cluster_size={high}.")
        if settings.balance_mode == "hard":
            refuse_unused(cls.parameters, settings, "balance_mode", "balance_penalty")

    @classmethod
    def _cluster(cls, problem: Problem, settings: SimpleNamespace, seed: int) -> Fitted:
        low, high = _limits(problem.dataset.size, settings)
        scale, k = problem.mean_row_cost or 1.0, settings.n_clusters
        penalty = scale / k if settings.balance_penalty == "auto" else settings.balance_penalty
        sizes = Sizes(low, high, penalty if settings.balance_mode == "soft" else math.inf)
        new_rule = partial(Balanced, sizes, derive(seed, "ties"), scale, np.zeros(k))
        start = start_of(problem, settings, seed)
        found = kmeans(problem, start, rules_of(settings), progress_of(settings), new_rule)
        assert isinstance(found.rule, Balanced)
        return found, {
            "sizes": [low, high, sizes.penalty],
            "scale": scale,
            "prices": found.rule.prices,
        }

    def balanced(self, dataset: Dataset) -> Centres:
        """The rule that gives the training rows their labels, found again from those rows."""
        sizes = Sizes(int(self.sizes[0]), int(self.sizes[1]), self.sizes[2])
        if math.isinf(sizes.penalty):
            _require_room(dataset.size, len(self.centres), sizes.low, sizes.high)
        rule = Balanced(sizes, derive(self.summary.seed, "ties"), self.scale, self.prices)
        problem = Problem.from_input(dataset, self.geometry)
        return rule.apply(problem, self._centres_on(dataset))


def _limits(rows: int, settings: SimpleNamespace) -> tuple[int, int]:
    k, low, high = settings.n_clusters, settings.min_cluster_size, settings.max_cluster_size
    if low is None and high is None:
        return rows // k, -(-rows // k)
    low, high = low or 0, max(rows, low or 0) if high is None else high
    if settings.balance_mode == "hard":
        _require_room(rows, k, low, high)
    return low, high


def _require_room(rows: int, k: int, low: int, high: int) -> None:
    if k * low > rows:
        raise ValueError(
            f"{k} clusters × min_cluster_size {low} = {k * low} rows, but X has {rows}. "
            f"Lower min_cluster_size to {rows // k}, or lower n_clusters."
        )
    if k * high < rows:
        raise ValueError(
            f"{k} clusters × max_cluster_size {high} = {k * high} rows, but X has {rows}. "
            f"Raise max_cluster_size to {-(-rows // k)}, or raise n_clusters."
        )
