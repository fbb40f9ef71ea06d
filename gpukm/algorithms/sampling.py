"""Picking a few rows out of a Dataset, the same ones however it is cut into blocks."""

import math
from functools import cached_property

from gpukm.arrays import Array, namespace
from gpukm.backends.csr import stack
from gpukm.backends.ordering import smallest
from gpukm.backends.rows import Rows
from gpukm.data import Block, step
from gpukm.divergences.geometry import Geometry
from gpukm.records import record


@record
class Pick:
    """The rows with the smallest ranks, in order; on a tie, the earlier row comes first."""

    count: int
    """How many were asked for. There are fewer when too few rows have a finite rank."""
    ranks: Array
    numbers: Array
    """The rows' numbers in the whole Dataset."""
    geometry: Geometry
    values: Array
    """The rows as their blocks store them, so that sparse ones stay sparse."""
    scales: Array | None
    notes: Array
    """Some numbers about each row, as the step that picked it chooses."""

    def __len__(self) -> int:
        return len(self.ranks)

    @classmethod
    def of(
        cls, block: Block, rows: Rows, count: int, index: Array, ranks: Array, *notes: Array
    ) -> "Pick":
        """The rows `index`, with their weights and their entries of each per-row note."""
        if len(index) and not float(ranks[-1]) < math.inf:
            index = index[: int((ranks < math.inf).sum())]
        numbers, *stored = block.backend.gather(rows, index, block.offset, notes)
        return cls(count, ranks[: len(index)], numbers, rows.geometry, *stored)

    @property
    def rows(self) -> Rows:
        """The picked rows, without their weights."""
        return Rows(self.values, None, self.geometry, self.scales)

    @cached_property
    def points(self) -> Array:
        return self.rows.points()

    @property
    def weights(self) -> Array:
        return self.notes[:, 0]

    def take(self, index: Array) -> "Pick":
        scales = None if self.scales is None else self.scales[index]
        ranks, numbers, values = self.ranks[index], self.numbers[index], self.values[index]
        return Pick(self.count, ranks, numbers, self.geometry, values, scales, self.notes[index])

    def joined(self, other: "Pick") -> "Pick":
        """The rows of both, in no order."""
        ranks, numbers = stack([self.ranks, other.ranks]), stack([self.numbers, other.numbers])
        values, notes = stack([self.values, other.values]), stack([self.notes, other.notes])
        scales = None if self.scales is None else stack([self.scales, other.scales])
        return Pick(self.count, ranks, numbers, self.geometry, values, scales, notes)

    def merge(self, other: "Pick") -> "Pick":
        both = self.joined(other)
        in_turn = namespace(both.ranks).argsort(both.numbers)
        return both.take(in_turn[smallest(both.ranks[in_turn], self.count)])

    def standing_for_all(self, masses: Array) -> tuple[Array, Array]:
        """The winners of a race at these rates, with weights that make sums over them unbiased.

        The last to arrive only sets the time by which each other row had its chance (Duffield, Lund
        and Thorup, JACM 2007).
        """
        if len(self) < self.count:
            return self.values, self.weights.copy()
        chances = -namespace(masses).expm1(-masses[:-1] * self.ranks[-1])
        return self.values[:-1], self.weights[:-1] / chances


def race(
    block: Block, rows: Rows, rates: Array | None, key: int, count: int, *notes: Array
) -> Pick:
    """Rows drawn without replacement, in proportion to weight times rate."""
    index, times = block.backend.race(rows, rates, key, block.offset, count)
    return Pick.of(block, rows, count, index, times, *notes)


@step(Pick.merge)
def sample_rows(block: Block, geometry: Geometry, key: int, count: int) -> Pick:
    """Distinct rows, drawn in proportion to their weights."""
    return race(block, block.rows(geometry), None, key, count)


@step(Pick.merge)
def rows_at(block: Block, geometry: Geometry, numbers: Array) -> Pick:
    """The rows of these numbers, in the same order. A number may come several times."""
    index = numbers - block.offset
    places = block.backend.xp.flatnonzero((index >= 0) & (index < len(block)))
    return Pick.of(
        block, block.rows(geometry), len(numbers), index[places], places.astype("float64")
    )
