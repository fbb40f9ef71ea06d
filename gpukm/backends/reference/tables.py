"""Tables of distances or kernel values, what k-medoids asks of one, and products with graphs."""

import numpy as np

from gpukm.arrays import Array
from gpukm.backends.csr import Csr
from gpukm.backends.curves import Curve
from gpukm.backends.reference.costs import Costs
from gpukm.backends.rows import Rows


class Tables(Costs):
    def fill_table(self, table: Array, rows: Rows, centres: Array, curve: Curve) -> None:
        """Fill a contiguous matrix, which has a row for each centre, with `curve` of the costs."""

        def fill(span: slice, costs: Array) -> None:
            table[:, span] = curve(costs).T

        self.each_cost_tile(rows, centres, fill)

    def add_product(self, out: Array, matrix: Csr, dense: Array, factor: float = 1.0) -> None:
        """out += factor × matrix @ dense, in float64. `out` must be contiguous."""
        from scipy.sparse import csr_array

        own = matrix.trimmed()
        out += factor * (csr_array((own.values, own.indices, own.indptr), own.shape) @ dense)

    def swap_gains(
        self,
        table: Array,
        candidates: Array,
        labels: Array,
        nearest: Array,
        second: Array,
        weights: Array,
        k: int,
    ) -> Array:
        """What each candidate would save, beyond the loss of each medoid that it replaces.

        A candidate is a row of `table`, and has a distance from each of its columns. A column has
        a weight, the label of its medoid, and distances from its two nearest medoids. With t the
        candidate's distance, every column saves (nearest - t)₊. Those of the medoid that goes,
        whose loss is second - nearest, also get back (second - max(t, nearest))₊.
        """
        gains = np.empty((len(candidates), k))
        for span in self.spans(len(candidates), 1 + table.shape[1] // 8):
            distances = table[candidates[span]]
            row, column = np.nonzero(distances < second)
            t, near = distances[row, column].astype("float64"), nearest[column].astype("float64")
            count, w = len(distances), weights[column]
            saved, back = w * np.maximum(near - t, 0.0), w * (second[column] - np.maximum(t, near))
            gains[span] = np.bincount(row * k + labels[column], back, count * k).reshape(count, k)
            gains[span] += np.bincount(row, saved, count)[:, None]
        return gains


def is_plain(rows: Rows) -> bool:
    """Whether a cost is a sum of squares or magnitudes, as cheap directly as by a product."""
    return (rows.geometry.quadratic or rows.geometry.manhattan) and not rows.sparse
