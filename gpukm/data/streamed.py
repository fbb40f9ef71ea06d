"""Rows that take turns on a device, when they do not all fit."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from gpukm.arrays import Array, to_host
from gpukm.backends.csr import Csr
from gpukm.backends.rows import Cache
from gpukm.backends.selection import Job, Site
from gpukm.data import mapped
from gpukm.data.block import Block
from gpukm.data.dataset import OwnDataset
from gpukm.data.inputs import Input
from gpukm.data.steps import Step
from gpukm.records import decode, encode

R = TypeVar("R")

_LARGEST_BLOCK, _LEAST_SPARE = 2**28, 2**17
_BLOCKS_AT_ONCE = 2, 3
"""The one at work and the one on its way; on a GPU, also the first's 16-bit copy."""

_LIGHT_BYTES_A_ROW = 12
_RESULT_BYTES_A_ROW = 8
"""Labels in their blocks, and once more when they are joined."""


@dataclass(frozen=True)
class Budget:
    """How a device's memory is shared out."""

    spare: int
    """All that the centres and the results leave."""
    workspace: int
    block_rows: int
    resident: int
    """The number of blocks that keep their rows on the device, and their rounded copies."""
    light_caches: int
    """The bytes for what all blocks keep: labels, totals and the costs of seeding."""

    @classmethod
    def whole(cls, site: Site, job: Job) -> "Budget":
        workspace = site.spare(site.needs(job))
        in_use = site.needs(job) - job.centre_bytes + min(workspace, job.input_bytes + 2**22)
        return cls(in_use, workspace, job.rows, 1, 0)

    @classmethod
    def streaming(cls, site: Site, job: Job, spare: int) -> "Budget":
        """A third for the blocks in flight, a half for caches, and the rest for tiles."""
        row_bytes, at_once = job.input_bytes / job.rows, _BLOCKS_AT_ONCE[site.card is not None]
        rows = int(min(spare / 3 / (at_once * row_bytes + job.state_bytes_a_row), job.rows))
        rows = max(1, min(rows, int(_LARGEST_BLOCK / row_bytes)))
        kept, blocks = spare // 2, -(-job.rows // rows)
        light = min(kept, _LIGHT_BYTES_A_ROW * job.rows + blocks * job.centre_bytes // 8)
        # The host's rows stay where they are, or are mapped again at little cost.
        own_bytes = 0 if site.card is None or site.holds(job) else row_bytes + 8
        copy_bytes = 0 if job.sparse_bytes else 2 * job.width + 16
        resident = int((kept - light) / (rows * (own_bytes + copy_bytes + 1)))
        # Three quarters of a workspace are for a block's rounded copy, which is counted above.
        return cls(spare, spare // 4, rows, resident, light)


class StreamedDataset(OwnDataset):
    """A matrix in blocks, of which as many stay on the device as fit. The rest are fed to it.

    Durable columns wait on the host. If a GPU runs out of memory, the step is run again with half
    as much. `offset` is the number of the first row, where this is a share of a larger Dataset.
    """

    def __init__(
        self, site: Site, job: Job, X: Input, weights: Array | None, offset: int = 0
    ) -> None:
        self._site, self._job, self._matrix, self._weights = site, job, X.matrix, weights
        self._offset, self.streamed = offset, not site.fits(site.needs(job))
        if self.streamed:
            results = _RESULT_BYTES_A_ROW * job.rows if site.card is None else 0
            budget = Budget.streaming(site, job, site.spare(job.centre_bytes + results))
        else:
            budget = Budget.whole(site, job)
        super().__init__(site.backend(budget.workspace), job.rows, job.width, X.dtype)
        self.weighted = weights is not None
        self._cut(budget, {})

    def _cut(self, budget: Budget, columns: dict[str, np.ndarray]) -> None:
        self._budget, self.queue_depth = budget, 1 if self.streamed else self.backend.queue_depth
        self._spans = _spans(self._matrix, self._job, budget.block_rows)
        self.blocks = [Block(self.backend, None, None, self._offset + s.start) for s in self._spans]
        self._kept = [0] * len(self.blocks)
        shared = Cache() if self.streamed else None
        for block, span in zip(self.blocks, self._spans, strict=True):
            block.shared = shared
            block.columns.values = {name: column[span] for name, column in columns.items()}

    def _run(self, step: Step[Any, R], number: int, arguments: tuple[Any, ...]) -> R:
        while True:
            try:
                return self._pass(step, number, arguments)
            except self.backend.out_of_memory:
                if self._budget.spare < _LEAST_SPARE:
                    raise
            self._shrink(number)  # Out here, where the error no longer holds the step's arrays.

    def _pass(self, step: Step[Any, R], number: int, arguments: tuple[Any, ...]) -> R:
        total: Any = None
        absent = [s for s, b in zip(self._spans, self.blocks, strict=True) if b.values is None]
        with closing(self._arrivals(absent)) as arrivals:
            for place, (block, span) in enumerate(zip(self.blocks, self._spans, strict=True)):
                if block.values is None:
                    weights = None if self._weights is None else self._weights[span]
                    block.weights = None if weights is None else self.backend.put(weights)
                    block.values = next(arrivals)
                if self.streamed:
                    block.columns.begin(number)
                    block.columns.move(self.xp.asarray)
                result = step.apply(block, number, arguments)
                total = step.combine(total, result) if place else result
                if self.streamed:
                    self._put_away(place, block, span)
        return total

    def _arrivals(self, spans: list[slice]) -> Generator[Array | Csr, None, None]:
        """The rows of each span on the device. Each is fetched while the one before is at work."""
        parts = [self._matrix[span] for span in spans]
        from_file = self._job.mapped and self._site.card is None
        return mapped.read_in_turn(parts) if from_file else self.backend.feed(parts)

    def _put_away(self, place: int, block: Block, span: slice) -> None:
        block.columns.move(to_host)
        if self._job.mapped:
            mapped.release(self._matrix[span])
        if place >= self._budget.resident or self._site.card is None:
            block.values = block.weights = None
        if place >= self._budget.resident:
            block.cache.shed()
        self._kept[place] = block.cache.light_bytes
        if sum(self._kept) > self._budget.light_caches:
            block.cache.clear()
            self._kept[place] = 0

    def _shrink(self, number: int) -> None:
        """Start afresh from the columns as they were before the step `number`."""
        for block in self.blocks:
            block.columns.begin(number)
            block.columns.move(to_host)
        columns = {name: self.column(name) for name in self.blocks[0].columns.values}
        budget = Budget.streaming(self._site, self._job, self._budget.spare // 2)
        self.blocks, self.streamed = [], True
        self.backend = self._site.backend(budget.workspace)
        self._cut(budget, columns)

    def column(self, name: str) -> Array:
        parts = [block.columns[name] for block in self.blocks]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def subset(self, column: str, value: int) -> "StreamedDataset":
        X, weights = subset_of(self, self._matrix, self._weights, column, value)
        return self._of(X, weights)

    def derive(self, column: str) -> "StreamedDataset":
        return self._of(Input(self.column(column), self.dtype), self._weights)

    def _of(self, X: Input, weights: Array | None) -> "StreamedDataset":
        return StreamedDataset(self._site, job_like(self._job, X), X, weights)


def job_like(job: Job, X: Input) -> Job:
    """The same work on other rows."""
    other = Job.on(X.matrix, job.clusters, job.passes, job.linear)
    return replace(other, mapped=mapped.is_mapped(X.matrix))


def subset_of(
    dataset: OwnDataset, matrix: Array | Csr, weights: Array | None, column: str, value: int
) -> tuple[Input, Array | None]:
    """The rows at which a column equals `value`. Those of a file go to another file."""
    if not len(kept := np.flatnonzero(to_host(dataset.column(column)) == value)):
        raise ValueError(f"No row has {column} equal to {value}.")
    pieces = np.array_split(kept, min(len(kept), 1 + matrix.nbytes // 2**23))
    parts = (decode(encode(matrix[piece])) for piece in pieces)
    rows = mapped.collected(parts, 0 if mapped.is_mapped(matrix) else 2**62)
    return Input(rows, dataset.dtype), None if weights is None else to_host(weights)[kept]


def _spans(matrix: Array | Csr, job: Job, rows: int) -> list[slice]:
    """Blocks of `rows` rows. Sparse ones are also cut where they are denser than the average."""
    spans = [slice(start, min(start + rows, job.rows)) for start in range(0, job.rows, rows)]
    if not isinstance(matrix, Csr) or len(spans) == 1:
        return spans
    entries = 1 + 3 * rows * matrix.entries // (2 * job.rows)
    return [
        slice(span.start + part.start, span.start + part.stop)
        for span in spans
        for part in matrix[span].spans(entries)
    ]
