"""Streams, events and pinned memory.

Kernels run at once. A copy on a stream of its own is put off until something waits for it, so a
missing wait reads poison, and a pinned buffer that is reused too soon sends the wrong rows.
"""

import threading
from collections import deque

import numpy as np

from tests.emulator.machine import active

_one_at_a_time = threading.RLock()


class PinnedMemory(bytearray):
    pass


def empty_pinned(shape, dtype=float):
    return np.ndarray(shape, dtype, PinnedMemory(np.empty(shape, dtype).nbytes))


def is_pinned(array) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, PinnedMemory)


class Stream:
    ptr = 0

    def __init__(self, non_blocking=False):
        self.waiting, self.queued = deque(), 0

    def queue(self, work):
        with _one_at_a_time:
            self.waiting.append(work)
            self.queued += 1

    def run_until(self, count):
        with _one_at_a_time:
            while self.queued - len(self.waiting) < count:
                self.waiting.popleft()()

    def record(self):
        return Event(self, self.queued)

    def wait_event(self, event):
        event.stream.run_until(event.count)

    def synchronize(self):
        self.record().synchronize()


class Event:
    def __init__(self, stream, count):
        self.stream, self.count = stream, count

    def synchronize(self):
        active().synchronisations += 1
        self.stream.run_until(self.count)
