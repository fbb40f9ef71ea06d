"""Assignment as a cascade: each stage decides the rows it can, and lists the rest for the next.

16-bit integers → float32 → float64 → (the caller) the direct formula
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpukm.backends.cpu import int16
from gpukm.backends.cpu.assign import assign_int16_rows, assign_rows
from gpukm.backends.cpu.jobs import Job
from gpukm.backends.cpu.scores import pack_centres
from gpukm.backends.cpu.source import NO_ROWS, Source
from gpukm.backends.cpu.vectors import HAS_PAIR_PRODUCTS
from gpukm.backends.rows import Rows
from gpukm.divergences.linear_form import Frame, LinearForm, float32_rounding, float64_noise

_FEWEST_INT16_PRODUCTS = 2**20
"""Below this many multiply-adds, the extra stage costs more in calls than it saves."""

_CENTRES_TO_REPAY_ROUNDING = 96
"""From this many centres, a 16-bit copy pays for itself even if it is used only once."""

_MOST_UNDECIDED = 0.3
_SMALL_COPY = 2**21


@dataclass
class _Int16Copy:
    """The 16-bit rows of each job by its first row, and how well they have served."""

    jobs: dict[int, int16.Int16Rows]
    passes: int = 0
    useful: bool = True


class _Prepared:
    """Centres in a frame, packed for each stage when it first needs them."""

    def __init__(self, frame: Frame, centres: np.ndarray) -> None:
        self._frame, self._centres, self._form = frame, centres, frame.form(centres)
        self.coarse = scoring(frame, self._form, np.float32)

    @cached_property
    def integers(self) -> int16.Int16Centres:
        return int16.pack_centres(self._form)

    @cached_property
    def fine(self) -> tuple[Any, ...]:
        return fine_scoring(self._frame, self._form, self._centres)


class Cascade:
    """One assignment of `rows` to `centres`. Threads may run its jobs at the same time."""

    def __init__(
        self, rows: Rows, centres: np.ndarray, plan: list[Job], room_for_copy: float
    ) -> None:
        self.rows, self.labels = rows, np.empty(len(rows), np.int32)
        self.frame = rows.frame(centres)
        prepare = partial(_Prepared, self.frame, centres)
        # With small blocks and many centres, this would take as long as the assignment.
        self._prepared = (
            rows.shared.get("centres", (self.frame, centres.tobytes()), prepare)
            if rows.shared
            else prepare()
        )
        self.coarse = self._prepared.coarse
        self._integers: int16.Int16Centres | None = None
        if rows.values.size * len(centres) >= _FEWEST_INT16_PRODUCTS and _suits_int16(rows):
            self._copy = rows.cache.get(
                "int16", (self.frame, plan[0].span.stop), lambda: _Int16Copy({})
            )
            self._copy.passes += 1
            if not self._copy.useful:
                self._copy.jobs.clear()
            # A single pass, as in `predict`, should not pay for memory that it uses only once.
            size = int16.copy_bytes(len(rows), rows.width)
            repeats = size <= room_for_copy and self._copy.passes > 1
            self._keeps_copy = repeats or size <= min(room_for_copy, _SMALL_COPY)
            if self._copy.useful and (repeats or len(centres) >= _CENTRES_TO_REPAY_ROUNDING):
                self._integers = self._prepared.integers

    def run(self, job: Job) -> np.ndarray:
        """Label a job's rows. Returns the numbers of those that only the direct formula can."""
        labels, stage = self.labels[job.span], self.rows.geometry.features_by
        undecided = np.empty(len(labels), np.intp)
        if self._integers is None:
            return self._in_floats(job.read(self.rows, stage), NO_ROWS, labels, undecided, job)
        left = assign_int16_rows(
            self._int16_rows(job), self._integers, self.coarse[2], labels, undecided
        )
        if left > _MOST_UNDECIDED * len(labels) + 64:
            self._copy.useful = False
        if not left:
            return NO_ROWS
        if job.source is not None:
            return self._in_floats(job.source, undecided[:left], labels, undecided, job)
        index, found = job.span.start + undecided[:left], np.empty(left, np.int32)
        points = self.rows.points(index)
        source = Source.of(points if stage is None else stage(points))
        ties = self._in_floats(source, NO_ROWS, found, undecided, job)
        self.labels[index] = found
        return index[ties - job.span.start]

    def _int16_rows(self, job: Job) -> int16.Int16Rows:
        start, count = job.span.start, job.span.stop - job.span.start
        if (copy := self._copy.jobs.get(start)) is None:
            copy = int16.blank_rows(count, self.rows.width)
            source = job.read(self.rows, self.rows.geometry.features_by)
            int16.quantise_rows(source, self.coarse[0], count, copy)
            if self._keeps_copy:
                self._copy.jobs[start] = copy
        return copy

    def _in_floats(
        self,
        source: Source,
        listed: np.ndarray,
        labels: np.ndarray,
        undecided: np.ndarray,
        job: Job,
    ) -> np.ndarray:
        left = assign_rows(source, *self.coarse, listed, labels, undecided)
        if left:
            left = assign_rows(source, *self._prepared.fine, undecided[:left], labels, undecided)
        return undecided[:left] + job.span.start if left else NO_ROWS


def fine_scoring(frame: Frame, form: LinearForm, centres: np.ndarray) -> tuple[Any, ...]:
    """`scoring` in float64. Under L1 it is then the direct formula, unscaled, ties and all."""
    if not frame.geometry.manhattan:
        return scoring(frame, form, np.float64)
    axes = np.zeros_like(frame.shift), np.ones_like(frame.shift), 0.0
    return axes, pack_centres(form._replace(slopes=centres.copy()), True, 0.0, np.float64), 0.0


def scoring(frame: Frame, form: LinearForm, dtype: Any) -> tuple[Any, ...]:
    """The arguments that tell a kernel how to score: the frame, the centres and the noise."""
    geometry, noise = frame.geometry, float64_noise(len(frame.shift))
    rounding = float32_rounding(len(frame.shift)) if dtype is np.float32 else noise
    axes = frame.shift, frame.row_scale, geometry.zero_reads_as
    return axes, pack_centres(form, geometry.manhattan, rounding, dtype), noise


def _suits_int16(rows: Rows) -> bool:
    # A copy of sparse rows would be dense.
    unsuited = rows.geometry.manhattan or rows.sparse or rows.width > int16.WIDEST
    return HAS_PAIR_PRODUCTS and not unsuited
