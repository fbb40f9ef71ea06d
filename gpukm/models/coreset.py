"""CoresetKMeans: its parameters, and the coreset that it keeps."""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpukm.algorithms.coreset import coreset
from gpukm.algorithms.kmeans import Clustering, cheapest, conclude, contenders, improve
from gpukm.algorithms.lloyd import LloydRules
from gpukm.algorithms.problem import Problem
from gpukm.arrays import to_host
from gpukm.backends.counter_rng import derive
from gpukm.backends.csr import arrays_of
from gpukm.models.kmeans import Fitted, KMeansModel
from gpukm.models.kmeans_parameters import (
    Counted,
    Iterated,
    Measured,
    Placed,
    Refilled,
    Refined,
)
from gpukm.models.parameters import (
    group,
    or_else,
    parameter,
    whole_number,
)
from gpukm.models.starting import progress_of, rules_of, start_of

_ROWS_A_CLUSTER, _FEWEST_ROWS = 200, 2000


@group
class CoresetParameters(Placed, Refilled, Iterated, Refined, Measured, Counted):
    coreset_size: int | None = parameter(
        None,
        or_else(whole_number(1), None),
        "The rows in the coreset. By default 200 for each cluster, and at least 2,000.",
    )
    refinement_iterations: int = parameter(
        2, whole_number(0), "The most iterations on all rows, from the coreset's centres."
    )


@dataclass(eq=False)
class CoresetModel(KMeansModel):
    estimator, parameters = "CoresetKMeans", CoresetParameters

    coreset_values: np.ndarray
    """The rows as they were given; or if they are sparse, the values that go with the next two."""
    coreset_indices: np.ndarray | None
    coreset_indptr: np.ndarray | None
    coreset_weights: np.ndarray

    @classmethod
    def resolve(cls, settings: SimpleNamespace, names: list[str] | None) -> None:
        if settings.coreset_size is not None and settings.coreset_size < settings.n_clusters:
            raise ValueError(
                f"coreset_size={settings.coreset_size} is below n_clusters={settings.n_clusters}. "
                "It should be a hundred times as large."
            )

    @classmethod
    def _cluster(cls, problem: Problem, settings: SimpleNamespace, seed: int) -> Fitted:
        k, rules = settings.n_clusters, rules_of(settings)
        size = settings.coreset_size or max(_ROWS_A_CLUSTER * k, _FEWEST_ROWS)
        rows, weights = coreset(problem, k, size, derive(seed, "coreset"))
        small = problem.of_rows(rows, weights)
        found = contenders(small, start_of(small, settings, seed), rules, progress_of(settings))
        # So few iterations need no test, which would take passes of its own.
        rules = replace(rules, max_iter=settings.refinement_iterations, tol=0.0)
        last = cheapest(_on_all(problem, each, rules, derive(seed, "refine")) for each in found)
        *places, values = map(to_host, arrays_of(rows.copy()))
        indptr, indices = places or (None, None)
        kept = {"values": values, "indices": indices, "indptr": indptr, "weights": to_host(weights)}
        return last, {f"coreset_{name}": array for name, array in kept.items()}

    @property
    def coreset(self) -> Any:
        """An array, or a SciPy CSR array."""
        if self.coreset_indptr is None:
            return self.coreset_values
        from scipy.sparse import csr_array

        shape = len(self.coreset_weights), self.centres.shape[1]
        return csr_array((self.coreset_values, self.coreset_indices, self.coreset_indptr), shape)


def _on_all(problem: Problem, found: Clustering, rules: LloydRules, key: int) -> Clustering:
    """A clustering of the coreset, carried over to all the rows."""
    first = found.seeding._replace(centres=found.centres.values)
    if not rules.max_iter:
        return conclude(
            problem, first, found.stop_reason, found.course, problem.named(first.centres)
        )
    last = improve(problem, first, rules, key)
    return replace(last, stop_reason=found.stop_reason) if last.stop_reason == "max_iter" else last
