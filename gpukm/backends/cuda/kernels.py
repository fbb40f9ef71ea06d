"""One launcher for each kernel: its file, its arguments and its grid."""

from dataclasses import dataclass

import numpy as np

from gpukm.arrays import Array
from gpukm.backends.csr import Csr
from gpukm.backends.cuda import structs, tiling
from gpukm.backends.cuda.card import Card
from gpukm.backends.cuda.tiling import LARGE_BLOCK, SMALL_BLOCK, WARP
from gpukm.backends.entropy import EntropyTable
from gpukm.backends.fixed_point import FixedPoint
from gpukm.backends.rows import Rows
from gpukm.divergences.entry_form import MOST_ENTRIES_IN_FLOAT32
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

    k: int
    slopes: Array
    halves: Array
    tables: tuple[Array, ...]
    """For the tensor cores, float32 and float64: base and spread interleaved, then the slacks."""
    bounds: tuple[Struct, ...]


@dataclass
class Candidates:
    """For each slot of a list of undecided rows: a limit on scores, and the centres within it."""

    limits: Array
    counts: Array
    centres: Array


def _functor(rows: Rows, needed: bool = True) -> tuple[str]:
    """Where a kernel would not use the functor, every divergence shares one compilation."""
    return (f"DIVERGENCE={FUNCTORS[rows.geometry.name if needed else 'squared_euclidean']}",)


def _for_scores(rows: Rows) -> tuple[str]:
    return _functor(rows, rows.geometry.dual or rows.geometry.manhattan)


def _for_entries(rows: Rows) -> tuple[str]:
    return _functor(rows, not rows.geometry.quadratic)


def _for_lifts(rows: Rows) -> tuple[str]:
    return _functor(rows, rows.geometry.averages_gradients)


