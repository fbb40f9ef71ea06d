"""One launcher for each kernel: its file, its arguments and its grid."""

import numpy as np

from gpukm.arrays import Array
from gpukm.backends.csr import Csr
from gpukm.backends.cuda import structs, tiling
from gpukm.backends.cuda.assigning import AssignmentKernels
from gpukm.backends.cuda.launcher import Struct, functor, functor_of, warps
from gpukm.backends.cuda.tiling import LARGE_BLOCK, SMALL_BLOCK, WARP
from gpukm.backends.entropy import EntropyTable
from gpukm.backends.fixed_point import FixedPoint
from gpukm.backends.rows import Rows
from gpukm.divergences.entry_form import MOST_ENTRIES_IN_FLOAT32
from gpukm.divergences.geometry import Geometry


def _for_entries(rows: Rows) -> tuple[str]:
    return functor(rows, not rows.geometry.quadratic)


def _for_lifts(rows: Rows) -> tuple[str]:
    return functor(rows, rows.geometry.averages_gradients)


class Kernels(AssignmentKernels):
    def survey(self, rows: Rows, extent: Array) -> None:
        work = len(rows), 8 * max(1, LARGE_BLOCK // rows.width), LARGE_BLOCK
        self.stride("survey", _for_lifts(rows), work, structs.rows(rows), extent)

    def paired_costs(
        self, rows: Rows, centres: Array, labels: Array | None, index: Array | None, costs: Array
    ) -> None:
        arguments = structs.rows(rows), centres, labels, index, np.int64(len(costs)), costs
        work = len(costs), SMALL_BLOCK, SMALL_BLOCK
        self.stride("paired_costs", functor(rows), work, *arguments)

    def gradient_sums(
        self,
        rows: Rows,
        number_format: FixedPoint,
        labels: Array,
        previous: Array | None,
        totals: Array,
        halt: Array | None = None,
    ) -> None:
        """Under a `halt` flag, it also makes `previous` equal to `labels`."""
        shared = totals.nbytes if totals.nbytes <= tiling.SHARED_TOTALS else 0
        takers = LARGE_BLOCK // WARP
        batch = tiling.share(self.card, len(rows), takers, max(1, 256 // (rows.width + 7)), 128)
        moves = structs.membership(labels, previous, halt, batch, halt is not None)
        arguments = structs.rows(rows), structs.fixed_point(number_format), moves
        # Each block ends by adding all its shared totals, so start only those that run at once.
        items = (
            min(len(rows), 3 * self.card.multiprocessors * takers * batch) if shared else len(rows)
        )
        work, ends = (items, takers * batch, LARGE_BLOCK), (np.int32(shared // 8), totals)
        self.stride("gradient_sums", _for_lifts(rows), work, *arguments, *ends, shared=shared)

    def update_centres(
        self,
        geometry: Geometry,
        number_format: FixedPoint,
        totals: Array,
        centres: Array,
        results: tuple[Array, Array, Array],
        halt: Array | None = None,
        sequel: tuple[Array, ...] = (),
    ) -> None:
        """`results` are the weights, the means and the stored centres."""
        given = structs.fixed_point(number_format), totals, *map(np.int32, centres.shape)
        found = *results[:2], structs.stored_centres(results[2]), structs.sequel(*sequel)
        arguments = *given, structs.stored_centres(centres), halt, *found
        self.stride("update_centres", functor_of(geometry), warps(len(centres)), *arguments)

    def review_centres(
        self, geometry: Geometry, given: tuple[Array, ...], figures: Array, watch: Struct
    ) -> None:
        """`given` is the centres before and after, the weights, the means and the origin."""
        centres, sizes = map(structs.stored_centres, given[:2]), map(np.int32, given[0].shape)
        arguments = *centres, *given[2:], np.float64(geometry.floor), *sizes, figures, watch
        self.stride("review_centres", functor_of(geometry), warps(len(given[0])), *arguments)

    def count_labels(self, labels: Array, sizes: Array) -> None:
        arguments = labels, np.int64(len(labels)), np.int32(len(sizes)), sizes
        self.stride("count_labels", (), (len(labels), 16 * LARGE_BLOCK, LARGE_BLOCK), *arguments)

    def split_votes(self, rows: Rows, *arrays: Array) -> None:
        work = len(rows), max(1, LARGE_BLOCK // rows.width), LARGE_BLOCK
        self.stride("split_votes", (), work, structs.rows(rows), *arrays)

    def softmax_rows(self, costs: Array, beta: float, *results: Array) -> None:
        arguments = costs, np.int64(len(costs)), np.int32(costs.shape[1]), np.float64(beta)
        self.stride("softmax_rows", (), warps(len(costs)), *arguments, *results)

    def sparse_survey(self, rows: Rows, extent: Array, stored: Array) -> None:
        self.stride("sparse_survey", (), warps(len(rows)), *_sparse(rows), extent, stored)

    def sparse_sums(self, rows: Rows, number_format: FixedPoint, *arrays: Array | None) -> None:
        arguments = *_sparse(rows), structs.fixed_point(number_format), *arrays
        self.stride("sparse_sums", (), warps(len(rows)), *arguments)

    def sparse_paired(
        self, rows: Rows, centres: Array, labels: Array | None, index: Array | None, costs: Array
    ) -> None:
        gaps, file = Csr.of(centres), "sparse_paired"
        count = len(gaps.values)
        terms = np.float64(rows.geometry.floor), np.int64(count), gaps.values
        work = count, SMALL_BLOCK, SMALL_BLOCK
        self.stride("terms_at_zero", functor(rows), work, *terms, file=file)
        order = None if labels is None else self.xp.argsort(labels)
        arguments = *_sparse(rows), centres, structs.entries(gaps), gaps.values
        pairs = labels, index, order, np.int64(len(costs))
        work = len(costs), SMALL_BLOCK, SMALL_BLOCK
        self.stride(file, functor(rows), work, *arguments, *pairs, costs)

    def sparse_assign(
        self, rows: Rows, table: Struct, lists: tuple[Struct, Struct], labels: Array
    ) -> None:
        """Label the rows of the first list, and fill the second."""
        longest = np.int64(MOST_ENTRIES_IN_FLOAT32)
        arguments = *_sparse(rows), table, longest, lists[0], labels, lists[1]
        work = warps(len(rows))
        self.stride("sparse_assign", _for_entries(rows), work, *arguments, file="sparse_scores")

    def sparse_costs(self, rows: Rows, table: Struct, index: Array, *results: Array) -> None:
        arguments = *_sparse(rows), table, index, np.int64(len(index)), *results
        work = warps(len(index))
        self.stride("sparse_costs", _for_entries(rows), work, *arguments, file="sparse_scores")

    def entropy_gains(
        self, rows: Rows, index: Array, own: Array, table: EntropyTable, *results: Array
    ) -> None:
        arguments = (
            *_sparse(rows),
            index,
            own,
            np.int64(len(index)),
            table.cells,
            np.int32(len(table)),
        )
        self.stride("entropy_gains", (), warps(len(index)), *arguments, *results)


def _sparse(rows: Rows) -> tuple[Struct, Struct]:
    return structs.rows(rows), structs.entries(rows.values)
