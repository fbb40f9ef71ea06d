"""`algorithm="accelerated"`: only the rows whose slack has run out are assigned again.

The labels are those of a plain assignment. Slack is kept in a block's cache, with the centres that
it holds for, so the centres may change in any way, and the cache may vanish.
"""

from dataclasses import dataclass

from gpukm.algorithms.assignment import Centres
from gpukm.arrays import Array
from gpukm.backends import Backend
from gpukm.backends.rows import Rows
from gpukm.backends.slack import Gauge, Reassignment
from gpukm.data import Block
from gpukm.records import record

_FIRST_REST, _LONGEST_REST = 3, 12


@record
class Skipping(Centres):
    """Unless `always`, slack is kept only while it saves time."""

    always: bool

    def assign(self, block: Block, halt: Array | None = None) -> Array:
        backend, rows, k = block.backend, block.rows(self.geometry), len(self)
        # A row's length would take all its columns, and under a logarithm rare ones drift wildly.
        unsuited = rows.sparse and not (self.geometry.quadratic or self.geometry.manhattan)
        share = backend.worth_skipping(rows, k)
        if k == 1 or unsuited or not (share or self.always):
            return super().assign(block, halt)
        frame = rows.frame(centres := self.points)
        known = rows.cache.get("slack", (frame, k), _Slack)
        if known.rest and not self.always:
            known.rest -= 1
            return backend.assign(rows, centres, halt)
        return known.assign(backend, rows, centres, share or 1.0, self.always)


@dataclass
class _Slack:
    last: Reassignment | None = None
    rest: int = _FIRST_REST
    """The assignments to make plainly before the next try. Early ones move most centres far."""
    next_rest: int = _FIRST_REST

    def assign(
        self, backend: Backend, rows: Rows, centres: Array, share: float, always: bool
    ) -> Array:
        """If more than `share` of the rows are due, it is quicker to assign them all."""
        xp, frame, last = backend.xp, rows.frame(centres), self.last
        self.last, form = None, frame.form(centres)  # An error must leave no half-spent slack.
        if last is None:
            per_row = xp.empty(len(rows), dtype="int32"), xp.empty(len(rows), dtype="float32")
            work = Reassignment(form, Gauge.of(frame), *per_row, None, False)
        else:
            due = backend.spend(last.slack, last.labels, last.gauge.losses(last.form, form))
            few = len(due) <= share * len(rows)
            if not (few or always or rows.geometry.manhattan) and last.due is None:
                self.rest, self.next_rest = (
                    self.next_rest - 1,
                    min(2 * self.next_rest, _LONGEST_REST),
                )
                return backend.assign(rows, centres)
            index = due if few else None
            work = Reassignment(form, last.gauge, last.labels.copy(), last.slack, index, True)
        if work.due is None or len(work.due):
            backend.reassign(rows, centres, work)
        self.last = work
        return work.labels
