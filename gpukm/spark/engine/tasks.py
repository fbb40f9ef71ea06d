"""What Spark's tasks run. Each function takes a `Seat` and Arrow batches, and gives batches."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pyarrow as pa

from gpukm import records
from gpukm.algorithms.assignment import Centres, adopt_labels
from gpukm.backends.selection import Job
from gpukm.data import Block, steps
from gpukm.spark.engine.devices import Allowance, Seat, Station
from gpukm.spark.engine.link import Invitation, Link
from gpukm.spark.engine.packing import ASSIGNED, PIECE_BYTES, Reader, Tally, packed
from gpukm.spark.engine.pieces import Piece, from_chunks, joined, note, output
from gpukm.spark.engine.replies import EXPECTED_ERRORS, Call, Reply

Batches = Iterable[pa.RecordBatch]

_WITH_CACHES = 1.6
"""A block with its caches takes this much of its size, beside `Job.state_bytes`."""

_RESIDENT_BLOCK, _LARGEST_BLOCK = 2**24 + PIECE_BYTES, 2**28


@dataclass(frozen=True)
class Briefing:
    """What every task of a job knows. `job` is the work that an average one has."""

    offsets: dict[int, int]
    job: Job
    allowance: Allowance
    read: Callable[[Batches], Iterator[Piece]] = from_chunks


class _Share:
    """One task's part of the rows, on its device."""

    def __init__(self, briefing: Briefing, seat: Seat, batches: Batches, resident: bool) -> None:
        self._briefing, self._batches, job = briefing, batches, briefing.job
        # Each block repeats some work on the centres, so it should be far larger than they are.
        size = max(_RESIDENT_BLOCK if resident else PIECE_BYTES, 128 * job.clusters * job.width)
        if not resident:  # Only one block is held at a time.
            blocks = job.input_bytes // min(size, _LARGEST_BLOCK) + 1
            job = replace(job.share(blocks), passes=job.passes * blocks)
        self._loaded: list[tuple[Piece, Block]] = []
        self.station: Station = briefing.allowance.station(seat, job)
        size = size if self.station.backend.device == "cpu" else _LARGEST_BLOCK
        self._block_bytes = min(size, _LARGEST_BLOCK, self.station.room // 8)

    @contextmanager
    def active(self) -> Iterator[None]:
        try:
            with self.station.backend.activate(), np.errstate(all="ignore"):
                yield
        finally:  # Spark keeps this process, and the next task may run in another.
            self._loaded.clear()
            self.station.backend.release()

    def blocks(self) -> Iterator[tuple[Piece, Block]]:
        backend, offsets = self.station.backend, self._briefing.offsets
        # A partition that was empty can only have rows now if the data has changed.
        known = (
            piece for piece in self._briefing.read(self._batches) if piece.partition in offsets
        )
        pieces = (piece.on(backend) for piece in known)
        for piece in joined(pieces, offsets, self._block_bytes):
            offset = offsets[piece.partition] + piece.start
            block = Block(backend, piece.values, piece.weights, offset)
            block.columns.values = dict(piece.columns)
            yield piece, block

    def loaded(self) -> list[tuple[Piece, Block]]:
        """All blocks at once, if they fit."""
        blocks, needed, room = self._loaded, 0.0, self.station.room
        for piece, block in self.blocks():
            job = replace(self._briefing.job, rows=len(piece))
            # Every block keeps totals, but only one at a time works on the centres.
            kept = job if not blocks else replace(job, clusters=job.clusters // 4)
            if (needed := needed + _WITH_CACHES * piece.nbytes + kept.state_bytes) > room:
                place = "its GPU" if block.backend.device != "cpu" else "its Python process"
                raise MemoryError(f"a task's rows need over the {room / 1e6:,.0f} MB of {place}")
            blocks.append((piece, block))
        return blocks

    def calls(self, orders: bytes | bytearray) -> tuple[Call, ...]:
        calls: tuple[Call, ...] = records.decode(orders, self.station.backend.xp.asarray)
        return calls

    def reply(self, blocks: Iterable[tuple[Piece, Block]], calls: tuple[Call, ...]) -> Reply:
        total, combine, backend = Reply(), steps.named(calls[-1][0]).combine, self.station.backend
        for piece, block in blocks:
            total = total.merge(_run(piece, block, calls), combine)
        where = backend.device, backend.name
        return replace(total, tasks=((where, 1),), remark=self.station.remark)


def _run(piece: Piece, block: Block, calls: tuple[Call, ...]) -> Reply:
    if ASSIGNED in block.columns.values and (centres := centres_in(calls[-1])):
        adopt_labels(block, centres, block.columns[ASSIGNED])
    result, writers = None, []
    for name, number, arguments in calls:
        result = steps.named(name).apply(block, number, arguments)
        writers += [number] * block.columns.written
    return Reply(result, len(piece), piece.checksum, tuple(writers))


def centres_in(call: Call) -> Centres | None:
    """The centres of which a call asks each row's nearest, if it does."""
    return next((argument for argument in call[2] if type(argument) is Centres), None)


def pack(reader: Reader, chunk_bytes: int, _: Seat, batches: Batches) -> Batches:
    """Pack one partition."""
    tally = Tally()
    return packed(reader(batches, tally), tally, chunk_bytes)


def repack(
    briefing: Briefing,
    orders: bytes,
    column: str | None,
    value: int | None,
    chunk_bytes: int,
    seat: Seat,
    batches: Batches,
) -> Batches:
    """Pack one partition again, once `orders` have written its durable columns.

    The new rows are those at which `column` is `value`; or with no value, the column; or with no
    column, the same rows along with all their columns.
    """
    share, tally = _Share(briefing, seat, batches, resident=False), Tally()

    def pieces() -> Iterator[Piece]:
        calls = share.calls(orders)
        for piece, block in share.blocks():
            _run(piece, block, calls)
            values, weights, columns = block.values, block.weights, ()
            if column is None:
                columns = tuple(block.columns.values.items())  # type: ignore[assignment]
            elif value is None:
                values = block.columns[column]
            else:
                kept = block.backend.xp.flatnonzero(block.columns[column] == value)
                values, weights = values[kept], None if weights is None else weights[kept]
            if len(values):
                tally.partition, tally.first = piece.partition, (0, values.shape[1])
                arrays = records.decode(records.encode((values, weights, columns)))  # To the host.
                yield tally.count(Piece.of(piece.partition, tally.kept, *arrays))

    with share.active():
        yield from packed(pieces(), tally, chunk_bytes)


def answer_once(
    briefing: Briefing, orders: bytes, most_bytes: int | None, seat: Seat, batches: Batches
) -> Batches:
    """Run `orders` on the rows as they stream by. A reply over `most_bytes` gives only its size."""
    try:
        share = _Share(briefing, seat, batches, resident=False)
        with share.active():
            reply = note(share.reply(share.blocks(), share.calls(orders)))
    except EXPECTED_ERRORS as error:
        yield note(Reply.failed(error))
    else:
        yield reply if most_bytes is None or reply.nbytes <= most_bytes else note(reply.nbytes)


def merge_replies(step: str, _: Seat, batches: Batches) -> Batches:
    """One node of the tree in which large replies are combined."""
    total, combine = Reply(), steps.named(step).combine
    for batch in batches:
        if len(errors := batch.column("error").drop_null()):
            yield output(error=errors.cast(pa.string()))
        replies = (records.decode(cell.as_py()) for cell in batch.column("note").drop_null())
        total = reduce(lambda left, right: left.merge(right, combine), replies, total)
    yield note(total)


def serve(briefing: Briefing, invitation: Invitation, seat: Seat, batches: Batches) -> Batches:
    """Keep the rows on the device, and answer the driver until it hangs up."""
    try:
        link = Link.to_driver(invitation, seat.number)
    except OSError as error:
        yield note(f"a task cannot reach the driver at {invitation.host} ({error})")
        return
    with closing(link), suppress(ConnectionError, TimeoutError):
        orders = _next_orders(link)  # First, since a speculative twin may never get any.
        try:
            share = _Share(briefing, seat, batches, resident=True)
            with share.active():
                blocks = share.loaded()
                while True:
                    link.send(records.encode(share.reply(blocks, share.calls(orders))))
                    orders = _next_orders(link)
        except EXPECTED_ERRORS as error:
            link.send(records.encode(Reply.failed(error)))
            _next_orders(link)  # To hang up first could lose the message.


def _next_orders(link: Link) -> bytearray:
    while not (orders := link.receive()):
        pass
    return orders
