"""Lloyd's algorithm where only inner products are known (Dhillon, Guan and Kulis, KDD 2004).

A centre has no coordinates. Its products with the rows are a sum of rows of the Gram matrix, which
is kept up to date from the rows that move. The matrix, the products and the labels stay on
their device, and the host sees only a few numbers for each cluster.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukm.algorithms.history import Course
from gpukm.algorithms.lloyd import LloydRules, cost_settled
from gpukm.algorithms.table_seeding import seed_rows
from gpukm.arrays import Array, namespace, sums_by_label, to_host
from gpukm.backends import Backend
from gpukm.data import Csr

_ON_ITS_CENTRE = 2.0**-44
"""A cost below this share of the products that it is made from is rounding."""


class Partition(NamedTuple):
    labels: np.ndarray
    cost: float
    stop_reason: str
    course: Course


class _Centres(NamedTuple):
    """An empty cluster has NaN for all three."""

    weights: np.ndarray
    products: Array
    """With each row."""
    squares: np.ndarray


@dataclass
class Gram:
    """Rows by their products with each other. `width` is what a `relative` tol is divided by."""

    backend: Backend
    matrix: Array
    weights: np.ndarray
    width: int

    def __post_init__(self) -> None:
        xp = self.backend.xp
        self._each, self._weights = xp.arange(len(self.matrix)), xp.asarray(self.weights)
        self._diagonal = self.matrix[self._each, self._each]
        self.diagonal = to_host(self._diagonal)

    def costs_from(self, places: np.ndarray) -> np.ndarray:
        products = to_host(self.matrix[self.backend.xp.asarray(places)])
        return 0.5 * (self.diagonal[places, None] + self.diagonal) - products

    def seeded(self, k: int, method: str, key: int) -> np.ndarray:
        """Each row's label, under k seeds."""
        seeds = seed_rows(self.costs_from, self.weights, k, method, key)
        return self.costs_from(seeds).argmin(axis=0)

    def products(self, shares: Csr) -> np.ndarray:
        return to_host(self._products(self.backend.put(shares)))

    def _products(self, shares: Csr) -> Array:
        products = self.backend.xp.zeros((len(shares), len(self.matrix)))
        self.backend.add_product(products, shares, self.matrix)
        return products

    def lloyd(
        self,
        labels: np.ndarray,
        k: int,
        rules: LloydRules,
        on_iteration: Callable[[], object] = lambda: None,
    ) -> Partition:
        xp, w, total = self.backend.xp, self._weights, self.weights.sum()
        own, weighted_squares = xp.asarray(labels), self.weights @ self.diagonal
        sums = self._products(by_cluster(own, self._each, w, k, len(w)))
        spread = 0.5 * (weighted_squares - self.weights @ to_host(sums.sum(axis=0)) / total) / total
        centres, costs, movements, reason = self._centres(sums, own), [], [], ""
        while not reason:
            new, row_costs = self._assigned(centres)
            costs.append(float((w * row_costs).sum()))
            moved = xp.flatnonzero(new != own)
            clusters = xp.concatenate([new[moved], own[moved]])
            amounts = xp.concatenate([w[moved], -w[moved]])
            sums += self._products(by_cluster(clusters, xp.tile(moved, 2), amounts, k, len(w)))
            before, own, centres = centres, new, self._centres(sums, new)
            across = self._mean_products(before.products, new, centres.weights)
            shifts = np.nan_to_num(before.squares + centres.squares - 2 * across).clip(0.0)
            movements.append(np.sqrt(shifts.max()) if len(moved) else 0.0)
            on_iteration()
            if not len(moved):
                reason = "labels_unchanged"
            elif _settled(rules, costs, shifts, spread / self.width):
                reason = rules.convergence
            elif len(costs) == rules.max_iter:
                reason = "max_iter"
        cost = 0.5 * (weighted_squares - np.nansum(centres.weights * centres.squares))
        return Partition(to_host(own), cost, reason, Course(np.array(costs), np.array(movements)))

    def best(self, runs: list[Partition]) -> Partition:
        """The first of the best. Rounding must not choose among numberings of the same clusters."""
        rounding = _ON_ITS_CENTRE * (self.weights @ abs(self.diagonal))
        bar = min(run.cost for run in runs) + 16 * rounding
        return next(run for run in runs if run.cost <= bar)

    def _centres(self, sums: Array, labels: Array) -> _Centres:
        weights = to_host(sums_by_label(self._weights, labels, len(sums)))
        weights = np.where(weights > 0, weights, np.nan)
        products = sums / self.backend.xp.asarray(weights)[:, None]
        return _Centres(weights, products, self._mean_products(products, labels, weights))

    def _mean_products(self, products: Array, labels: Array, weights: np.ndarray) -> np.ndarray:
        """Of each centre with the mean of the rows that have its label."""
        own = self._weights * products[labels, self._each]
        return to_host(sums_by_label(own, labels, len(weights))) / weights

    def _assigned(self, centres: _Centres) -> tuple[Array, Array]:
        """Labels and costs. An empty cluster takes the farthest row that is off its centre."""
        xp, k = self.backend.xp, len(centres.squares)
        scores = xp.asarray(0.5 * centres.squares)[:, None] - centres.products
        for j in np.flatnonzero(np.isnan(centres.squares)):
            scores[j] = np.inf
        labels = scores.argmin(axis=0)
        costs = xp.maximum(0.5 * self._diagonal + scores[labels, self._each], 0.0)
        sizes = to_host(sums_by_label(xp.ones(len(labels)), labels, k))
        if not sizes.all():
            apart = xp.where(costs > _ON_ITS_CENTRE * abs(self._diagonal), costs, 0.0)
            for j in np.flatnonzero(sizes == 0):
                if apart[row := int(apart.argmax())] > 0:
                    labels[row], apart[row] = j, 0.0
        return labels, costs


def _settled(rules: LloydRules, costs: list[float], shifts: np.ndarray, spread: float) -> bool:
    if rules.convergence == "cost":
        return cost_settled(costs, rules.tol)
    if rules.convergence == "movement":
        return bool(shifts.max() < rules.tol**2)
    return bool(0.5 * shifts.sum() < rules.tol * spread)


def by_cluster(labels: Array, columns: Array, values: Array, k: int, width: int) -> Csr:
    """The matrix that has each value in the row of its label."""
    xp = namespace(labels)
    order = xp.argsort(labels, kind="stable")
    starts = xp.searchsorted(labels[order], xp.arange(k + 1))
    return Csr(starts, columns[order].astype("int32"), values[order], width)


def mean_shares(
    labels: np.ndarray, weights: np.ndarray, k: int, columns: np.ndarray, width: int
) -> Csr:
    """Each cluster's mean, as shares of its rows. An empty one repeats the first that is not."""
    totals = np.bincount(labels, weights, k)
    shares = by_cluster(labels, columns, weights / totals[labels], k, width)
    return shares[np.where(totals > 0, np.arange(k), np.argmax(totals > 0))]
