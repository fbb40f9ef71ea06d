"""Whole tables of distances or kernel values, and what k-medoids asks of one."""

from gpukm.arrays import Array
from gpukm.backends.curves import Curve
from gpukm.backends.reference.costs import Costs
from gpukm.backends.rows import Rows


class Tables(Costs):
    def table(self, rows: Rows, centres: Array, curve: Curve, dtype: str) -> Array:
        """`curve` of every cost, correct to nine digits, with a row for each centre."""
        table = self.xp.empty((len(centres), len(rows)), dtype=dtype)
        self._fill_table(table, rows, centres, curve)
        return table

    def _fill_table(self, table: Array, rows: Rows, centres: Array, curve: Curve) -> None:
        def fill(span: slice, costs: Array) -> None:
            table[:, span] = curve(costs).T

        self.each_cost_tile(rows, centres, fill)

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
        xp = self.xp
        gains = xp.empty((len(candidates), k))
        for span in self.spans(len(candidates), 1 + table.shape[1] // 8):
            distances = table[candidates[span]]
            row, column = xp.nonzero(distances < second)
            t, near = distances[row, column].astype("float64"), nearest[column].astype("float64")
            count, w = len(distances), weights[column]
            saved, back = w * xp.maximum(near - t, 0.0), w * (second[column] - xp.maximum(t, near))
            gains[span] = xp.bincount(row * k + labels[column], back, count * k).reshape(count, k)
            gains[span] += xp.bincount(row, saved, count)[:, None]
        return gains
