"""Assignment as a cascade: each stage decides the rows it can, and lists the rest for the next.

8-bit or 16-bit integers → float32 → float64 → the direct formula, here or by the caller
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gpukm.backends.cpu import int8, int8_centres, int16
from gpukm.backends.cpu.assign import assign_int16_rows, assign_rows
from gpukm.backends.cpu.bounds import NO_MARGINS, Margins
from gpukm.backends.cpu.filter import filter_rows
from gpukm.backends.cpu.jobs import Job, in_place
from gpukm.backends.cpu.scores import pack_centres
from gpukm.backends.cpu.small import assign_directly
from gpukm.backends.cpu.source import NO_ROWS, Source, frame_terms
from gpukm.backends.cpu.x86 import HAS_PAIR_PRODUCTS, HAS_QUAD_PRODUCTS
from gpukm.backends.rows import Rows
from gpukm.backends.slack import Reassignment
from gpukm.divergences.linear_form import Frame, LinearForm, float32_rounding, float64_noise

INTEGER_STAGES = True
"""Benchmarks turn this off, to time the float32 kernel alone."""
_FEWEST_INTEGER_PRODUCTS = 2**20
"""Below this many multiply-adds, the extra stage costs more in calls than it saves."""
_CENTRES_TO_REPAY_ROUNDING = 96
"""From this many centres, a rounded copy pays for itself even if it is used only once."""
_MOST_UNDECIDED = 0.3
_FEW_LEFT = 64
"""So many rows, or one in so many, are not worth packing the centres in float64."""
_SMALL_COPY = 2**21
_FEWEST_TO_ABANDON = 32
"""Columns, below which sorting rows by their labels costs more than abandoned sums save."""


def row_times(k: int, d: int) -> dict[int, float]:
    """Roughly the cycles that a row takes with AVX-512, by the bits of the first stage."""
    padded = k + -k % int8_centres.LANES
    return {
        8: padded * (int8.pitch_for(d) / 128 + 0.15) + 130 + d / 1.5,
        16: k * (d / 64 + 0.14) + 1 + d / 8,
        32: k * (d / 32 + 0.11) + 3 + d / 1.5,
    }


@dataclass
class _Copy:
    """The rounded rows of each job, by its first row."""

    jobs: dict[int, Any] = field(default_factory=dict)
    passes: int = 0


def first_stage(rows: Rows, k: int) -> int:
    """The bits of the quickest stage that can take these rows, and has not been given up."""
    # A copy of sparse rows would be dense.
    if rows.values.size * k < _FEWEST_INTEGER_PRODUCTS or rows.geometry.manhattan or rows.sparse:
        return 32
    given_up: set[int] = rows.cache.get("given up", k, set)
    times = row_times(k, rows.width)
    # The 8-bit stage reads a row again in place, whenever it is in doubt.
    rereads = in_place(rows) and not rows.geometry.features_by and k <= int8_centres.MOST_CENTRES
    usable = {8: HAS_QUAD_PRODUCTS and rereads and times[8] < times[16], 16: HAS_PAIR_PRODUCTS}
    suited = INTEGER_STAGES and rows.width <= int16.WIDEST
    return next((bits for bits in (8, 16) if suited and usable[bits] and bits not in given_up), 32)


class _Prepared:
    """Centres in a frame, packed for each stage when it first needs them."""

    def __init__(self, frame: Frame, centres: np.ndarray, form: LinearForm | None) -> None:
        self._frame, self._centres, self._form = frame, centres, form or frame.form(centres)

    @cached_property
    def bytes(self) -> tuple[int8.Axes, int8_centres.Int8Centres | None]:
        return int8.Axes.of(self._frame), int8_centres.pack_centres(self._form)

    @cached_property
    def axes(self) -> tuple[Any, ...]:
        return frame_terms(self._frame, np.float32)

    @cached_property
    def words(self) -> int16.Int16Centres:
        return int16.pack_centres(self._form)

    @cached_property
    def points(self) -> np.ndarray:
        return np.require(self._centres, None, ["C", "W"])

    @cached_property
    def coarse(self) -> tuple[Any, ...]:
        return scoring(self._frame, self._form, np.float32)

    @cached_property
    def fine(self) -> tuple[Any, ...]:
        return fine_scoring(self._frame, self._form, self._centres)


class Cascade:
    """One assignment of `rows` to `centres`, or one `again`. Threads may run its jobs at once."""

    def __init__(
        self,
        rows: Rows,
        centres: np.ndarray,
        plan: list[Job],
        room_for_copy: float,
        again: Reassignment | None = None,
    ) -> None:
        self.rows, self.k, self.frame, self.again = rows, len(centres), rows.frame(centres), again
        self.labels = again.labels if again else np.empty(len(rows), np.int32)
        parts = self.frame, centres, again and again.form
        if rows.shared:  # With small blocks and many centres, packing takes as long as assigning.
            key = self.frame, centres.tobytes()
            self._prepared = rows.shared.get("centres", key, lambda: _Prepared(*parts))
        else:
            self._prepared = _Prepared(*parts)
        self.bits = first_stage(rows, self.k)
        if self.bits < 32:
            self._use_copy(plan, room_for_copy)

    def _use_copy(self, plan: list[Job], room: float) -> None:
        rows, some = self.rows, self.again is not None and self.again.due is not None
        if some and self.bits == 16:  # Its rows are side by side, and cannot be picked out.
            self.bits = 32
            return
        key = self.frame, plan[0].span.stop, self.bits
        self._copy = rows.cache.get("rounded", key, _Copy)
        self._copy.passes += 1
        self._given_up: set[int] = rows.cache.get("given up", self.k, set)
        # A single pass, as in `predict`, should not pay for memory that it uses only once.
        size = (int8 if self.bits == 8 else int16).copy_bytes(len(rows), rows.width)
        repeats = size <= room and (self._copy.passes > 1)
        self._keeps_copy = repeats or size <= min(room, _SMALL_COPY)
        repaid = repeats or (self.k >= _CENTRES_TO_REPAY_ROUNDING and not some)
        if not repaid or (self.bits == 8 and self._prepared.bytes[1] is None):
            self.bits = 32
        elif self.bits == 16:
            _ = self._prepared.words  # Now, and not by every thread.

    def run(self, job: Job) -> np.ndarray:
        """Label a job's rows. Returns the numbers of those that only the direct formula can."""
        span, listed, margins = job.span, NO_ROWS, NO_MARGINS
        if again := self.again:
            margins = Margins(again.slack[span], again.gauge)
            if again.due is not None:
                first, last = again.due.searchsorted((span.start, span.stop))
                if not len(listed := again.due[first:last] - span.start):
                    return NO_ROWS
        undecided = np.empty(len(listed) or span.stop - span.start, np.intp)
        if self.bits < 32 and self.bits not in self._given_up:
            stage = self._in_bytes if self.bits == 8 else self._in_words
            if not (left := stage(job, listed, undecided, margins)):
                return NO_ROWS
            listed = undecided[:left]
        if job.source is None and len(listed):
            return self._staged(span.start + listed)
        source = job.read(self.rows, self.rows.geometry.features_by)
        ties = self._in_floats(source, listed, self.labels[span], undecided, margins)
        return ties + span.start if len(ties) else NO_ROWS

    def _in_bytes(
        self, job: Job, listed: np.ndarray, undecided: np.ndarray, margins: Margins
    ) -> int:
        (axes, centres), labels, d = self._prepared.bytes, self.labels[job.span], self.rows.width
        assert job.source is not None
        if (copy := self._copy.jobs.get(job.span.start)) is None:
            copy = self._kept(job, int8.Int8Rows.of(job.source, len(labels), axes))
        left, rechecks = filter_rows(
            copy, job.source, axes, centres, listed, labels, undecided, margins
        )
        times = row_times(self.k, d)
        spent = rechecks * (20 + d / 6) + left * times[32]
        # Rows whose slack has run out are the close calls, so they say little about the rest.
        if not len(listed) and spent > (times[16] - times[8] + 70 + d / 1.5) * (len(labels) + 256):
            self._given_up.add(8)
        return int(left)

    def _in_words(self, job: Job, _: np.ndarray, undecided: np.ndarray, margins: Margins) -> int:
        labels, noise = self.labels[job.span], float64_noise(self.rows.width)
        if (copy := self._copy.jobs.get(job.span.start)) is None:
            copy = self._kept(job, int16.blank_rows(len(labels), self.rows.width))
            source = job.read(self.rows, self.rows.geometry.features_by)
            int16.quantise_rows(source, self._prepared.axes, len(labels), copy)
        left = assign_int16_rows(copy, self._prepared.words, noise, labels, undecided, margins)
        if left > _MOST_UNDECIDED * len(labels) + 64:
            self._given_up.add(16)
        return int(left)

    def _kept(self, job: Job, copy: Any) -> Any:
        if self._keeps_copy:
            self._copy.jobs[job.span.start] = copy
        return copy

    def _staged(self, index: np.ndarray) -> np.ndarray:
        """The float stages, for some rows that NumPy has to make into points."""
        points, stage, margins = self.rows.points(index), self.rows.geometry.features_by, NO_MARGINS
        source, labels = Source.of(points if stage is None else stage(points)), self.labels[index]
        if self.again:
            margins = Margins(self.again.slack[index], self.again.gauge)
        ties = self._in_floats(source, NO_ROWS, labels, np.empty_like(index), margins)
        self.labels[index] = labels
        if self.again:
            self.again.slack[index] = margins.slack
        return index[ties]

    def _in_floats(
        self,
        source: Source,
        listed: np.ndarray,
        labels: np.ndarray,
        undecided: np.ndarray,
        margins: Margins,
    ) -> np.ndarray:
        geometry, earlier = self.rows.geometry, None
        if (
            geometry.manhattan
            and self.again
            and self.again.warm
            and source.width >= _FEWEST_TO_ABANDON
        ):
            # Rows of one cluster then share a panel, and can give up the same centres.
            listed = listed if len(listed) else np.arange(len(labels))
            listed, earlier = (
                listed[labels[listed].astype(np.uint16).argsort(kind="stable")],
                labels,
            )
        coarse = self._prepared.coarse
        left = assign_rows(source, *coarse, listed, labels, undecided, margins, earlier)
        few = geometry.euclidean and left <= _FEW_LEFT + len(labels) // _FEW_LEFT
        if left and not (few or geometry.manhattan):
            fine, listed = self._prepared.fine, undecided[:left]
            left = assign_rows(source, *fine, listed, labels, undecided, NO_MARGINS, None)
        if left and (geometry.euclidean or geometry.manhattan):
            points, listed = self._prepared.points, undecided[:left]
            labels[listed] = assign_directly(source, points, geometry.manhattan, left, listed)
            return NO_ROWS
        return undecided[:left]


def fine_scoring(frame: Frame, form: LinearForm, centres: np.ndarray) -> tuple[Any, ...]:
    """`scoring` in float64. Under L1 it is then the direct formula, unscaled, ties and all."""
    if not frame.geometry.manhattan:
        return scoring(frame, form, np.float64)
    axes = np.zeros_like(frame.shift), np.ones_like(frame.shift), 0.0, None
    return axes, pack_centres(form._replace(slopes=centres.copy()), True, 0.0, np.float64), 0.0


def scoring(frame: Frame, form: LinearForm, dtype: Any) -> tuple[Any, ...]:
    """The arguments that tell a kernel how to score: the frame, the centres and the noise."""
    noise = float64_noise(len(frame.shift))
    rounding = float32_rounding(len(frame.shift)) if dtype is np.float32 else noise
    return (
        frame_terms(frame, dtype),
        pack_centres(form, frame.geometry.manhattan, rounding, dtype),
        noise,
    )
