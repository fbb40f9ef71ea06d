"""Streams, events, graphs and pinned memory.

Kernels run at once. A copy on a stream of its own is put off until something waits for it, so a
missing wait reads poison, and a pinned buffer that is reused too soon sends the wrong rows.
A capture takes raw kernels only, where CuPy would also record array operations.
"""

import threading
from collections import deque

import numpy as np

from tests.emulator.machine import CUDARuntimeError, active, capture_error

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
    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else id(self)
        self.device_id = -1 if null else active().thread.device
        self.waiting, self.queued = deque(), 0
        self.capture = None

    def __enter__(self):
        thread = active().thread
        if self.device_id not in (-1, thread.device):
            raise RuntimeError(f"The stream is on device {self.device_id}, not the current one.")
        self._entered = thread.streams[thread.device]
        self._entered.append(self)
        return self

    def __exit__(self, *exception):
        self._entered.pop()

    def begin_capture(self, mode=None):
        if not self.ptr:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        if self.is_capturing():
            raise CUDARuntimeError("cudaErrorIllegalState: the stream is already capturing")
        self.capture = []

    def end_capture(self):
        if not self.is_capturing():
            raise CUDARuntimeError("cudaErrorIllegalState: the stream is not capturing")
        launches, self.capture = self.capture, None
        return Graph(launches, self.device_id)

    def is_capturing(self):
        return self.capture is not None

    def queue(self, work):
        with _one_at_a_time:
            self.waiting.append(work)
            self.queued += 1

    def run_until(self, count):
        with _one_at_a_time:
            while self.queued - len(self.waiting) < count:
                self.waiting.popleft()()

    def record(self):
        if self.is_capturing():
            raise capture_error("an event or a synchronisation")
        return Event(self, self.queued)

    def wait_event(self, event):
        if self.is_capturing():
            raise capture_error("a wait for an event")
        event.stream.run_until(event.count)

    def synchronize(self):
        self.record().synchronize()


def current_stream():
    thread = active().thread
    entered = thread.streams[thread.device]
    return entered[-1] if entered else Stream(null=True)


class Graph:
    def __init__(self, launches, device_id):
        self._launches, self._device_id = launches, device_id

    def launch(self, stream=None):
        machine = active()
        if (stream or current_stream()).is_capturing():
            raise capture_error("a graph's launch")
        if machine.thread.device != self._device_id:
            raise RuntimeError(f"The graph is on device {self._device_id}, not the current one.")
        machine.graph_launches += 1
        for run in self._launches:
            run()


class Event:
    def __init__(self, stream, count):
        self.stream, self.count = stream, count

    def synchronize(self):
        active().synchronisations += 1
        self.stream.run_until(self.count)
