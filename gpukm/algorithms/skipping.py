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
from gpukm.divergences.linear_form import Frame
from gpukm.records import record

_FIRST_REST, _LONGEST_REST = 1, 10
_CLEAR_GAIN = 0.8
_SAMPLE_ROWS = 512


@record
class Skipping(Centres):
    """Unless `always`, slack is kept only while it saves time."""

    always: bool

    def assign(self, block: Block, halt: Array | None = None) -> Array:
        backend, rows, k = block.backend, block.rows(self.geometry), len(self)
        share = backend.worth_skipping(rows, k)
        # A row's length would take all its columns, and under a logarithm rare ones drift wildly.
        unsuited = rows.sparse and not (self.geometry.quadratic or self.geometry.manhattan)
        if k == 1 or unsuited or not (share or self.always):
            return super().assign(block, halt)
        centres = self.points_for(block)
        account = rows.cache.get("slack", (rows.frame(centres), k), _Account)
        # Under L1 a row's earlier label saves time by itself.
        always = self.always or self.geometry.manhattan
        if always or account.last or account.looks_worthwhile(backend, rows, centres, share):
            return account.assign(backend, rows, centres, share or 1.0, always)
        return backend.assign(rows, centres, halt)


@dataclass
class _Account:
    last: Reassignment | None = None
    centres: Array | None = None
    """Those of the last plain assignment."""
    rest: int = _FIRST_REST
    """The plain assignments before the next look."""
    looks: int = 0

    def looks_worthwhile(self, backend: Backend, rows: Rows, centres: Array, share: float) -> bool:
        """Whether under `share` of a sample would be due each time, at the present drift."""
        before, self.centres, self.rest = self.centres, centres, self.rest - 1
        if self.rest >= 0 or before is None:
            return False
        self.rest, self.looks = min(_FIRST_REST + 2 * self.looks, _LONGEST_REST), self.looks + 1
        frame = rows.frame(centres)
        sample = rows.part(slice(None, None, 1 + len(rows) // _SAMPLE_ROWS), same_frame=True)
        backend.reassign(sample, centres, work := _blank(backend, sample, frame, centres))
        losses = work.gauge.losses(frame.form(before), work.form)[work.labels]
        due = backend.xp.where(work.slack > losses, losses / work.slack, 1.0)
        return float(due.mean()) < _CLEAR_GAIN * share

    def assign(
        self, backend: Backend, rows: Rows, centres: Array, share: float, always: bool
    ) -> Array:
        """If more than `share` of the rows are due, it is quicker to assign them all."""
        frame, last, self.last = rows.frame(centres), self.last, None  # An error leaves no slack.
        if last is None:
            work = _blank(backend, rows, frame, centres)
        else:
            form = frame.form(centres)
            due = backend.spend(last.slack, last.labels, last.gauge.losses(last.form, form))
            few = len(due) <= share * len(rows)
            if not (few or always) and last.due is None:
                return backend.assign(rows, centres)
            labels = last.labels.copy()
            work = Reassignment(form, last.gauge, labels, last.slack, due if few else None, True)
        if work.due is None or len(work.due):
            backend.reassign(rows, centres, work)
        self.last = work
        return work.labels


def _blank(backend: Backend, rows: Rows, frame: Frame, centres: Array) -> Reassignment:
    labels, slack = (backend.xp.empty(len(rows), dtype=dtype) for dtype in ("int32", "float32"))
    return Reassignment(frame.form(centres), Gauge.of(frame), labels, slack, None, False)
