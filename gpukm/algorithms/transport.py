"""The cheapest moves of rows that bring clusters to their sizes: successive shortest paths.

The graph has a node for each cluster, and the arc from a to b is the row of a that is cheapest to
move. A further node, the sink, takes each cluster's size at a convex price. Node potentials are the
clusters' prices (Ahuja, Magnanti and Orlin, Network Flows, chapter 9).
"""

import numpy as np


def transport(
    costs: np.ndarray,
    held: np.ndarray,
    sizes: np.ndarray,
    targets: np.ndarray,
    prices: np.ndarray,
    low: int,
    high: int,
    penalty: float,
) -> bool:
    """Move rows until `sizes` meet `targets`, which may move too. False if too few can move.

    `costs[i, j]` is the cost of row i in cluster j, and `held[j, i]` how many copies of it j has.
    Every copy must be where cost plus price is least. A size below `low` or above `high` costs
    `penalty` for each row. `prices` has a last entry for the sink. All but `costs` are changed.

    It is one function of plain loops and NumPy, so that it can be compiled or run as it is.
    """
    k = sink = len(sizes)
    arcs, movers = np.full((k + 1, k + 1), np.inf), np.zeros((k, k), np.int64)
    excess = np.append(sizes - targets, targets.sum() - sizes.sum())

    def look_at(a: int) -> None:
        """Find the arcs that leave cluster a, and the one that reaches it from the sink."""
        arcs[a] = np.inf
        for row in np.flatnonzero(held[a]):
            for b in range(k):
                rise = costs[row, b] - costs[row, a]
                if rise < arcs[a, b]:
                    arcs[a, b], movers[a, b] = rise, row
        size = targets[a]
        arcs[a, sink] = -penalty if size < low else 0.0 if size < high else penalty
        arcs[sink, a] = -penalty if size > high else 0.0 if size > low else penalty
        if size == 0:
            arcs[sink, a] = np.inf

    def room_on(a: int, b: int) -> int:
        if b == sink:
            size = targets[a]
            return int(low - size if size < low else high - size if size < high else 2**62)
        if a == sink:
            size = targets[b]
            return int(size - high if size > high else size - low if size > low else size)
        return int(held[a, movers[a, b]])

    for a in range(k):
        look_at(a)
    while excess.max() > 0:
        # Dijkstra's algorithm, from every node with too much to the nearest with too little.
        distances, before = np.where(excess > 0, 0.0, np.inf), np.full(k + 1, -1)
        open_ = distances.copy()
        end = int(open_.argmin())
        while excess[end] >= 0 and open_[end] < np.inf:
            open_[end] = np.inf
            for b in range(k + 1):
                through = distances[end] + max(arcs[end, b] + prices[b] - prices[end], 0.0)
                if through < distances[b]:
                    distances[b], open_[b], before[b] = through, through, end
            end = int(open_.argmin())
        if open_[end] == np.inf:
            return False
        prices += np.maximum(distances[end] - distances, 0.0)

        amount, b = -excess[end], end
        while before[b] >= 0:
            amount, b = min(amount, room_on(before[b], b)), before[b]
        amount = min(amount, excess[b])
        excess[b] -= amount
        excess[end] += amount
        b = end
        while before[b] >= 0:
            a = before[b]
            if a == sink or b == sink:
                targets[min(a, b)] += amount if b == sink else -amount
            else:
                held[a, movers[a, b]] -= amount
                held[b, movers[a, b]] += amount
            b = a
        while end >= 0:
            if end != sink:
                look_at(end)
            end = before[end]
    return True
