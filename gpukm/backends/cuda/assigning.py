"""The launchers of the kernels that score dense rows, and the operands that they take."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from gpukm.arrays import Array
from gpukm.backends.cuda import structs, tiling
from gpukm.backends.cuda.launcher import Launcher, Struct, functor, functor_of, is_native, warps
from gpukm.backends.cuda.tiling import LARGE_BLOCK, SMALL_BLOCK, Tiles
from gpukm.backends.rows import Rows
from gpukm.divergences.geometry import EUCLIDEAN
from gpukm.divergences.linear_form import Frame, LinearForm, float32_rounding, float64_noise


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


@cache
def hopper_defines(tiles: Tiles, rings: tiling.Rings) -> tuple[str, ...]:
    fields = tiles._asdict() | rings._asdict()
    return tuple(f"{name.upper()}={value:d}" for name, value in fields.items())


def for_scores(rows: Rows) -> tuple[str]:
    return functor(rows, rows.geometry.dual or rows.geometry.manhattan)


class AssignmentKernels(Launcher):
    def pack_rows(self, rows: Rows, frame: Frame) -> HalfCopy:
        shape = -(-len(rows) // tiling.SLAB), tiling.pieces(rows.width), tiling.SLAB, 8
        copy = HalfCopy(self.xp.empty(shape, "uint16"), self.xp.empty(len(rows), "float32"))
        results = structs.half_matrix(copy.halves, len(rows)), copy.lengths
        arguments = structs.rows(rows), structs.frame(frame), *results
        work = len(rows), tiling.SLAB, LARGE_BLOCK
        self.stride("pack_rows", for_scores(rows), work, *arguments)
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
        defines = functor_of(geometry if own else EUCLIDEAN)
        self.stride("pack_centres", defines, warps(padded), *arguments, *bounds)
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
            return self.launch(name, name, (), *shape, *given, np.int32(rows_stay), shared=shared)
        rings, shared = tiling.rings(tiles, width, self.card.shared_memory_limit)
        name, defines = "assign_hopper", hopper_defines(tiles, rings)
        shape = min(-(-slabs // tiles.teams), self.card.multiprocessors), 128 * (tiles.teams + 1)
        return self.launch(name, name, defines, *shape, *given, shared=shared)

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
        self.launch("recheck", "recheck", for_scores(rows), *shape, *given, *arguments)

    def assign_narrow(
        self, rows: Rows, frame: Frame, centres: PackedCentres, *arguments: Array | Struct | None
    ) -> None:
        """`arguments` are the halt flag, the labels, and the list for undecided rows."""
        given = _scan_arguments(rows, frame, centres, centres.bounds[1])
        defines = *for_scores(rows), f"WIDTH={max(2, rows.width)}"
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
            for_scores(rows),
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
        self.stride("screen_trials", for_scores(rows), work, *arguments, frame.unit, *arrays)

    def assign_direct(
        self, rows: Rows, centres: Array, shortlists: Struct, listed: Struct, labels: Array
    ) -> None:
        arguments = structs.rows(rows), centres, np.int32(len(centres)), shortlists, listed, labels
        self.stride("assign_direct", functor(rows), warps(len(rows)), *arguments)


def _scan_arguments(
    rows: Rows, frame: Frame, centres: PackedCentres, bounds: Struct
) -> tuple[object, ...]:
    sizes = np.int32(len(centres)), np.float64(float64_noise(rows.width))
    return structs.rows(rows), structs.frame(frame), centres.form.slopes, bounds, *sizes
