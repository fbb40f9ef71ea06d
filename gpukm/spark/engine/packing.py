"""The first pass: each partition's rows are checked, counted and packed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpukm.algorithms.survey import acceptable_rows
from gpukm.backends.csr import Csr
from gpukm.backends.reference import ReferenceBackend
from gpukm.data import Block, vectors
from gpukm.divergences.geometry import Geometry
from gpukm.errors import NoRowsError
from gpukm.records import record
from gpukm.spark.engine.pieces import CHECKSUM_MODULUS, Piece, joined, note, to_chunks

PIECE_BYTES = 2**21
ASSIGNED = "assigned"
"""The column of the labels that Spark SQL has found."""


@record
class Tally:
    """What one partition holds. `first` and `odd` are a row's number in it, and its width."""

    partition: int = -1
    seen: int = 0
    kept: int = 0
    nbytes: int = 0
    checksum: int = 0
    first: tuple[int, int] | None = None
    odd: tuple[int, int] | None = None
    """A row that does not match the first. Reading stopped there."""
    sparse: bool = False

    def count(self, piece: Piece) -> Piece:
        self.kept, self.nbytes = self.kept + len(piece), self.nbytes + piece.nbytes
        self.checksum += piece.checksum
        self.sparse |= isinstance(piece.values, Csr)
        return piece


@dataclass(frozen=True)
class Reader:
    """Makes pieces of one partition's batches: `partition`, features, and per-row extras.

    Given a geometry, it leaves out null rows and those that the geometry refuses.
    """

    skip_by: Geometry | None = None

    def __call__(
        self, batches: Iterable[pa.RecordBatch], tally: Tally | None = None
    ) -> Iterator[Piece]:
        tally = tally or Tally()
        for batch in filter(len, batches):
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            tally.partition = columns["partition"][0].as_py()
            kept = self._well_formed(vectors.widths(columns), tally)
            if tally.odd:
                return
            tally.seen += len(kept)
            if tally.first and kept.any():
                values, extras = self._arrays(columns, kept, tally.first[1])
                if len(values):
                    rest = extras.pop("weight", None), tuple(extras.items())
                    yield tally.count(Piece.of(tally.partition, tally.kept, values, *rest))

    def _well_formed(self, widths: np.ndarray, tally: Tally) -> np.ndarray:
        present = widths > 0
        if tally.first is None and present.any():
            row = int(present.argmax())
            tally.first = tally.seen + row, int(widths[row])
        kept = widths == (tally.first[1] if tally.first else -1)
        if (odd := ~kept if self.skip_by is None else ~kept & present).any():
            tally.odd = tally.seen + int(odd.argmax()), int(widths[odd.argmax()])
        return kept

    @np.errstate(all="ignore")
    def _arrays(
        self, columns: vectors.Columns, kept: np.ndarray, width: int
    ) -> tuple[np.ndarray | Csr, dict[str, np.ndarray]]:
        values = vectors.matrix(columns, kept, width)
        extras = {
            name: columns[name].to_numpy(zero_copy_only=False)[kept]
            for name in ("weight", ASSIGNED, "id")
            if name in columns
        }
        if self.skip_by is None:
            return values, extras
        block = Block(ReferenceBackend(), values, extras.get("weight"))
        good = acceptable_rows(block, self.skip_by).nonzero()[0]
        return values[good], {name: column[good] for name, column in extras.items()}


def packed(pieces: Iterable[Piece], tally: Tally, chunk_bytes: int) -> Iterator[pa.RecordBatch]:
    """One partition's pieces as a stream, and then the tally that reading them filled in."""
    for piece in joined(pieces, defaultdict(int), PIECE_BYTES):
        yield to_chunks(piece, chunk_bytes)
    if tally.first or tally.odd or tally.seen:
        yield note(tally)


class Census(NamedTuple):
    """What all partitions hold. `offsets` has the number of each one's first row."""

    rows: int
    width: int
    nbytes: int
    checksum: int
    offsets: dict[int, int]
    sparse: bool

    @classmethod
    def of(cls, tallies: Sequence[Tally]) -> "Census":
        """Raises for the first row that is null or of another width than the first."""
        seen, rows, width, offsets = 0, 0, 0, {}
        for tally in sorted(tallies, key=lambda tally: tally.partition):
            for row, found in sorted(filter(None, (tally.first, tally.odd))):
                width = width or found
                if found != width or not found:
                    place = f"X at row {seen + row}"
                    raise ValueError(vectors.misfit(place, found, width, "the first row"))
            if tally.kept:
                offsets[tally.partition] = rows
            seen, rows = seen + tally.seen, rows + tally.kept
        if not rows:
            cause = f"All {seen} rows are invalid" if seen else "The DataFrame has no rows"
            raise NoRowsError(f"{cause}, so there is nothing to work on.")
        checksum = sum(tally.checksum for tally in tallies) % CHECKSUM_MODULUS
        nbytes, sparse = sum(t.nbytes for t in tallies), any(t.sparse for t in tallies)
        return cls(rows, width, nbytes, checksum, offsets, sparse)
