"""Mercer kernels, and centres in their feature spaces."""

from collections.abc import Callable

import numpy as np

from gpukm.algorithms.held import table_of
from gpukm.algorithms.tabled import Tabled
from gpukm.arrays import Array, namespace
from gpukm.backends import Backend
from gpukm.backends.curves import DECAY, LINE, Curve
from gpukm.backends.rows import Rows
from gpukm.data import Block, Csr
from gpukm.divergences.geometry import EUCLIDEAN, MANHATTAN, Geometry
from gpukm.records import record

_FEWEST_TILE_ROWS = 256


@record
class Kernel:
    name: str
    gamma: float
    degree: int
    coef0: float

    @property
    def geometry(self) -> Geometry:
        """That of the costs which its values are made from."""
        return MANHATTAN if self.name == "laplacian" else EUCLIDEAN

    def table(self, backend: Backend, rows: Rows, others: Rows) -> Array:
        """Its value for each of `rows`, along a row for each of `others`."""
        if self.name != "polynomial":
            curve = Curve(DECAY, self.gamma * (2 if self.name == "rbf" else 1))
            return table_of(backend, rows, others, curve, "float64")
        # <x, y> is ½‖x‖² + ½‖y‖² - ½‖x - y‖².
        table = table_of(backend, rows, others, Curve(LINE, -self.gamma), "float64")
        across, down = (self.gamma * _half_squares(backend, each) for each in (rows, others))

        def finish(span: slice) -> None:
            table[span] = self._power(table[span] + (across + down[span, None]))

        backend.map_tiles(finish, len(others), len(rows))
        return table

    def diagonal(self, backend: Backend, rows: Rows) -> Array:
        if self.name != "polynomial":
            return backend.xp.ones(len(rows))
        return self._power(2 * self.gamma * _half_squares(backend, rows))

    def _power(self, scaled_products: Array) -> Array:
        """By squaring, which is many times faster than `pow`."""
        result = base = scaled_products + self.coef0
        for bit in f"{self.degree:b}"[1:]:
            result = result * result * base if bit == "1" else result * result
        return result


def _half_squares(backend: Backend, rows: Rows) -> Array:
    origin = backend.xp.zeros((1, rows.width))
    return rows.cache.get("half squares", None, lambda: backend.paired(rows, origin))


@record
class InFeatureSpace(Tabled):
    """Centre j is Σ `shares[j, l]` φ(landmark l), and `squares[j]` is its squared length.

    A cost is ½‖φ(x) - centre‖².
    """

    shares: Array | Csr
    squares: Array

    def spans(self, block: Block) -> list[slice]:
        width = max(self.shares.shape)
        size = max(_FEWEST_TILE_ROWS, 16 * block.backend.tile // width)
        return [slice(at, min(at + size, len(block))) for at in range(0, len(block), size)]

    def as_distances(self, costs: Array) -> Array:
        return self.geometry.distance(costs)

    def _products(self, backend: Backend, table: Array) -> Array:
        """Of the centres with the rows that are the columns of `table`."""
        if not isinstance(self.shares, Csr):
            return self.shares @ table
        products = backend.xp.zeros((len(self), table.shape[1]))
        backend.add_product(products, self.shares, table)
        return products

    def _costs(self, products: Array, diagonal: Array) -> Array:
        costs = 0.5 * (self.squares[:, None] + diagonal) - products
        return namespace(costs).maximum(costs, 0.0).T


@record
class ByKernel(InFeatureSpace):
    kernel: Kernel
    landmarks: Array | Csr

    def reader(self, block: Block) -> Callable[[slice], Array]:
        backend, geometry = block.backend, self.kernel.geometry
        rows, landmarks = block.rows(geometry), Rows(self.landmarks, None, geometry)

        def read(span: slice) -> Array:
            part = rows.part(span, same_frame=True)
            products = self._products(backend, self.kernel.table(backend, part, landmarks))
            costs = self._costs(products, self.kernel.diagonal(backend, part))
            if self.kernel.name == "polynomial":
                require_finite(costs)
            return costs

        return read


@record
class ByColumns(InFeatureSpace):
    """For rows that hold kernel values. Only those of the fit hold their own, on the diagonal.

    Any other row is measured by its projection on the span of the centres. That changes its
    squared distance from each of them by the same amount.
    """

    inverse: Array | None
    """The pseudo-inverse of the centres' products with each other; None for the rows of the fit."""

    def reader(self, block: Block) -> Callable[[slice], Array]:
        xp, rows = block.backend.xp, block.rows(self.geometry)

        def read(span: slice) -> Array:
            values = rows.points(span)
            products = self._products(block.backend, xp.ascontiguousarray(values.T))
            if self.inverse is not None:
                return self._costs(products, (products * (self.inverse @ products)).sum(axis=0))
            each = xp.arange(len(values))
            return self._costs(products, values[each, each + block.offset + span.start])

        return read


def require_finite(values: Array) -> None:
    if not np.isfinite(float(values.sum())):
        raise ValueError(
            "The polynomial kernel overflows on these rows. Lower degree or gamma, or rescale X."
        )
