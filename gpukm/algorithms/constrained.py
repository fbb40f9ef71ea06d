"""k-means with pairs of rows that must, or must not, share a cluster.

Hard constraints are those of COP-k-means (Wagstaff, Cardie, Rogers and Schrödl, ICML 2001), and
soft ones those of PCKMeans (Basu, Banerjee and Mooney, SDM 2004). The papers label rows greedily,
and the first fails at a dead end. Here the labels come from local search, both afresh and from the
last iteration's, and the better is kept. So the cost never rises, and no solution is ever lost.

The rows that are in some pair are fetched once. All others go to their nearest centre.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpukm.algorithms import colouring
from gpukm.algorithms.assignment import Centres, Overridden
from gpukm.algorithms.colouring import Graph, UncolourableError
from gpukm.algorithms.problem import Problem, Update
from gpukm.algorithms.rule import Rule
from gpukm.algorithms.sampling import Pick
from gpukm.arrays import Array, to_host
from gpukm.data import Block, step
from gpukm.divergences.geometry import Geometry

_MOST_NAMED, _SPARE_GROUPS = 12, 32


@dataclass(frozen=True)
class Pairs:
    """Pairs of rows' identities, whether each should share a cluster, and its relative weight."""

    ends: np.ndarray
    together: np.ndarray
    weights: np.ndarray
    name: Callable[[int], object] = int
    """What the user calls the row of an identity."""

    def named(self, identities: np.ndarray) -> str:
        names = [repr(self.name(each)) for each in identities[:_MOST_NAMED].tolist()]
        more = len(identities) - len(names)
        return ", ".join(names) + (f" and {more} more" if more else "")


