"""The spectral embedding of a graph (von Luxburg, 2007), and of rows that are not in it.

With ties A, degrees D and masses M, the embedding is the lowest solutions f of (D - A) f = λ M f.
M is D for the normalised Laplacians, and the rows' weights for the other. Since A f is then about
(1 - λ) D f, a new row's place is the mean of its neighbours' over 1 - λ: Nyström's extension.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gpukm.algorithms.affinity import Affinity
from gpukm.algorithms.assignment import Centres, costs_of, labels_of
from gpukm.algorithms.eigenvectors import lowest
from gpukm.arrays import Array, namespace, row_sums
from gpukm.backends import Backend
from gpukm.data import Block, Csr, step
from gpukm.data.steps import nothing
from gpukm.divergences.geometry import EUCLIDEAN
from gpukm.records import record

_FAINT = 1e-4
"""A node whose degree is below this share of the median is placed by its neighbours."""
_LOST = 1e-30
"""A tie below this share of the strongest is none."""
_CRUMB = 0.05
"""A piece of the graph with less than this share of a mean cluster's weight."""
_MOST_STRETCH = 100.0
_SPARSE_SHARE = 0.1


class Embedding(NamedTuple):
    nodes: np.ndarray
    """Those that have a place: all, unless the graph is in too many pieces."""
    places: np.ndarray
    stretches: np.ndarray
    """1 / (1 - λ) for each column."""
    components: int
    converged: bool


def embed(
    backend: Backend, graph: Any, weights: np.ndarray, normalised: bool, count: int, key: int
) -> Embedding:
    """`count` columns, or as many as there are nodes. A weight acts as so many copies of a node."""
    weights, graph = weights / weights.mean(), _without_lost_ties(graph)
    components, parts = _components(graph)
    nodes = np.flatnonzero(np.isin(parts, kept := _worth_keeping(parts, weights, count)))
    if len(kept) < components:
        graph, weights = graph[nodes][:, nodes], weights[nodes]
        parts = np.unique(parts[nodes], return_inverse=True)[1]
    pulls = graph @ weights
    degrees = weights * pulls
    masses = np.where(degrees > 0, degrees, degrees.mean() or 1.0) if normalised else weights
    roots = np.sqrt(masses)
    vectors = (parts[:, None] == np.arange(parts.max() + 1)) * roots[:, None]
    vectors /= np.sqrt(np.bincount(parts, masses))
    converged, known = True, vectors.shape[1]
    if more := min(count, len(nodes)) - known:
        laplacian = _laplacian(graph, weights / roots, degrees / masses)
        found, converged = lowest(backend, laplacian, vectors, more, key)
        found *= np.sign(found[abs(found).argmax(axis=0), np.arange(more)])
        vectors = np.hstack([vectors, found])
    places = vectors / roots[:, None] * np.sqrt(masses.sum())
    pulled = graph @ (weights[:, None] * places)
    returned = np.einsum("i,ij,ij->j", weights, places, pulled)
    stretches = np.einsum("i,ij,ij->j", degrees, places, places) / returned
    stretches = np.nan_to_num(stretches, nan=1.0).clip(-_MOST_STRETCH, _MOST_STRETCH)
    # Dividing by so small a root has left such a node with little but the solver's error.
    faint = normalised & (pulls > 0) & (pulls < _FAINT * np.median(pulls))
    places[faint, known:] = (pulled[faint] / pulls[faint, None] * stretches)[:, known:]
    return Embedding(nodes, places, stretches, components, converged)


