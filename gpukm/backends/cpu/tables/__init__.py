"""The primitives of `reference/tables.py`, and `nearest`, on Numba kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukm.backends.cpu import jobs
from gpukm.backends.cpu.cascade import scoring
from gpukm.backends.cpu.jobs import READ
from gpukm.backends.cpu.tables.filling import fill_columns
from gpukm.backends.cpu.tables.neighbours import shortlist_rows
from gpukm.backends.cpu.tables.products import add_rows
from gpukm.backends.cpu.tables.swaps import gains_of
from gpukm.backends.csr import Csr
from gpukm.backends.curves import ROOT, Curve
from gpukm.backends.ordering import smallest
from gpukm.backends.reference.tables import Tables, is_plain
from gpukm.backends.rows import Rows
from gpukm.divergences.geometry import Geometry

_PANEL_VALUES = 2**15
"""What a job's rows may hold in all, so that they stay in the second-level cache."""
_LONGEST_LIST = 128
_LISTED_ROWS = 4096
_STAGES = (np.float32, 1, 3), (np.float64, 4, 32)
"""A precision, and the length of a row's shortlist: so many times m, and so many more."""


class NumbaTables(Tables):
    threads: int

    def _spread(
        self, work: Callable[[slice], Any], count: int, each: int, longest: int | None = None
    ) -> list[Any]:
        return self._map(work, jobs.spans(count, each, self.threads, longest))

    def fill_table(self, table: np.ndarray, rows: Rows, centres: np.ndarray, curve: Curve) -> None:
        if not is_plain(rows):
            super().fill_table(table, rows, centres, curve)
            return

        def fill(span: slice) -> None:
            _fill(table, rows, span, span.start, centres, curve)

        work = 4 * len(centres) * (rows.width + 16)
        self._spread(fill, len(rows), work, _PANEL_VALUES // rows.width)
        if rows.geometry.spherical:
            self._mend_zero_rows(rows, table.T, None, float(curve(np.ones(1))[0]))

    def pairwise(
        self, rows: Rows, centres: np.ndarray, dtype: str, as_distances: bool
    ) -> np.ndarray:
        if not is_plain(rows):
            return super().pairwise(rows, centres, dtype, as_distances)
        matrix, k = np.empty((len(rows), len(centres)), dtype), len(centres)
        longest = min(2 * self.tile // k, 4 * _PANEL_VALUES // rows.width)
        curve = Curve(ROOT, 2.0) if as_distances and rows.geometry.euclidean else Curve()

        def fill(span: slice) -> None:
            table = np.empty((k, span.stop - span.start), dtype)
            _fill(table, rows, span, 0, centres, curve)
            matrix[span] = table.T

        self._spread(fill, len(rows), 4 * k * (rows.width + 16), longest)
        return self._mend_zero_rows(rows, matrix, None)

    def add_product(
        self, out: np.ndarray, matrix: Csr, dense: np.ndarray, factor: float = 1.0
    ) -> None:
        parts = matrix.indptr, matrix.indices.astype(np.int32, copy=False), matrix.values
        dense, work = np.ascontiguousarray(dense), 8 * matrix.entries * dense.shape[1]
        size = -(-len(out) // min(4 * self.threads, 1 + work // jobs.SMALLEST_JOB))

        def add(start: int) -> None:
            add_rows(*parts, dense, factor, out, start, min(start + size, len(out)))

        self._map(add, list(range(0, len(out), size)))

    def swap_gains(
        self,
        table: np.ndarray,
        candidates: np.ndarray,
        labels: np.ndarray,
        nearest: np.ndarray,
        second: np.ndarray,
        weights: np.ndarray,
        k: int,
    ) -> np.ndarray:
        gains = np.zeros((len(candidates), k))

        def fill(span: slice) -> None:
            gains_of(table, candidates[span], labels, nearest, second, weights, gains[span])

        self._spread(fill, len(candidates), READ * table.shape[1])
        return gains

    def nearest(self, rows: Rows, centres: np.ndarray, m: int) -> tuple[np.ndarray, np.ndarray]:
        """A cascade of shortlists. Only a row with very many ties reaches the reference."""
        if rows.by_entries or rows.geometry.can_outgrow_scores or m > _LONGEST_LIST:
            return super().nearest(rows, centres, m)
        found = np.empty((len(rows), m), np.int32), np.empty((len(rows), m))
        if len(rows) == 1 and is_plain(rows) and not rows.geometry.spherical:
            # Packing the centres would take longer. The cost is symmetric, so they can be the rows.
            costs = self.paired(Rows(centres, None, Geometry(rows.geometry.name)), rows.points())
            found[0][0] = best = smallest(costs, m)
            return found[0], costs[None, best]
        frame, left = rows.frame(centres), np.arange(len(rows))
        # Centres that drew steadily nearer would each have to be put in the list.
        order = np.random.default_rng(0).permutation(len(centres)).astype(np.int32)
        form = frame.form(centres[order])
        for dtype, times, more in _STAGES:
            if len(left):
                scorer, length = scoring(frame, form, dtype), min(times * m + more, len(centres))
                left = self._by_shortlists(rows, left, centres, (*scorer, order), length, found)
        if rows.geometry.spherical and rows.scales is not None:
            left = np.union1d(left, np.flatnonzero(rows.scales == 0))
        for span in self.spans(len(left), 1 + rows.width // 16):
            index = left[span]
            found[0][index], found[1][index] = super().nearest(rows.part(index), centres, m)
        return found

    def _by_shortlists(
        self,
        rows: Rows,
        index: np.ndarray,
        centres: np.ndarray,
        scorer: tuple[Any, ...],
        length: int,
        found: tuple[np.ndarray, np.ndarray],
    ) -> np.ndarray:
        """Fill `found` for the rows `index`, and return those whose lists may lack a centre."""
        m, flat = found[0].shape[1], np.ascontiguousarray(centres)

        def rank(span: slice) -> np.ndarray:
            own = index[span]
            part = rows.part(span if len(index) == len(rows) else own)
            source = jobs.job(part, slice(0, len(own)), None).read(part, None)
            lists, sure = np.empty((len(own), length), np.int32), np.empty(len(own), bool)
            shortlist_rows(source, *scorer, m, lists, sure)
            listed = lists >= 0
            costs = np.full(lists.shape, np.inf)
            costs[listed] = self._listed_costs(part, flat, lists[listed], listed.nonzero()[0])
            best = np.lexsort((lists.view(np.uint32), costs))[:, :m]
            for out, values in zip(found, (lists, costs), strict=True):
                out[own] = np.take_along_axis(values, best, 1)
            return own[~sure]

        longest = min(_LISTED_ROWS, 16 * self.tile // rows.width)
        work = (len(centres) + READ * length) * (rows.width + 8)
        return np.concatenate(self._spread(rank, len(index), work, longest))

    def _listed_costs(
        self, rows: Rows, centres: np.ndarray, labels: np.ndarray, index: np.ndarray
    ) -> np.ndarray:
        if len(labels) < len(centres):  # `paired` may copy the centres that it is given.
            centres, labels = centres[labels], np.arange(len(labels), dtype=np.int32)
        return self.paired(rows, centres, labels, index)


def _fill(
    table: np.ndarray, rows: Rows, span: slice, start: int, centres: np.ndarray, curve: Curve
) -> None:
    """The columns of `table` from `start`, for a span of the rows."""
    source, manhattan = jobs.job(rows, span, None).read(rows, None), rows.geometry.manhattan
    bend, stop = (
        (curve.shape, curve.scale * (1.0 if manhattan else 0.5)),
        start + span.stop - span.start,
    )
    fill_columns(
        source, np.require(centres, None, ["C", "W"]), manhattan, *bend, table, start, stop
    )
