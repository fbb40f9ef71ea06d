"""Timing several libraries on one task: each in a process of its own, taking turns."""

import multiprocessing
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from statistics import fmean
from typing import Any

from bench import referee
from bench.cpu import worker
from bench.cpu.libraries import Library, Task
from bench.results import Measurement, describe

_BURST_SECONDS = 0.1  # One call of a millisecond would mostly time the waking of a core.
_BUDGET_SECONDS = 8.0
_LEAST_ROUNDS = 2


def race(task: Task, libraries: Sequence[Library], rounds: int) -> list[Measurement]:
    """Measure each library, over the same number of interleaved rounds.

    A default fit takes a new seed in each round, and its figures are means. The other tasks repeat
    the same work, so noise can only add time: they keep the best round, and stop early when slow.
    """
    seeded = task.operation == "default"
    with ExitStack() as stack:
        runners = [_Runner(library, task, stack) for library in libraries]
        for runner in runners:
            runner.first_call()
        end = time.monotonic() + _BUDGET_SECONDS
        for number in range(rounds):
            if not seeded and number >= _LEAST_ROUNDS and time.monotonic() > end:
                break
            for runner in runners:
                runner.warm_call(seed=number if seeded else 0)
    return [runner.finish(seeded) for runner in runners]


class _Runner:
    """One library's process, and what it has reported so far."""

    def __init__(self, library: Library, task: Task, stack: ExitStack) -> None:
        self._library = library
        self._task = task
        self._samples: list[worker.Sample] = []
        self._result = Measurement(
            library.name, shared_start=library.takes_centers and task.operation == "lloyd"
        )
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._process = stack.enter_context(pool)

    def first_call(self) -> None:
        if not self._library.installed:
            self._result.error = "not installed"
        elif reply := self._ask(worker.first_call, self._library, self._task):
            self._result.first_seconds, self._result.blas = reply

    def warm_call(self, seed: int) -> None:
        if self._samples:
            sample = self._ask(worker.warm_call, seed, _BURST_SECONDS)
        else:
            reply = self._ask(worker.warm_call_with_memory, seed, _BURST_SECONDS)
            sample, self._result.peak_bytes = reply or (None, None)
        if sample:
            self._samples.append(sample)

    def finish(self, seeded: bool) -> Measurement:
        result = self._result
        if result.error:
            return result
        counted = self._samples if seeded else [min(self._samples, key=lambda each: each.seconds)]
        outcomes = [each.outcome for each in counted]
        result.samples = [each.seconds for each in self._samples]
        result.seconds = fmean(each.seconds for each in counted)
        if counted[0].other_load is not None:
            result.other_load = fmean(each.other_load for each in counted)
        result.cost = fmean(
            each.measure(self._task.X)
            if each.measure
            else referee.cost(
                self._task.X, each.centers, self._library.divergence, labels=each.labels
            )
            for each in outcomes
        )
        if self._task.operation != "predict":
            result.iterations = fmean(each.iterations for each in outcomes)
        return result

    def _ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run `function` in the process. A library that fails or crashes loses only its own row."""
        if self._result.error:
            return None
        try:
            return self._process.submit(function, *arguments).result()
        except Exception as error:
            self._result.error = describe(error)
            return None
