"""BisectingKMeans: its parameters, and the tree that it predicts by."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import ClassVar

import numpy as np

from gpukm.algorithms.assignment import Centres
from gpukm.algorithms.bisecting import Tree, bisect
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.progress import Progress
from gpukm.arrays import namespace, to_host
from gpukm.models.consistency import require_below
from gpukm.models.kmeans import Fitted, KMeansModel
from gpukm.models.kmeans_parameters import (
    Counted,
    Iterated,
    Measured,
    Placed,
    Restarted,
)
from gpukm.models.parameters import (
    NOT_NEGATIVE,
    group,
    one_of,
    parameter,
)
from gpukm.models.starting import rules_of


@group
class BisectingParameters(Placed, Iterated, Restarted, Measured, Counted):
    bisecting_strategy: str = parameter(
        "biggest_cost",
        one_of("biggest_cost", "largest_cluster"),
        "Split the cluster with the greatest cost, or with the greatest weight.",
    )
    min_divisible_cluster_size: float = parameter(
        0.0,
        NOT_NEGATIVE,
        "The weight that a cluster needs in order to be split; below 1, a share of the whole.",
    )


@dataclass(eq=False)
class BisectingModel(KMeansModel):
    estimator, parameters = "BisectingKMeans", BisectingParameters
    axes: ClassVar[dict[str, str]] = {"nodes": "nd", "children": "n"}

    nodes: np.ndarray
    children: np.ndarray
    """As in `Tree`."""

    def _require_consistency(self) -> None:
        super()._require_consistency()
        inner = np.flatnonzero(self.children >= 0)
        require_below("children", self.children, -len(self.centres), len(self.nodes) - 1)
        require_below("children", self.children[inner], inner + 1, len(self.nodes))

    @classmethod
    def clusters_for(cls, settings: SimpleNamespace) -> int:
        return int(2 * settings.n_clusters)

    @classmethod
    def _cluster(cls, problem: Problem, settings: SimpleNamespace, seed: int) -> Fitted:
        k, by_cost = settings.n_clusters, settings.bisecting_strategy == "biggest_cost"
        splitting = settings.min_divisible_cluster_size, rules_of(settings), settings.n_init
        with Progress(settings.verbose).stage("splitting", 2 * k.bit_length(), 0) as advance:
            found = bisect(problem, k, by_cost, *splitting, seed, advance)
        tree = found.centres
        assert isinstance(tree, Tree)
        return found, {"nodes": to_host(tree.nodes), "children": to_host(tree.children)}

    def _rule(self, nearest: Centres) -> Centres:
        tree = map(namespace(nearest.values).asarray, (self.nodes, self.children))
        return Tree(nearest.geometry, nearest.values, nearest.number, *tree)

    def _clusters_wanted(self, settings: SimpleNamespace) -> int:
        return int(settings.n_clusters)

    def _why_so_few(self) -> str:
        return "Each is one repeated row, or is below min_divisible_cluster_size. Lower n_clusters"
