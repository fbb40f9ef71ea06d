"""What runs inside the process that times one library on one task."""

import ctypes
import dataclasses
import gc
import os
import re
import time
from pathlib import Path
from typing import NamedTuple

from bench.cpu.libraries import Call, Library, Outcome, Task, blas_kernel

_WARM_UP_SECONDS = 1.5
"""gpukm leaves small jobs to NumPy until they have cost as much as loading Numba would."""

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
    while time.perf_counter() - loaded < _WARM_UP_SECONDS - _timed(0).seconds:
        pass
    _wait_until_idle()
    return seconds, library.blas_owner and blas_kernel(library.blas_owner)


def warm_call(seed: int, burst_seconds: float) -> Sample:
    """The best of as many calls as begin within `burst_seconds`, and of at least one."""
    others_before, start = _others_seconds(), time.perf_counter()
    best = _timed(seed)
    while time.perf_counter() < start + burst_seconds:
        best = min(best, _timed(seed), key=lambda sample: sample.seconds)
    if others_before is not None:
        load = (_others_seconds() - others_before) / (time.perf_counter() - start)
        best = best._replace(other_load=max(0.0, load))
    _wait_until_idle()
    return best


def warm_call_with_memory(seed: int, burst_seconds: float) -> tuple[Sample, int | None]:
    """`warm_call`, and how far resident memory rose during it. That needs Linux and glibc."""
    gc.collect()
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # Or memory freed earlier is reused unseen.
        Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    except OSError:
        return warm_call(seed, burst_seconds), None
    before = _resident_peak()
    sample = warm_call(seed, burst_seconds)
    return sample, max(0, _resident_peak() - before)


def _timed(seed: int) -> Sample:
    start = time.perf_counter()
    outcome = _call(seed)
    seconds = time.perf_counter() - start
    return Sample(seconds, outcome)


def _others_seconds() -> float | None:
    """The time that other processes have had on this one's cores, per core. That needs Linux."""
    try:
        cores = {f"cpu{number}" for number in os.sched_getaffinity(0)}
        lines = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    except (AttributeError, OSError):
        return None
    ticks = sum(int(count) for line in lines if line[0] in cores for count in line[1:4])
    return (ticks / os.sysconf("SC_CLK_TCK") - time.process_time()) / len(cores)


def _resident_peak() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])


def _wait_until_idle() -> None:
    """Thread pools spin for a while after their work, on cores that the next library needs."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return
