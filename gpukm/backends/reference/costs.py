"""Rows against centres: direct costs, tiles of them, and the nearest centres."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpukm.arrays import Array
from gpukm.backends.rows import Rows
from gpukm.backends.scorer import Scorer
from gpukm.backends.workbench import Workbench
from gpukm.divergences.builtin import lengths
from gpukm.divergences.geometry import EUCLIDEAN, MANHATTAN, Geometry
from gpukm.divergences.linear_form import Frame

_SHORT = 2.0**-450
_NO_SIZE = 2.0**-1022
"""A row smaller than this has no finite reciprocal, and counts as zero."""
PAIRWISE_PRECISION = 2.0**-30


class Costs(Workbench):
    def _score_spans(self, rows: Rows, count: int, k: int) -> Iterator[slice]:
        """Tiles for scoring `count` of the rows against k centres."""
        return self.spans(count, max(rows.width, k))

    def _map_cost_tiles(self, work: Callable[[slice], None], rows: Rows, k: int) -> None:
        # With very many centres, a tile still needs enough rows to repay reading them all.
        self.map_tiles(work, len(rows), max(rows.width, min(k, self.tile // 32)))

    def row_scales(
        self, values: Array, weights: Array | None, geometry: Geometry
    ) -> tuple[Array, Array | None]:
        """The factors that give rows unit sum or length, and the weights that then apply."""
        xp = self.xp
        base = EUCLIDEAN if geometry.spherical else MANHATTAN
        entrywise = None if geometry.transform == "normalize" else geometry.transform
        unscaled = Geometry(base.name, transform=entrywise, smoothing=geometry.smoothing)
        plain = Rows(values, None, unscaled)
        origin = xp.zeros((1, plain.width))
        sizes = self.paired(plain, origin)
        if geometry.spherical:
            sizes *= 2
            xp.sqrt(sizes, out=sizes)
            if (sizes < _SHORT).any():  # Their squares may have underflowed.
                short = xp.flatnonzero(sizes < _SHORT)
                summed = Rows(values, None, replace(unscaled, name=MANHATTAN.name))
                short = short[self.paired(summed, origin, None, short) > 0]  # Or they are zero.
                for span in self.spans(len(short), plain.width):
                    sizes[short[span]] = lengths(plain.points(short[span]))
                # A row with no direction moves no centre, and is never a seed.
                weights = xp.where(sizes < _NO_SIZE, 0.0, 1.0 if weights is None else weights)
        sizes[sizes < _NO_SIZE] = xp.inf
        return xp.divide(1.0, sizes, out=sizes), weights

    def paired(
        self,
        rows: Rows,
        centres: Array,
        labels: Array | None = None,
        index: Array | None = None,
        out: Array | None = None,
    ) -> Array:
        """The direct float64 cost of row `index[i]` under centre `labels[i]`.

        By default the rows are all of them in order, and the centre is the first.
        """
        costs = self._costs_array(rows, index, out)

        def fill(span: slice) -> None:
            partners = centres[0] if labels is None else centres.take(labels[span], axis=0)
            points = rows.points(span if index is None else index[span])
            costs[span] = rows.geometry.cost(points, partners)

        self.map_tiles(fill, len(costs), rows.width)
        return self._mend_zero_rows(rows, costs, index)

    def _costs_array(self, rows: Rows, index: Array | None, out: Array | None) -> Array:
        return self.xp.empty(len(rows if index is None else index)) if out is None else out

    def _mend_zero_rows(
        self, rows: Rows, results: Array, index: Array | None, value: float = 1.0
    ) -> Array:
        """Under spherical, a row with no direction costs 1 under every centre."""
        if rows.geometry.spherical and rows.scales is not None:
            results[(rows.scales if index is None else rows.scales[index]) == 0] = value
        return results

    def assign(self, rows: Rows, centres: Array, halt: Array | None = None) -> Array:
        """For each row, the centre of least direct float64 cost; on a tie, the first.

        `halt` is a flag on the device. If it is set when the work is reached, a back end that
        queues work may leave the labels undefined.
        """
        return self._with_loud_rows(rows, centres, self._assign(rows, centres, halt))

    def _with_loud_rows(self, rows: Rows, centres: Array, labels: Array) -> Array:
        if rows.geometry.can_outgrow_scores:
            loud = self._loud_rows(rows, rows.frame(centres))
            for span in self.spans(len(loud), len(centres)):
                labels[loud[span]] = self.all_pairs(rows, centres, loud[span]).argmin(axis=0)
        return labels

    def _assign(self, rows: Rows, centres: Array, halt: Array | None) -> Array:
        return self.settle(rows, centres, None)

    def _loud_rows(self, rows: Rows, frame: Frame) -> Array:
        def build() -> Array:
            spans = self.spans(len(rows), rows.width)
            found = [self.xp.flatnonzero(frame.drowns(rows.points(s))) + s.start for s in spans]
            return self.xp.concatenate(found)

        return rows.cache.get("loud rows", frame, build)

    def settle(self, rows: Rows, centres: Array, index: Array | None) -> Array:
        """`assign` in float64 throughout, for the rows in `index` or for all."""
        xp, k = self.xp, len(centres)
        labels = xp.empty(len(rows if index is None else index), dtype="int32")
        possible_for = self._shortlist(rows, centres)
        counters = xp.ones((2, k))
        counters[1] = xp.arange(k)
        for span in self._score_spans(rows, len(labels), k):
            possible = possible_for(span if index is None else index[span], False)
            counts, labels[span] = counters @ possible.astype("float64")
            if len(tied := xp.flatnonzero(counts != 1)):
                chosen = tied + span.start if index is None else index[span][tied]
                labels[span][tied] = self._rank(
                    rows, centres, chosen, possible_for(chosen, True).T, 1
                )[0][:, 0]
        return labels

    def _shortlist(self, rows: Rows, centres: Array) -> Callable[[slice | Array, bool], Array]:
        """A function from rows to a mask of the centres that could be nearest, a row for each."""
        scorer = None if rows.geometry.manhattan else Scorer(rows, centres, self.tile)

        def possible(index: slice | Array, tight: bool) -> Array:
            if scorer is None:
                costs = self.all_pairs(rows, centres, index)
                return ~(costs > costs.min(axis=0))
            scores, lengths = scorer(index)
            if tight:  # Each centre's own bound is dearer, but a far centre then widens no other.
                errors = scorer.errors(lengths)
                return ~(scores - errors > (scores + errors).min(axis=0))  # NaN rules nothing out.
            return ~(scores > scores.min(axis=0) + 2 * scorer.largest_errors(lengths))

        return possible

    def nearest(self, rows: Rows, centres: Array, m: int) -> tuple[Array, Array]:
        """The `m` nearest centres of each row in order, and their costs."""
        xp = self.xp
        labels, costs = xp.empty((len(rows), m), dtype="int32"), xp.empty((len(rows), m))

        def fill(span: slice, tile: Array) -> None:
            possible = tile <= xp.sort(tile, axis=1)[:, m - 1 : m] * (1 + 4 * PAIRWISE_PRECISION)
            index = xp.arange(span.start, span.stop)
            labels[span], costs[span] = self._rank(rows, centres, index, possible, m)

        self.each_cost_tile(rows, centres, fill)
        return labels, costs

    def _rank(
        self, rows: Rows, centres: Array, index: Array, possible: Array, m: int
    ) -> tuple[Array, Array]:
        """The best `m` of each row's possible centres, by their direct costs."""
        xp = self.xp
        row, centre = xp.nonzero(possible)
        costs = self.paired(rows, centres, centre.astype("int32"), index[row])
        if len(row) == m * len(index):  # No row has a spare candidate, as is usual.
            best = xp.argsort(costs.reshape(-1, m), axis=1, kind="stable")
            best += m * xp.arange(len(index))[:, None]
        elif m == 1 and bool((costs < xp.inf).all()):  # Ties can be many, and need no sort.
            table = xp.full(possible.shape, xp.inf)
            table[row, centre] = costs
            return table.argmin(axis=1)[:, None], table.min(axis=1)[:, None]
        else:
            order = xp.lexsort(xp.stack([costs, row.astype("float64")]))
            best = order[xp.searchsorted(row, xp.arange(len(index)))[:, None] + xp.arange(m)]
        return centre[best], costs[best]

    def all_pairs(self, rows: Rows, centres: Array, index: slice | Array) -> Array:
        """The direct cost of some rows under every centre, with a row for each centre."""
        xp, k = self.xp, len(centres)
        if isinstance(index, slice):
            index = xp.arange(index.start, index.stop)
        labels = xp.arange(k, dtype="int32")[None].repeat(len(index), axis=0).ravel()
        return self.paired(rows, centres, labels, index.repeat(k)).reshape(-1, k).T

    def _bounded_costs(self, rows: Rows, centres: Array) -> Callable[[Any], tuple[Array, Array]]:
        """A function from rows to their costs and those costs' errors, a row for each centre."""
        if rows.geometry.manhattan:
            return lambda span: (self.all_pairs(rows, centres, span), 0.0)
        scorer = Scorer(rows, centres, self.tile)
        row_costs, unit = self.row_costs(rows, scorer.frame), scorer.frame.unit

        def costs(span: slice) -> tuple[Array, Array]:
            (scores, lengths), base = scorer(span), row_costs[span]
            return base + scores / unit, scorer.errors(lengths) / unit + scorer.noise * abs(base)

        return costs

    def _estimator(self, rows: Rows, centres: Array) -> Callable[[slice], Array]:
        """A function from rows to their costs, with NaN where they could be imprecise."""
        bounded = self._bounded_costs(rows, centres)

        def estimate(span: slice) -> Array:
            costs, errors = bounded(span)
            return self.xp.where(PAIRWISE_PRECISION * costs >= errors, costs, np.nan).T

        return estimate

    def cost_reader(self, rows: Rows, centres: Array) -> Callable[[slice], Array]:
        """A function from a span of rows to their costs, correct to nine digits or better."""
        xp, estimate = self.xp, self._estimator(rows, centres)

        def read(span: slice) -> Array:
            costs = estimate(span)
            doubtful = ~xp.isfinite(costs)
            if rows.geometry.spherical and rows.scales is not None:
                doubtful |= rows.scales[span, None] == 0
            if len(cells := xp.flatnonzero(doubtful)):
                row, centre = cells // len(centres), (cells % len(centres)).astype("int32")
                costs[row, centre] = self.paired(rows, centres, centre, row + span.start)
            return costs

        return read

    def each_cost_tile(
        self, rows: Rows, centres: Array, use: Callable[[slice, Array], None]
    ) -> None:
        """Call `use` with each span of rows and its costs, in any order."""
        read = self.cost_reader(rows, centres)
        self._map_cost_tiles(lambda span: use(span, read(span)), rows, len(centres))

    def nearer(self, rows: Rows, centres: Array, pairs: Array) -> Array:
        """For each row, whether centre `pairs + 1` costs less than centre `pairs`.

        It is false for a row whose entry of `pairs` is negative.
        """
        second = self.xp.zeros(len(rows), dtype="bool")
        self._compare(rows, centres, pairs, self.xp.flatnonzero(pairs >= 0), second)
        return second

    def _compare(self, rows: Rows, centres: Array, pairs: Array, index: Array, out: Array) -> None:
        if len(index):
            first, second = (self.paired(rows, centres, pairs[index] + i, index) for i in (0, 1))
            out[index] = second < first

    def pairwise(self, rows: Rows, centres: Array, dtype: str, as_distances: bool) -> Array:
        """Every row's cost under every centre, or its distance."""
        matrix = self.xp.empty((len(rows), len(centres)), dtype=dtype)

        def fill(span: slice, costs: Array) -> None:
            matrix[span] = rows.geometry.distance(costs) if as_distances else costs

        self.each_cost_tile(rows, centres, fill)
        return matrix

    def row_costs(self, rows: Rows, frame: Frame) -> Array:
        """What turns each row's scores into costs: see `Frame.row_costs`."""

        def build() -> Array:
            if frame.geometry.manhattan:
                return self.xp.zeros(len(rows))
            if frame.centred:
                return self.paired(rows, frame.origin[None])
            costs = self.xp.empty(len(rows))
            for span in self.spans(len(rows), rows.width):
                costs[span] = frame.row_costs(rows.points(span))
            return costs

        return rows.cache.get("row costs", frame, build)
