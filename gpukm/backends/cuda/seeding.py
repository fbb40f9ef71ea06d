"""The primitives of `reference/draws.py` that would keep a GPU waiting for the host."""

from collections.abc import Callable

import numpy as np

from gpukm.arrays import Array
from gpukm.backends.cuda import structs, tiling
from gpukm.backends.cuda.card import Card
from gpukm.backends.cuda.kernels import Kernels
from gpukm.backends.cuda.launcher import FUNCTORS, functor_of
from gpukm.backends.cuda.racing import Race, row_work
from gpukm.backends.cuda.seed_run import MOST_TRIALS, TILE_COLUMNS, SeedRun
from gpukm.backends.cuda.tiling import LARGE_BLOCK, SMALL_BLOCK, WARP
from gpukm.backends.reference.draws import Covered, Draws, Gathered, Greed
from gpukm.backends.rows import Rows
from gpukm.divergences.geometry import Geometry

# Ranking is quadratic in the finalists, so a sort is quicker where both are exceeded.
_MOST_PLACES, _MOST_FINALISTS = 2**12, 2**15

# Estimates of the terms that a multiprocessor adds up directly while the host screens one seed.
_TERMS_IN_FAST_FLOAT64, _TERMS_IN_SLOW_FLOAT64, _TERMS_A_LOGARITHM = 2**23, 2**20, 8
_FAST_FLOAT64 = {(8, 0), (9, 0), (10, 0)}
_LARGEST_TABLE = 2**27


class CudaSeeding(Draws):
    card: Card
    kernels: Kernels

    def race(
        self, rows: Rows, rates: Array | None, key: int, offset: int, count: int
    ) -> tuple[Array, Array]:
        places = min(count, len(rows))
        if not places or (places > _MOST_PLACES and len(rows) > _MOST_FINALISTS):
            return super().race(rows, rates, key, offset, count)
        xp = self.xp
        rates = None if rates is None else xp.ascontiguousarray(rates, "float64")
        race, work = Race(xp, rows, rates, offset, places), row_work(self.card, len(rows))
        for name in "race_heats", "race_finalists":
            self.kernels.stride(name, (), work, race.struct, np.uint64(key), file="race")
        found, work = (
            (xp.empty(places, "int64"), xp.empty(places)),
            (race.capacity, 32, LARGE_BLOCK),
        )
        self.kernels.stride("race_places", (), work, race.struct, *found, file="race")
        return found

    def gather(self, rows: Rows, index: Array, offset: int, notes: tuple[Array, ...]) -> Gathered:
        plain = index.dtype == "int64" and all(note.dtype == "float64" for note in notes)
        if rows.sparse or len(notes) > 1 or not (plain and len(index)):
            return super().gather(rows, index, offset, notes)
        xp, count = self.xp, len(index)
        found = Gathered(
            xp.empty(count, "int64"),
            xp.empty((count, rows.width), rows.values.dtype),
            None if rows.scales is None else xp.empty(count),
            xp.empty((count, 1 + len(notes))),
        )
        sizes = np.int64(count), np.int64(offset), np.int32(rows.values.itemsize)
        note = xp.ascontiguousarray(notes[0]) if notes else None
        arguments = structs.rows(rows), xp.ascontiguousarray(index), *sizes, note, *found
        self.kernels.stride(
            "gather_rows", (), (count, SMALL_BLOCK // WARP, SMALL_BLOCK), *arguments
        )
        return found

    def take_nearer(self, rows: Rows, known: Covered, new: Array, trial: int | None) -> None:
        if not _is_direct(rows):
            return super().take_nearer(rows, known, new, trial)
        new = self.xp.ascontiguousarray(new)
        labels = self._nearest_seeds(rows, new) if len(new) > 1 else None
        marks = None if trial is None else known.reached, np.int32(trial or 0)
        results = np.int32(known.count), known.costs, known.owners
        functor = functor_of(rows.geometry)
        work, source = (len(rows), SMALL_BLOCK, SMALL_BLOCK), structs.rows(rows)
        return self.kernels.stride(
            "take_nearer", functor, work, source, new, labels, *marks, *results
        )

    def _nearest_seeds(self, rows: Rows, seeds: Array) -> Array:
        """`assign`, in one launch where that takes less time than the host would to queue more."""
        terms = len(rows) * tiling.padded(len(seeds), WARP) * tiling.padded(rows.width, 16)
        if 16 * terms > self._affordable_terms(rows):  # Its kernel keeps nothing in tiles.
            return self.assign(rows, seeds)
        labels = self.xp.empty(len(rows), dtype="int32")
        everything = structs.shortlists(), structs.every_row(None)
        self.kernels.assign_direct(rows, seeds, *everything, labels)
        return labels

    def gains_by_label(
        self, rows: Rows, closest: Array, costs: Array, labels: Array, k: int
    ) -> Array | None:
        tallies, gains = self.xp.zeros(2 * k + 1, dtype="int64"), self.xp.empty(k)
        largest, sums, done = tallies[:k], tallies[k:-1], tallies[-1:].view("int32")
        work, count = row_work(self.card, len(rows)), np.int64(len(rows))
        given = closest, rows.weights, labels, count, costs
        self.kernels.stride("largest_gains", (), work, *given, largest, file="shared_gains")
        sizes = np.int32(63 - len(rows).bit_length()), np.int32(k)
        arguments = costs, labels, count, largest, *sizes, sums, done, gains
        self.kernels.stride("shared_gains", (), work, *arguments)
        return gains

    def choose_seeds(
        self,
        rows: Rows,
        known: Covered,
        greed: Greed,
        keys: tuple[int, ...],
        exponentials: Callable[[int], list[float]],
    ) -> Array | None:
        if not _is_direct(rows) or greed.tries > MOST_TRIALS:
            return None
        # A tile takes as long with few columns, or with fewer trials than warps.
        terms = len(rows) * tiling.padded(rows.width, TILE_COLUMNS) * max(greed.tries, 8)
        room = min(_LARGEST_TABLE, self.workspace or _LARGEST_TABLE)
        if terms > self._affordable_terms(rows) or 8 * greed.tries * len(rows) > room:
            return None
        new = self.xp.empty((len(keys), rows.width))
        made = SeedRun(self.card, rows, known, new, greed).run(keys, exponentials)
        known.count, known.reached = known.count + max(made - 1, 0), None
        return new[:made]

    def _affordable_terms(self, rows: Rows) -> int:
        fast = self.card.capability in _FAST_FLOAT64
        terms = self.card.multiprocessors * (
            _TERMS_IN_FAST_FLOAT64 if fast else _TERMS_IN_SLOW_FLOAT64
        )
        return terms // _TERMS_A_LOGARITHM if rows.geometry.divergence.logarithmic else terms


def _is_direct(rows: Rows) -> bool:
    """Whether the dense kernels can find these rows' costs by themselves."""
    return type(rows.geometry) is Geometry and rows.geometry.name in FUNCTORS and not rows.sparse
