"""Time series, and pairs of them, as the back ends read them."""

from typing import NamedTuple

from gpukm.arrays import Array, converted, namespace
from gpukm.divergences.elastic import Elastic


class Series(NamedTuple):
    values: Array
    """Contiguous float64, of shape (series, steps, channels)."""
    lengths: Array
    """In int32. What lies past a series' length is never used."""

    @classmethod
    def of(cls, rows: Array, geometry: Elastic) -> "Series":
        values = namespace(rows).ascontiguousarray(converted(rows, "float64"))
        return cls(values.reshape(len(rows), -1, geometry.channels), geometry.lengths(values))

    @property
    def size(self) -> int:
        return len(self.lengths)

    @property
    def steps(self) -> int:
        return int(self.values.shape[1])

    def thinned(self, stride: int) -> "Series":
        """Every `stride`-th step."""
        values = namespace(self.values).ascontiguousarray(self.values[:, ::stride])
        return Series(values, (self.lengths + (stride - 1)) // stride)

    def stretched(self, steps: int) -> Array:
        """Rows of `steps` steps each. Steps are repeated evenly, which costs nothing under DTW."""
        xp = namespace(self.values)
        taken = xp.arange(steps) * self.lengths[:, None] // steps
        return self.values[xp.arange(self.size)[:, None], taken].reshape(self.size, -1)


class Pairs(NamedTuple):
    """Pair p is `left[lefts[p]]`, whose steps are a table's rows, with `right[rights[p]]`.

    The numbers are contiguous int64. Neighbouring pairs may run in lockstep, so they should be
    alike in their lengths.
    """

    left: Series
    right: Series
    lefts: Array
    rights: Array

    @property
    def size(self) -> int:
        return len(self.lefts)

    @property
    def alignment_width(self) -> int:
        """That of a row of `alignments`."""
        return self.left.steps * (int(self.left.values.shape[2]) + 1) + 1

    def part(self, span: slice) -> "Pairs":
        return Pairs(self.left, self.right, self.lefts[span], self.rights[span])

    def radius(self, geometry: Elastic) -> int:
        """The window, as a number even where there is none."""
        longest = max(self.left.steps, self.right.steps)
        return longest if geometry.window is None else min(geometry.window, longest)
