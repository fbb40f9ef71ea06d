"""The primitives that one block of rows offers, in NumPy.

This back end is complete. It defines the right answer, serves small inputs, and is the base of
the others, which replace only the hot primitives. Centres reach every primitive as points. It reads
sparse rows as dense ones, a tile at a time.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from gpukm.arrays import Array
from gpukm.backends import counter_rng
from gpukm.backends.entropy import EntropyTable, x_log_x
from gpukm.backends.fixed_point import Extent, FixedPoint
from gpukm.backends.ordering import HIGHEST_KEY, LOWEST_KEY, smallest, to_keys
from gpukm.backends.rows import Rows
from gpukm.backends.scorer import Scorer
from gpukm.backends.workbench import Workbench
from gpukm.divergences.builtin import lengths
from gpukm.divergences.domain import Domain
from gpukm.divergences.geometry import EUCLIDEAN, MANHATTAN, Geometry
from gpukm.divergences.linear_form import Frame

_FEWEST_SOFT_ROWS = 32
_SHORT = 2.0**-450
_NO_SIZE = 2.0**-1022
"""A row smaller than this has no finite reciprocal, and counts as zero."""
PAIRWISE_PRECISION = 2.0**-30


class Screening(NamedTuple):
    """Bounds on how far each trial centre would lower the weighted cost."""

    gains: Array
    """The lower bounds, and the upper bounds."""
    reached: Array
    """For each row, a bit for each trial that may be nearer than its present centre."""


class Split(NamedTuple):
    """For each cluster and column, of the keys from a start up to a pivot."""

    votes: Array
    last: Array
    following: Array
    """The first key after the pivot."""


class ReferenceBackend(Workbench):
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

    def survey(self, rows: Rows) -> Extent:
        """The extent of the lifted rows, on the host."""

        def extent(span: slice) -> Extent:
            values = rows.geometry.lift(rows.points(span))
            sizes = np.where(values == 0, np.inf, abs(values))
            if rows.weights is not None:
                sizes[rows.weights[span] == 0] = np.inf
            high = values.max(axis=0)
            high[np.isnan(high)] = np.inf
            return Extent(np.fmin.reduce(values, initial=np.inf), high, sizes.min(axis=0))

        return reduce(Extent.merge, self.map_tiles(extent, len(rows), rows.width))

    def inside(self, rows: Rows, domain: Domain) -> Array:
        """For each row, whether every value of its point lies in `domain`."""
        xp = self.xp
        good = xp.ones(len(rows), dtype="bool")
        if rows.by_entries and domain.columns is None and domain.contains(np.zeros(1))[0]:
            for span, part, entries in rows.stored(self.tile):
                owners = part.for_each_entry(xp.arange(span.start, span.stop))
                good[owners[~domain.contains(entries.points()[:, 0])]] = False
        else:
            for span in self.spans(len(rows), rows.width):
                good[span] = domain.contains(rows.points(span)).all(axis=1)
        return good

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
        labels = self._assign(rows, centres, halt)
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
        labels = xp.tile(xp.arange(k, dtype="int32"), len(index))
        return self.paired(rows, centres, labels, xp.repeat(index, k)).reshape(-1, k).T

    def _bounded_costs(self, rows: Rows, centres: Array) -> Callable[[slice], tuple[Array, Array]]:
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

    def softmax(self, costs: Array, beta: float) -> tuple[Array, Array]:
        """Each row's shares, in proportion to exp(-β cost), and -log(Σ exp(-β cost)) / β."""
        xp, least = self.xp, costs.min(axis=1)
        shares = xp.exp((least[:, None] - costs) * beta)
        totals = shares.sum(axis=1)
        shares /= totals[:, None]
        return shares, least - xp.log(totals) / beta

    def soft_totals(
        self, rows: Rows, centres: Array, beta: float, number_format: FixedPoint
    ) -> tuple[Array, float]:
        """The totals when each row is shared out by `softmax`, and the weighted free energy.

        Rows are added in float64 within runs of a fixed length, and the runs in fixed point. So
        threads and memory change no bit, and cutting the rows into blocks only the last few.
        """
        xp, read, k = self.xp, self.cost_reader(rows, centres), len(centres)
        size = max(_FEWEST_SOFT_ROWS, self.soft_tile // max(k, rows.width))
        if rows.by_entries and self.name != "numpy":
            size = max(rows.width, self.soft_tile // k)
        totals = xp.zeros((k, number_format.limbs, rows.width + 1), dtype="int64")
        energies = []
        for start in range(0, len(rows), size):
            span = slice(start, min(start + size, len(rows)))
            shares, energy = self.softmax(read(span), beta)
            if rows.weights is not None:
                shares *= rows.weights[span, None]
                energy *= rows.weights[span]
            totals += self._shared_totals(rows.part(span), shares, number_format)
            energies.append(energy.sum())
        return totals, float(xp.stack(energies).sum())

    def _shared_totals(self, rows: Rows, shares: Array, number_format: FixedPoint) -> Array:
        sums = shares.T @ rows.geometry.lift(rows.points())
        return number_format.of_sums(sums, shares.sum(axis=0))

    def pairwise(self, rows: Rows, centres: Array, dtype: str, as_distances: bool) -> Array:
        """Every row's cost under every centre, or its distance."""
        matrix = self.xp.empty((len(rows), len(centres)), dtype=dtype)

        def fill(span: slice, costs: Array) -> None:
            matrix[span] = rows.geometry.distance(costs) if as_distances else costs

        self.each_cost_tile(rows, centres, fill)
        return matrix

    def accumulate(
        self,
        rows: Rows,
        number_format: FixedPoint,
        totals: Array,
        labels: Array,
        previous: Array | None = None,
    ) -> Array:
        """New totals: `totals` with each lifted row moved from cluster `previous` to `labels`."""
        totals = totals.copy()
        cells = np.arange(totals[0].size)
        for span in self.spans(len(rows), 1):
            moved = np.arange(span.start, span.stop)
            if previous is not None:
                moved = moved[labels[span] != previous[span]]
            for part in self.spans(len(moved), len(cells)):
                index = moved[part]
                lifted = rows.geometry.lift(rows.points(index))
                digits = number_format.digits(lifted, rows.weights_of(index)).ravel()
                for clusters, add in ((labels, np.add), (previous, np.subtract)):
                    if clusters is not None:
                        starts = clusters[index, None].astype("int64") * len(cells)
                        add.at(totals.ravel(), (starts + cells).ravel(), digits)
        return totals

    def averages(self, number_format: FixedPoint, totals: Array) -> tuple[Array, Array]:
        """Each cluster's weight and mean."""
        return number_format.averages(totals)

    def entropy_gains(
        self, rows: Rows, index: Array, own: Array, table: EntropyTable
    ) -> tuple[Array, Array]:
        """How far each sparse row of `index` raises each cluster's Σ S log S, and its weighted sum.

        For the row's `own` cluster, that is from the sums without it.
        """
        xp, part, k = self.xp, rows.part(index), table.k
        gains, masses = xp.zeros((len(index), k)), xp.zeros(len(index))
        for span, stored, entries in part.stored(max(1, self.tile // k)):
            owners = stored.for_each_entry(xp.arange(span.start, span.stop))
            x = entries.points()[:, 0] * (1.0 if part.weights is None else part.weights[owners])
            signs = xp.where(own[owners][:, None] == xp.arange(k), -1.0, 1.0)
            cells = table.cells[stored.indices]
            terms = signs * (x_log_x(cells[:, 0, :k] + signs * x[:, None]) - cells[:, 1, :k])
            xp.add.at(gains.ravel(), (owners[:, None] * k + xp.arange(k)).ravel(), terms.ravel())
            xp.add.at(masses, owners, x)
        return gains, masses

    def screen(self, rows: Rows, trials: Array, closest: Array) -> Screening:
        """Bound what each of up to 31 trials would gain on rows whose costs are `closest`."""
        xp = self.xp
        least, most = xp.zeros(len(trials)), xp.zeros(len(trials))
        reached = xp.empty(len(rows), dtype="int32")
        bits = (1 << xp.arange(len(trials)))[:, None]
        bounded = self._bounded_costs(rows, trials)
        for span in self._score_spans(rows, len(rows), len(trials)):
            costs, errors = bounded(span)
            now, lower, upper = closest[span], costs - errors, costs + errors
            largest = xp.maximum(now - xp.where(lower > 0, lower, 0.0), 0.0)
            weights = 1.0 if rows.weights is None else rows.weights[span]
            least += (weights * xp.where(upper < now, now - upper, 0.0)).sum(axis=1)
            most += (weights * largest).sum(axis=1)
            reached[span] = ((largest > 0) * bits).sum(axis=0)
        return Screening(xp.stack([least, most]), reached)

    def race(
        self, rows: Rows, rates: Array | None, key: int, offset: int, count: int
    ) -> tuple[Array, Array]:
        """The first `count` rows to arrive, at weight times rate, and their times.

        `offset` is the number of the block's first row in the whole Dataset.
        """
        xp = self.xp
        index, times = xp.zeros(0, dtype="int64"), xp.zeros(0)
        for entrants in self._entrants(rows, rates, key, offset, count):
            masses = xp.ones(len(entrants)) if rates is None else rates[entrants]
            if rows.weights is not None:
                masses *= rows.weights[entrants]
            arrivals = counter_rng.arrival_times(key, entrants + offset, masses)
            if len(index):
                entrants = xp.concatenate([index, entrants])
                arrivals = xp.concatenate([times, arrivals])
            first = smallest(arrivals, count)
            index, times = entrants[first], arrivals[first]
        return index, times

    def _entrants(
        self, rows: Rows, rates: Array | None, key: int, offset: int, count: int
    ) -> Iterator[Array]:
        """Batches of row numbers that include every winner of the race."""
        return (self.xp.arange(span.start, span.stop) for span in self.spans(len(rows), 1))

    def median_bounds(self, rows: Rows, labels: Array, vote_factors: Array) -> tuple[Array, Array]:
        """Keys below and above the lower and upper weighted medians of each cluster and column.

        Both have the shape (2, k, d). Here they say nothing, and leave the work to `split`.
        """
        shape = (2, len(vote_factors), rows.width)
        return tuple(self.xp.full(shape, key, dtype="int64") for key in (LOWEST_KEY, HIGHEST_KEY))

    def split(
        self, rows: Rows, labels: Array, vote_factors: Array, start: Array, pivot: Array
    ) -> Split:
        """One step of the bisection for medians.

        A row has as many votes as its weight times its cluster's factor, rounded.
        """
        found = self._blank_split(start.shape)
        self._split_into(found, rows, labels, vote_factors, start, pivot)
        return found

    def _blank_split(self, shape: tuple[int, int]) -> Split:
        blanks = 0, LOWEST_KEY, HIGHEST_KEY
        return Split(*(self.xp.full(shape, blank, dtype="int64") for blank in blanks))

    def _split_into(
        self,
        found: Split,
        rows: Rows,
        labels: Array,
        vote_factors: Array,
        start: Array,
        pivot: Array,
    ) -> None:
        for span in self.spans(len(rows), rows.width):
            cluster, keys = labels[span], to_keys(rows.points(span))
            weights = 1.0 if rows.weights is None else rows.weights[span]
            ballots = np.rint(weights * vote_factors[cluster]).astype("int64")[:, None]
            cells = cluster[:, None].astype("int64") * rows.width + np.arange(rows.width)
            after = keys > pivot[cluster]
            inside = (ballots > 0) & ~after & (keys >= start[cluster])
            after &= ballots > 0
            np.add.at(found.votes.ravel(), cells.ravel(), (ballots * inside).ravel())
            np.maximum.at(found.last.ravel(), cells[inside], keys[inside])
            np.minimum.at(found.following.ravel(), cells[after], keys[after])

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
