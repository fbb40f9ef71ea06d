"""The exact cost of each cluster, summed so that the order of rows does not matter."""

import math
from dataclasses import dataclass
from operator import add

import numpy as np

from gpukm.algorithms.assignment import Centres, costs_of, labels_of
from gpukm.arrays import Array, to_host
from gpukm.backends.fixed_point import Extent, FixedPoint
from gpukm.backends.rows import Rows
from gpukm.data import Block, Dataset, step


@dataclass
class ClusterCosts:
    """Weighted sums over each cluster's rows, on the host."""

    weights: np.ndarray
    costs: np.ndarray
    radii: np.ndarray | None
    """The sum of distances from the anchor, where anchors were given."""

    @property
    def total(self) -> float:
        return math.fsum(self.costs.tolist())

    @property
    def mean(self) -> float:
        """For each unit of weight."""
        return self.total / float(self.weights.sum())


def cluster_costs(
    dataset: Dataset, centres: Centres, weights: Extent, anchors: Array | None = None
) -> ClusterCosts:
    """Two passes: one finds the range of the costs, and the next sums them in a format to suit."""
    extent = dataset.run(extent_of_costs, centres, anchors)
    if not np.isfinite(extent.high[0] * weights.high[0] * dataset.size):
        raise ValueError(
            f"The {centres.geometry.name} divergence overflows on these rows. Their values span "
            "too many orders of magnitude; clip or rescale them."
        )
    # 53 bits of the largest cost are 53 bits of the total. Of the smallest, float32's share is
    # enough for a tight cluster's radius.
    largest = np.maximum(-extent.low, extent.high)
    sizes = Extent(extent.low, extent.high, np.minimum(extent.tiny, largest * 2.0**-30))
    number_format = FixedPoint.covering(sizes, weights, dataset.size, 4, dataset.xp)
    totals = to_host(dataset.run(sum_costs, centres, anchors, number_format))
    sums = number_format.on_host().sums(totals)
    return ClusterCosts(sums[:, -1], sums[:, 0], None if anchors is None else sums[:, 1])


def _row_costs(block: Block, centres: Centres, anchors: Array | None) -> Rows:
    """Each row's cost and, with anchors, its distance from its cluster's anchor."""
    backend, rows = block.backend, block.rows(centres.geometry)

    def build() -> Rows:
        labels, xp = labels_of(block, centres), backend.xp
        table = xp.empty((1 if anchors is None else 2, len(block)))
        geometry = centres.geometry
        table[0] = costs = costs_of(block, centres)
        if anchors is not None:
            if anchors is not centres.values:
                costs = backend.paired(rows, geometry.points(anchors), labels, None, table[1])
            for span in backend.spans(len(rows), 1):
                table[1, span] = geometry.distance(costs[span])
        return Rows(table.T, centres.weights_in_cost(block))

    return rows.cache.get("row table", (centres.number, anchors is None), build)


@step(Extent.merge)
def extent_of_costs(block: Block, centres: Centres, anchors: Array | None) -> Extent:
    return block.backend.survey(_row_costs(block, centres, anchors))


@step(add)
def sum_costs(
    block: Block, centres: Centres, anchors: Array | None, number_format: FixedPoint
) -> Array:
    table, backend = _row_costs(block, centres, anchors), block.backend
    block.rows(centres.geometry).cache.drop("row table")
    zeros = number_format.zeros(len(centres), backend.xp)
    return backend.accumulate(table, number_format, zeros, labels_of(block, centres))


@step(add)
def cluster_sizes(block: Block, centres: Centres) -> Array:
    return block.backend.sizes(centres.reported(block), len(centres))
