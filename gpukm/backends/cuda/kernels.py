"""One launcher for each kernel: its file, its arguments and its grid."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpukm.arrays import Array
from gpukm.backends.csr import Csr
from gpukm.backends.cuda import structs, tiling
from gpukm.backends.cuda.card import Card
from gpukm.backends.cuda.tiling import LARGE_BLOCK, SMALL_BLOCK, WARP, Tiles
from gpukm.backends.entropy import EntropyTable
from gpukm.backends.fixed_point import FixedPoint
from gpukm.backends.rows import Rows
from gpukm.divergences.entry_form import MOST_ENTRIES_IN_FLOAT32
from gpukm.divergences.geometry import EUCLIDEAN, Geometry
from gpukm.divergences.linear_form import Frame, LinearForm, float32_rounding, float64_noise

FUNCTORS = {
    "squared_euclidean": "SquaredEuclidean",
    "spherical": "Spherical",
    "l1": "L1",
    "kl": "KullbackLeibler",
    "generalized_i": "GeneralizedI",
    "itakura_saito": "ItakuraSaito",
    "logistic": "Logistic",
}

Struct = np.ndarray


def tensor_rounding(d: int) -> float:
    """The assumed error of the tensor cores' truncating sums. NVIDIA does not document it."""
    return (d + 16) * 2.0**-22


@dataclass
class PackedCentres:
    """A linear form, with the error bounds of each precision."""

    form: LinearForm
    tiles: Tiles | None
    halves: Array | None
    tables: Array
    bounds: tuple[Struct, ...]
    """For the tensor cores, float32 and float64. They point into `tables`."""

    def __len__(self) -> int:
        return len(self.form.slopes)


