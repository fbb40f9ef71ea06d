"""What runs inside the process that times one library on one task."""

import dataclasses
import time
from typing import NamedTuple

from bench.cpu.libraries import Call, Library, Outcome, Task, blas_kernel
from bench.meters import peak_rise, share_taken_by_others

_WARM_UP_SECONDS = 1.5
"""gpukm leaves small jobs to NumPy until they have cost as much as loading Numba would."""

_LONG_SECONDS = 5.0

_call: Call


class Sample(NamedTuple):
    seconds: float
    outcome: Outcome
    other_load: float | None = None
    """The share of this process's cores that other processes took meanwhile."""


def first_call(library: Library, task: Task) -> tuple[float, str | None]:
    """The seconds from before the import to the first result, and the BLAS kernel in use."""
    global _call
    task = dataclasses.replace(task, X=task.X.copy())  # Unpickled rows can be misaligned.
    start = time.perf_counter()
    _call = library.prepare(task, library.divergence)
    _call(0)
    seconds = time.perf_counter() - start
    loaded = time.perf_counter()
    while (
        seconds < _LONG_SECONDS
        and time.perf_counter() - loaded < _WARM_UP_SECONDS - _timed(0).seconds
    ):
        pass
    _wait_until_idle()
    return seconds, library.blas_owner and blas_kernel(library.blas_owner)


def warm_call(seed: int, burst_seconds: float) -> Sample:
    """The best of as many calls as begin within `burst_seconds`, and of at least one."""

    def burst() -> Sample:
        start, best = time.perf_counter(), _timed(seed)
        while time.perf_counter() < start + burst_seconds:
            best = min(best, _timed(seed), key=lambda sample: sample.seconds)
        return best

    best, load = share_taken_by_others(burst)
    _wait_until_idle()
    return best._replace(other_load=load)


def warm_call_with_memory(seed: int, burst_seconds: float) -> tuple[Sample, int | None]:
    """`warm_call`, and how far resident memory rose during it."""
    return peak_rise(lambda: warm_call(seed, burst_seconds))


def _timed(seed: int) -> Sample:
    start = time.perf_counter()
    outcome = _call(seed)
    seconds = time.perf_counter() - start
    return Sample(seconds, outcome)


def _wait_until_idle() -> None:
    """Thread pools spin for a while after their work, on cores that the next library needs."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return
