"""The hot primitives on CUDA kernels. Everything else is the reference's, run through CuPy.

A custom divergence has no functor. Its scores still come from the kernels, through the linear
form; its gradients and direct costs come from its own Python code, a tile at a time.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from typing import Any

import numpy as np

from gpukm.arrays import Array, on_device
from gpukm.backends.csr import Csr, arrays_of
from gpukm.backends.cuda import structs, tiling
from gpukm.backends.cuda.assigning import HalfCopy
from gpukm.backends.cuda.card import Card
from gpukm.backends.cuda.cascade import Cascade
from gpukm.backends.cuda.descent import Descender
from gpukm.backends.cuda.feeder import Feeder
from gpukm.backends.cuda.kernels import Kernels
from gpukm.backends.cuda.launcher import FUNCTORS, is_native
from gpukm.backends.cuda.seeding import CudaSeeding
from gpukm.backends.cuda.sparse_scorer import SparseScorer
from gpukm.backends.cuda.tables import CudaTables
from gpukm.backends.cuda.warping import CudaWarping
from gpukm.backends.descent import Descent, Stop
from gpukm.backends.entries import EntryBackend
from gpukm.backends.entropy import EntropyTable
from gpukm.backends.fixed_point import Extent, FixedPoint
from gpukm.backends.ordering import from_keys, to_keys
from gpukm.backends.reference.draws import Screening
from gpukm.backends.reference.medians import Split
from gpukm.backends.rows import Rows
from gpukm.divergences.geometry import Geometry
from gpukm.divergences.linear_form import Frame
from gpukm.records import decode, encode

_PIECE_BYTES = 2**24
_KEY_OF_INFINITY = int(to_keys(np.array([np.inf]))[0])


class CudaBackend(CudaSeeding, CudaTables, CudaWarping, EntryBackend):
    """With `fast` off it uses only the plain kernels, which assume nothing about rounding."""

    name = "cuda"
    queue_depth = 8
    largest_tile, soft_tile = 2**22, 2**21

    def __init__(self, card: Card, workspace: int, fast: bool = True) -> None:
        # A quarter of the workspace is for tiles and lists. The rest may hold the fp16 copy.
        super().__init__(workspace // 4)
        self.card, self.xp, self.fast = card, card.xp, fast
        self.device = f"cuda:{card.index}"
        self.kernels, self.out_of_memory = Kernels(card), (card.xp.cuda.memory.OutOfMemoryError,)
        self._room_for_copy = workspace - workspace // 4
        longest = min(tiling.LONGEST_SPAN, workspace // 4 // tiling.LIST_BYTES_A_ROW)
        self._span = max(1, longest // tiling.SLAB) * tiling.SLAB

    def activate(self) -> AbstractContextManager[Any]:
        return self.card.activate()

    def free_bytes(self) -> int:
        return self.card.free_memory()

    def release(self) -> None:
        with self.activate():
            self.xp.get_default_memory_pool().free_all_blocks()

    def feed(self, parts: Sequence[Array | Csr]) -> Generator[Array | Csr, None, None]:
        if len(parts) < 2 or on_device(arrays_of(parts[0])[0]):
            return super().feed(parts)
        return Feeder(self.card).feed(parts)

    def put(self, values: Array | Csr) -> Array | Csr:
        stored = arrays_of(values)[0]
        if on_device(stored) and stored.device.id != self.card.index:
            with stored.device:  # Cards need not be able to reach each other.
                values = decode(encode(values.trimmed() if isinstance(values, Csr) else values))
        if not isinstance(values, np.ndarray) or values.nbytes <= 2 * _PIECE_BYTES:
            return super().put(values)
        # In pieces, or CuPy would pin a copy of the whole on the host.
        whole, size = (
            self.xp.empty(values.shape, values.dtype),
            1 + _PIECE_BYTES // values[:1].nbytes,
        )
        starts = range(0, len(values), size)
        with closing(Feeder(self.card).feed([values[s : s + size] for s in starts])) as pieces:
            for start, piece in zip(starts, pieces, strict=True):
                whole[start : start + size] = piece
        return whole

    def _parts(
        self, rows: Rows, gradients: Callable[[Array], Array] | None
    ) -> Iterator[tuple[slice, Rows]]:
        """Spans of rows that the dense kernels can read. They need `gradients` of each point."""
        if _staged(rows, gradients):
            for span in self.spans(len(rows), rows.width + 8):
                points = rows.points(span)
                yield span, Rows(gradients(points) if gradients else points, rows.weights_of(span))
        elif rows.sparse:
            for span in self.spans(len(rows), rows.width + 8):
                yield span, rows.dense_part(span)
        elif len(rows) <= self._span:
            yield slice(0, len(rows)), rows
        else:
            for start in range(0, len(rows), self._span):
                span = slice(start, min(start + self._span, len(rows)))
                yield span, rows.part(span)

    def _entry_scorer(self, rows: Rows, centres: Array) -> SparseScorer:
        return SparseScorer(self.kernels, rows, centres, self.fast)

    def survey(self, rows: Rows) -> Extent:
        keys = self.xp.full((3, rows.width), _KEY_OF_INFINITY, dtype="int64")
        if rows.by_entries:
            stored = self.xp.zeros(rows.width, dtype="int64")
            self.kernels.sparse_survey(rows, keys, stored)
            return _extent(keys).with_zeros(stored.get() < len(rows))
        for _, part in self._parts(rows, rows.geometry.lifts_by):
            self.kernels.survey(part, keys)
        return _extent(keys)

    def paired(
        self,
        rows: Rows,
        centres: Array,
        labels: Array | None = None,
        index: Array | None = None,
        out: Array | None = None,
    ) -> Array:
        if not _has_functor(rows):
            return super().paired(rows, centres, labels, index, out)
        costs = self._costs_array(rows, index, out)
        centres = self.xp.ascontiguousarray(centres)
        if rows.sparse and not rows.by_entries:
            for span in self.spans(len(costs), rows.width):
                part = rows.dense_part(span if index is None else index[span])
                partners = None if labels is None else labels[span]
                self.kernels.paired_costs(part, centres, partners, None, costs[span])
        elif len(costs):
            launch = self.kernels.sparse_paired if rows.sparse else self.kernels.paired_costs
            launch(rows, centres, labels, index, costs)
        return costs

    def _assign(self, rows: Rows, centres: Array, halt: Array | None) -> Array:
        if rows.by_entries:
            return self._assign_entries(rows, centres, halt)
        geometry, native = rows.geometry, _has_functor(rows)
        if not (self.fast or native):
            return super()._assign(rows, centres, halt)
        centres, labels = (
            self.xp.ascontiguousarray(centres),
            self.xp.empty(len(rows), dtype="int32"),
        )
        if self.fast:
            frame = rows.frame(centres)
            copy = self._half_copy(rows, frame)
            tiles = tiling.tiles_for(self.card, *centres.shape) if copy else None
            packed = self.kernels.pack_centres(frame, centres, tiles)
        for span, part in self._parts(rows, geometry.features_by):
            cascade = Cascade(self.kernels, part, labels[span], halt)
            if self.fast:
                cascade.narrow_down(frame, packed, copy and copy.part(span))
            if native:
                cascade.direct(centres)
            elif len(index := cascade.listed() + span.start):
                labels[index] = self.settle(rows, centres, index)
        return labels

    def _half_copy(self, rows: Rows, frame: Frame) -> HalfCopy | None:
        """The rows in fp16, if the tensor cores suit them and the workspace has room."""
        geometry = rows.geometry
        if rows.width < tiling.NARROWEST_FOR_TENSOR or geometry.manhattan or rows.sparse:
            return None
        too_large = tiling.half_copy_bytes(len(rows), rows.width) > self._room_for_copy
        if too_large or _staged(rows, geometry.features_by):
            return None
        return rows.cache.get("halves", frame, lambda: self.kernels.pack_rows(rows, frame))

    def descend(
        self,
        rows: Rows,
        number_format: FixedPoint,
        centres: Array,
        known: tuple[Array | None, Array],
        stop: Stop,
        most: int,
        origin: Array,
    ) -> tuple[Descent, Array] | None:
        geometry = rows.geometry
        if not (self.fast and is_native(geometry)) or rows.sparse or len(rows) > self._span:
            return None
        points = geometry.stored(self.xp.ascontiguousarray(centres), np.dtype("float64"))
        if not (frame := rows.frame(points)).centred:
            return None
        copy = self._half_copy(rows, frame)
        descender = Descender(self.card, rows, centres, known, most)
        return descender.run(points, frame, copy, number_format, stop, origin)

    def means(
        self,
        geometry: Geometry,
        number_format: FixedPoint,
        totals: Array,
        centres: Array,
        dtype: np.dtype,
    ) -> tuple[Array, Array, Array]:
        if not is_native(geometry):
            return super().means(geometry, number_format, totals, centres, dtype)
        xp, shape = self.xp, (len(totals), centres.shape[1])
        if len(centres) < len(totals):
            centres = centres.repeat(len(totals), axis=0)
        results = xp.empty(len(totals)), xp.empty(shape), xp.empty(shape, dtype)
        totals, centres = xp.ascontiguousarray(totals), xp.ascontiguousarray(centres)
        self.kernels.update_centres(geometry, number_format, totals, centres, results)
        return results

    def review(
        self,
        geometry: Geometry,
        before: Array,
        after: Array,
        weights: Array,
        means: Array,
        origin: Array,
    ) -> Array:
        if not is_native(geometry):
            return super().review(geometry, before, after, weights, means, origin)
        given = tuple(map(self.xp.ascontiguousarray, (before, after, weights, means, origin)))
        figures = self.xp.empty((3, len(before)))
        self.kernels.review_centres(geometry, given, figures, structs.watch())
        return figures

    def accumulate(
        self,
        rows: Rows,
        number_format: FixedPoint,
        totals: Array,
        labels: Array,
        previous: Array | None = None,
    ) -> Array:
        totals = totals.copy()
        if rows.by_entries:
            self.kernels.sparse_sums(rows, number_format, labels, previous, totals)
            return totals
        for span, part in self._parts(rows, rows.geometry.lifts_by):
            left = None if previous is None else previous[span]
            self.kernels.gradient_sums(part, number_format, labels[span], left, totals)
        return totals

    def sizes(self, labels: Array, k: int) -> Array:
        sizes = self.xp.zeros(k, dtype="int64")
        self.kernels.count_labels(labels.astype("int32", order="C", copy=False), sizes)
        return sizes

    def softmax(self, costs: Array, beta: float) -> tuple[Array, Array]:
        results = self.xp.empty(costs.shape), self.xp.empty(len(costs))
        self.kernels.softmax_rows(self.xp.ascontiguousarray(costs), beta, *results)
        return results

    def _shared_totals(self, rows: Rows, shares: Array, number_format: FixedPoint) -> Array:
        if not rows.by_entries:
            return super()._shared_totals(rows, shares, number_format)
        xp, k = self.xp, shares.shape[1]
        totals = xp.zeros((k, number_format.limbs, rows.width + 1), dtype="int64")
        first = xp.zeros(len(rows), dtype="int32")
        for j, weights in enumerate(xp.ascontiguousarray(shares.T)):
            weighted = replace(rows, weights=weights)
            self.kernels.sparse_sums(weighted, number_format, first, None, totals[j:])
        return totals

    def entropy_gains(
        self, rows: Rows, index: Array, own: Array, table: EntropyTable
    ) -> tuple[Array, Array]:
        results = self.xp.empty((len(index), len(table))), self.xp.empty(len(index))
        self.kernels.entropy_gains(rows, index, own, table, *results)
        return results

    def screen(self, rows: Rows, trials: Array, closest: Array) -> Screening:
        if rows.by_entries or not self.fast:
            return super().screen(rows, trials, closest)
        frame = rows.frame(trials)
        packed = self.kernels.pack_centres(frame, self.xp.ascontiguousarray(trials))
        row_costs = self.row_costs(rows, frame)
        gains, reached = self.xp.zeros((2, len(trials))), self.xp.empty(len(rows), dtype="int32")
        for span, part in self._parts(rows, rows.geometry.features_by):
            per_row = closest[span], row_costs[span], reached[span]
            self.kernels.screen_trials(part, frame, packed, *per_row, gains)
        return Screening(gains, reached)

    def _split_into(
        self,
        found: Split,
        rows: Rows,
        labels: Array,
        vote_factors: Array,
        start: Array,
        pivot: Array,
    ) -> None:
        limits = [self.xp.ascontiguousarray(array) for array in (vote_factors, start, pivot)]
        for span, part in self._parts(rows, None):
            self.kernels.split_votes(part, labels[span], *limits, *found)


def _extent(keys: Array) -> Extent:
    low, negated_high, tiny = from_keys(keys.get())
    return Extent(low, -negated_high, tiny)


def _staged(rows: Rows, gradients: Callable[[Array], Array] | None) -> bool:
    """Whether Python code has to prepare the rows for the kernels."""
    return rows.geometry.staged or (gradients is not None and not _has_functor(rows))


def _has_functor(rows: Rows) -> bool:
    return rows.geometry.name in FUNCTORS
