"""Timing work on the card."""

import time
from collections.abc import Callable
from typing import TypeVar

import cupy

T = TypeVar("T")


def timed(work: Callable[[], T]) -> tuple[float, T]:
    """The seconds from an idle card to an idle card, and the result."""
    cupy.cuda.Device().synchronize()
    begin = time.perf_counter()
    result = work()
    cupy.cuda.Device().synchronize()
    return time.perf_counter() - begin, result


def back_to_back(launch: Callable[[], object], seconds: float = 0.02) -> float:
    """The mean time of warm launches, made for about so long."""
    launch()
    repeats = 1 + int(seconds / timed(launch)[0])
    return timed(lambda: [launch() for _ in range(repeats)])[0] / repeats


def by_kernel(work: Callable[[], object]) -> dict[str, float]:
    """Each kernel's seconds, longest first. PyTorch's profiler sees those of any library."""
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CUDA]) as recorded:
        timed(work)
    events = sorted(recorded.key_averages(), key=lambda event: -event.device_time_total)
    return {event.key: event.device_time_total / 1e6 for event in events if event.device_time_total}
