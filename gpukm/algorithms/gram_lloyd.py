"""Lloyd's algorithm where only inner products are known (Dhillon, Guan and Kulis, KDD 2004).

A centre has no coordinates. Its products with the rows are a sum of rows of the Gram matrix, which
is kept up to date from the rows that move. The matrix stays on its device.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukm.algorithms.history import Course
from gpukm.algorithms.lloyd import LloydRules, cost_settled
from gpukm.algorithms.table_seeding import seed_rows
from gpukm.arrays import Array, to_host
from gpukm.backends import Backend
from gpukm.data import Csr

_ON_ITS_CENTRE = 2.0**-44
"""A cost below this share of the products that it is made from is rounding."""


class Partition(NamedTuple):
    labels: np.ndarray
    cost: float
    stop_reason: str
    course: Course


@dataclass
class Gram:
    """Rows by their products with each other. `width` is what a `relative` tol is divided by."""

    backend: Backend
    matrix: Array
    weights: np.ndarray
    width: int

    def __post_init__(self) -> None:
        each = self.backend.xp.arange(len(self.matrix))
        self.diagonal = to_host(self.matrix[each, each])

    def costs_from(self, places: np.ndarray) -> np.ndarray:
        products = to_host(self.matrix[self.backend.xp.asarray(places)])
        return 0.5 * (self.diagonal[places, None] + self.diagonal) - products

    def seeded(self, k: int, method: str, key: int) -> np.ndarray:
        """Each row's label, under k seeds."""
        seeds = seed_rows(self.costs_from, self.weights, k, method, key)
        return self.costs_from(seeds).argmin(axis=0)

    def products(self, shares: Csr) -> np.ndarray:
        products = self.backend.xp.zeros((len(shares), len(self.matrix)))
        self.backend.add_product(products, self.backend.put(shares), self.matrix)
        return to_host(products)

    def lloyd(
        self,
        labels: np.ndarray,
        k: int,
        rules: LloydRules,
        on_iteration: Callable[[], object] = lambda: None,
    ) -> Partition:
        w, each = self.weights, np.arange(len(labels))
        sums = self.products(by_cluster(labels, each, w, k, len(w)))
        spread = 0.5 * (w @ self.diagonal - w @ sums.sum(axis=0) / w.sum()) / w.sum()
        centres, costs, movements, reason = self._centres(sums, labels), [], [], ""
        while not reason:
            new, own = self._assigned(*centres)
            costs.append(float((w * own).sum()))
            moved = np.flatnonzero(new != labels)
            clusters, amounts = np.append(new[moved], labels[moved]), np.append(w[moved], -w[moved])
            sums += self.products(by_cluster(clusters, np.tile(moved, 2), amounts, k, len(w)))
            before, labels, centres = centres, new, self._centres(sums, new)
            across = self._centres(before[0] * np.bincount(new, w, k)[:, None], new)[1]
            shifts = np.nan_to_num(before[1] + centres[1] - 2 * across).clip(0.0)
            movements.append(np.sqrt(shifts.max()) if len(moved) else 0.0)
            on_iteration()
            if not len(moved):
                reason = "labels_unchanged"
            elif _settled(rules, costs, shifts, spread / self.width):
                reason = rules.convergence
            elif len(costs) == rules.max_iter:
                reason = "max_iter"
        cost = 0.5 * (w @ self.diagonal - np.nansum(np.bincount(labels, w, k) * centres[1]))
        return Partition(labels, cost, reason, Course(np.array(costs), np.array(movements)))

    def best(self, runs: list[Partition]) -> Partition:
        """The first of the best. Rounding must not choose among numberings of the same clusters."""
        rounding = _ON_ITS_CENTRE * (self.weights @ abs(self.diagonal))
        bar = min(run.cost for run in runs) + 16 * rounding
        return next(run for run in runs if run.cost <= bar)

    def _centres(self, sums: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their products with the rows, and their squared lengths; NaN for an empty cluster."""
        totals = np.bincount(labels, self.weights, len(sums))
        totals = np.where(totals > 0, totals, np.nan)
        products = sums / totals[:, None]
        own = products[labels, np.arange(len(labels))]
        return products, np.bincount(labels, self.weights * own, len(sums)) / totals

    def _assigned(self, products: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Labels and costs. An empty cluster takes the farthest row that is off its centre."""
        scores = 0.5 * squares[:, None] - products
        scores[np.isnan(squares)] = np.inf
        labels = scores.argmin(axis=0)
        costs = np.maximum(0.5 * self.diagonal + scores[labels, np.arange(len(labels))], 0.0)
        empty = np.flatnonzero(np.bincount(labels, minlength=len(squares)) == 0)
        apart = np.where(costs > _ON_ITS_CENTRE * abs(self.diagonal), costs, 0.0)
        for j in empty:
            if apart[row := apart.argmax()] > 0:
                labels[row], apart[row] = j, 0.0
        return labels, costs


def _settled(rules: LloydRules, costs: list[float], shifts: np.ndarray, spread: float) -> bool:
    if rules.convergence == "cost":
        return cost_settled(costs, rules.tol)
    if rules.convergence == "movement":
        return bool(shifts.max() < rules.tol**2)
    return bool(0.5 * shifts.sum() < rules.tol * spread)


def by_cluster(
    labels: np.ndarray, columns: np.ndarray, values: np.ndarray, k: int, width: int
) -> Csr:
    """The matrix that has each value in the row of its label."""
    order = np.argsort(labels, kind="stable")
    starts = np.append(0, np.bincount(labels, minlength=k).cumsum())
    return Csr(starts, columns[order].astype("int32"), values[order], width)


def mean_shares(
    labels: np.ndarray, weights: np.ndarray, k: int, columns: np.ndarray, width: int
) -> Csr:
    """Each cluster's mean, as shares of its rows. An empty one repeats the first that is not."""
    totals = np.bincount(labels, weights, k)
    shares = by_cluster(labels, columns, weights / totals[labels], k, width)
    return shares[np.where(totals > 0, np.arange(k), np.argmax(totals > 0))]
