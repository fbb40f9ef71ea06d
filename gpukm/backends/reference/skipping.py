"""Assigning some rows again, and keeping account of their slack: see `backends/slack.py`."""

from gpukm.arrays import Array
from gpukm.backends.reference.costs import Costs
from gpukm.backends.rows import Rows
from gpukm.backends.slack import KEPT, PRODUCTS, Reassignment, slack_of

_DIRECT_ROUNDING = 2.0**-44


class Skipping(Costs):
    def worth_skipping(self, rows: Rows, k: int) -> float:
        """The largest share of the rows that is quicker to assign alone; 0 if none is known."""
        return 0.0

    def spend(self, slack: Array, labels: Array, losses: Array) -> Array:
        """Take each row's loss from its slack, and return the rows that have none left."""
        slack *= KEPT
        slack -= losses[labels]
        return self.xp.flatnonzero(~(slack > 0))

    def reassign(self, rows: Rows, centres: Array, work: Reassignment) -> None:
        self._reassign(rows, centres, work)
        if rows.geometry.can_outgrow_scores:  # Slack does not bound the rounding of these rows.
            self._with_loud_rows(rows, centres, work.labels)
            work.slack[self._loud_rows(rows, rows.frame(centres))] = 0.0

    def _reassign(self, rows: Rows, centres: Array, work: Reassignment) -> None:
        xp, frame, bounded = self.xp, rows.frame(centres), self._bounded_costs(rows, centres)
        every = xp.arange(len(rows)) if work.due is None else work.due
        for span in self._score_spans(rows, len(every), len(centres)):
            index, each = every[span], xp.arange(span.stop - span.start)
            costs, errors = bounded(index)
            lower, upper = (costs - errors) * frame.unit, (costs + errors) * frame.unit
            work.labels[index] = best = lower.argmin(axis=0)
            upper, lower[best, each] = upper[best, each], xp.inf
            # Under a metric these are whole costs, which a row's length adds nothing to.
            lengths = xp.zeros(len(index))
            if work.gauge.kind == PRODUCTS:
                lengths = xp.sqrt((frame.rows(rows.points(index)) ** 2).sum(axis=1))
            gaps = lower.min(axis=0) - upper
            gaps -= _DIRECT_ROUNDING * rows.width * abs(upper)
            work.slack[index] = slack = slack_of(work.gauge, gaps, upper, lengths)
            if len(unsure := index[~(slack > 0)]):
                work.labels[unsure] = self.assign(rows.part(unsure, same_frame=True), centres)
