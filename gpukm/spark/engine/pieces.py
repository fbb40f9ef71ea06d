"""Pieces of partitions, and the stream of bytes in which Spark caches them.

Spark moves bytes to Python several times faster than vectors. It batches rows by their count, so
the stream is cut into short chunks: a batch of whole pieces could take gigabytes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gpukm import records
from gpukm.arrays import Array
from gpukm.backends import Backend
from gpukm.backends.csr import Csr, stack

SCHEMA = "data binary, note binary, error string"
"""What every task gives Spark: chunks of the stream, small records, or why it could not run."""

CHECKSUM_MODULUS = 2**64
_LENGTH_BYTES = 8

Columns = tuple[tuple[str, Array], ...]


@records.record
class Piece:
    """Consecutive rows. `start` numbers the first within its partition."""

    partition: int
    start: int
    checksum: int
    """Checksums add up, so they do not depend on the order of a partition's rows, or on cuts."""
    values: Array
    weights: Array | None
    columns: Columns = ()
    """The durable columns that the rows start with."""

    @classmethod
    def of(
        cls,
        partition: int,
        start: int,
        values: np.ndarray | Csr,
        weights: np.ndarray | None,
        columns: Columns = (),
    ) -> "Piece":
        bits = len(values) + (0 if weights is None else _sum_of_bits(weights))
        if isinstance(values, Csr):
            own = values.trimmed()
            bits, values = (
                bits + _sum_of_bits(own.values),
                replace(own, values=_narrowed(own.values)),
            )
        else:
            bits, values = bits + _sum_of_bits(values), _narrowed(values)
        checksum = bits * (2 * partition + 1) % CHECKSUM_MODULUS
        return cls(partition, start, checksum, values, weights, columns)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def nbytes(self) -> int:
        return int(self.values.nbytes)

    def on(self, backend: Backend) -> "Piece":
        """The piece with its arrays on a device."""
        weights = None if self.weights is None else backend.put(self.weights)
        columns = tuple((name, backend.put(column)) for name, column in self.columns)
        return replace(self, values=backend.put(self.values), weights=weights, columns=columns)


def _sum_of_bits(values: np.ndarray) -> int:
    return int(values.view(f"u{values.itemsize}").sum(dtype=np.uint64))


@np.errstate(over="ignore", under="ignore")
def _narrowed(values: np.ndarray) -> np.ndarray:
    """The same numbers in float32, if it holds them. ML vectors widen whatever they are given."""
    if values.itemsize == 4 or (values[:1].astype(np.float32) != values[:1]).any():
        return values
    narrow = values.astype(np.float32)
    return narrow if (narrow == values).all() else values


def joined(pieces: Iterable[Piece], offsets: Any, most_bytes: int) -> Iterator[Piece]:
    """Runs of consecutive pieces as larger ones. `offsets` has each partition's first row."""
    run: list[Piece] = []
    size = end = 0
    for piece in pieces:
        first = offsets[piece.partition] + piece.start
        if run and (first != end or size + piece.nbytes > most_bytes):
            yield _join(run)
            size = 0
        run.append(piece)
        size, end = size + piece.nbytes, first + len(piece)
    if run:
        yield _join(run)


def _join(run: list[Piece]) -> Piece:
    """One piece for `run`, which is emptied so that its memory is free."""
    whole = run[0]
    if len(run) > 1:
        checksum = sum(piece.checksum for piece in run) % CHECKSUM_MODULUS
        values = stack([piece.values for piece in run])
        weights = None if whole.weights is None else stack([piece.weights for piece in run])
        columns = tuple(
            (name, stack([dict(piece.columns)[name] for piece in run])) for name, _ in whole.columns
        )
        whole = Piece(whole.partition, whole.start, checksum, values, weights, columns)
    run.clear()
    return whole


def to_chunks(piece: Piece, chunk_bytes: int) -> pa.RecordBatch:
    """A piece as rows of the stream."""
    content = records.encode(piece)
    stream = len(content).to_bytes(_LENGTH_BYTES) + content
    cuts = np.append(np.arange(0, len(stream), chunk_bytes), len(stream)).astype(np.int32)
    buffers = [None, pa.py_buffer(cuts), pa.py_buffer(stream)]
    return output(data=pa.Array.from_buffers(pa.binary(), len(cuts) - 1, buffers))


def from_chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[Piece]:
    """The pieces in a stream, however Spark has batched its chunks."""
    runs, rest = map(_bytes_of, batches), memoryview(b"")

    def take(count: int) -> bytearray | None:
        nonlocal rest
        taken, filled = bytearray(count), 0
        while filled < count:
            if not rest and not (rest := next(filter(None, runs), memoryview(b""))):
                return None
            size = min(len(rest), count - filled)
            memoryview(taken)[filled : filled + size] = rest[:size]
            rest, filled = rest[size:], filled + size
        return taken

    while (length := take(_LENGTH_BYTES)) and (content := take(int.from_bytes(length))):
        yield records.decode(content)


def _bytes_of(batch: pa.RecordBatch) -> memoryview:
    """Arrow stores a column's values end to end, so chunks join by themselves."""
    chunks = batch.column("data")
    _, offsets, data = chunks.buffers()
    cuts = np.frombuffer(offsets, np.int64 if chunks.type == pa.large_binary() else np.int32)
    return memoryview(data).cast("B")[cuts[chunks.offset] : cuts[chunks.offset + len(chunks)]]


def note(content: Any) -> pa.RecordBatch:
    return output(note=pa.array([records.encode(content)], pa.binary()))


def output(**given: pa.Array) -> pa.RecordBatch:
    """A batch of `SCHEMA`, null but for one column."""
    [rows] = map(len, given.values())
    kinds = {"data": pa.binary(), "note": pa.binary(), "error": pa.string()}
    return pa.record_batch({name: pa.nulls(rows, kind) for name, kind in kinds.items()} | given)
