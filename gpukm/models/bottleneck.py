"""InformationBottleneck: its parameters, and its model of rows or of the cells that they lie in."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np

from gpukm.algorithms.assignment import Centres
from gpukm.algorithms.bottleneck import Likeliest, bottleneck, write_posteriors
from gpukm.algorithms.cells import LabelledCells, ThroughCells
from gpukm.algorithms.hartigan import suits_hartigan
from gpukm.algorithms.kmeans import PARTITION
from gpukm.algorithms.lloyd import LloydRules
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.progress import Progress
from gpukm.algorithms.row_prior import RowPrior, UnderPrior, under_prior
from gpukm.algorithms.scoring import cluster_costs
from gpukm.algorithms.survey import check_weights
from gpukm.arrays import namespace, to_host
from gpukm.data import Dataset, inputs
from gpukm.data.placing import Placement, open_dataset
from gpukm.divergences.base import describe
from gpukm.divergences.domain import Domain
from gpukm.divergences.geometry import Geometry
from gpukm.models.consistency import require_below
from gpukm.models.kmeans import Fitted, KMeansModel
from gpukm.models.kmeans_parameters import Counted, Placed, Smoothed, seeding
from gpukm.models.parameters import (
    NOT_NEGATIVE,
    POSITIVE,
    Expected,
    group,
    one_of,
    or_else,
    parameter,
    whole_number,
)
from gpukm.models.starting import is_fixed_start, require_enough, start_of
from gpukm.records import record

_MOST_STARTS = 12
_MOST_CELLS, _MOST_CELL_VALUES, _CELLS_A_CLUSTER = 2048, 2**22, 4
_CELL_ITERATIONS = 20
_COUNTS = Domain(
    0.0,
    remedy="Negative values in data can only be features, with the relevance given beside them.",
)


@record
class Counts(Geometry):
    """KL between rows that are normalised, with its own words for a value that is no count."""

    def requirements(self) -> list[tuple[Geometry, Domain, str]]:
        first, *others = usual = super().requirements()
        # A saved model of cells comes back as this class too.
        return [(first[0], _COUNTS, "a table of counts"), *others] if self.transform else usual


def _beta(value: Any) -> float:
    try:
        return math.inf if isinstance(value, float) and value == math.inf else POSITIVE(value)
    except Expected:
        raise Expected("a number above 0, or infinity") from None


def _divergence_name(value: Any) -> str:
    if not isinstance(value, str):
        raise Expected("the name of a divergence")
    return describe(value)[0]


@group
class BottleneckParameters(Placed, Smoothed, Counted):
    beta: float = parameter(
        math.inf,
        _beta,
        "What a nat of I(T;Y) is worth, in nats of I(T;X). At infinity the clusters are hard, and "
        "at 1 or less they all merge.",
    )
    prior: str = parameter(
        "uniform",
        one_of("uniform", "counts"),
        "p(x): the same for every row, or in proportion to its total count. Weights multiply it.",
    )
    init: Any = parameter(
        "auto",
        seeding("auto", "k-means++"),
        "auto (a random partition if most values are zero, or else seeds), k-means++, or the "
        "centres.",
    )
    n_init: int | str = parameter(
        "auto",
        or_else(whole_number(1), "auto"),
        f"Starts to compare. auto tries up to {_MOST_STARTS}, and stops when three agree.",
    )
    max_iter: int = parameter(300, whole_number(1), "The most passes, hard and then soft.")
    tol: float = parameter(
        1e-3,
        NOT_NEGATIVE,
        "Hard passes end when one adds less than this share to I(T;Y), and soft ones when the "
        "centres' shift in KL is below its square times I(X;Y), over the number of columns.",
    )
    n_cells: int | None = parameter(
        None,
        or_else(whole_number(1), None),
        "With relevance: the cells that X is cut into. By default 4√n for labels and n for a "
        f"matrix, up to {_MOST_CELLS:,}.",
    )
    cell_divergence: str | None = parameter(
        None,
        or_else(_divergence_name, None),
        "With relevance: the divergence by which X is cut. By default squared_euclidean.",
    )


@dataclass(eq=False)
class BottleneckModel(KMeansModel):
    """Without cells, the centres are p(y|t). With them, they are the clusters' means in X."""

    estimator, parameters = "InformationBottleneck", BottleneckParameters
    geometry_kind = Counts
    axes: ClassVar[dict[str, str]] = {
        "priors": "k",
        "cells": "cd",
        "cell_costs": "ck",
        "cell_labels": "c",
        "cell_shares": "ck",
        "relevance": "ky",
    }

    beta: float | None
    """None for infinity, which JSON lacks."""
    prior: str
    priors: np.ndarray
    information: list[float]
    """I(T;X), I(T;Y) and I(X;Y)."""
    cells: np.ndarray | None = None
    cell_costs: np.ndarray | None = None
    cell_labels: np.ndarray | None = None
    cell_shares: np.ndarray | None = None
    relevance: np.ndarray | None = None
    """p(y|t), where there are cells."""
    classes: list[Any] | None = None
    """The values of Y, if it was given as labels."""

    def _require_consistency(self) -> None:
        super()._require_consistency()
        if self.cell_labels is not None:
            require_below("cell_labels", self.cell_labels, 0, len(self.centres))

    @classmethod
    def geometry_for(cls, settings: SimpleNamespace) -> Geometry:
        return Counts("kl", transform="normalize", smoothing=settings.smoothing)

    @classmethod
    def passes_for(cls, settings: SimpleNamespace, rows: int) -> int:
        return super().passes_for(_counted(settings), rows)

    @property
    def passes_to_predict(self) -> int:
        return 1 if self.cells is None else -(-len(self.cells) // len(self.centres))

    def inertia(self, cost: float) -> float:
        return cost

    @classmethod
    def resolve(cls, settings: SimpleNamespace, names: list[str] | None) -> None:
        if settings.n_cells is not None and settings.n_cells < settings.n_clusters:
            raise ValueError(
                f"n_cells={settings.n_cells} is below n_clusters={settings.n_clusters}, and a "
                "cluster is made of whole cells. Raise n_cells."
            )

    @classmethod
    def _problem(cls, dataset: Dataset, settings: SimpleNamespace) -> Problem:
        for name in "n_cells", "cell_divergence":
            if getattr(settings, name) is not None:
                raise ValueError(f"{name} has no meaning without a relevance variable. Unset it.")
        problem = super()._problem(dataset, settings)
        weighted = under_prior(dataset, RowPrior(problem.geometry, settings.prior == "counts"))
        return problem if weighted is dataset else super()._problem(weighted, settings)

    @classmethod
    def _cluster(cls, problem: Problem, settings: SimpleNamespace, seed: int) -> Fitted:
        start = start_of(problem, _counted(settings), seed)
        if start.method == "auto" and suits_hartigan(problem):
            start = replace(start, method=PARTITION)
        rules, beta = LloydRules(settings.max_iter, settings.tol), settings.beta
        agree, progress = settings.n_init == "auto", Progress(settings.verbose)
        found, priors, information = bottleneck(problem, start, rules, beta, agree, progress)
        return found, {
            "beta": beta if math.isfinite(beta) else None,
            "prior": settings.prior,
            "priors": to_host(priors),
            "information": list(information),
        }

    @classmethod
    def of_cells(
        cls, cells: KMeansModel, joint: Any, classes: list[Any] | None, settings: SimpleNamespace
    ) -> Self:
        """Cluster cells by `joint`, a SciPy matrix of their weights for each value of Y."""
        began, k, used = time.perf_counter(), settings.n_clusters, len(cells.centres)
        if not joint.count_nonzero():
            raise ValueError("The relevance is zero in every row that has weight.")
        joint.resize(max(used, k), joint.shape[1])  # Too few cells then leave clusters empty.
        # A cell's total is its weight, in which the rows' prior has already been counted.
        own = vars(settings) | {"prior": "counts", "n_cells": None, "cell_divergence": None}
        host = Placement("numpy" if settings.device == "numpy" else "cpu")
        work = k, cls.passes_for(settings, used), True
        with open_dataset(inputs.read(joint), None, host, *work) as dataset:
            model = cls.fit(dataset, SimpleNamespace(**own))
            model.annotate(dataset, ("shares",))
            model.distances(dataset)
            labels, costs, shares = (
                dataset.column(c)[:used] for c in ("labels", "costs", "shares")
            )
        sizes = np.bincount(labels, cells.summary.cluster_sizes, k).astype("int64")
        summary = replace(
            model.summary,
            elapsed_millis=cells.summary.elapsed_millis + 1000 * (time.perf_counter() - began),
            device=cells.summary.device,
            backend=cells.summary.backend,
            streamed=cells.summary.streamed,
            cluster_sizes=sizes,
            method="cells",
        )
        return replace(
            model,
            geometry=cells.geometry,
            centres=_means(cells, labels, k),
            summary=summary,
            prior=settings.prior,
            cells=to_host(cells.centres),
            cell_costs=costs,
            cell_labels=labels,
            cell_shares=shares,
            relevance=model.centres,
            classes=classes,
        )

    def warnings(self, settings: SimpleNamespace) -> Iterator[tuple[bool, str]]:
        return super().warnings(_counted(settings))

    def _why_so_few(self) -> str:
        if self.beta is not None:
            return "Clusters merge when beta is low, or few distributions differ. Raise beta"
        kind = "rows" if self.cells is None else "cells"
        return f"The {kind} may have no more distinct distributions than that. Lower n_clusters"

    def cost(self, dataset: Dataset) -> float:
        centres, weights = self._rule(self._ready(dataset)), check_weights(dataset)
        if self.cells is None:
            dataset = UnderPrior(dataset, RowPrior(self.geometry, self.prior == "counts"))
            weights = check_weights(dataset)
        return cluster_costs(dataset, centres, weights).total

    def _ready(self, dataset: Dataset) -> Centres:
        own, put = super()._ready(dataset), dataset.xp.asarray
        if self.cells is None:
            return own
        cells = Centres(self.geometry, put(self.cells), dataset.fresh_number())
        return ThroughCells(self.geometry, own.values, own.number, cells, put(self.cell_costs))

    def _rule(self, nearest: Centres) -> Centres:
        put = namespace(nearest.values).asarray
        if isinstance(nearest, ThroughCells):
            return LabelledCells(
                **vars(nearest), labels=put(self.cell_labels), posteriors=put(self.cell_shares)
            )
        return Likeliest(**vars(nearest), priors=put(self.priors), beta=self.beta or math.inf)

    def _write(self, dataset: Dataset, centres: Any, column: str) -> None:
        if column == "shares":
            dataset.run(write_posteriors, centres, dataset.dtype.name)
        else:
            super()._write(dataset, centres, column)


def cell_parameters(
    settings: SimpleNamespace, rows: int, width: int, labelled: bool
) -> dict[str, Any]:
    """Those of the k-means fit that cuts X into cells.

    One label says little of p(y|x), so cells then pool many. A row of a matrix can stand alone.
    """
    require_enough(rows, k := settings.n_clusters)
    wanted = math.ceil(4 * math.sqrt(rows)) if labelled else rows
    usual = max(min(wanted, _MOST_CELLS, _MOST_CELL_VALUES // width), _CELLS_A_CLUSTER * k)
    count = min(settings.n_cells or usual, rows)
    shared = "smoothing", "device", "memory_limit", "verbose", "random_state"
    return {name: getattr(settings, name) for name in shared} | {
        "n_clusters": count,
        "divergence": settings.cell_divergence or "squared_euclidean",
        "init": "random" if count == rows else "auto",
        "max_iter": _CELL_ITERATIONS,
        "empty_cluster": "drop",
    }


def _counted(settings: SimpleNamespace) -> SimpleNamespace:
    """The settings, with a number for `n_init`."""
    most = 1 if is_fixed_start(settings) else _MOST_STARTS
    return (
        SimpleNamespace(**vars(settings) | {"n_init": most})
        if settings.n_init == "auto"
        else settings
    )


def _means(cells: KMeansModel, labels: np.ndarray, k: int) -> np.ndarray:
    """The weighted mean of each cluster's cells, or of all cells where it has none."""
    centres, masses = to_host(cells.centres), (labels == np.arange(k)[:, None]) * cells.weights
    masses[~masses.any(axis=1)] = cells.weights
    means = masses @ centres / masses.sum(axis=1)[:, None]
    return np.asarray(cells.geometry.points(means), centres.dtype)
