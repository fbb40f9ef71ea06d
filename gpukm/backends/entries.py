"""What the compiled back ends share in working on sparse rows by their stored entries.

The reference makes sparse rows dense, a tile at a time, and so do these back ends where
`Rows.by_entries` is false. Where it is true they assign in a cascade, in the form of
`divergences/entry_form.py`:

    float32 → float64 → the direct formula, for the centres that are still in the running

Their direct costs have the bits of the dense formula, so no result depends on the layout.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Protocol

from gpukm.arrays import Array, row_minima
from gpukm.backends.ordering import HIGHEST_KEY, LOWEST_KEY
from gpukm.backends.reference import ReferenceBackend
from gpukm.backends.reference.medians import Split
from gpukm.backends.rows import Rows


class EntryScorer(Protocol):
    """A block's sparse rows against fixed centres."""

    def guess(self, halt: Array | None) -> tuple[Array, Array]:
        """A label for every row, and the numbers of the rows whose label may be wrong."""

    def costs(self, index: slice | Array) -> tuple[Array, Array]:
        """Some rows' float64 costs under every centre, and bounds on their errors."""


class EntryBackend(ReferenceBackend, ABC):
    @abstractmethod
    def _entry_scorer(self, rows: Rows, centres: Array) -> EntryScorer: ...

    def _score_spans(self, rows: Rows, count: int, k: int) -> Iterator[slice]:
        if not rows.by_entries:
            return super()._score_spans(rows, count, k)
        # Each call for direct costs reads the centres whole. As many costs as that repay it.
        size = max(rows.width, self.tile // k)
        return (slice(start, min(start + size, count)) for start in range(0, count, size))

    def _map_cost_tiles(self, work: Callable[[slice], None], rows: Rows, k: int) -> None:
        if not rows.by_entries:
            super()._map_cost_tiles(work, rows, k)
            return
        for span in self._score_spans(rows, len(rows), k):
            work(span)

    def _assign_entries(self, rows: Rows, centres: Array, halt: Array | None) -> Array:
        xp, scorer = self.xp, self._entry_scorer(rows, centres)
        labels, undecided = scorer.guess(halt)
        if rows.geometry.spherical and rows.scales is not None:
            directed = rows.scales != 0  # The other rows are at 1 from every centre.
            labels, undecided = xp.where(directed, labels, 0), undecided[directed[undecided]]
        for span in self._score_spans(rows, len(undecided), len(centres)):
            index = undecided[span]
            costs, errors = scorer.costs(index)
            # Costs are cut off at zero, and NaN rules nothing out.
            possible = ~(costs - errors > xp.maximum(row_minima(costs + errors), 0.0)[:, None])
            del costs, errors
            labels[index] = possible.argmax(axis=1)
            if len(tied := xp.flatnonzero(possible.sum(axis=1) > 1)):
                best, _ = self._rank(rows, centres, index[tied], possible[tied], 1)
                labels[index[tied]] = best[:, 0]
        return labels

    def _bounded_costs(self, rows: Rows, centres: Array) -> Callable[[slice], tuple[Array, Array]]:
        if not rows.by_entries:
            return super()._bounded_costs(rows, centres)
        scorer = self._entry_scorer(rows, centres)

        def by_centre(span: slice) -> tuple[Array, Array]:
            costs, errors = scorer.costs(span)
            return self.xp.maximum(costs, 0.0, out=costs).T, errors.T

        return by_centre

    def split(
        self, rows: Rows, labels: Array, vote_factors: Array, start: Array, pivot: Array
    ) -> Split:
        if not rows.by_entries:
            return super().split(rows, labels, vote_factors, start, pivot)
        xp, cells = self.xp, (start.size, 1)
        weights = 1.0 if rows.weights is None else rows.weights
        ballots, ones = xp.rint(weights * vote_factors[labels]), xp.ones(start.size)
        limits = start.reshape(cells), pivot.reshape(cells)
        everything = [xp.full(cells, key, dtype="int64") for key in (LOWEST_KEY, HIGHEST_KEY)]
        found, stored = self._blank_split(cells), self._blank_split(cells)
        # An entry is a row of one column, whose cluster is its own cluster and column.
        for span, part, entries in rows.stored(self.tile):
            cell = (part.for_each_entry(labels[span]) * rows.width + part.indices).astype("int32")
            entries.weights = part.for_each_entry(ballots[span])
            self._split_into(found, entries, cell, ones, *limits)
            self._split_into(stored, entries, cell, ones, *everything)

        totals, k = self._blank_split((len(start), 1)), len(start)
        voters = Rows(xp.zeros((len(rows), 1)), ballots)
        self._split_into(totals, voters, labels, ones[:k], *(keys[:k] for keys in everything))
        zeros = totals.votes - stored.votes.reshape(start.shape)
        votes, last, following = (array.reshape(start.shape) for array in found)
        inside, after = (zeros > 0) & (start <= 0) & (pivot >= 0), (zeros > 0) & (pivot < 0)
        return Split(
            votes + zeros * inside,
            xp.where(inside, xp.maximum(last, 0), last),
            xp.where(after, xp.minimum(following, 0), following),
        )