class Constraints:
    """The rows of some pairs, as a graph. Where `weight` is None the pairs are hard.

    A node is then a group of rows that must be together, and otherwise one row.
    """

    def __init__(self, problem: Problem, pairs: Pairs, weight: float | None) -> None:
        self.pairs, self.hard, xp = pairs, weight is None, problem.dataset.xp
        listed, ends = np.unique(pairs.ends, return_inverse=True)
        pick = problem.dataset.run(rows_known_as, problem.geometry, xp.asarray(listed))
        places = to_host(pick.notes[:, 1]).astype("int64")
        _require_one_each(pairs, listed, places)
        # From here on, a row is its place in the pick, which is in the order of the data.
        self.by_identity, self.identities = places.argsort(), listed[places]
        self.ends = self.by_identity[ends.reshape(-1, 2)]
        joined = pairs.together & self.hard
        self.nodes = _components(len(listed), self.ends[joined])
        self.links, self.fines = (
            self.nodes[self.ends[~joined]],
            pairs.weights[~joined] * (weight or 0),
        )
        if self.hard and len(loops := np.flatnonzero(self.links[:, 0] == self.links[:, 1])):
            rows = pairs.named(pairs.ends[~joined][loops[0]])
            raise ValueError(
                f"The constraints are impossible: rows {rows} cannot link, but they are one row or "
                "must_link joins them. Drop one of those pairs, or use constraint_mode='soft'."
            )
        count = int(self.nodes.max()) + 1
        self.graph = Graph.of(count, self.links, pairs.together[~joined])
        self.components = _components(count, self.links)
        self.groups = _components(len(listed), self.ends[pairs.together])
        self.rows, self.weights = pick.rows, to_host(pick.weights)

    def costs(self, problem: Problem, centres: Centres) -> np.ndarray:
        """The cost of each node in each cluster."""
        from scipy.sparse import csc_array

        costs = to_host(
            problem.dataset.backend.pairwise(self.rows, centres.points, "float64", False)
        )
        sums: np.ndarray = csc_array((self.weights, self.nodes, np.arange(len(costs) + 1))) @ costs
        return sums

    def broken(self, labels: np.ndarray) -> np.ndarray:
        """For each link between nodes."""
        found: np.ndarray = (
            labels[self.links[:, 0]] == labels[self.links[:, 1]]
        ) != self.graph.together
        return found

    def by_component(self, costs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        totals = np.bincount(self.components, costs[np.arange(len(labels)), labels])
        broken = self.broken(labels)
        np.add.at(
            totals,
            self.components[self.links[broken, 0]],
            np.inf if self.hard else self.fines[broken],
        )
        return totals

    def refusal(self, error: UncolourableError, k: int) -> ValueError:
        inside = np.isin(self.links, error.nodes).all(axis=1)
        rows = self.pairs.named(np.unique(self.pairs.ends[~self.pairs.together][inside]))
        verdict = "are impossible: there is" if error.proven else "are unsolved: the search found"
        return ValueError(
            f"The constraints {verdict} no way to keep apart, in {k} clusters, all the cannot_link "
            f"pairs among rows {rows}. Raise n_clusters, or use constraint_mode='soft'."
        )


@dataclass
class Constrained(Rule):
    constraints: Constraints
    labels: np.ndarray | None = None
    """Of the nodes, in the last assignment."""

    queues = False

    def __post_init__(self) -> None:
        self.has_own_cost = not self.constraints.hard

    def apply(self, problem: Problem, centres: Array) -> Centres:
        nearest, given, xp = problem.named(centres), self.constraints, problem.dataset.xp
        costs = given.costs(problem, nearest)
        labels = self._afresh(problem, costs)
        if self.labels is not None:
            kept = self._polished(problem, costs, self.labels)
            better = given.by_component(costs, labels) < given.by_component(costs, kept)
            labels = np.where(better[given.components], labels, kept)
        self.labels, order = labels, given.by_identity
        overrides = (
            xp.asarray(given.identities[order]),
            xp.asarray(labels[given.nodes[order]], dtype="int32"),
        )
        return Overridden(
            problem.geometry, centres, problem.dataset.fresh_number(), nearest, *overrides
        )

    def refill(self, problem: Problem, centres: Centres, update: Update, key: int | None) -> Array:
        """Empty clusters go first to whole groups, since no group would follow one of its rows."""
        assert self.labels is not None
        given, xp, backend = self.constraints, problem.dataset.xp, problem.dataset.backend
        refilled, empty = (
            super().refill(problem, centres, update, key).copy(),
            xp.flatnonzero(update.weights == 0),
        )
        own = xp.asarray(self.labels[given.nodes], dtype="int32")
        costs = to_host(backend.paired(given.rows, problem.geometry.points(update.centres), own))
        groups = np.flatnonzero(np.bincount(given.groups) > 1)
        dearest = np.argsort(
            -np.bincount(given.groups, costs * given.weights)[groups], kind="stable"
        )
        if not len(groups := np.sort(groups[dearest[: 4 * len(empty) + _SPARE_GROUPS]])):
            return refilled
        members = np.flatnonzero(np.isin(given.groups, groups))
        places, index = groups.searchsorted(given.groups[members]), xp.asarray(members)
        rows = replace(given.rows.part(index), weights=xp.asarray(given.weights[members]))
        zeros = problem.number_format.zeros(len(groups), xp)
        totals = backend.accumulate(
            rows, problem.number_format, zeros, slots := xp.asarray(places, dtype="int32")
        )
        means = problem.update_from(
            totals, problem.stored(xp.ones((len(groups), rows.width)))
        ).centres
        after = to_host(backend.paired(rows, problem.geometry.points(means), slots))
        gains = np.bincount(places, (costs[members] - after) * given.weights[members])
        best = np.argsort(-gains, kind="stable")[: len(empty)]
        best = best[gains[best] > 1e-6 * float(costs @ given.weights) / len(costs)]
        refilled[empty[: len(best)]] = means[xp.asarray(best)]
        return refilled

    def cost(self, problem: Problem, centres: Centres) -> float:
        assert self.labels is not None
        fines = self.constraints.fines[self.constraints.broken(self.labels)].sum()
        return super().cost(problem, centres) + float(fines)

    def _afresh(self, problem: Problem, costs: np.ndarray) -> np.ndarray:
        given, labels = self.constraints, costs.argmin(axis=1)
        if not len(clashing := np.unique(given.links[given.broken(labels)])):
            return labels
        if given.hard:
            fines = np.full(len(given.links), 2.0**-8 * float(np.median(costs[clashing])) or 1.0)
            descend = problem.dataset.backend.compiled(colouring.descend, costs.size)
            descend(costs, labels, given.graph, fines, True, clashing)
            stuck = np.isinf(given.by_component(costs, labels))[given.components]
            if stuck.any() and self.labels is not None:
                labels[stuck] = self.labels[stuck]
            elif stuck.any():
                try:
                    colouring.colour(given.graph, np.flatnonzero(stuck), costs.shape[1], labels)
                except UncolourableError as error:
                    raise given.refusal(error, costs.shape[1]) from None
        return self._polished(problem, costs, labels)

    def _polished(self, problem: Problem, costs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        given, compiled, labels = self.constraints, problem.dataset.backend.compiled, labels.copy()
        if given.hard:
            compiled(colouring.swap_chains, costs.size)(costs, labels, given.graph)
        fines = np.full(len(given.links), np.inf) if given.hard else given.fines
        restless = labels != costs.argmin(axis=1)
        restless[given.links[given.broken(labels)]] = True
        if restless.any():
            compiled(colouring.descend, costs.size)(
                costs, labels, given.graph, fines, False, np.flatnonzero(restless)
            )
        return labels


def _components(count: int, links: np.ndarray) -> np.ndarray:
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(links)), links.T), (count, count))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1], "int64")


def _require_one_each(pairs: Pairs, listed: np.ndarray, places: np.ndarray) -> None:
    counts = np.bincount(places, minlength=len(listed))
    if (counts > 1).any():
        raise ValueError(
            f"Several rows have the id {pairs.named(listed[counts > 1])}. Make ids unique."
        )
    if not counts.all():
        raise ValueError(
            f"The constraints name rows that X lacks: {pairs.named(listed[counts == 0])}."
        )


@step(Pick.merge)
def rows_known_as(block: Block, geometry: Geometry, identities: Array) -> Pick:
    """The rows that have these rising identities, in order, noted with their places in the list."""
    xp, (index, places) = block.backend.xp, block.find(identities)
    note = xp.zeros(len(block))
    note[index] = places
    ranks = (index + block.offset).astype("float64")
    # One more than there should be, so that a repeated identity shows.
    return Pick.of(block, block.rows(geometry), len(identities) + 1, index, ranks, note)
