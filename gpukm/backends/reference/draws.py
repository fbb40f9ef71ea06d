"""What seeding needs: drawing rows, and bounding what a trial centre would gain."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gpukm.arrays import Array
from gpukm.backends import counter_rng
from gpukm.backends.ordering import smallest
from gpukm.backends.reference.costs import Costs
from gpukm.backends.rows import Rows
from gpukm.records import record


class Screening(NamedTuple):
    """Bounds on how far each trial centre would lower the weighted cost."""

    gains: Array
    """The lower bounds, and the upper bounds."""
    reached: Array
    """For each row, a bit for each trial that may be nearer than its present centre."""


class Gathered(NamedTuple):
    """Some rows of a block, as it stores them."""

    numbers: Array
    values: Array
    scales: Array | None
    notes: Array
    """A column of weights, and one for each note."""


@dataclass
class Covered:
    """What a block knows about the first `count` seeds."""

    count: int
    costs: Array
    owners: Array
    reached: Array | None = None
    """From screening the trials for the next seed: the rows that each might take."""

    def rows_reached_by(self, trial: int, xp: Array) -> Array:
        return xp.flatnonzero((self.reached & (1 << trial)) != 0)  # type: ignore[operator]


@record
class Greed:
    """The rules of greedy k-means++."""

    tries: int
    as_good: float
    """The first trial that gains this ratio of the best is chosen."""
    means: Array | None
    """If given, a trial that touches an end of the domain moves towards it by `share`."""
    share: float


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

    def gather(self, rows: Rows, index: Array, offset: int, notes: tuple[Array, ...]) -> Gathered:
        """The rows `index`, with their weights and their entries of each per-row note."""
        table = self.xp.ones((len(index), 1 + len(notes)))
        for column, note in enumerate((rows.weights, *notes)):
            if note is not None:
                table[:, column] = note[index]
        scales = None if rows.scales is None else rows.scales[index]
        values = rows.values
        # `take` is several times quicker, but would first copy a matrix that has gaps.
        packed = not rows.sparse and values.flags.c_contiguous
        return Gathered(
            index + offset, values.take(index, 0) if packed else values[index], scales, table
        )

    def take_nearer(self, rows: Rows, known: Covered, new: Array, trial: int | None) -> None:
        """Update the costs and owners for the seeds that follow the known.

        With `trial`, there is one, which was screened under that number.
        """
        xp = self.xp

        def take(index: slice | Array, costs: Array, labels: Array | int) -> None:
            present, owners = known.costs[index], known.owners[index]
            known.owners[index] = xp.where(costs < present, labels + known.count, owners)
            known.costs[index] = xp.minimum(costs, present)

        if trial is not None:
            index = known.rows_reached_by(trial, xp)
            for span in self.spans(len(index), 1):
                take(index[span], self.paired(rows, new, None, index[span]), 0)
            return
        labels = self.assign(rows, new) if len(new) > 1 else None
        costs = self.paired(rows, new, labels)
        for span in self.spans(len(rows), 1):
            take(span, costs[span], 0 if labels is None else labels[span])

    def gains_by_label(
        self, rows: Rows, closest: Array, costs: Array, labels: Array, k: int
    ) -> Array | None:
        """Each label's weighted sum of the falls from `closest` to `costs`, which it may overwrite.

        It is None unless a back end has a quicker repeatable sum than `accumulate`.
        """
        return None

    def choose_seeds(
        self,
        rows: Rows,
        known: Covered,
        greed: Greed,
        keys: tuple[int, ...],
        exponentials: Callable[[int], list[float]],
    ) -> Array | None:
        """The seeds that follow the known, where a back end can choose them without the host.

        There is one for the key of each race, until the rows run out. `exponentials` gives a key's
        wait for each try. `known` is brought up to date, except perhaps for the last of them.
        """
        return None

    def _entrants(
        self, rows: Rows, rates: Array | None, key: int, offset: int, count: int
    ) -> Iterator[Array]:
        """Batches of row numbers that include every winner of the race."""
        return (self.xp.arange(span.start, span.stop) for span in self.spans(len(rows), 1))
