"""The hot primitives on Numba kernels. Everything else is the reference's, run on threads."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from gpukm.backends.cpu import jobs
from gpukm.backends.cpu.cascade import fine_scoring, scoring
from gpukm.backends.cpu.descent import NumbaCentres
from gpukm.backends.cpu.int8 import Int8Rows, copy_bytes
from gpukm.backends.cpu.jobs import READ, Job, in_place, part, source_of
from gpukm.backends.cpu.medians import cluster_medians, group_by_cluster
from gpukm.backends.cpu.pairs import Planes, compare_coarsely, compare_finely
from gpukm.backends.cpu.pairwise import pairwise_costs
from gpukm.backends.cpu.seed_run import Standing, choose_seeds
from gpukm.backends.cpu.seeding import race_entrants, screen_rows
from gpukm.backends.cpu.softmax import LANES, soft_sums
from gpukm.backends.cpu.source import NO_ROWS, NO_VALUES, Source
from gpukm.backends.cpu.sparse import direct, entropy, sums
from gpukm.backends.cpu.sparse.medians import fill_medians
from gpukm.backends.cpu.sparse.staging import Entries
from gpukm.backends.cpu.sums import (
    NO_LABELS,
    blank_totals,
    move_rows,
    padded,
    paired_costs,
    survey_rows,
)
from gpukm.backends.cpu.survey import rows_a_period, survey_periods
from gpukm.backends.cpu.tables import NumbaTables
from gpukm.backends.cpu.threads import share
from gpukm.backends.cpu.vectors import BLOCK, PANEL_BYTES
from gpukm.backends.cpu.warping import NumbaWarping
from gpukm.backends.csr import Csr
from gpukm.backends.entropy import EntropyTable
from gpukm.backends.fixed_point import Extent, FixedPoint
from gpukm.backends.ordering import HIGHEST_KEY, LOWEST_KEY, to_keys
from gpukm.backends.reference.costs import PAIRWISE_PRECISION
from gpukm.backends.reference.draws import Covered, Greed, Screening
from gpukm.backends.reference.tables import is_plain
from gpukm.backends.rows import Rows
from gpukm.divergences.geometry import Geometry

_SPARE = np.zeros(BLOCK)
_MEDIAN_COLUMNS = 16
_SOFT_RUN = 4096
_FEW_TO_COMPARE = 2**15
_FEW_TERMS_A_SEED = 2**22
"""So many are sooner added up directly than screened."""
_FEWEST_INT8_BYTES = 2**21


class NumbaBackend(NumbaTables, NumbaWarping, NumbaCentres):
    name = "numba"

    def row_scales(
        self, values: Any, weights: np.ndarray | None, geometry: Geometry
    ) -> tuple[np.ndarray, np.ndarray | None]:
        if geometry.spherical or not isinstance(values, Csr):
            return super().row_scales(values, weights, geometry)
        return entropy.reciprocal_sums(Entries.of(Rows(values))), weights

    def survey(self, rows: Rows) -> Extent:
        if rows.by_entries:
            return sums.survey(self._crew, rows)
        stage = rows.geometry.lifts_by
        period = 0 if stage else rows_a_period(rows)

        def least(job: Job) -> np.ndarray:
            found, count = np.full((3, padded(rows.width)), np.inf), job.span.stop - job.span.start
            if not period:
                survey_rows(job.read(rows, stage), count, part(rows.weights, job.span), found)
                return found[:, : rows.width]
            values, rest = rows.values[job.span], count % period
            found[:, : rows.width] = survey_periods(values[rest:], period)
            if rest:
                survey_rows(job.read(rows, stage), rest, NO_VALUES, found)
            return found[:, : rows.width]

        plan = self._plan(rows, 2 * READ * (rows.width + 4), stage)
        low, negated_high, tiny = reduce(np.minimum, self._map(least, plan))
        return Extent(low, -negated_high, tiny)

    def paired(
        self,
        rows: Rows,
        centres: np.ndarray,
        labels: np.ndarray | None = None,
        index: np.ndarray | None = None,
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        geometry = rows.geometry
        if rows.by_entries:
            costs = self._costs_array(rows, index, out)
            direct.paired(self._crew, rows, centres, labels, index, costs)
            return self._mend_zero_rows(rows, costs, index)
        if not (geometry.quadratic or geometry.manhattan):
            return super().paired(rows, centres, labels, index, out)
        costs, flat = self._costs_array(rows, index, out), centres.ravel()
        if rows.width % BLOCK or not (flat.flags.carray and flat.dtype == np.float64):
            flat = np.concatenate([flat, _SPARE])

        def fill(span: slice) -> None:
            partners, chosen = part(labels, span, NO_LABELS), part(index, span, NO_ROWS)
            if staged:
                source, chosen = Source.of(rows.points(span if index is None else chosen)), NO_ROWS
            else:
                source = source_of(rows, span) if index is None else source_of(rows)
            paired_costs(source, flat, partners, chosen, geometry.manhattan, costs[span])

        staged = not in_place(rows)
        longest = self.tile // rows.width if staged else None
        self._map(fill, jobs.spans(len(costs), 2 * READ * (rows.width + 4), self.threads, longest))
        return self._mend_zero_rows(rows, costs, index)

    def _estimator(self, rows: Rows, centres: np.ndarray) -> Callable[[slice], np.ndarray]:
        if rows.by_entries:
            return super()._estimator(rows, centres)
        frame, stage = rows.frame(centres), rows.geometry.features_by
        scorer, row_costs = (
            fine_scoring(frame, frame.form(centres), centres),
            self.row_costs(rows, frame),
        )
        unit = 1.0 if rows.geometry.manhattan else float(frame.unit)

        def estimate(span: slice) -> np.ndarray:
            costs = np.empty((span.stop - span.start, len(centres)))
            source = jobs.job(rows, span, stage).read(rows, stage)
            pairwise_costs(source, *scorer, unit, PAIRWISE_PRECISION, row_costs[span], costs)
            return costs

        return estimate

    def nearer(self, rows: Rows, centres: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        geometry, small = rows.geometry, is_plain(rows) and rows.values.size <= _FEW_TO_COMPARE
        if small or rows.by_entries or geometry.manhattan or geometry.can_outgrow_scores:
            return super().nearer(rows, centres, pairs)
        frame, plan = rows.frame(centres), self._plan(rows, READ * (rows.width + 16) // 2, None)
        planes, second = Planes.of(frame, centres), np.zeros(len(rows), bool)
        copy: dict[int, Int8Rows | None] = rows.cache.get("int8", (frame, plan[0].span.stop), dict)
        size = copy_bytes(len(rows), rows.width)
        pays = _FEWEST_INT8_BYTES <= 2 * size <= min(rows.values.nbytes, self._room_for_copy)

        def compare(job: Job) -> np.ndarray:
            span, source = job.span, job.read(rows, None)
            # A first comparison may be the only one.
            if pays and job.source is not None and span.start in copy:
                coarse = copy[span.start] or Int8Rows.of(
                    source, span.stop - span.start, planes.axes
                )
                copy[span.start], listed = (
                    coarse,
                    compare_coarsely(coarse, planes, pairs[span], second[span]),
                )
            else:
                copy[span.start], listed = None, np.flatnonzero(pairs[span] >= 0)
            return span.start + compare_finely(source, planes, pairs[span], listed, second[span])

        close = self._map(compare, plan)
        self._compare(rows, centres, pairs, np.concatenate(close), second)
        return self._mend_zero_rows(rows, second, None, False)

    def soft_totals(
        self,
        rows: Rows,
        centres: np.ndarray,
        beta: float,
        number_format: FixedPoint,
        prices: np.ndarray | None = None,
    ) -> tuple[np.ndarray, float]:
        geometry, k = rows.geometry, len(centres)
        if rows.by_entries or geometry.averages_gradients or geometry.features_by:
            return super().soft_totals(rows, centres, beta, number_format, prices)
        frame = rows.frame(centres)
        form, unit = frame.form(centres), float(frame.unit)
        if prices is not None:
            form = form._replace(intercepts=form.intercepts + prices * unit)
        axes, packed, _ = scoring(frame, form, np.float64)
        row_costs, doubtful = self.row_costs(rows, frame), np.empty(len(rows), bool)
        size = _SOFT_RUN if in_place(rows) else max(LANES, self.soft_tile // rows.width)
        energies = np.zeros(-(-len(rows) // size))

        def work(queue: Iterator[int]) -> np.ndarray:
            totals = np.zeros((k, number_format.limbs, rows.width + 1), np.int64)
            for run in queue:
                span = slice(run * size, min((run + 1) * size, len(rows)))
                weights = part(rows.weights, span, np.ones(span.stop - span.start))
                per_row = weights, row_costs[span] * unit, doubtful[span]
                source = jobs.job(rows, span, None).read(rows, None)
                *sums, energies[run] = soft_sums(source, axes, packed, k, beta / unit, *per_row)
                totals += number_format.of_sums(*sums)
            return totals

        totals = reduce(np.add, share(work, range(len(energies)), self.threads))
        energy = float(energies.sum()) / unit
        for start in range(0, len(index := np.flatnonzero(doubtful)), size):
            rest = rows.part(index[start : start + size])
            more, further = super().soft_totals(rest, centres, beta, number_format, prices)
            totals, energy = totals + more, energy + further
        return totals, energy

    def _shared_totals(
        self, rows: Rows, shares: np.ndarray, number_format: FixedPoint
    ) -> np.ndarray:
        if not rows.by_entries:
            return super()._shared_totals(rows, shares, number_format)
        from scipy.sparse import csr_array

        own = rows.values.trimmed()
        points = csr_array(
            (rows.geometry.transformed(own.values), own.indices, own.indptr), own.shape
        )
        scaled = shares if rows.scales is None else shares * rows.scales[:, None]
        return number_format.of_sums((points.T @ scaled).T, shares.sum(axis=0))

    def accumulate(
        self,
        rows: Rows,
        number_format: FixedPoint,
        totals: np.ndarray,
        labels: np.ndarray,
        previous: np.ndarray | None = None,
    ) -> np.ndarray:
        if rows.by_entries:
            return sums.accumulate(self._crew, rows, number_format, totals, labels, previous)
        (k, limbs, width), geometry = totals.shape, rows.geometry

        def move(queue: Iterator[Job]) -> np.ndarray:
            changes = blank_totals(k, limbs, padded(width))
            for job in queue:
                index, source = job.span, job.source
                if source is None:  # Only the rows that moved are worth staging.
                    if previous is not None:
                        index = index.start + np.flatnonzero(labels[index] != previous[index])
                    if not len(points := rows.points(index)):
                        continue
                    source = Source.of(geometry.lift(points))
                moves = part(rows.weights, index), labels[index], part(previous, index, NO_LABELS)
                move_rows(source, *moves, number_format.factors, number_format.radix, changes)
            return changes

        work = READ * (width + 8) * (2 * limbs if previous is None else 1) // 2
        # A worker's own totals must cost less to add up than its share of the rows.
        threads = min(self.threads, 1 + len(rows) // (64 * k))
        first, *others = share(move, self._plan(rows, work, geometry.lifts_by), threads)
        for changes in others:
            first += changes
        return totals + first[:, :, :width]

    def entropy_table(self, number_format: FixedPoint, totals: np.ndarray) -> EntropyTable:
        if number_format.limbs > 1:
            return super().entropy_table(number_format, totals)
        return entropy.table_of(number_format, totals)

    def best_clusters(
        self, rows: Rows, index: np.ndarray, own: np.ndarray, table: EntropyTable
    ) -> np.ndarray:
        return entropy.best_clusters(self._crew, rows, index, own, table)

    def screen(self, rows: Rows, trials: np.ndarray, closest: np.ndarray) -> Screening:
        if rows.by_entries:
            return super().screen(rows, trials, closest)
        frame, stage = rows.frame(trials), rows.geometry.features_by
        scorer, unit = scoring(frame, frame.form(trials), np.float32), float(frame.unit)
        row_costs, reached = self.row_costs(rows, frame), np.empty(len(rows), np.int32)

        def bound(job: Job) -> np.ndarray:
            span = job.span
            per_row = closest[span], row_costs[span], part(rows.weights, span)
            return screen_rows(job.read(rows, stage), *scorer, unit, per_row, reached[span])

        by_lane = reduce(
            np.add, self._map(bound, self._plan(rows, READ * (rows.width + 16), stage))
        )
        gains = by_lane.reshape(-1, 2, PANEL_BYTES // 4)[: len(trials)].sum(axis=2)
        return Screening(gains.T / unit, reached)

    def choose_seeds(
        self,
        rows: Rows,
        known: Covered,
        greed: Greed,
        keys: tuple[int, ...],
        exponentials: Callable[[int], list[float]],
    ) -> np.ndarray | None:
        n, values = len(rows), rows.values.size
        few = values <= 4 * self.tile and greed.tries * (values + n) <= _FEW_TERMS_A_SEED
        if not (few and is_plain(rows) and in_place(rows)):
            return None
        new, standing = (
            np.empty((len(keys), rows.width)),
            Standing.of(rows.weights, known.costs, known.owners),
        )
        draws = np.array(keys, np.uint64), np.array([*map(exponentials, keys)])
        block = source_of(rows), n, standing, rows.geometry.manhattan
        made = choose_seeds(*block, *draws, greed.as_good, known.count, new)
        known.costs, known.owners = standing.costs[:n], standing.owners[:n]
        known.count, known.reached = known.count + made, None
        return new[:made]

    def _entrants(
        self, rows: Rows, rates: np.ndarray | None, key: int, offset: int, count: int
    ) -> Iterator[np.ndarray]:
        def find(span: slice) -> np.ndarray:
            masses = part(rates, span), part(rows.weights, span)
            size, first = span.stop - span.start, offset + span.start
            return span.start + race_entrants(size, *masses, np.uint64(key), first, count)

        found = self._map(find, jobs.spans(len(rows), 4 * READ, self.threads))
        yield found[0] if len(found) == 1 else np.sort(np.concatenate(found))

    def median_bounds(
        self, rows: Rows, labels: np.ndarray, vote_factors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The block's own medians. Those of a whole Dataset lie between its blocks'."""
        k, votes = len(vote_factors), vote_factors[labels]
        if rows.weights is not None:
            votes *= rows.weights
        ballots = np.rint(votes, out=votes).astype(np.int64)
        del votes
        members, starts = group_by_cluster(labels, ballots, k)
        source, medians = source_of(rows) if in_place(rows) else None, np.zeros((2, k, rows.width))
        # The columns that all threads hold at once take the place of the rounded copy.
        budget = int(min(rows.values.nbytes // 2, self._room_for_copy)) // (8 * self.threads)

        def solve(clusters: range) -> None:
            for j in clusters:
                group = members[starts[j] : starts[j + 1]]
                if not len(group):
                    continue
                strip = max(1, min(_MEDIAN_COLUMNS, budget // len(group)))
                if source is not None:
                    cluster_medians(source, group, ballots, strip, medians[0, j], medians[1, j])
                elif rows.sparse:  # Each strip takes a pass over the entries, so they are wide.
                    strip = max(1, max(budget, self.tile) // len(group))
                    fill_medians(self._crew, rows, group, ballots[group], strip, medians[:, j])
                else:
                    _staged_medians(rows, group, ballots[group], strip, medians[:, j])

        size = max(1, jobs.SMALLEST_JOB * k // (4 * READ * rows.values.size))
        self._map(solve, [range(j, min(j + size, k)) for j in range(0, k, size)])
        keys, present = to_keys(medians), np.diff(starts)[:, None] > 0
        return np.where(present, keys, HIGHEST_KEY), np.where(present, keys, LOWEST_KEY)


def _staged_medians(
    rows: Rows, group: np.ndarray, ballots: np.ndarray, strip: int, medians: np.ndarray
) -> None:
    """One cluster's medians of rows that NumPy has to make into points, strip by strip."""
    everyone = np.arange(len(group))
    for first in range(0, rows.width, strip // 2 or 1):
        columns = slice(first, first + (strip // 2 or 1))
        points = rows.geometry.transformed(rows.values[group, columns])
        source = Source.of(points, None if rows.scales is None else rows.scales[group])
        cluster_medians(source, everyone, ballots, 1, medians[0, columns], medians[1, columns])
