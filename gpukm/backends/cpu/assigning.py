"""The CPU back end's threads, and its assignment: directly, by the cascade, or again."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gpukm.backends.cpu import jobs
from gpukm.backends.cpu.cascade import Cascade, first_stage, row_times
from gpukm.backends.cpu.jobs import READ, Job, Stage
from gpukm.backends.cpu.small import assign_directly
from gpukm.backends.cpu.source import NO_ROWS, Source
from gpukm.backends.cpu.sparse.scores import Scorer
from gpukm.backends.cpu.sparse.staging import Crew
from gpukm.backends.cpu.spending import spend_slack
from gpukm.backends.cpu.threads import share, thread_count
from gpukm.backends.cpu.vectors import PANEL_BYTES
from gpukm.backends.entries import EntryBackend
from gpukm.backends.reference.tables import is_plain
from gpukm.backends.rows import Rows
from gpukm.backends.slack import Reassignment

T = TypeVar("T")

_FEWEST_TO_SKIP = 2**23
_SLACK_CYCLES, _CALL_CYCLES, _DRIFT_CYCLES = 4, 400_000, 30
"""The upkeep of slack: for each row, each assignment, and each value of the centres."""
_FEW_TERMS, _FEW_TERMS_IN_NUMPY = 2**14 * PANEL_BYTES, 2**13
"""So little is sooner done by the direct formula than prepared for."""
_FEW_ROWS = 3
"""So many are sooner compared with every centre than the centres are prepared."""


def is_small(rows: Rows, centres: np.ndarray) -> bool:
    return bool((len(rows) + 32) * centres.size <= _FEW_TERMS)


class NumbaAssigning(EntryBackend):
    def __init__(self, workspace: int | None = None) -> None:
        self.threads = thread_count()
        # A quarter of the workspace is for the threads' tiles. The rest may hold the rounded copy.
        super().__init__(None if workspace is None else workspace // (4 * self.threads))
        self._room_for_copy = math.inf if workspace is None else workspace - workspace // 4
        self._crew = Crew(self.threads, self.tile)

    def describe(self) -> str:
        return f"Numba kernels on {self.threads} threads, {PANEL_BYTES // 4} float32 rows at a time"

    def _map(self, work: Callable[[Any], T], items: list[Any]) -> list[T]:
        if len(items) == 1:
            return [work(items[0])]
        shares = share(lambda queue: [work(item) for item in queue], items, self.threads)
        return [result for results in shares for result in results]

    def _plan(self, rows: Rows, work_a_row: int, stage: Stage | None) -> list[Job]:
        return jobs.plan(rows, work_a_row, stage, self.threads, self.tile)

    def _entry_scorer(self, rows: Rows, centres: np.ndarray) -> Scorer:
        return Scorer(self._crew, rows, centres)

    def _assign(self, rows: Rows, centres: np.ndarray, halt: Any) -> np.ndarray:
        if rows.by_entries:
            return self._assign_entries(rows, centres, halt)
        if is_plain(rows) and is_small(rows, centres):
            source = self._plan(rows, 1, None)[0].source or Source.of(rows.points())
            centres = centres if centres.flags.carray else centres.copy()
            labels = assign_directly(source, centres, rows.geometry.manhattan, len(rows), NO_ROWS)
            return self._mend_zero_rows(rows, labels, None, 0)
        if len(rows) <= _FEW_ROWS or len(rows) * centres.size <= _FEW_TERMS_IN_NUMPY:
            return self.all_pairs(rows, centres, slice(0, len(rows))).argmin(0).astype(np.int32)
        return self._cascade(rows, centres, None)

    def _cascade(self, rows: Rows, centres: np.ndarray, again: Reassignment | None) -> np.ndarray:
        work = (len(centres) + READ) * (rows.width + 8)
        plan = self._plan(rows, work, rows.geometry.features_by)
        cascade = Cascade(rows, centres, plan, self._room_for_copy, again)
        if again and again.due is not None and cascade.bits == 32 and plan[0].source:
            plan = self._plan(rows, 1 + work * len(again.due) // len(rows), None)
        ties = self._map(cascade.run, plan)
        if any(map(len, ties)):
            index = np.concatenate(ties)
            cascade.labels[index] = self.settle(rows, centres, index)
        return cascade.labels

    def worth_skipping(self, rows: Rows, k: int) -> float:
        if rows.by_entries or rows.values.size * (k + READ) < _FEWEST_TO_SKIP:
            return 0.0
        bits, times = first_stage(rows, k), row_times(k, rows.width)
        alone = 1.3 * times[8] if bits == 8 else times[32] + 12 + rows.width / 2
        upkeep = _SLACK_CYCLES + (_CALL_CYCLES + _DRIFT_CYCLES * k * rows.width) / len(rows)
        return max(0.0, (times[bits] - upkeep) / alone)

    def spend(self, slack: np.ndarray, labels: np.ndarray, losses: np.ndarray) -> np.ndarray:
        def due(span: slice) -> np.ndarray:
            return spend_slack(slack[span], labels[span], losses, span.start)

        found = self._map(due, jobs.spans(len(slack), 2 * READ, self.threads))
        found = sorted((part for part in found if len(part)), key=lambda part: part[0])
        return found[0] if len(found) == 1 else np.concatenate([NO_ROWS, *found])

    def _reassign(self, rows: Rows, centres: np.ndarray, work: Reassignment) -> None:
        if rows.by_entries:
            super()._reassign(rows, centres, work)
        else:
            self._cascade(rows, centres, work)
