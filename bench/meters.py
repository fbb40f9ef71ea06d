"""What is measured around a call beside its time. Both meters need Linux."""

import ctypes
import gc
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")


def peak_rise(call: Callable[[], T]) -> tuple[T, int | None]:
    """The result of `call`, and how far resident memory rose during it."""
    gc.collect()
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # Or memory freed earlier is reused unseen.
        Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    except OSError:
        return call(), None
    before = _resident_peak()
    return call(), max(0, _resident_peak() - before)


def share_taken_by_others(call: Callable[[], T]) -> tuple[T, float | None]:
    """The result of `call`, and the share of our cores that went to others than our descendants."""
    before, start = _others_seconds(), time.perf_counter()
    result, elapsed = call(), time.perf_counter() - start
    if before is None:
        return result, None
    tick = 1 / os.sysconf("SC_CLK_TCK")  # The counters' own error, which short calls would show.
    return result, max(0.0, (_others_seconds() - before - tick) / elapsed)


def _others_seconds() -> float | None:
    own = time.process_time() + sum(os.times()[2:4])  # With the children that have ended.
    try:
        cores = {f"cpu{number}" for number in os.sched_getaffinity(0)}
        lines = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    except (AttributeError, OSError):
        return None
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            own += sum(child.cpu_times()[:4])
    ticks = sum(int(count) for line in lines if line[0] in cores for count in line[1:4])
    return (ticks / os.sysconf("SC_CLK_TCK") - own) / len(cores)


def _resident_peak() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])