class HalfCopy(NamedTuple):
    """Rows as the tensor cores read them."""

    halves: Array
    lengths: Array

    def part(self, span: slice) -> "HalfCopy":
        """A span that starts with a slab."""
        if span.stop - span.start == len(self.lengths):
            return self
        slabs = slice(span.start // tiling.SLAB, -(-span.stop // tiling.SLAB))
        return HalfCopy(self.halves[slabs], self.lengths[span])


def is_native(geometry: Geometry) -> bool:
    """Whether kernels know all that is done with the geometry's centres."""
    return (
        type(geometry) is Geometry and geometry.name in FUNCTORS and not geometry.averages_gradients
    )


def _named(geometry: Geometry) -> tuple[str]:
    return (f"DIVERGENCE={FUNCTORS[geometry.name]}",)


def _functor(rows: Rows, needed: bool = True) -> tuple[str]:
    """Where a kernel would not use the functor, every divergence shares one compilation."""
    return _named(rows.geometry if needed else EUCLIDEAN)


@cache
def hopper_defines(tiles: Tiles, rings: tiling.Rings) -> tuple[str, ...]:
    fields = tiles._asdict() | rings._asdict()
    return tuple(f"{name.upper()}={value:d}" for name, value in fields.items())


def _for_scores(rows: Rows) -> tuple[str]:
    return _functor(rows, rows.geometry.dual or rows.geometry.manhattan)


def _for_entries(rows: Rows) -> tuple[str]:
    return _functor(rows, not rows.geometry.quadratic)


def _for_lifts(rows: Rows) -> tuple[str]:
    return _functor(rows, rows.geometry.averages_gradients)


class Kernels:
    """With a `script`, launches are added to it and not made. Their arrays must outlive it."""

    def __init__(self, card: Card, script: list[Callable[[], None]] | None = None) -> None:
        self.card, self.xp, self._script = card, card.xp, script

    def _launch(self, file: str, *terms: Any, shared: int = 0) -> None:
        launch = self.card.prepare(f"{file}.cu", *terms, shared=shared)
        if self._script is None:
            launch()
        else:
            self._script.append(launch)

    def stride(
        self,
        name: str,
        defines: tuple[str, ...],
        work: tuple[int, int, int],
        *arguments: object,
        file: str | None = None,
        shared: int = 0,
    ) -> None:
        """Launch a kernel that strides over its `work`: items, items a block, threads a block."""
        items, items_a_block, threads = work
        grid = tiling.grid(self.card, items, items_a_block)
        self._launch(file or name, name, defines, grid, threads, *arguments, shared=shared)

    def survey(self, rows: Rows, extent: Array) -> None:
        work = len(rows), 8 * max(1, LARGE_BLOCK // rows.width), LARGE_BLOCK
        self.stride("survey", _for_lifts(rows), work, structs.rows(rows), extent)

    def paired_costs(
        self, rows: Rows, centres: Array, labels: Array | None, index: Array | None, costs: Array
    ) -> None:
        arguments = structs.rows(rows), centres, labels, index, np.int64(len(costs)), costs
        work = len(costs), SMALL_BLOCK, SMALL_BLOCK
        self.stride("paired_costs", _functor(rows), work, *arguments)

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
        warps = LARGE_BLOCK // WARP
        batch = tiling.share(self.card, len(rows), warps, max(1, 256 // (rows.width + 7)), 128)
        moves = structs.membership(labels, previous, halt, batch, halt is not None)
        arguments = structs.rows(rows), structs.fixed_point(number_format), moves
        # Each block ends by adding all its shared totals, so start only those that run at once.
        items = (
            min(len(rows), 3 * self.card.multiprocessors * warps * batch) if shared else len(rows)
        )
        work, ends = (items, warps * batch, LARGE_BLOCK), (np.int32(shared // 8), totals)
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
        self.stride("update_centres", _named(geometry), _warps(len(centres)), *arguments)

    def review_centres(
        self, geometry: Geometry, given: tuple[Array, ...], figures: Array, watch: Struct
    ) -> None:
        """`given` is the centres before and after, the weights, the means and the origin."""
        centres, sizes = map(structs.stored_centres, given[:2]), map(np.int32, given[0].shape)
        arguments = *centres, *given[2:], np.float64(geometry.floor), *sizes, figures, watch
        self.stride("review_centres", _named(geometry), _warps(len(given[0])), *arguments)

    def count_labels(self, labels: Array, sizes: Array) -> None:
        arguments = labels, np.int64(len(labels)), np.int32(len(sizes)), sizes
        self.stride("count_labels", (), (len(labels), 16 * LARGE_BLOCK, LARGE_BLOCK), *arguments)

    def split_votes(self, rows: Rows, *arrays: Array) -> None:
        work = len(rows), max(1, LARGE_BLOCK // rows.width), LARGE_BLOCK
        self.stride("split_votes", (), work, structs.rows(rows), *arrays)

    def pack_rows(self, rows: Rows, frame: Frame) -> HalfCopy:
        shape = -(-len(rows) // tiling.SLAB), tiling.pieces(rows.width), tiling.SLAB, 8
        copy = HalfCopy(self.xp.empty(shape, "uint16"), self.xp.empty(len(rows), "float32"))
        results = structs.half_matrix(copy.halves, len(rows)), copy.lengths
        arguments = structs.rows(rows), structs.frame(frame), *results
        work = len(rows), tiling.SLAB, LARGE_BLOCK
        self.stride("pack_rows", _for_scores(rows), work, *arguments)
        return copy

    def pack_centres(
        self, frame: Frame, centres: Array, tiles: Tiles | None = None
    ) -> PackedCentres:
        """With `tiles`, they are packed for the tensor cores too."""
        xp, geometry, (k, d) = self.xp, frame.geometry, centres.shape
        if derives := is_native(geometry) and frame.centred:
            form = LinearForm(xp.empty((k, d)), xp.empty(k), xp.empty(k))
        else:
            form = LinearForm(*map(xp.ascontiguousarray, frame.form(centres)))
        tile = (tiles or tiling.PORTABLE).tile
        padded, width = tiling.padded(k, tile), tiling.padded(tiling.pieces(d), 2)
        halves = xp.empty((padded // tile, width, tile, 8), "uint16") if tiles else None
        tables = xp.empty(6 * padded)
        bounds = structs.bounds(tables, padded)
        roundings = structs.roundings(tensor_rounding(d), float32_rounding(d), float64_noise(d))
        source = structs.form_source(centres if derives else None, frame), structs.linear_form(form)
        arguments = (
            *source,
            np.int32(padded),
            np.int32(d),
            roundings,
            structs.half_matrix(halves, k),
        )
        own = geometry.manhattan or (derives and not geometry.quadratic)
        defines = _named(geometry if own else EUCLIDEAN)
        self.stride("pack_centres", defines, _warps(padded), *arguments, *bounds)
        return PackedCentres(form, tiles, halves, tables, bounds)

    def assign_tensor(
        self, copy: HalfCopy, centres: PackedCentres, *arguments: Array | Struct | None
    ) -> None:
        """`arguments` are the halt flag, the labels and the shortlists."""
        tiles, count, (slabs, width) = centres.tiles, len(copy.lengths), copy.halves.shape[:2]
        assert tiles is not None
        given = (
            *(structs.half_matrix(copy.halves, count), copy.lengths),
            *(structs.half_matrix(centres.halves, len(centres)), centres.bounds[0]),
            *(np.float32(float64_noise(8 * width)), *arguments),
        )
        if not tiles.teams:
            shared, rows_stay = tiling.portable_memory(self.card, width)
            name, shape = "assign_tensor", (-(-count // tiling.TENSOR_ROWS), LARGE_BLOCK)
            return self._launch(name, name, (), *shape, *given, np.int32(rows_stay), shared=shared)
        rings, shared = tiling.rings(tiles, width, self.card.shared_memory_limit)
        name, defines = "assign_hopper", hopper_defines(tiles, rings)
        shape = min(-(-slabs // tiles.teams), self.card.multiprocessors), 128 * (tiles.teams + 1)
        return self._launch(name, name, defines, *shape, *given, shared=shared)

    def recheck(
        self,
        rows: Rows,
        frame: Frame,
        centres: PackedCentres,
        found: tuple[Array, Struct],
        *arguments: Array | Struct | None,
    ) -> None:
        """`found` is the lengths and shortlists; `arguments`, the halt flag, labels and 2 lists."""
        segment = tiling.share(self.card, len(rows), 1, 32, 4096)
        given = *_scan_arguments(rows, frame, centres, centres.bounds[2]), *found, np.int32(segment)
        shape = -(-len(rows) // segment), LARGE_BLOCK
        self._launch("recheck", "recheck", _for_scores(rows), *shape, *given, *arguments)

    def assign_narrow(
        self, rows: Rows, frame: Frame, centres: PackedCentres, *arguments: Array | Struct | None
    ) -> None:
        """`arguments` are the halt flag, the labels, and the list for undecided rows."""
        given = _scan_arguments(rows, frame, centres, centres.bounds[1])
        defines = *_for_scores(rows), f"WIDTH={max(2, rows.width)}"
        work, rounding = (len(rows), 4 * LARGE_BLOCK, LARGE_BLOCK), float32_rounding(rows.width)
        self.stride("assign_narrow", defines, work, *given, np.float32(rounding), *arguments)

    def assign_scan(
        self,
        rows: Rows,
        frame: Frame,
        centres: PackedCentres,
        lists: tuple[Struct, Struct],
        labels: Array,
        precision: str,
    ) -> None:
        """Label the rows of the first list in `float` or `double`, and fill the second."""
        bounds = centres.bounds[1 if precision == "float" else 2]
        self.stride(
            f"assign_scan_{precision}",
            _for_scores(rows),
            (len(rows), SMALL_BLOCK, SMALL_BLOCK),
            *_scan_arguments(rows, frame, centres, bounds),
            *(lists[0], labels, lists[1]),
            file="assign_scan",
        )

    def screen_trials(
        self, rows: Rows, frame: Frame, trials: PackedCentres, *arrays: Array
    ) -> None:
        arguments = _scan_arguments(rows, frame, trials, trials.bounds[1])
        work = len(rows), SMALL_BLOCK, SMALL_BLOCK
        self.stride("screen_trials", _for_scores(rows), work, *arguments, frame.unit, *arrays)

    def assign_direct(
        self, rows: Rows, centres: Array, shortlists: Struct, listed: Struct, labels: Array
    ) -> None:
        arguments = structs.rows(rows), centres, np.int32(len(centres)), shortlists, listed, labels
        self.stride("assign_direct", _functor(rows), _warps(len(rows)), *arguments)

    def softmax_rows(self, costs: Array, beta: float, *results: Array) -> None:
        arguments = costs, np.int64(len(costs)), np.int32(costs.shape[1]), np.float64(beta)
        self.stride("softmax_rows", (), _warps(len(costs)), *arguments, *results)

    def sparse_survey(self, rows: Rows, extent: Array, stored: Array) -> None:
        self.stride("sparse_survey", (), _warps(len(rows)), *_sparse(rows), extent, stored)

    def sparse_sums(self, rows: Rows, number_format: FixedPoint, *arrays: Array | None) -> None:
        arguments = *_sparse(rows), structs.fixed_point(number_format), *arrays
        self.stride("sparse_sums", (), _warps(len(rows)), *arguments)

    def sparse_paired(
        self, rows: Rows, centres: Array, labels: Array | None, index: Array | None, costs: Array
    ) -> None:
        gaps, file = Csr.of(centres), "sparse_paired"
        count = len(gaps.values)
        terms = np.float64(rows.geometry.floor), np.int64(count), gaps.values
        work = count, SMALL_BLOCK, SMALL_BLOCK
        self.stride("terms_at_zero", _functor(rows), work, *terms, file=file)
        order = None if labels is None else self.xp.argsort(labels)
        arguments = *_sparse(rows), centres, structs.entries(gaps), gaps.values
        pairs = labels, index, order, np.int64(len(costs))
        work = len(costs), SMALL_BLOCK, SMALL_BLOCK
        self.stride(file, _functor(rows), work, *arguments, *pairs, costs)

    def sparse_assign(
        self, rows: Rows, table: Struct, lists: tuple[Struct, Struct], labels: Array
    ) -> None:
        """Label the rows of the first list, and fill the second."""
        longest = np.int64(MOST_ENTRIES_IN_FLOAT32)
        arguments = *_sparse(rows), table, longest, lists[0], labels, lists[1]
        work = _warps(len(rows))
        self.stride("sparse_assign", _for_entries(rows), work, *arguments, file="sparse_scores")

    def sparse_costs(self, rows: Rows, table: Struct, index: Array, *results: Array) -> None:
        arguments = *_sparse(rows), table, index, np.int64(len(index)), *results
        work = _warps(len(index))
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
        self.stride("entropy_gains", (), _warps(len(index)), *arguments, *results)


def _sparse(rows: Rows) -> tuple[Struct, Struct]:
    return structs.rows(rows), structs.entries(rows.values)


def _warps(items: int) -> tuple[int, int, int]:
    """The work of a kernel that gives a warp to each item."""
    return items, SMALL_BLOCK // WARP, SMALL_BLOCK


def _scan_arguments(
    rows: Rows, frame: Frame, centres: PackedCentres, bounds: Struct
) -> tuple[object, ...]:
    sizes = np.int32(len(centres)), np.float64(float64_noise(rows.width))
    return structs.rows(rows), structs.frame(frame), centres.form.slopes, bounds, *sizes
