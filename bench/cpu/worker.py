"""What runs inside the process that times one library."""

import dataclasses
import sys
import time
from functools import partial
from typing import Any, NamedTuple

from bench.cpu.libraries import Call, Library, Outcome, Task, blas_kernel
from bench.meters import peak_rise, share_taken_by_others

_WARM_UP_SECONDS = 1.5
"""gpukm leaves small jobs to NumPy until they have cost as much as loading Numba would."""

_SHORT_SECONDS = 0.2
"""A call this short is made twice: a new seed can need a kernel that is not yet loaded."""

_rows: Any = None
_calls: dict[int, Call] = {}


class Sample(NamedTuple):
    seconds: float
    outcome: Outcome
    other_load: float | None = None
    """The share of this process's cores that other processes took meanwhile."""
    peak_bytes: int | None = None


def hold(X: Any) -> None:
    """Keep the rows of the tasks to come."""
    global _rows
    _calls.clear()
    _rows = X.copy()  # Unpickled rows can be misaligned.


def prepare(slot: int, library: Library, task: Task) -> str | None:
    """Import the library and set up its call. Returns the BLAS kernel in use."""
    _calls[slot] = library.prepare(dataclasses.replace(task, X=_rows), library.divergence)
    return library.blas_owner and blas_kernel(library.blas_owner)


def first_call(library: Library, task: Task) -> Sample:
    """From before the import to the first result."""

    def call(seed: int) -> Outcome:
        prepare(0, library, task)
        return _calls[0](seed)

    sample, load = share_taken_by_others(partial(_timed, call, 0))
    return sample._replace(other_load=load)


def load_kernels(slot: int) -> None:
    """Repeat one of gpukm's calls until it turns to Numba, as a working process would have."""
    end = time.perf_counter() + _WARM_UP_SECONDS
    while "gpukm.backends.cpu.backend" not in sys.modules and time.perf_counter() < end:
        for _ in range(2):  # The call that turns may do so midway, and leave kernels unloaded.
            _calls[slot](0)
    wait_until_idle()


def measure(slot: int, seed: int, burst_seconds: float, memory: bool) -> Sample:
    """The best of as many calls as begin within `burst_seconds`, and of at least one."""

    def burst() -> Sample:
        start, best = time.perf_counter(), _timed(_calls[slot], seed)
        again = burst_seconds > 0 and best.seconds < _SHORT_SECONDS
        while again or time.perf_counter() < start + burst_seconds:
            best = min(best, _timed(_calls[slot], seed), key=lambda sample: sample.seconds)
            again = False
        return best

    metered = partial(share_taken_by_others, burst)
    (best, load), peak = peak_rise(metered) if memory else (metered(), None)
    wait_until_idle()
    return best._replace(other_load=load, peak_bytes=peak)


def _timed(call: Call, seed: int) -> Sample:
    start = time.perf_counter()
    outcome = call(seed)
    return Sample(time.perf_counter() - start, outcome)


def wait_until_idle() -> None:
    """Thread pools spin for a while after their work, on cores that the next library needs."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return
