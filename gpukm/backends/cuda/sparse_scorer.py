"""Sparse rows against fixed centres, on the kernels of `sparse_scores.cu`."""

from functools import cached_property

from gpukm.arrays import Array, converted
from gpukm.backends.cuda import structs, tiling
from gpukm.backends.cuda.kernels import Kernels
from gpukm.backends.cuda.launcher import Struct
from gpukm.backends.rows import Rows
from gpukm.divergences import entry_form


class SparseScorer:
    """An `EntryScorer`. With `fast` off it leaves every row to float64."""

    def __init__(self, kernels: Kernels, rows: Rows, centres: Array, fast: bool) -> None:
        self.kernels, self.xp, self.rows, self.fast = kernels, kernels.xp, rows, fast
        self.slopes = entry_form.slopes(rows.geometry, centres).T
        self.intercepts = entry_form.intercepts(rows.geometry, centres)

    def guess(self, halt: Array | None) -> tuple[Array, Array]:
        xp, count = self.xp, len(self.rows)
        labels = xp.zeros(count, dtype="int32")
        if not self.fast:
            return labels, xp.arange(count)
        slopes, found = xp.ascontiguousarray(converted(self.slopes, "float32")), []
        for start in range(0, count, tiling.LONGEST_SPAN):
            span = slice(start, min(start + tiling.LONGEST_SPAN, count))
            numbers, size = (
                xp.empty((1, span.stop - start), dtype="int32"),
                xp.zeros(1, dtype="int32"),
            )
            lists = structs.every_row(halt), structs.row_lists(numbers, size)[0]
            self.kernels.sparse_assign(
                self.rows.part(span), self._table(slopes), lists, labels[span]
            )
            found.append(numbers[0, : int(size[0])].astype("int64") + start)
        return labels, xp.concatenate(found)

    def costs(self, index: slice | Array) -> tuple[Array, Array]:
        xp = self.xp
        if isinstance(index, slice):
            index = xp.arange(index.start, index.stop)
        costs, errors = (xp.empty((len(index), len(self.intercepts))) for _ in range(2))
        self.kernels.sparse_costs(self.rows, self._table(self._fine_slopes), index, costs, errors)
        return costs, errors

    @cached_property
    def _fine_slopes(self) -> Array:
        return self.xp.ascontiguousarray(self.slopes)

    def _table(self, slopes: Array) -> Struct:
        single = slopes.itemsize == 4
        tolerances = entry_form.Tolerances.of(self.rows.geometry, self.rows.width, single)
        return structs.entry_table(slopes, self.intercepts, tolerances)
