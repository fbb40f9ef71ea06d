"""Giving the nodes of a graph labels that are cheap, and that differ or agree along its edges.

The two local searches are plain loops, so that they can be compiled or run as they are.
"""

import heapq
from typing import NamedTuple

import numpy as np

_GROWTH, _MOST_ROUNDS = 0.6, 2000
_SEARCH_STEPS = 100_000


class Graph(NamedTuple):
    """Node i has the `neighbours` and `edges` from `starts[i]` to `starts[i + 1]`."""

    starts: np.ndarray
    neighbours: np.ndarray
    edges: np.ndarray
    together: np.ndarray
    """For each edge, whether its ends should agree."""

    @classmethod
    def of(cls, nodes: int, ends: np.ndarray, together: np.ndarray) -> "Graph":
        edges = np.flatnonzero(ends[:, 0] != ends[:, 1])
        origins, targets = ends[edges].ravel(), ends[edges, ::-1].ravel()
        order = origins.argsort(kind="stable")
        starts = origins[order].searchsorted(np.arange(nodes + 1))
        return cls(starts, targets[order], edges.repeat(2)[order], together)

    def around(self, node: int) -> list[int]:
        found: list[int] = self.neighbours[self.starts[node] : self.starts[node + 1]].tolist()
        return found


def descend(
    costs: np.ndarray,
    labels: np.ndarray,
    graph: Graph,
    fines: np.ndarray,
    raising: bool,
    nodes: np.ndarray,
) -> None:
    """Move one node at a time, starting with `nodes`, while that lowers its cost and its fines.

    A broken edge costs its fine. If `raising`, the fines of the edges that are still broken then
    rise, and it goes on: the breakout method (Morris, AAAI 1993).
    """
    starts, neighbours, edges, together = graph
    waiting, queue = np.zeros(len(labels), np.bool_), [node for node in nodes]  # noqa: C416
    waiting[nodes] = True
    for _ in range(_MOST_ROUNDS):
        done = 0
        while done < len(queue):
            node, done = queue[done], done + 1
            waiting[node], prices = False, costs[node].copy()
            for at in range(starts[node], starts[node + 1]):
                fine = fines[edges[at]]
                prices[labels[neighbours[at]]] += -fine if together[edges[at]] else fine
            best = prices.argmin()
            if prices[best] < prices[labels[node]]:
                labels[node] = best
                for other in neighbours[starts[node] : starts[node + 1]]:
                    if not waiting[other]:
                        waiting[other] = True
                        queue.append(other)
        visited, queue = queue, queue[:0]
        for node in visited if raising else queue:
            for at in range(starts[node], starts[node + 1]):
                if labels[neighbours[at]] == labels[node] and not waiting[node]:
                    # By a ratio until it could move this node anywhere, and then by equal steps.
                    reach = costs[node].max() - costs[node].min()
                    rise = _GROWTH * fines[edges[at]]
                    fines[edges[at]] += min(rise, reach) if reach else rise
                    waiting[node] = True
                    queue.append(node)
        if not queue:
            return


def swap_chains(costs: np.ndarray, labels: np.ndarray, graph: Graph) -> None:
    """Where a node would rather have another label, swap the two on its Kempe chain if it pays.

    No edge breaks. With two labels a chain is a whole component, so the result is the optimum.
    """
    starts, neighbours, _, _ = graph
    k = costs.shape[1]
    tried, chain_of = np.full(len(labels), -1), np.full(len(labels), -1)
    for first in range(len(labels)):
        own, other = labels[first], costs[first].argmin()
        pair = min(own, other) * k + max(own, other)
        if other == own or tried[first] == pair:
            continue
        chain, change, done = [first], 0.0, 0
        chain_of[first] = first
        while done < len(chain):
            node, done = chain[done], done + 1
            opposite = own + other - labels[node]
            change += costs[node, opposite] - costs[node, labels[node]]
            for near in neighbours[starts[node] : starts[node + 1]]:
                if labels[near] == opposite and chain_of[near] != first:
                    chain_of[near] = first
                    chain.append(near)
        for node in chain:
            tried[node] = pair if change >= 0 else -1
            labels[node] = labels[node] if change >= 0 else own + other - labels[node]


class UncolourableError(Exception):
    """`nodes` cannot be given different labels; or, unless `proven`, no way was found."""

    def __init__(self, nodes: list[int], proven: bool) -> None:
        self.nodes, self.proven = nodes, proven


def colour(graph: Graph, nodes: np.ndarray, k: int, labels: np.ndarray) -> None:
    """Label whole components so that neighbours differ, whatever the cost, or raise."""
    around = {node: set(graph.around(node)) for node in nodes.tolist()}
    # A node with fewer than k neighbours can always be labelled after the rest.
    easy, peeled = [node for node in around if len(around[node]) < k], list[int]()
    while easy:
        peeled.append(node := easy.pop())
        for other in around.pop(node):
            around[other].discard(node)
            if len(around[other]) == k - 1:
                easy.append(other)
    found: dict[int, int] = {}
    for node in sorted(around, key=lambda node: -len(around[node])):
        if node not in found:
            _backtrack(_most_linked_first(around, node), around, k, found)
    for node in reversed(peeled):
        taken = {found.get(other) for other in graph.around(node)}
        found[node] = next(label for label in range(k) if label not in taken)
    labels[list(found)] = list(found.values())


def _most_linked_first(around: dict[int, set[int]], start: int) -> list[int]:
    """A component's nodes, each with the most links to those before it. Cliques come early."""
    order, links, queue = dict[int, None](), {start: 0}, [(0, start)]
    while queue:
        if (node := heapq.heappop(queue)[1]) not in order:
            order[node] = None
            for other in around[node] - order.keys():
                links[other] = links.get(other, 0) + 1
                heapq.heappush(queue, (-links[other], other))
    return list(order)


def _backtrack(
    order: list[int], around: dict[int, set[int]], k: int, found: dict[int, int]
) -> None:
    place, deepest, highest = 0, 0, [-1] * (len(order) + 1)
    for _ in range(_SEARCH_STEPS + 2 * len(order)):
        node = order[place]
        after, taken = found.pop(node, -1), {found.get(other) for other in around[node]}
        # Labels that no node has yet are all alike, so only the first of them is tried.
        free = (j for j in range(after + 1, min(k, highest[place] + 2)) if j not in taken)
        if (label := next(free, None)) is None:
            deepest, place = max(deepest, place), place - 1
        else:
            found[node], highest[place + 1], place = label, max(label, highest[place]), place + 1
        if place == len(order):
            return
        if place < 0:
            break
    raise UncolourableError(order[: deepest + 1], place < 0)
