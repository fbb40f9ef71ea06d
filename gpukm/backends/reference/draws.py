"""What seeding needs: drawing rows, and bounding what a trial centre would gain."""

from collections.abc import Iterator
from typing import NamedTuple

from gpukm.arrays import Array
from gpukm.backends import counter_rng
from gpukm.backends.ordering import smallest
from gpukm.backends.reference.costs import Costs
from gpukm.backends.rows import Rows


class Screening(NamedTuple):
    """Bounds on how far each trial centre would lower the weighted cost."""

    gains: Array
    """The lower bounds, and the upper bounds."""
    reached: Array
    """For each row, a bit for each trial that may be nearer than its present centre."""


class Draws(Costs):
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
