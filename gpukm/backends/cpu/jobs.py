"""Cutting a block's rows into jobs for the threads, each with a way to read its rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpukm.backends.cpu.source import NO_VALUES, Source
from gpukm.backends.rows import Rows

Stage = Callable[[np.ndarray], np.ndarray]

READ = 32
"""Work is counted in the vector kernel's multiply-adds. Reading a number takes about this many."""

SMALLEST_JOB, LARGEST_JOB = 2**24, 2**29
_WORTH_THREADS = 2**26
"""Less is done before another thread has woken."""
_JOBS_A_THREAD = 6
_AMPLE_JOB = 2**27
"""From this size, calls cost less than a thread loses in waiting for the last job."""
_WHOLE_PANELS = 64


@dataclass
class Job:
    span: slice
    source: Source | None
    """None where the rows have to be staged."""

    def read(self, rows: Rows, stage: Stage | None) -> Source:
        """The kernels take no logarithms. NumPy's are vectorised, so it stages such rows."""
        if self.source is not None:
            return self.source
        points = rows.points(self.span)
        return Source.of(points if stage is None else stage(points))


def spans(count: int, work_a_row: int, threads: int, longest: int | None = None) -> list[slice]:
    """Spans that are worth a thread, balance well, and end soon enough for Ctrl-C."""
    size = max(count // (threads * _JOBS_A_THREAD), SMALLEST_JOB // work_a_row)
    size = min(size, max(size // 3, _AMPLE_JOB // work_a_row))
    if count * work_a_row < _WORTH_THREADS:
        size = count
    size = min(size, LARGEST_JOB // work_a_row, count if longest is None else longest)
    size = (size // _WHOLE_PANELS + 1) * _WHOLE_PANELS
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def job(rows: Rows, span: slice, stage: Stage | None) -> Job:
    return Job(span, source_of(rows, span) if stage is None and in_place(rows) else None)


def plan(rows: Rows, work_a_row: int, stage: Stage | None, threads: int, tile: int) -> list[Job]:
    """Jobs over all rows. Those that stage theirs take no more than a few `tile`s of numbers."""
    if stage is not None or not in_place(rows):
        if stage is None and not (rows.sparse or rows.geometry.staged):  # Few temporaries, then.
            tile *= 4
        return [
            Job(span, None) for span in spans(len(rows), work_a_row, threads, tile // rows.width)
        ]
    plans: dict[int, list[Job]] = rows.cache.get("jobs", threads, dict)
    size_class = work_a_row.bit_length()
    if size_class not in plans:
        cuts = spans(len(rows), work_a_row, threads)
        plans[size_class] = [Job(span, source_of(rows, span)) for span in cuts]
    return plans[size_class]


def in_place(rows: Rows) -> bool:
    """Whether the dense kernels can make points of these rows by themselves."""
    floats = rows.values.dtype.char in "fd"
    return floats and rows.geometry.transform in (None, "normalize") and not rows.sparse


def source_of(rows: Rows, span: slice = slice(None)) -> Source:
    return Source.of(rows.values[span], None if rows.scales is None else rows.scales[span])


def part(
    values: np.ndarray | None, index: slice | np.ndarray, missing: np.ndarray = NO_VALUES
) -> np.ndarray:
    """Some of an optional per-row array. Kernels take an empty array for one that is missing."""
    return missing if values is None else values[index]
