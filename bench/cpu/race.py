"""Timing several libraries on one task: each in a process of its own, taking turns."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from bench import processes, referee
from bench.cpu import worker
from bench.cpu.libraries import Library, Task
from bench.results import Measurement

_LONG_SECONDS = 2.0
"""A peer's first call of this length counts as warm: what a second would save is lost in it."""

_TIMES_OURS = 3
_COMPILING_SECONDS = {"tslearn": 20.0}
"""More time for a first call that compiles. It is no part of a bound."""


class Pace(NamedTuple):
    """What a race may spend, in seconds."""

    burst: float = 0.1
    """For a turn. One call of a millisecond would mostly time the waking of a core."""
    rounds: float = 4.0
    """For repeating the same work. With 0, a long first call of ours counts too."""
    seeds: float = 10.0
    """For one library's seeds."""
    patience: float = 15.0
    """For a peer's call, or `_TIMES_OURS` times ours if that is longer."""
    memory: bool = True


STEADY = Pace()
BRISK = Pace(burst=0.03, rounds=0.5, seeds=1.5, patience=6.0, memory=False)


def race(
    task: Task, libraries: Sequence[Library], rounds: int, pace: Pace = STEADY
) -> list[Measurement]:
    """Measure each library in interleaved rounds. The first is ours.

    A default fit takes a new seed in each round, and its figures are means; a slow library gets
    fewer seeds. The other tasks repeat the same work, so noise can only add time: they keep the
    best round, and all stop together when they are slow.
    """
    ours, *others = runners = [_Runner(*entry, task, pace) for entry in enumerate(libraries)]
    worker.wait_until_idle()  # This process's own threads drew the rows.
    ours.warm_up()
    ours.take_turn(0)
    for runner in others:
        if runner.library.module != "gpukm":
            runner.patience = max(pace.patience, _TIMES_OURS * ours.spent)
        runner.warm_up()
        runner.take_turn(0)
    end = time.monotonic() + pace.rounds - sum(runner.spent for runner in runners)
    for number in range(1, rounds):
        if task.operation == "default":
            for runner in runners:
                if runner.spent < pace.seeds:
                    runner.take_turn(number)
        elif time.monotonic() < end + (pace.rounds if number == 1 else 0):
            for runner in runners:
                runner.take_turn(number)
    return [runner.finish() for runner in runners]


def first_call(task: Task, library: Library) -> Measurement:
    """One call in a new process, with the import."""
    result = Measurement(library.name, shared_start=task.operation == "lloyd")
    with closing(processes.Process(library.environment)) as process, _reporting(result):
        process.ask(worker.hold, task.X)
        sample = process.ask(worker.first_call, library, replace(task, X=None))
        _summarise(result, [sample], task, library)
        result.first_seconds = result.seconds
    return result


class _Runner:
    """One library in one race, and what it has reported so far."""

    def __init__(self, slot: int, library: Library, task: Task, pace: Pace) -> None:
        self.library, self._slot, self._task, self._pace = library, slot, task, pace
        self.patience: float | None = None
        self._samples: list[worker.Sample] = []
        self._process: processes.Process | None = None
        self._result = Measurement(
            library.name, shared_start=library.takes_centers and task.operation == "lloyd"
        )
        if not library.installed:
            self._result.error = "not installed"

    @property
    def spent(self) -> float:
        return sum(sample.seconds for sample in self._samples)

    def warm_up(self) -> None:
        if self._result.error:
            return
        module = self.library.module
        with _reporting(self._result):
            sample = self._measure(0, 0.0, self._pace.memory, _COMPILING_SECONDS.get(module, 0))
            if module == "gpukm" and self._pace.rounds:
                self._process.ask(worker.load_kernels, self._slot)
            elif sample and sample.seconds > _LONG_SECONDS and module not in _COMPILING_SECONDS:
                self._samples.append(sample)

    def take_turn(self, number: int) -> None:
        if self._result.error or self._result.stopped or len(self._samples) > number:
            return
        seed = number if self._task.operation == "default" else 0
        with _reporting(self._result):
            if sample := self._measure(seed, self._pace.burst, self._pace.memory and not number):
                self._samples.append(sample)

    def finish(self) -> Measurement:
        if self._samples and not self._result.error:
            self._result.stopped = False  # What it finished is a better figure than a bound.
            _summarise(self._result, self._samples, self._task, self.library)
        return self._result

    def _measure(
        self, seed: int, burst: float, memory: bool, grace: float = 0.0
    ) -> worker.Sample | None:
        process, limit = self._prepared(), self.patience and self.patience + grace
        try:
            return process.ask(worker.measure, self._slot, seed, burst, memory, limit=limit)
        except TimeoutError:
            self._result.stopped, self._result.seconds = True, self.patience
            return None

    def _prepared(self) -> processes.Process:
        """Its process, which is a new one if another of the library's calls was stopped."""
        process = processes.kept(self.library.module, self.library.environment)
        if process is not self._process:
            if process.rows is not self._task.X:
                process.ask(worker.hold, self._task.X)
                process.rows = self._task.X
            task = replace(self._task, X=None)
            self._result.blas = process.ask(worker.prepare, self._slot, self.library, task)
            self._process = process
        return process


@contextmanager
def _reporting(result: Measurement) -> Iterator[None]:
    """A library that fails or crashes loses only its own row."""
    try:
        yield
    except processes.WorkerError as error:
        result.error = str(error)


def _summarise(
    result: Measurement, samples: list[worker.Sample], task: Task, library: Library
) -> None:
    result.samples, result.peak_bytes = [each.seconds for each in samples], samples[0].peak_bytes
    if task.operation != "default":
        samples = [min(samples, key=lambda each: each.seconds)]
    outcomes = [each.outcome for each in samples]
    result.seconds = fmean(each.seconds for each in samples)
    if samples[0].other_load is not None:
        result.other_load = fmean(each.other_load for each in samples)
    if outcomes[0].centers is not None:
        result.cost = fmean(
            each.measure(task.X)
            if each.measure
            else referee.cost(task.X, each.centers, library.divergence, labels=each.labels)
            for each in outcomes
        )
    if outcomes[0].iterations is not None:
        result.iterations = fmean(each.iterations for each in outcomes)
