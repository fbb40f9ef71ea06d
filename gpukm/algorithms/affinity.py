"""How strongly a row is tied to each landmark, for a graph and for placing new rows beside it.

D stands for the squared distance, or under another divergence for the divergence itself.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from gpukm.algorithms.held import Held, nearest_among, table_of
from gpukm.arrays import Array, row_minima, to_host
from gpukm.backends import Backend
from gpukm.backends.curves import DECAY, LINE, Curve
from gpukm.backends.rows import Rows
from gpukm.data import Csr
from gpukm.records import record

_SCALE_NEIGHBOUR, _DECAY = 7, 4.0
_WEAKEST = 50.0
"""The most that an exponent can be, so that a far row keeps its ties."""
_TILE_ENTRIES, _FEWEST_TILE_ROWS = 2**21, 64
_GAMMA_NEIGHBOUR, _RADIUS_NEIGHBOUR, _REACHED_SHARE = 10, 4, 0.99
_BYTES_AN_EDGE = 80


@record
class Affinity:
    """`reach` is the neighbours for `knn`, gamma for `rbf`, or the radius of `epsilon`."""

    kind: str
    reach: float
    scales: Array | None
    """For `knn`: each landmark's σ, the root of D from its seventh neighbour."""

    def span_rows(self, landmarks: int) -> int:
        return 2**16 if self.kind == "knn" else max(_FEWEST_TILE_ROWS, _TILE_ENTRIES // landmarks)

    def ties(self, backend: Backend, rows: Rows, landmarks: Rows) -> tuple[Array | Csr, Array]:
        """Each row's ties, times any factor; and the landmark that it equals, or -1."""
        xp = backend.xp
        if self.kind == "knn":
            assert self.scales is not None
            m = min(max(int(self.reach), _SCALE_NEIGHBOUR), len(landmarks))
            found, costs = nearest_among(backend, rows, landmarks, m)
            m, same = min(m, int(self.reach)), xp.where(costs[:, 0] == 0, found[:, 0], -1)
            powers = _powers(costs[:, :m], _scales(costs), self.scales[found[:, :m]])
            values = xp.exp(row_minima(powers)[:, None] - powers).ravel()
            columns = xp.ascontiguousarray(found[:, :m]).ravel()
            return Csr(m * xp.arange(len(rows) + 1), columns, values, len(landmarks)), same
        costs = table_of(backend, rows, landmarks, Curve(LINE, _unit(rows)), "float64").T
        least = costs.min(axis=1)
        same = xp.where(least == 0, costs.argmin(axis=1), -1)
        if self.kind == "rbf":
            return xp.exp((least[:, None] - costs) * self.reach), same
        # A row with no landmark in reach goes with its nearest.
        limits = xp.maximum(least, _squared(rows, self.reach))
        return (costs <= limits[:, None]).astype("float64"), same


def graph_of(
    held: Held, kind: str, neighbours: int, reach: float | None, room: Callable[[int], None]
) -> tuple[Affinity, Any]:
    """A symmetric matrix on the host, with no diagonal. `room` is told the bytes that it needs."""
    backend, rows = held.backend, held.rows
    if kind == "knn":
        room(2 * _BYTES_AN_EDGE * len(held) * min(neighbours, len(held)))
        return _knn_graph(held, neighbours)
    if kind == "rbf":
        room(32 * len(held) ** 2)
        reach = reach or _automatic_gamma(held)
        graph = to_host(table_of(backend, rows, rows, Curve(DECAY, reach * _unit(rows)), "float64"))
        if not (rows.geometry.quadratic or rows.geometry.manhattan):
            graph = np.maximum(graph, graph.T)
        np.fill_diagonal(graph, 0.0)
        return Affinity(kind, reach, None), graph
    reach = reach or _automatic_radius(held)
    return Affinity(kind, reach, None), _radius_graph(held, _squared(rows, reach), room)


def _unit(rows: Rows) -> float:
    """D for a cost of 1."""
    return 2.0 if rows.geometry.euclidean else 1.0


def _squared(rows: Rows, radius: float) -> float:
    return radius**2 if rows.geometry.euclidean else radius


def _scales(costs: Array) -> Array:
    return costs[:, min(_SCALE_NEIGHBOUR, costs.shape[1]) - 1] ** 0.5


def _powers(costs: Array, own: Array, theirs: Array) -> Array:
    """4 D / σσ' (after Zelnik-Manor and Perona, NIPS 2004), where 0 / 0 is 0."""
    return _DECAY * costs / (own[:, None] * theirs + 2.0**-60 * costs + 2.0**-1000)


def _neighbours(held: Held, m: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `m` other rows for each row, and its costs from them. A row alone has itself."""
    m = min(m + 1, len(held))
    found, costs = map(to_host, nearest_among(held.backend, held.rows, held.rows, m))
    others = found != np.arange(len(held))[:, None]
    others[others.all(axis=1), -1] = False
    shape = len(held), m - 1
    return (found[others].reshape(shape), costs[others].reshape(shape)) if m > 1 else (found, costs)


def _knn_graph(held: Held, neighbours: int) -> tuple[Affinity, Any]:
    found, costs = _neighbours(held, max(neighbours, _SCALE_NEIGHBOUR))
    scales, found, costs = _scales(costs), found[:, :neighbours], costs[:, :neighbours]
    ties = np.exp(-np.minimum(_powers(costs, scales, scales[found]), _WEAKEST))
    starts = found.shape[1] * np.arange(len(held) + 1, dtype="int32")
    graph = sparse.csr_array((ties.ravel(), found.ravel(), starts), (len(held), len(held)))
    return Affinity("knn", neighbours, scales), graph.maximum(graph.T)


def _furthest_neighbours(held: Held, neighbours: int) -> np.ndarray:
    """D from each row's last neighbour, where that is not zero."""
    costs = _unit(held.rows) * _neighbours(held, neighbours)[1][:, -1]
    return costs[costs > 0] if costs.any() else np.ones(1)


def _automatic_gamma(held: Held) -> float:
    return _DECAY / float(np.median(_furthest_neighbours(held, _GAMMA_NEIGHBOUR)))


def _automatic_radius(held: Held) -> float:
    reach = float(np.quantile(_furthest_neighbours(held, _RADIUS_NEIGHBOUR), _REACHED_SHARE))
    return (1 + 2.0**-20) * (reach**0.5 if held.geometry.euclidean else reach)


def _radius_graph(held: Held, limit: float, room: Callable[[int], None]) -> Any:
    backend, rows, count = held.backend, held.rows, len(held)
    size, cells = max(_FEWEST_TILE_ROWS, _TILE_ENTRIES // count), []
    for start in range(0, count, size):
        others = rows.part(slice(start, start + size))
        table = table_of(backend, rows, others, Curve(LINE, _unit(rows)), "float64")
        cells.append(to_host(backend.xp.flatnonzero(table <= limit)) + start * count)
        room(_BYTES_AN_EDGE * sum(map(len, cells)) * count // min(start + size, count))
    down, across = np.divmod(np.concatenate(cells), count)
    apart = down != across
    graph = sparse.csr_array((np.ones(apart.sum()), (down[apart], across[apart])), (count, count))
    return graph.maximum(graph.T)
