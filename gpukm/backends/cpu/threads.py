"""A pool of threads for kernels that release the GIL.

Numba's own `prange` is avoided: its OpenMP layer kills forked children, and its workqueue layer
aborts when two threads call it at once.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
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


def share(worker: Callable[[Iterator[S]], T], jobs: Iterable[S], threads: int) -> list[T]:
    """Run `worker` on up to `threads` threads, which all draw from one iterator of `jobs`.

    The caller is one of them, so a busy pool slows a call but cannot block it.
    """
    jobs = list(jobs)
    queue = iter(jobs)
    if min(threads, len(jobs)) <= 1:
        return [worker(queue)]
    error_state = np.geterr()

    def help_out() -> T:
        with np.errstate(**error_state):
            return worker(queue)

    helpers = [_pool().submit(help_out) for _ in range(min(threads, len(jobs)) - 1)]
    try:
        results = [worker(queue)]
    finally:
        jobs.clear()  # After Ctrl-C or an error, the others stop at their next job.
    return results + [helper.result() for helper in helpers if not helper.cancel()]
