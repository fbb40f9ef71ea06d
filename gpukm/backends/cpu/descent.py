"""The CPU back end's work on centres, and whole runs of iterations on a small block."""

import numpy as np

from gpukm.backends.cpu.assigning import NumbaAssigning, is_small
from gpukm.backends.cpu.centres import needs_host, review_centres
from gpukm.backends.cpu.jobs import READ, in_place, part, source_of, spans
from gpukm.backends.cpu.small import assign_directly
from gpukm.backends.cpu.source import NO_ROWS
from gpukm.backends.cpu.sums import NO_LABELS, blank_totals, cluster_averages, move_rows, padded
from gpukm.backends.descent import MEASURES, Descent, Stop
from gpukm.backends.fixed_point import FixedPoint
from gpukm.backends.rows import Rows
from gpukm.divergences.geometry import Geometry


class NumbaCentres(NumbaAssigning):
    def averages(
        self, number_format: FixedPoint, totals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        weights, means = np.empty(len(totals)), np.empty((len(totals), totals.shape[2] - 1))
        cluster_averages(totals, number_format.factors, number_format.radix, weights, means)
        return weights, means

    def review(
        self,
        geometry: Geometry,
        before: np.ndarray,
        after: np.ndarray,
        weights: np.ndarray,
        means: np.ndarray,
        origin: np.ndarray,
    ) -> np.ndarray:
        if not geometry.euclidean:
            return super().review(geometry, before, after, weights, means, origin)
        given = [
            np.require(array, None, ["C", "W"]) for array in (before, after, weights, means, origin)
        ]
        figures = np.empty((3, len(before)))

        def fill(span: slice) -> None:
            review_centres(*given, figures, (span.start, span.stop))

        self._map(fill, spans(len(before), 4 * READ * len(origin), self.threads))
        return figures

    def descend(
        self,
        rows: Rows,
        number_format: FixedPoint,
        centres: np.ndarray,
        known: tuple[np.ndarray | None, np.ndarray],
        stop: Stop,
        most: int,
        origin: np.ndarray,
    ) -> tuple[Descent, np.ndarray] | None:
        """On a small block, passing through the layers would take most of the time."""
        if not (rows.geometry.euclidean and in_place(rows) and is_small(rows, centres)):
            return None
        (k, d), everything = centres.shape, slice(None)
        source, row_weights = source_of(rows), part(rows.weights, everything)
        labels = part(known[0], everything, NO_LABELS)
        totals = blank_totals(k, number_format.limbs, padded(d + 1))
        totals[:, :, : d + 1] = known[1]
        weights, means, reviews = np.empty(k), np.empty((k, d)), np.empty((most, 3, k))
        digits = number_format.factors, number_format.radix
        test = MEASURES.index(stop.measure), stop.generous_limit
        after, done, calm = centres.copy(), 0, False
        while done < most and not calm:
            before, previous, figures = after, labels, reviews[done]
            labels = assign_directly(source, before.astype(np.float64), False, len(rows), NO_ROWS)
            move_rows(source, row_weights, labels, previous, *digits, totals)
            cluster_averages(totals, *digits, weights, means)
            after = means.astype(before.dtype)
            review_centres(before, after, weights, means, origin, figures, (0, k))
            done, calm = done + 1, needs_host(weights, figures[0], *test)
        empty = ~(weights > 0)
        means[empty] = after[empty] = before[empty]
        last = before, totals[:, :, : d + 1].copy(), weights, means, after
        return Descent(*last, calm, reviews[: done - 1]), labels
