"""A pool of threads for kernels that release the GIL.

Numba's own `prange` is avoided: its OpenMP layer kills forked children, and its workqueue layer
aborts when two threads call it at once.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import TypeVar

import numpy as np
from joblib import cpu_count

S = TypeVar("S")
T = TypeVar("T")


@cache
def _cores() -> int:
    return int(cpu_count())  # Unlike os.cpu_count, it respects affinity and container quotas.


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_cores(), thread_name_prefix="gpukm")


def _forget_parent() -> None:
    _cores.cache_clear()
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)


def thread_count() -> int:
    """The cores that this process may use, or OMP_NUM_THREADS if that is fewer."""
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(1, min(_cores(), int(wanted))) if wanted.isdecimal() else _cores()


def share(worker: Callable[[Iterator[S]], T], jobs: Sequence[S], threads: int) -> list[T]:
    """Run `worker` on up to `threads` threads, each with an iterator over some of the `jobs`.

    A thread starts on its own run of jobs, the same in every pass, so that their rows stay in its
    caches. Then it takes from the ends of the others' runs. The caller is one of the threads, so a
    busy pool slows a call but cannot block it.
    """
    threads = min(threads, len(jobs))
    if threads <= 1:
        return [worker(iter(jobs))]
    cuts = [len(jobs) * number // threads for number in range(threads + 1)]
    runs = [deque(jobs[start:stop]) for start, stop in pairwise(cuts)]
    error_state = np.geterr()

    def help_out(number: int) -> T:
        with np.errstate(**error_state):
            return worker(_take(runs, number))

    helpers = [_pool().submit(help_out, number) for number in range(1, threads)]
    try:
        results = [worker(_take(runs, 0))]
    finally:
        for run in runs:  # After Ctrl-C or an error, the others stop at their next job.
            run.clear()
    return results + [helper.result() for helper in helpers if not helper.cancel()]


def _take(runs: list[deque[S]], own: int) -> Iterator[S]:
    for take in (runs[own].popleft, *(run.pop for run in runs[own + 1 :] + runs[:own])):
        with suppress(IndexError):
            while True:
                yield take()
