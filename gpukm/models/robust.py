"""RobustKMeans: its parameters, and the threshold that it fixes for outliers."""

from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from gpukm.algorithms.assignment import Centres
from gpukm.algorithms.kmeans import kmeans
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.robust import Robust, Trimmed, median_cost, trimmed_seeding, write_scores
from gpukm.backends.counter_rng import derive
from gpukm.data import Dataset
from gpukm.models.kmeans import Fitted, KMeansModel
from gpukm.models.kmeans_parameters import (
    Counted,
    Iterated,
    Measured,
    Placed,
    Refilled,
    Restarted,
    seeding,
)
from gpukm.models.parameters import (
    POSITIVE,
    group,
    one_of,
    parameter,
    refuse_unused,
    share,
)
from gpukm.models.starting import progress_of, rules_of, start_of


@group
class RobustParameters(Placed, Refilled, Iterated, Restarted, Measured, Counted):
    init: Any = parameter(
        "auto",
        seeding("auto", "k-means++", "random"),
        "k-means++ that passes over far rows (which auto chooses), random, or the centres.",
    )
    robust_mode: str = parameter(
        "trim",
        one_of("trim", "noise", "mestimator"),
        "trim leaves out outlier_fraction of the weight, and noise the rows beyond "
        "outlier_threshold. mestimator gives far rows less weight, and none from that threshold.",
    )
    outlier_fraction: float = parameter(
        0.05,
        share(one_allowed=False),
        "The share that trim leaves out. In every mode, k-means++ passes over twice this; with "
        "other seeding, only trim takes it.",
    )
    outlier_threshold: float = parameter(
        3.0,
        POSITIVE,
        "For noise and mestimator, in multiples of the rows' median distance from their centres.",
    )


@dataclass(eq=False)
class RobustModel(KMeansModel):
    estimator, parameters, effort = "RobustKMeans", RobustParameters, 4

    median_cost: float
    limit: float | None
    """The cost beyond which a row is labelled -1, if any is."""

    @classmethod
    def resolve(cls, settings: SimpleNamespace, names: list[str] | None) -> None:
        if settings.robust_mode == "trim":
            refuse_unused(cls.parameters, settings, "robust_mode", "outlier_threshold")
        elif not isinstance(settings.init, str) or settings.init == "random":
            remedy = "use robust_mode='trim', or seed with init='k-means++' instead"
            refuse_unused(cls.parameters, settings, "init", "outlier_fraction", remedy=remedy)

    @classmethod
    def _cluster(cls, problem: Problem, settings: SimpleNamespace, seed: int) -> Fitted:
        fraction, mode = settings.outlier_fraction, settings.robust_mode
        start = replace(
            start_of(problem, settings, seed), seeder=partial(trimmed_seeding, fraction)
        )
        new_rule = partial(
            Robust, mode, fraction, settings.outlier_threshold, derive(seed, "spread")
        )
        found = kmeans(problem, start, rules_of(settings), progress_of(settings), new_rule)
        limit = found.centres.limit if isinstance(found.centres, Trimmed) else None
        return found, {"median_cost": median_cost(problem, found.centres), "limit": limit}

    def _rule(self, nearest: Centres) -> Centres:
        if self.limit is None:
            return nearest
        return Trimmed(nearest.geometry, nearest.values, nearest.number, self.limit)

    def _write(self, dataset: Dataset, centres: Centres, column: str) -> None:
        if column == "scores":
            dataset.run(write_scores, centres, self.median_cost)
        else:
            super()._write(dataset, centres, column)
