"""Measure one row of the GPU table: `python -m bench.gpu.measure ROW OUTPUT [--rehearse]`.

Each library's result is appended to OUTPUT as a line of JSON, so a later crash cannot lose it.
"""

import gc
import json
import sys
import traceback
from collections.abc import Callable
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import click
import cupy
import numpy as np

from bench import referee
from bench.gpu import timing
from bench.gpu.libraries import GPUKM, Fit, Library, Outcome, Problem, entrants
from bench.gpu.rows import ROWS, Row
from bench.problems import (
    ITERATIONS,
    overlapping_clusters,
    starting_centers,
    unit_interval_clusters,
)
from bench.results import Measurement, describe
from gpukm.arrays import Array

_MOST_ITERATIONS = 300
_MOST_REPEATS = 10
_REPEAT_SECONDS = 1.0


@click.command()
@click.argument("number", type=int)
@click.argument("output", type=click.Path(path_type=Path))
@click.option("--rehearse", is_flag=True)
def main(number: int, output: Path, rehearse: bool) -> None:
    row = ROWS[number].tiny() if rehearse else ROWS[number]
    problem, start = _make_problem(row)
    faults = []
    for library in entrants(row):
        if rehearse and library is not GPUKM:
            result = Measurement(library.name, error="needs a real card")
        elif find_spec(library.module) is None:
            result = Measurement(library.name, error="not installed")
        else:
            try:
                result = _measure(library, problem, start, timed=not rehearse)
            except Exception as error:
                traceback.print_exc()
                result = Measurement(library.name, error=describe(error))
        _append(output, asdict(result))
        if library is GPUKM:
            faults = _faults(result)
    if not (rehearse or faults) and find_spec("torch"):  # Last, since a profiler slows launches.
        fit, iterations = GPUKM.prepare(problem), _iterations(start)
        _append(output, {"kernels": timing.by_kernel(lambda: fit(start, iterations))})
    if faults:
        sys.exit(f"gpukm: {'; '.join(faults)}")


def _append(output: Path, line: object) -> None:
    with output.open("a") as stream:
        print(json.dumps(line), file=stream)


def _iterations(start: Array | None) -> int:
    return _MOST_ITERATIONS if start is None else ITERATIONS


def _make_problem(row: Row) -> tuple[Problem, Array | None]:
    generate = unit_interval_clusters if row.divergence == "kl" else overlapping_clusters
    X = generate(row.shape).astype(row.dtype, copy=False)
    weights = start = None
    if row.weighted:
        weights = cupy.asarray(np.random.default_rng(0).uniform(0.5, 2, len(X)).astype(np.float32))
    if not row.to_convergence:
        start = cupy.asarray(starting_centers(X, row.shape.k))
    return Problem(row, cupy.asarray(X), weights), start


def _measure(library: Library, problem: Problem, start: Array | None, timed: bool) -> Measurement:
    X, divergence = problem.X, problem.row.divergence
    iterations = _iterations(start)
    fit = library.prepare(problem._replace(X=X.astype(library.cast)) if library.cast else problem)

    first_seconds, first = _time(fit, start, iterations)
    result = Measurement(library.name, iterations=first.iterations, shared_start=start is not None)
    peak_bytes = _watch_memory(library.allocator if timed else None)
    seconds, second = _time(fit, start, iterations)
    result.peak_bytes = peak_bytes()
    if timed:
        repeats = min(_MOST_REPEATS - 1, max(1, int(_REPEAT_SECONDS / seconds)))
        result.samples = [seconds, *(_time(fit, start, iterations)[0] for _ in range(repeats))]
        result.first_seconds, result.seconds = first_seconds, min(result.samples)

    result.repeatable = bool(
        (first.centers == second.centers).all() and (first.labels == second.labels).all()
    )
    result.cost = referee.cost(X, first.centers, divergence, weights=problem.weights)
    # Lagging labels belong to centres that were not returned. One more iteration, from the
    # centres that were, gives the labels of those.
    labels = fit(first.centers, 1).labels if library.labels_lag else first.labels
    result.wrong_labels = referee.wrong_labels(X, first.centers, divergence, labels)
    return result


def _time(fit: Fit, start: Array | None, iterations: int) -> tuple[float, Outcome]:
    return timing.timed(lambda: fit(start, iterations))


def _watch_memory(allocator: str | None) -> Callable[[], int | None]:
    """A function that gives the most memory taken from `allocator` since this call."""
    gc.collect()
    if allocator == "torch":
        import torch

        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        return lambda: torch.cuda.max_memory_allocated() - held
    if allocator == "cupy":
        # A pool keeps what it has taken, so its growth is its peak. Gaps in the blocks that it
        # already holds count as growth, which errs against us.
        pool = cupy.get_default_memory_pool()
        pool.free_all_blocks()
        held = pool.used_bytes()
        return lambda: pool.total_bytes() - held
    return lambda: None


def _faults(ours: Measurement) -> list[str]:
    """A slow result is a finding. These are failures."""
    if ours.error:
        return [ours.error]
    faults = []
    if ours.wrong_labels:
        faults.append(f"{ours.wrong_labels} labels differ from float64")
    if not ours.repeatable:
        faults.append("two runs differ")
    if not np.isfinite(ours.cost):
        faults.append(f"the cost is {ours.cost}")
    return faults


if __name__ == "__main__":
    main()