class Kernels:
    def __init__(self, card: Card) -> None:
        self.card, self.xp = card, card.xp

    def _stride(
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
        self.card.launch(
            f"{file or name}.cu", name, defines, grid, threads, *arguments, shared=shared
        )

    def survey(self, rows: Rows, extent: Array) -> None:
        work = len(rows), 4 * max(1, LARGE_BLOCK // rows.width), LARGE_BLOCK
        self._stride("survey", _for_lifts(rows), work, structs.rows(rows), extent)

    def paired_costs(
        self, rows: Rows, centres: Array, labels: Array | None, index: Array | None, costs: Array
    ) -> None:
        arguments = structs.rows(rows), centres, labels, index, np.int64(len(costs)), costs
        work = len(costs), SMALL_BLOCK, SMALL_BLOCK
        self._stride("paired_costs", _functor(rows), work, *arguments)

    def gradient_sums(
        self,
        rows: Rows,
        number_format: FixedPoint,
        labels: Array,
        previous: Array | None,
        totals: Array,
    ) -> None:
        shared = totals.nbytes if totals.nbytes <= tiling.SHARED_TOTALS else 0
        arguments = structs.rows(rows), structs.fixed_point(number_format), labels, previous
        work = len(rows), LARGE_BLOCK, LARGE_BLOCK
        self._stride(
            "gradient_sums",
            _for_lifts(rows),
            work,
            *arguments,
            np.int32(shared // 8),
            totals,
            shared=shared,
        )

    def split_votes(self, rows: Rows, *arrays: Array) -> None:
        work = len(rows), max(1, LARGE_BLOCK // rows.width), LARGE_BLOCK
        self._stride("split_votes", (), work, structs.rows(rows), *arrays)

    def pack_rows(self, rows: Rows, frame: Frame) -> tuple[Array, Array]:
        pitch = tiling.half_pitch(rows.width)
        halves = self.xp.empty((len(rows), pitch), dtype="uint16")
        lengths = self.xp.empty(len(rows), dtype="float32")
        arguments = structs.rows(rows), structs.frame(frame), np.int32(pitch), halves, lengths
        work = len(rows), LARGE_BLOCK // 8, LARGE_BLOCK
        self._stride("pack_rows", _for_scores(rows), work, *arguments)
        return halves, lengths

    def pack_centres(self, form: LinearForm, manhattan: bool) -> PackedCentres:
        xp, (k, d) = self.xp, form.slopes.shape
        padded, pitch = -(-k // tiling.TENSOR_CENTRES) * tiling.TENSOR_CENTRES, tiling.half_pitch(d)
        slopes, halves = (
            xp.ascontiguousarray(form.slopes),
            xp.empty((padded, pitch), dtype="uint16"),
        )
        tables = tuple(
            xp.empty(3 * padded, dtype=kind) for kind in ("float32", "float32", "float64")
        )
        bounds = tuple(structs.bounds(table, table[2 * padded :]) for table in tables)
        sizes = map(np.int32, (k, padded, d, manhattan))
        roundings = structs.roundings(tensor_rounding(d), float32_rounding(d), float64_noise(d))
        arguments = slopes, form.intercepts, form.noise, *sizes, roundings, np.int32(pitch), halves
        work = _warps(padded)
        self._stride("pack_centres", (), work, *arguments, *bounds)
        return PackedCentres(k, slopes, halves, tables, bounds)

    def assign_tensor(
        self,
        copy: tuple[Array, Array],
        centres: PackedCentres,
        lists: tuple[Struct, Struct],
        labels: Array,
        found: Candidates,
        list_candidates: bool,
    ) -> None:
        """Label every row of the fp16 `copy`, fill the second list, and find its candidates."""
        (halves, lengths), (every_row, undecided) = copy, lists
        shared, rows_stay = tiling.tensor_shared_memory(self.card, halves.shape[1])
        operands = structs.half_operands(
            halves, lengths, centres.halves, centres.tables[0], centres.k, rows_stay
        )
        noise = np.float32(float64_noise(halves.shape[1]))
        grid = -(-len(halves) // tiling.TENSOR_ROWS)
        arguments = (
            centres.bounds[0],
            noise,
            every_row,
            labels,
            undecided,
            found.limits,
            found.counts,
        )
        file = "assign_tensor"
        self.card.launch(
            f"{file}.cu", file, (), grid, LARGE_BLOCK, operands, *arguments, shared=shared
        )
        if list_candidates:
            work = len(halves), tiling.TENSOR_ROWS, LARGE_BLOCK
            notes = found.limits, np.int32(tiling.CANDIDATES), found.counts, found.centres
            self._stride(
                "list_candidates", (), work, operands, undecided, *notes, file=file, shared=shared
            )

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
        self._stride(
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
        self._stride("screen_trials", _for_scores(rows), work, *arguments, frame.unit, *arrays)

    def recheck_candidates(
        self,
        rows: Rows,
        centres: Array,
        lists: tuple[Struct, Struct],
        labels: Array,
        found: Candidates,
    ) -> None:
        """Settle the rows of the first list, but pass those with too many candidates on."""
        notes = np.int32(tiling.CANDIDATES), found.counts, found.centres
        arguments = structs.rows(rows), centres, lists[0], *notes, labels, lists[1]
        work = _warps(len(rows))
        self._stride("recheck_candidates", _functor(rows), work, *arguments, file="assign_direct")

    def assign_direct(self, rows: Rows, centres: Array, listed: Struct, labels: Array) -> None:
        arguments = structs.rows(rows), centres, np.int32(len(centres)), listed, labels
        work = _warps(len(rows))
        self._stride("assign_direct", _functor(rows), work, *arguments)

    def softmax_rows(self, costs: Array, beta: float, *results: Array) -> None:
        arguments = costs, np.int64(len(costs)), np.int32(costs.shape[1]), np.float64(beta)
        self._stride("softmax_rows", (), _warps(len(costs)), *arguments, *results)

    def sparse_survey(self, rows: Rows, extent: Array, stored: Array) -> None:
        self._stride("sparse_survey", (), _warps(len(rows)), *_sparse(rows), extent, stored)

    def sparse_sums(self, rows: Rows, number_format: FixedPoint, *arrays: Array | None) -> None:
        arguments = *_sparse(rows), structs.fixed_point(number_format), *arrays
        self._stride("sparse_sums", (), _warps(len(rows)), *arguments)

    def sparse_paired(
        self, rows: Rows, centres: Array, labels: Array | None, index: Array | None, costs: Array
    ) -> None:
        gaps, file = Csr.of(centres), "sparse_paired"
        count = len(gaps.values)
        terms = np.float64(rows.geometry.floor), np.int64(count), gaps.values
        work = count, SMALL_BLOCK, SMALL_BLOCK
        self._stride("terms_at_zero", _functor(rows), work, *terms, file=file)
        order = None if labels is None else self.xp.argsort(labels)
        arguments = *_sparse(rows), centres, structs.entries(gaps), gaps.values
        pairs = labels, index, order, np.int64(len(costs))
        work = len(costs), SMALL_BLOCK, SMALL_BLOCK
        self._stride(file, _functor(rows), work, *arguments, *pairs, costs)

    def sparse_assign(
        self, rows: Rows, table: Struct, lists: tuple[Struct, Struct], labels: Array
    ) -> None:
        """Label the rows of the first list, and fill the second."""
        longest = np.int64(MOST_ENTRIES_IN_FLOAT32)
        arguments = *_sparse(rows), table, longest, lists[0], labels, lists[1]
        work = _warps(len(rows))
        self._stride("sparse_assign", _for_entries(rows), work, *arguments, file="sparse_scores")

    def sparse_costs(self, rows: Rows, table: Struct, index: Array, *results: Array) -> None:
        arguments = *_sparse(rows), table, index, np.int64(len(index)), *results
        work = _warps(len(index))
        self._stride("sparse_costs", _for_entries(rows), work, *arguments, file="sparse_scores")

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
        self._stride("entropy_gains", (), _warps(len(index)), *arguments, *results)


def _sparse(rows: Rows) -> tuple[Struct, Struct]:
    return structs.rows(rows), structs.entries(rows.values)


def _warps(items: int) -> tuple[int, int, int]:
    """The work of a kernel that gives a warp to each item."""
    return items, SMALL_BLOCK // WARP, SMALL_BLOCK


def _scan_arguments(
    rows: Rows, frame: Frame, centres: PackedCentres, bounds: Struct
) -> tuple[object, ...]:
    sizes = np.int32(centres.k), np.float64(float64_noise(rows.width))
    return structs.rows(rows), structs.frame(frame), centres.slopes, bounds, *sizes
