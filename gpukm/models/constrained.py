"""ConstrainedKMeans: its parameters, and the pairs that a user gives."""

from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpukm.algorithms.assignment import Overridden
from gpukm.algorithms.constrained import Constrained, Constraints, Pairs
from gpukm.algorithms.kmeans import kmeans
from gpukm.algorithms.problem import Problem
from gpukm.arrays import to_host
from gpukm.data.tensors import as_array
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
)
from gpukm.models.starting import progress_of, rules_of, start_of
from gpukm.persistence import SavedModel


@group
class ConstrainedParameters(Placed, Iterated, Refined, Measured, Counted):
    constraint_mode: str = parameter(
        "hard", one_of("hard", "soft"), "Whether every pair holds, or can be broken at a price."
    )
    constraint_weight: float | str = parameter(
        "auto",
        or_else(POSITIVE, "auto"),
        "In soft mode, the cost of a broken pair. auto is a row's mean cost from the centre of all "
        "rows.",
    )


@dataclass(eq=False)
class ConstrainedModel(KMeansModel):
    estimator, parameters, effort = "ConstrainedKMeans", ConstrainedParameters, 10

    violations: int
    moved: np.ndarray | None
    """The identity and the label of each row that is in a pair. It is not saved."""

    @classmethod
    def resolve(cls, settings: SimpleNamespace, names: list[str] | None) -> None:
        if settings.constraint_mode == "hard":
            refuse_unused(cls.parameters, settings, "constraint_mode", "constraint_weight")

    @classmethod
    def _cluster(
        cls, problem: Problem, settings: SimpleNamespace, seed: int, pairs: Pairs | None = None
    ) -> Fitted:
        if pairs is None or not len(pairs.ends):
            return super()._cluster(problem, settings, seed)[0], {"violations": 0, "moved": None}
        weight = settings.constraint_weight if settings.constraint_mode == "soft" else None
        constraints = Constraints(
            problem, pairs, problem.mean_row_cost or 1.0 if weight == "auto" else weight
        )
        start, new_rule = start_of(problem, settings, seed), partial(Constrained, constraints)
        found = kmeans(problem, start, rules_of(settings), progress_of(settings), new_rule)
        assert isinstance(found.rule, Constrained)
        assert isinstance(found.centres, Overridden)
        assert found.rule.labels is not None
        moved = np.column_stack([to_host(found.centres.identities), to_host(found.centres.labels)])
        return found, {
            "violations": int(constraints.broken(found.rule.labels).sum()),
            "moved": moved,
        }

    def to_saved(self, parameters: dict[str, Any]) -> SavedModel:
        return KMeansModel.to_saved(replace(self, moved=None), parameters)

    def _why_so_few(self) -> str:
        return "X and must_link may allow no more. Lower n_clusters"


def pairs_of_rows(must_link: Any, cannot_link: Any) -> Pairs:
    """From two lists of row numbers. A third number in each is the pair's relative weight."""
    tables = [_table(must_link, "must_link"), _table(cannot_link, "cannot_link")]
    together, both = np.repeat([True, False], [*map(len, tables)]), np.concatenate(tables)
    return Pairs(both[:, :2].astype("int64"), together, both[:, 2])


def _table(pairs: Any, name: str) -> np.ndarray:
    wanted = f"{name} must list pairs of row numbers, such as [(0, 5), (2, 7)]"
    try:
        listed = [] if pairs is None else pairs if hasattr(pairs, "shape") else [*map(list, pairs)]
        table = to_host(as_array(listed)).astype("float64")
    except (TypeError, ValueError):
        raise ValueError(f"{wanted}.") from None
    if not table.size:
        return np.empty((0, 3))
    if table.ndim != 2 or table.shape[1] not in (2, 3):
        raise ValueError(f"{wanted}, but its shape is {table.shape}.")
    table = np.column_stack([table, np.ones(len(table))])[:, :3]
    good = (np.isfinite(table) & (table >= 0)).all(axis=1) & (table == np.rint(table))[:, :2].all(
        axis=1
    )
    if not good.all():
        raise ValueError(
            f"{wanted}, perhaps with a weight, and none negative. "
            f"Its entry {good.argmin()} is {table[good.argmin()].tolist()}."
        )
    return table