def _worth_keeping(parts: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Each piece of the graph takes an eigenvector, which a few stray rows should not get.

    They do if there are just as many pieces as eigenvectors, or fewer and none is a single row.
    """
    sizes, totals = np.bincount(parts), np.bincount(parts, weights)
    largest = np.argsort(-totals, kind="stable")[:count]
    if len(sizes) == count or (len(sizes) < count and sizes.min() > 1):
        return largest
    return largest[totals[largest] >= min(_CRUMB * totals.sum() / count, totals.max())]


def _without_lost_ties(graph: Any) -> Any:
    """The graph as a SciPy array if it has few ties, and otherwise as a dense one."""
    if sparse.issparse(graph):
        graph.eliminate_zeros()
        return graph
    graph[graph < _LOST * graph.max()] = 0.0
    return (
        sparse.csr_array(graph) if np.count_nonzero(graph) < _SPARSE_SHARE * graph.size else graph
    )


def _components(graph: Any) -> tuple[int, np.ndarray]:
    if not sparse.issparse(graph):
        if np.count_nonzero(graph[0, 1:]) == len(graph) - 1:
            return 1, np.zeros(len(graph), int)
        graph = sparse.csr_array(graph > 0)
    found: tuple[int, np.ndarray] = connected_components(graph, connection="strong")
    return found


def _laplacian(graph: Any, factors: np.ndarray, diagonal: np.ndarray) -> Any:
    """Symmetric, and scaled so that no eigenvalue passes 2."""
    top = diagonal.max()
    factors, diagonal = factors / np.sqrt(top), sparse.diags_array(diagonal / top, format="csr")
    if not sparse.issparse(graph):
        return diagonal - graph * factors * factors[:, None]
    scaled = graph.copy()
    scaled.data *= factors[graph.indices] * factors.repeat(np.diff(graph.indptr))
    return diagonal - scaled


@record
class Extension:
    """Places rows among landmarks. With no `affinity`, the rows hold their ties to them."""

    affinity: Affinity | None
    landmarks: Array | Csr | None
    weights: Array
    places: Array
    stretches: Array
    unit_rows: bool

    def __call__(self, block: Block, geometry: Any) -> Array:
        backend, xp, rows = block.backend, block.backend.xp, block.rows(geometry)
        pulls = self.weights[:, None] * xp.hstack([self.places, xp.ones((len(self.places), 1))])
        found = xp.empty((len(rows), self.places.shape[1]))
        if self.affinity is None:
            size = 1 + backend.tile // (len(self.stretches) if rows.sparse else rows.width)
        else:
            size = self.affinity.span_rows(len(self.places))
            landmarks = Block(backend, self.landmarks).rows(geometry)
        for start in range(0, len(rows), size):
            part = rows.part(span := slice(start, start + size), same_frame=True)
            if self.affinity is None:
                found[span] = self._means(backend, part.values, pulls)
            else:
                ties, same = self.affinity.ties(backend, part, landmarks)
                means = self._means(backend, ties, pulls)
                found[span] = xp.where(same[:, None] >= 0, self.places[same], means)
        return self.finished(found)

    def _means(self, backend: Backend, ties: Array | Csr, pulls: Array) -> Array:
        if isinstance(ties, Csr):
            sums, own = backend.xp.zeros((len(ties), pulls.shape[1])), ties.trimmed()
            values = own.values.astype("float64", copy=False)
            backend.add_product(sums, Csr(own.indptr, own.indices, values, own.width), pulls)
        else:
            sums = ties.astype("float64", copy=False) @ pulls
        totals = sums[:, -1:]
        return sums[:, :-1] / backend.xp.where(totals > 0, totals, 1.0) * self.stretches

    def finished(self, places: Array) -> Array:
        """The symmetric Laplacian's rows are scaled to length 1 (Ng, Jordan and Weiss, 2001)."""
        if not self.unit_rows:
            return places
        xp = namespace(places)
        lengths = xp.sqrt(row_sums(places * places))[:, None]
        return places / xp.where(lengths > 0, lengths, 1.0)


@record
class Embedded(Centres):
    """Rows go to the nearest of `centres` in the embedding.

    `places` says where they are: an `Extension`, or a place for every row of the Dataset.
    """

    centres: Array
    places: Extension | Array

    def embedded(self, block: Block) -> Block:
        def build() -> Array:
            if isinstance(self.places, Extension):
                return self.places(block, self.geometry)
            return self.places[block.offset : block.offset + len(block)]

        values = block.rows(self.geometry).cache.get("embedding", self.number, build)
        return Block(block.backend, values)

    @property
    def _inner(self) -> Centres:
        return Centres(EUCLIDEAN, self.centres, self.number)

    def assign(self, block: Block, halt: Array | None = None) -> Array:
        return labels_of(self.embedded(block), self._inner)

    def costs(self, block: Block) -> Array:
        return costs_of(self.embedded(block), self._inner)

    def nearest(self, block: Block, m: int) -> tuple[Array, Array]:
        return self._inner.nearest(self.embedded(block), m)

    def distances(self, block: Block, dtype: str) -> Array:
        return self._inner.distances(self.embedded(block), dtype)


@step(nothing)
def write_embedding(block: Block, centres: Embedded) -> None:
    block.columns["embedding"] = centres.embedded(block).values
