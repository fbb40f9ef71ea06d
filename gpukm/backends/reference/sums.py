"""The extent of the rows, and their sums by cluster: whole, shared, or as entropies."""

from functools import reduce

import numpy as np

from gpukm.arrays import Array, column_sums, row_minima, row_sums, squared_lengths
from gpukm.backends.descent import Descent, Stop
from gpukm.backends.entropy import LAST_ROW, EntropyTable, times_log, x_log_x
from gpukm.backends.fixed_point import Extent, FixedPoint
from gpukm.backends.reference.costs import Costs
from gpukm.backends.rows import Rows
from gpukm.divergences.domain import Domain
from gpukm.divergences.geometry import Geometry

_FEWEST_SOFT_ROWS = 32
_WORTH_TILES = 2**20


class Sums(Costs):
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

    def sizes(self, labels: Array, k: int) -> Array:
        """The rows in each cluster. A label of -1 is in none."""
        return self.xp.bincount(labels + 1, minlength=k + 1)[1:]

    def averages(self, number_format: FixedPoint, totals: Array) -> tuple[Array, Array]:
        """Each cluster's weight and mean."""
        return number_format.averages(totals)

    def means(
        self,
        geometry: Geometry,
        number_format: FixedPoint,
        totals: Array,
        centres: Array,
        dtype: np.dtype,
    ) -> tuple[Array, Array, Array]:
        """Each cluster's weight, the point of its mean lift, and that as a stored centre.

        A cluster with no weight, or no direction, keeps its centre. One centre can stand for all.
        """
        xp = self.xp

        def of(totals: Array, centres: Array = centres) -> tuple[Array, Array, Array]:
            weights, averages = self.averages(number_format, totals)
            means = geometry.unlift(averages)
            if xp is not np or np.count_nonzero(weights > 0) < len(weights):  # A GPU is not asked.
                means = xp.where(weights[:, None] > 0, means, centres)
            stored = geometry.stored(means, dtype)
            if geometry.spherical:
                moved = (weights > 0) & (means != 0).any(axis=1)
                stored = xp.where(moved[:, None], stored, centres)
            return weights, means, stored

        if xp is not np or len(centres) < len(totals):
            return of(totals)
        weights, means, stored = self.by_rows(of, totals, centres)
        return weights, means, stored

    def points(self, geometry: Geometry, centres: Array) -> Array:
        """`Geometry.points`."""
        as_they_are = centres.dtype == np.float64 and not geometry.spherical
        if self.xp is not np or as_they_are or centres.size < _WORTH_TILES:
            return geometry.points(centres)
        return self.by_rows(lambda part: (geometry.points(part),), centres)[0]

    def squared_steps(self, before: Array, after: Array) -> Array:
        """How far each centre moved."""
        return self.by_rows(lambda *ends: (_squared_steps(*ends),), before, after)[0]

    def review(
        self,
        geometry: Geometry,
        before: Array,
        after: Array,
        weights: Array,
        means: Array,
        origin: Array,
    ) -> Array:
        """Each centre's squared step, and its mean's weighted costs under it and under `origin`."""

        def figures(before: Array, after: Array, means: Array) -> tuple[Array, ...]:
            if geometry.euclidean:  # In order, so that a compiled loop can give the same bits.
                ends = (after, before), (means, before), (means, origin)
                step, *costs = (geometry.cost(*pair) for pair in ends)
                return 2 * step, *costs
            costs = [geometry.rough_cost(means, at) for at in (geometry.points(before), origin)]
            return _squared_steps(before, after), *costs

        steps, at_centre, at_origin = self.by_rows(figures, before, after, means)
        return self.xp.stack([steps, weights * at_centre, weights * at_origin])

    def descend(
        self,
        rows: Rows,
        number_format: FixedPoint,
        centres: Array,
        known: tuple[Array | None, Array],
        stop: Stop,
        most: int,
        origin: Array,
    ) -> tuple[Descent, Array] | None:
        """Up to `most` plain iterations without the host, and their last labels, if it can be done.

        `known` is earlier labels and their totals, and `origin` is for `review`.
        """
        return None

    def softmax(self, costs: Array, beta: float) -> tuple[Array, Array]:
        """Each row's shares, in proportion to exp(-β cost), and -log(Σ exp(-β cost)) / β."""
        xp, least = self.xp, row_minima(costs)
        shares = xp.exp((least[:, None] - costs) * beta)
        totals = row_sums(shares)
        shares /= totals[:, None]
        return shares, least - xp.log(totals) / beta

    def soft_totals(
        self,
        rows: Rows,
        centres: Array,
        beta: float,
        number_format: FixedPoint,
        prices: Array | None = None,
    ) -> tuple[Array, float]:
        """The totals when each row is shared out by `softmax`, and the weighted free energy.

        A centre's price is added to its costs. That of a prior p is -log(p) / β.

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
            shares, energy = self.softmax(
                read(span) if prices is None else read(span) + prices, beta
            )
            if rows.weights is not None:
                shares *= rows.weights[span, None]
                energy *= rows.weights[span]
            totals += self._shared_totals(rows.part(span), shares, number_format)
            energies.append(energy.sum())
        return totals, float(xp.stack(energies).sum())

    def _shared_totals(self, rows: Rows, shares: Array, number_format: FixedPoint) -> Array:
        sums = shares.T @ rows.geometry.lift(rows.points())
        return number_format.of_sums(sums, column_sums(shares))

    def entropy_table(self, number_format: FixedPoint, totals: Array) -> EntropyTable:
        sums = number_format.sums(totals)
        return EntropyTable.of(sums[:, :-1], sums[:, -1].copy())

    def best_clusters(self, rows: Rows, index: Array, own: Array, table: EntropyTable) -> Array:
        """For each sparse row of `index`, where it would raise the table's gain most.

        A tie leaves a row in its `own` cluster, or else gives it to the first.
        """
        xp, T, W = self.xp, table.masses, table.weights
        weights = (xp.ones(len(index)) if rows.weights is None else rows.weights[index])[:, None]
        gains, masses = self.entropy_gains(rows, index, own, table)
        signs = xp.where(own[:, None] == xp.arange(len(W)), -1.0, 1.0)
        new_weights = W + signs * weights
        new_weights = xp.where(new_weights > LAST_ROW * weights, new_weights, 0.0)
        gains -= signs * (times_log(T + signs * masses[:, None], new_weights) - times_log(T, W))
        good = gains >= gains.max(axis=1)[:, None] - table.tie
        return xp.where(good[xp.arange(len(own)), own], own, good.argmax(axis=1))

    def entropy_gains(
        self, rows: Rows, index: Array, own: Array, table: EntropyTable
    ) -> tuple[Array, Array]:
        """How far each sparse row of `index` raises each cluster's Σ S log S, and its weighted sum.

        For the row's `own` cluster, that is from the sums without it.
        """
        xp, part, k = self.xp, rows.part(index), len(table)
        gains, masses = xp.zeros((len(index), k)), xp.zeros(len(index))
        for span, stored, entries in part.stored(max(1, self.tile // k)):
            owners = stored.for_each_entry(xp.arange(span.start, span.stop))
            x = entries.points()[:, 0] * (1.0 if part.weights is None else part.weights[owners])
            signs = xp.where(own[owners][:, None] == xp.arange(k), -1.0, 1.0)
            cells = table.cells[stored.indices]
            terms = signs * (x_log_x(cells[:, 0] + signs * x[:, None]) - cells[:, 1])
            xp.add.at(gains.ravel(), (owners[:, None] * k + xp.arange(k)).ravel(), terms.ravel())
            xp.add.at(masses, owners, x)
        return gains, masses


def _squared_steps(before: Array, after: Array) -> Array:
    step = after.astype("float64")
    step -= before
    return squared_lengths(step)
