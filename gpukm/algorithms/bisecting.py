"""Bisecting k-means (Steinbach, Karypis and Kumar, 2000).

It splits one cluster after another, always the one of highest priority. A cluster's split does not
depend on any other's, so each round makes every split that is then among the k - 1 first. That
gives the same kind of tree in about log₂ k rounds, at the price of a few splits that go unused.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from gpukm.algorithms.assignment import Centres, adopt_labels, labels_of
from gpukm.algorithms.history import Course
from gpukm.algorithms.kmeans import Clustering, conclude
from gpukm.algorithms.lloyd import LloydRules
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.scoring import ClusterCosts, cluster_costs
from gpukm.algorithms.seeding import Seeding
from gpukm.algorithms.splitting import split
from gpukm.arrays import Array, to_host
from gpukm.backends.counter_rng import derive
from gpukm.data import Block, step
from gpukm.data.steps import nothing
from gpukm.records import record


@record
class Tree(Centres):
    """A row starts at node 0, and goes to the nearer of its node's children until it has none."""

    nodes: Array
    children: Array
    """Each node's first child, which the second follows; for a leaf, -1 less its label."""

    def assign(self, block: Block, halt: Array | None = None) -> Array:
        backend, rows, xp = block.backend, block.rows(self.geometry), block.backend.xp
        points, next_up = (
            self.geometry.points(self.nodes),
            self.children[xp.zeros(len(block), dtype="int32")],
        )
        while (going := next_up >= 0).any():
            reached = xp.maximum(next_up, 0) + backend.nearer(rows, points, next_up)
            next_up = xp.where(going, self.children[reached], next_up)
        return -1 - next_up


@dataclass(eq=False)
class _Node:
    centre: Array
    weight: float
    cost: float
    divisible: bool
    halves: list["_Node"] = field(default_factory=list)


def bisect(
    problem: Problem,
    k: int,
    by_cost: bool,
    least_weight: float,
    rules: LloydRules,
    runs: int,
    seed: int,
    on_round: Callable[[], object],
) -> Clustering:
    """`least_weight` is what a cluster needs to be split; below 1, it is a share of the whole."""
    whole = problem.named(problem.overall.centres)
    costs = cluster_costs(problem.dataset, whole, problem.weights)
    least_weight *= costs.weights[0] if least_weight < 1 else 1

    def node(centre: Array, weight: float, cost: float) -> _Node:
        return _Node(centre, weight, cost, cost > 0 and weight >= least_weight)

    root = node(whole.values[0], costs.weights[0], costs.costs[0])
    inner, number, turn = list[_Node](), whole.number, 0
    while wanted := {each for each in _splits(root, k, by_cost) if not each.halves}:
        tree, leaves = _tree(problem, root, inner, number)
        chosen = np.flatnonzero([leaf in wanted for leaf in leaves])
        figures = np.array([(leaf.weight, leaf.cost) for leaf in leaves])
        before = ClusterCosts(figures[:, 0], figures[:, 1], None)
        found = split(problem, tree, before, chosen, rules, runs, derive(seed, turn))
        for place, leaf in enumerate(leaves[j] for j in chosen):
            leaf.divisible = found.split[place]
            if leaf.divisible:
                leaf.halves = [
                    *map(node, found.centres[place], found.weights[place], found.costs[place])
                ]
                inner.append(leaf)
        number, turn = found.number or problem.dataset.fresh_number(), turn + 1
        on_round()
    made = _splits(root, k, by_cost)
    if len(made) == len(inner):
        tree, _ = _tree(problem, root, made, number)
    else:
        grown, _ = _tree(problem, root, inner, number)
        tree, kept = _tree(problem, root, made, problem.dataset.fresh_number())
        ancestors = np.repeat(np.arange(len(kept), dtype="int32"), [*map(_leaf_count, kept)])
        problem.dataset.run(prune_labels, grown, tree, problem.dataset.xp.asarray(ancestors))
    reason = "n_clusters" if len(tree) == k else "indivisible"
    return conclude(
        problem, Seeding(whole.values, "k-means++", 1), reason, _course(root, made), tree
    )


def _leaf_count(node: _Node) -> int:
    count, pending = 0, [node]
    while pending:
        halves = pending.pop().halves
        count, pending = count + (not halves), pending + halves
    return count


@step(nothing)
def prune_labels(block: Block, grown: Tree, pruned: Tree, ancestors: Array) -> None:
    """Label rows by the ancestors of their leaves in `grown`, which saves descending again."""
    adopt_labels(block, pruned, ancestors.take(labels_of(block, grown)))


def _splits(root: _Node, k: int, by_cost: bool) -> list[_Node]:
    """The nodes that splitting one at a time would take, in order, as far as the tree is known."""
    taken: list[_Node] = []
    queue = [(0.0, 0, root)]
    while queue and len(taken) < k - 1:
        if (node := heapq.heappop(queue)[2]).divisible:
            taken.append(node)
            for side, half in enumerate(node.halves):
                priority = half.cost if by_cost else half.weight
                heapq.heappush(queue, (-priority, 2 * len(taken) + side, half))
    return taken


def _tree(
    problem: Problem, root: _Node, inner: list[_Node], number: int
) -> tuple[Tree, list[_Node]]:
    """The tree in which just `inner` are split, and its leaves from left to right."""
    nodes = [root, *(half for node in inner for half in node.halves)]
    children = {node: 1 + 2 * place for place, node in enumerate(inner)}
    leaves, pending = list[_Node](), [root]
    while pending:
        if (node := pending.pop()) in children:
            pending += node.halves[::-1]
        else:
            children[node] = -1 - len(leaves)
            leaves.append(node)
    xp = problem.dataset.xp
    values, centres = (xp.stack([node.centre for node in each]) for each in (leaves, nodes))
    links = xp.asarray([children[node] for node in nodes], dtype="int32")
    return Tree(problem.geometry, values, number, centres, links), leaves


def _course(root: _Node, made: list[_Node]) -> Course:
    """The cost of the root and after each split, and how far that took a centre."""
    falls = [node.cost - node.halves[0].cost - node.halves[1].cost for node in made]
    steps = [
        max(
            np.linalg.norm(to_host(half.centre - node.centre).astype("float64"))
            for half in node.halves
        )
        for node in made
    ]
    return Course(root.cost - np.cumsum([0.0, *falls]), np.array([0.0, *steps]))
