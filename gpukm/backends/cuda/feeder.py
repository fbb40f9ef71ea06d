"""Copying blocks to a GPU while it works on others, through pinned memory and a second stream."""

from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from typing import Any

import numpy as np

from gpukm.arrays import Array
from gpukm.backends.csr import Csr, arrays_of
from gpukm.backends.cuda.card import Card

_COPYING_THREADS, _BYTES_WORTH_A_THREAD = 4, 2**22
"""One thread copies host memory several times more slowly than the bus can carry it."""


class Feeder:
    """While block i is at work, threads copy block i + 1 into a pinned buffer and send it.

    A Feeder serves one call of `feed`.
    """

    def __init__(self, card: Card) -> None:
        self._card, self._xp = card, card.xp
        self._copies = self._xp.cuda.Stream(non_blocking=True)
        self._copiers = ThreadPoolExecutor(_COPYING_THREADS, "gpukm copier")
        self._pinned: dict[tuple[int, int], np.ndarray] = {}
        self._sent: list[Any] = [None, None]
        """For each of the two sets of pinned buffers, the end of its last copy."""

    def feed(self, parts: Sequence[np.ndarray | Csr]) -> Generator[Array | Csr, None, None]:
        work = self._xp.cuda.get_current_stream()
        with ThreadPoolExecutor(1, "gpukm feeder") as thread:
            coming = self._order(thread, parts[0], 0)
            try:
                for place in range(1, len(parts) + 1):
                    matrix, arrival = coming
                    work.wait_event(arrival.result())
                    if place < len(parts):
                        coming = self._order(thread, parts[place], place % 2)
                    yield matrix
                    del matrix
            finally:  # No memory may go back to the pool while a copy can still write to it.
                thread.shutdown()
                self._copiers.shutdown()
                self._copies.synchronize()

    def _order(
        self, thread: ThreadPoolExecutor, part: np.ndarray | Csr, side: int
    ) -> tuple[Array | Csr, Future[Any]]:
        sources = arrays_of(part.trimmed() if isinstance(part, Csr) else part)
        targets = [self._xp.empty(source.shape, dtype=source.dtype) for source in sources]
        # The pool may have handed out memory that queued kernels are still to use.
        free = self._xp.cuda.get_current_stream().record()
        arrival = thread.submit(self._send, sources, targets, free, side)
        if isinstance(part, Csr):
            return Csr(targets[0], targets[1], targets[2], part.width), arrival
        return targets[0], arrival

    def _send(
        self, sources: Sequence[np.ndarray], targets: list[Array], free: Any, side: int
    ) -> Any:
        with self._card.activate():
            if self._sent[side] is not None:
                self._sent[side].synchronize()
            self._copies.wait_event(free)
            for number, (source, target) in enumerate(zip(sources, targets, strict=True)):
                staged = self._buffer((side, number), source.nbytes)
                staged = staged.view(source.dtype).reshape(source.shape)
                self._stage(staged, source)
                target.set(staged, stream=self._copies)
            self._sent[side] = self._copies.record()
            return self._sent[side]

    def _stage(self, staged: np.ndarray, source: np.ndarray) -> None:
        count = min(_COPYING_THREADS, source.nbytes // _BYTES_WORTH_A_THREAD)
        if count < 2:
            staged[...] = source
        else:
            shares = np.array_split(staged, count), np.array_split(source, count)
            list(self._copiers.map(np.copyto, *shares))

    def _buffer(self, name: tuple[int, int], size: int) -> np.ndarray:
        if name not in self._pinned or len(self._pinned[name]) < size:
            self._pinned[name] = import_module("cupyx").empty_pinned(max(size, 8), "uint8")
        return self._pinned[name][:size]
