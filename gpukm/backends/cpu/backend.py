"""The hot primitives on Numba kernels. Everything else is the reference's, run on threads."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np

from gpukm.backends.cpu.assign import assign_rows
from gpukm.backends.cpu.medians import cluster_medians, group_by_cluster
from gpukm.backends.cpu.scores import pack_centres
from gpukm.backends.cpu.seeding import race_entrants, screen_rows
from gpukm.backends.cpu.source import NO_VALUES, Source, aligned
from gpukm.backends.cpu.sums import move_rows, padded, paired_costs, survey_rows
from gpukm.backends.cpu.threads import share, thread_count
from gpukm.backends.cpu.vectors import PANEL_BYTES
from gpukm.backends.fixed_point import Extent, FixedPoint
from gpukm.backends.ordering import HIGHEST_KEY, LOWEST_KEY
from gpukm.backends.reference import ReferenceBackend, Screening
from gpukm.backends.rows import Rows
from gpukm.divergences.linear_form import float32_rounding, float64_noise

T = TypeVar("T")

_NO_LABELS = np.empty(0, np.int32)
_NO_ROWS = np.empty(0, np.intp)

# A job is measured in multiply-adds of the vector kernel; reading one number takes about 32.
_READ = 32
_SMALLEST_JOB, _LARGEST_JOB = 2**24, 2**29
_JOBS_A_THREAD = 6
_MEDIAN_COLUMNS = 16


class NumbaBackend(ReferenceBackend):
    name = "numba"

    def __init__(self, workspace: int | None = None) -> None:
        self.threads = thread_count()
        super().__init__(None if workspace is None else workspace // self.threads)

    def describe(self) -> str:
        return f"Numba kernels on {self.threads} threads, {PANEL_BYTES // 4} float32 rows at a time"

    def map_tiles(self, work: Callable[[slice], T], rows: int, width: int) -> list[T]:
        return self._map(work, list(self.spans(rows, width)))

    def _map(self, work: Callable[[Any], T], jobs: list[Any]) -> list[T]:
        if len(jobs) == 1:
            return [work(jobs[0])]
        shares = share(lambda queue: [work(job) for job in queue], jobs, self.threads)
        return [result for results in shares for result in results]

    def _jobs(self, rows: int, work_a_row: int, staged_width: int = 0) -> list[slice]:
        """Spans that are worth a thread, balance well, and fit the workspace if they are staged."""
        size = rows // (self.threads * _JOBS_A_THREAD)
        size = min(max(size, _SMALLEST_JOB // work_a_row), _LARGEST_JOB // work_a_row)
        if staged_width:
            size = min(size, self.tile // staged_width)
        size = (size // 64 + 1) * 64
        return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]

    def _sources(
        self, rows: Rows, work_a_row: int, stage: Callable[[np.ndarray], np.ndarray] | None
    ) -> list[tuple[slice, Callable[[], Source]]]:
        """Jobs over all rows, each with the means to read its rows, passed through `stage`.

        The kernels take no logarithms. NumPy's are vectorised, so it stages such rows by tiles.
        """
        if stage is None and _in_place(rows):

            def build() -> list[tuple[slice, Callable[[], Source]]]:
                jobs = self._jobs(len(rows), work_a_row)
                return [(span, partial(_same, _source(rows, span))) for span in jobs]

            return rows.cache.get(f"jobs of {work_a_row.bit_length()} bits", None, build)

        def staged(span: slice) -> Source:
            points = rows.points(span)
            return Source.of(points if stage is None else stage(points))

        jobs = self._jobs(len(rows), work_a_row, rows.width)
        return [(span, partial(staged, span)) for span in jobs]

    def survey(self, rows: Rows) -> Extent:
        def extent(job: tuple[slice, Callable[[], Source]]) -> Extent:
            span, read = job
            found = np.full((3, padded(rows.width)), np.inf)
            survey_rows(read(), span.stop - span.start, _part(rows.weights, span), found)
            low, negated_high, tiny = found[:, : rows.width]
            return Extent(low, -negated_high, tiny)

        jobs = self._sources(rows, 2 * _READ * (rows.width + 4), rows.geometry.lifts_by)
        return reduce(Extent.merge, self._map(extent, jobs))

    def paired(
        self,
        rows: Rows,
        centres: np.ndarray,
        labels: np.ndarray | None = None,
        index: np.ndarray | None = None,
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        geometry = rows.geometry
        if not (_in_place(rows) and (geometry.quadratic or geometry.manhattan)):
            return super().paired(rows, centres, labels, index, out)
        costs = self._costs_array(rows, index, out)
        centres = np.require(centres, requirements=["C", "W"])

        def fill(span: slice) -> None:
            source = _source(rows, span if index is None else slice(None))
            partners, chosen = _part(labels, span, _NO_LABELS), _part(index, span, _NO_ROWS)
            paired_costs(source, centres, partners, chosen, geometry.manhattan, costs[span])

        self._map(fill, self._jobs(len(costs), 2 * _READ * (rows.width + 4)))
        return self._mend_zero_rows(rows, costs, index)

    def assign(self, rows: Rows, centres: np.ndarray, halt: Any = None) -> np.ndarray:
        """Float32 scores decide nearly every row; float64 scores nearly all of the rest."""
        geometry, (k, d) = rows.geometry, centres.shape
        frame = rows.frame(centres)
        form, noise = frame.form(centres), float64_noise(d)
        axes = frame.shift, frame.row_scale, geometry.zero_reads_as
        coarse = (
            axes,
            pack_centres(form, geometry.manhattan, float32_rounding(d), np.float32),
            noise,
        )
        labels = np.empty(len(rows), np.int32)
        fine: list[Any] = []

        def build_fine() -> Any:
            if not geometry.manhattan:
                return axes, pack_centres(form, False, noise, np.float64), noise
            # Unshifted and in float64, the kernel's sum is the direct formula, ties and all.
            exact = form._replace(slopes=centres.copy())
            return (np.zeros(d), np.ones(d), 0.0), pack_centres(exact, True, 0.0, np.float64), 0.0

        def label(job: tuple[slice, Callable[[], Source]]) -> np.ndarray:
            span, read = job
            source, part = read(), labels[span]
            undecided = np.empty(len(part), np.intp)
            left = assign_rows(source, *coarse, _NO_ROWS, part, undecided)
            if left:
                fine[:] = fine or build_fine()
                left = assign_rows(source, *fine, undecided[:left], part, undecided)
            return undecided[:left] + span.start if left else _NO_ROWS

        work = (k + _READ) * (d + 8)
        ties = self._map(label, self._sources(rows, work, geometry.features_by))
        if any(map(len, ties)):
            index = np.concatenate(ties)
            labels[index] = self.nearest(rows, centres, 1, index, costs=False)[0][:, 0]
        return labels

    def accumulate(
        self,
        rows: Rows,
        number_format: FixedPoint,
        totals: np.ndarray,
        labels: np.ndarray,
        previous: np.ndarray | None = None,
    ) -> np.ndarray:
        geometry = rows.geometry
        k, limbs, width = totals.shape
        factors = np.zeros(padded(width))
        factors[:width] = number_format.factors

        def move(jobs: Iterator[Any]) -> np.ndarray:
            changes = aligned(k * limbs * len(factors), np.int64).reshape(k, limbs, -1)
            changes.fill(0)
            for span, read in jobs:
                index = span
                if staged and previous is not None:
                    index = span.start + np.flatnonzero(labels[span] != previous[span])
                    if not len(index):
                        continue
                source = Source.of(geometry.lift(rows.points(index))) if staged else read()
                moves = labels[index], _part(previous, index, _NO_LABELS)
                move_rows(
                    source,
                    _part(rows.weights, index),
                    *moves,
                    factors,
                    number_format.radix,
                    changes,
                )
            return changes[:, :, :width]

        staged = geometry.averages_gradients or not _in_place(rows)
        work = _READ * (rows.width + 8) // (1 if previous is None else 4)
        jobs = self._sources(rows, work, geometry.lift if staged else None)
        # A worker's own totals must cost less to add up than its share of the rows.
        threads = min(self.threads, 1 + len(rows) // (64 * k))
        return reduce(np.add, share(move, jobs, threads), totals)

    def screen(self, rows: Rows, trials: np.ndarray, closest: np.ndarray) -> Screening:
        geometry, d = rows.geometry, rows.width
        frame = rows.frame(trials)
        axes = frame.shift, frame.row_scale, geometry.zero_reads_as
        form = frame.form(trials)
        packed = pack_centres(form, geometry.manhattan, float32_rounding(d), np.float32)
        row_costs, unit = self.row_costs(rows, frame), float(frame.unit)
        reached = np.empty(len(rows), np.int32)

        def bound(job: tuple[slice, Callable[[], Source]]) -> np.ndarray:
            span, read = job
            per_row = closest[span], row_costs[span], _part(rows.weights, span)
            return screen_rows(read(), axes, packed, float64_noise(d), unit, per_row, reached[span])

        jobs = self._sources(rows, _READ * (d + 16), geometry.features_by)
        by_lane = reduce(np.add, self._map(bound, jobs)).reshape(-1, 2, PANEL_BYTES // 4)
        return Screening(by_lane[: len(trials)].sum(axis=2).T / unit, reached)

    def _entrants(
        self, rows: Rows, rates: np.ndarray | None, key: int, offset: int, count: int
    ) -> Iterator[np.ndarray]:
        def find(span: slice) -> np.ndarray:
            masses = _part(rates, span), _part(rows.weights, span)
            size, first = span.stop - span.start, offset + span.start
            return span.start + race_entrants(size, *masses, np.uint64(key), first, count)

        found = self._map(find, self._jobs(len(rows), 4 * _READ))
        yield found[0] if len(found) == 1 else np.sort(np.concatenate(found))

    def median_bounds(
        self, rows: Rows, labels: np.ndarray, vote_factors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The block's own medians. Those of a whole Dataset lie between its blocks'."""
        if not _in_place(rows):
            return super().median_bounds(rows, labels, vote_factors)
        k, d = len(vote_factors), rows.width
        votes = vote_factors[labels]
        if rows.weights is not None:
            votes *= rows.weights
        ballots = np.rint(votes, out=votes).astype(np.int64)
        members, starts = group_by_cluster(labels, ballots, k)
        source, medians = _source(rows, slice(None)), np.full((2, k, d), HIGHEST_KEY)
        # The columns that all threads hold at once stay within half of the input's size.
        budget = rows.values.nbytes // (2 * 8 * self.threads)

        def solve(clusters: range) -> None:
            for j in clusters:
                group = members[starts[j] : starts[j + 1]]
                if len(group):
                    width = max(1, min(_MEDIAN_COLUMNS, budget // len(group)))
                    cluster_medians(source, group, ballots, width, medians[0, j], medians[1, j])

        size = max(1, _SMALLEST_JOB * k // (4 * _READ * rows.values.size))
        self._map(solve, [range(j, min(j + size, k)) for j in range(0, k, size)])
        return medians, np.where(medians == HIGHEST_KEY, LOWEST_KEY, medians)


def _in_place(rows: Rows) -> bool:
    """Whether the kernels can make points of these rows by themselves."""
    return rows.geometry.transform in (None, "normalize")


def _same(source: Source) -> Source:
    return source


def _source(rows: Rows, span: slice) -> Source:
    return Source.of(rows.values[span], None if rows.scales is None else rows.scales[span])


def _part(values: np.ndarray | None, index: Any, missing: np.ndarray = NO_VALUES) -> np.ndarray:
    return missing if values is None else values[index]
