"""The lowest eigenvectors of a graph's Laplacian, by subspace iteration.

A block of vectors, unlike Lanczos' one, finds every vector of a repeated eigenvalue, and well
separated clusters make them nearly so. Each round filters the block by a Chebyshev polynomial (Zhou
and Saad, SIMAX 2007), which needs only products with the graph. On a long thin graph that takes
very many products; but just such a graph is cheap to factorise, and then the filter is its inverse.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from gpukm.arrays import Array, squared_lengths, to_host
from gpukm.backends import Backend
from gpukm.backends.counter_rng import uniform
from gpukm.data import Csr

_FEWEST_NODES = 400
"""A smaller graph is solved directly."""
_WHOLE_VECTORS, _SPARE_VECTORS = 16, 5
_GAIN_A_ROUND, _MOST_DEGREE, _DEGREE_WORTH_FACTORS = 300.0, 400, 200
_MOST_ROUNDS = 60
_TOLERANCE, _NEGLIGIBLE = 2e-3, 1e-11
"""Residuals are small beside the block's largest eigenvalue, or else beside the largest of all."""
_WIDEST_BAND = 1500


class Spectrum(NamedTuple):
    vectors: np.ndarray
    converged: bool


def lowest(backend: Backend, matrix: Any, known: np.ndarray, count: int, key: int) -> Spectrum:
    """The next `count` eigenvectors after the orthonormal null vectors `known`.

    `matrix` is a symmetric SciPy CSR array, or a dense one, with eigenvalues from 0 to at most 2.
    """
    nodes, width = len(known), -(-(count + _SPARE_VECTORS) // _WHOLE_VECTORS) * _WHOLE_VECTORS
    if nodes < max(_FEWEST_NODES, 4 * (width + known.shape[1])):
        whole = (matrix.toarray() if sparse.issparse(matrix) else matrix) + 3 * known @ known.T
        return Spectrum(linalg.eigh(whole, subset_by_index=(0, count - 1))[1], True)
    if not sparse.issparse(matrix):
        return _iterate(backend, matrix, known, count, width, key)
    # With neighbours close in memory, a product takes as little as a third of the time.
    order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
    found = _iterate(backend, matrix[order][:, order], known[order], count, width, key)
    return found._replace(vectors=found.vectors[order.argsort()])


def _iterate(
    backend: Backend, matrix: Any, known: np.ndarray, count: int, width: int, key: int
) -> Spectrum:
    xp, operator, nodes = backend.xp, _Operator(backend, matrix), len(known)
    noise = uniform(np.uint64(key), np.arange(nodes * width, dtype=np.uint64)) - 0.5
    block, null, edge = xp.asarray(noise.reshape(nodes, width)), xp.asarray(known), 0.2
    for _ in range(_MOST_ROUNDS):
        block = _orthonormal(operator.filtered(block, edge), null, xp)
        images = operator.times(block)
        values, turn = np.linalg.eigh(to_host(block.T @ images))
        block, edge = block @ xp.asarray(turn), min(max(values[-1], _NEGLIGIBLE), 1.9)
        misses = images @ xp.asarray(turn[:, :count]) - block[:, :count] * xp.asarray(
            values[:count]
        )
        worst = math.sqrt(float(squared_lengths(misses.T).max()))
        if converged := worst < max(_TOLERANCE * min(edge, 1.02 - values[count - 1]), _NEGLIGIBLE):
            break
    return Spectrum(to_host(block[:, :count]), converged)


def _orthonormal(block: Array, null: Array, xp: Any) -> Array:
    """Twice over, since a filter leaves the vectors nearly parallel."""
    for _ in range(2):
        block -= null @ (null.T @ block)
        products = to_host(block.T @ block)
        scales = 1 / np.sqrt(products.diagonal())
        values, turn = np.linalg.eigh(products * scales * scales[:, None])
        block = block @ xp.asarray(scales[:, None] * turn / np.sqrt(values.clip(1e-15)))
        if values[0] > 1e-6:
            break
    return block


class _Operator:
    def __init__(self, backend: Backend, matrix: Any) -> None:
        self.backend, self.matrix = backend, matrix
        self._inverse: Callable[[np.ndarray], np.ndarray] | None = None
        self._may_factorise = True
        self._placed = self._put(matrix)

    def _put(self, matrix: Any) -> Array | Csr:
        if sparse.issparse(matrix):
            matrix = Csr(
                matrix.indptr, matrix.indices.astype("int32"), matrix.data, matrix.shape[1]
            )
        return self.backend.put(matrix)

    def _add(self, out: Array, matrix: Array | Csr, block: Array, factor: float) -> None:
        if isinstance(matrix, Csr):
            self.backend.add_product(out, matrix, block, factor)
        else:
            out += factor * (matrix @ block)

    def times(self, block: Array) -> Array:
        images = self.backend.xp.zeros_like(block)
        self._add(images, self._placed, block, 1.0)
        return images

    def filtered(self, block: Array, edge: float) -> Array:
        """The block, with its parts below the eigenvalue `edge` made larger beside the rest."""
        degree = math.ceil(math.acosh(_GAIN_A_ROUND) / math.acosh((2 + edge) / (2 - edge)))
        # A product with a dense matrix costs as much as a solution by its factors.
        worth = _DEGREE_WORTH_FACTORS / (1 if sparse.issparse(self.matrix) else 8)
        if degree > worth and self._may_factorise:
            self._may_factorise, self._inverse = False, _inverse(self.matrix)
        if self._inverse:
            return self.backend.xp.asarray(np.ascontiguousarray(self._inverse(to_host(block))))
        return self._chebyshev(block, edge, min(degree, _MOST_DEGREE))

    def _chebyshev(self, block: Array, edge: float, degree: int) -> Array:
        """Signs alternate so that each step only adds a product to the step before last."""
        identity = sparse.eye_array(len(block), format="csr")
        shifted = self._put(self.matrix - (1 + edge / 2) * identity)
        factor, before, last = 2 / (1 - edge / 2), block, self.backend.xp.zeros_like(block)
        self._add(last, shifted, before, factor / 2)
        for _ in range(degree - 1):
            self._add(before, shifted, last, factor := -factor)
            before, last = last, before
        return last


def _inverse(matrix: Any) -> Callable[[np.ndarray], np.ndarray] | None:
    """A solver for a slightly shifted matrix, unless its factors would be far larger than it is."""
    shifted = matrix + 100 * _NEGLIGIBLE * sparse.eye_array(matrix.shape[0], format="csr")
    if not sparse.issparse(matrix):
        factors = linalg.cho_factor(shifted, overwrite_a=True, check_finite=False)
        return lambda block: linalg.cho_solve(factors, block, check_finite=False)
    reach = np.arange(matrix.shape[0]) - np.minimum.reduceat(shifted.indices, shifted.indptr[:-1])
    if math.sqrt(np.square(reach, dtype="float64").mean()) > _WIDEST_BAND:
        return None
    options = {"SymmetricMode": True}
    solve: Callable[[np.ndarray], np.ndarray] = splu(
        shifted.T, "MMD_AT_PLUS_A", 0.0, options=options
    ).solve
    return solve
