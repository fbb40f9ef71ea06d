"""`refine=True` beside scikit-learn's ten restarts."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bench import referee
from bench.cpu.libraries import Call, Library, Outcome, Task
from bench.cpu.race import race
from bench.cpu.suites import Case, Options
from bench.problems import Shape, overlapping_clusters
from bench.results import Comparison, speed_up

_BEST_KNOWN = {
    "s1": 8.9176156e12,
    "s2": 1.3279109e13,
    "a1": 1.2146258e10,
    "a3": 2.8937415e10,
    "unbalance": 2.1449206e11,
    "birch1": 9.2772858e13,
}
"""The lowest sums of squares seen from the class means, or from 100 restarts."""
_NEAR, _SEEDS, _MOST_MISSES = 1.0005, 20, 1
_SHAPES = Shape(20_000, 2, 100), Shape(20_000, 32, 64)


def _fit(path: str, params: dict[str, Any], task: Task, _: str) -> Call:
    module, _, name = path.rpartition(".")
    kind = getattr(import_module(module), name)

    def call(seed: int) -> Outcome:
        model = kind(len(task.centers), random_state=seed, **params).fit(task.X)
        return Outcome(model.cluster_centers_, model.n_iter_)

    return call


_OURS = Library(
    "gpukm refined",
    "gpukm",
    partial(_fit, "gpukm.GeneralizedKMeans", {"refine": True, "device": "cpu"}),
)
_PEER = Library(
    "scikit-learn, 10 restarts", "sklearn", partial(_fit, "sklearn.cluster.KMeans", {"n_init": 10})
)


def _against_restarts(name: str, task: Task, options: Options, target: float | None) -> Case:
    ours, peer = measured = race(task, [_OURS, _PEER], options.seeds)
    return Case(name, measured, [speed_up(name, ours, [peer], target)])


def _against_the_best(name: str, task: Task) -> Comparison:
    fit = _OURS.prepare(task, _OURS.divergence)
    costs = [referee.cost(task.X, fit(seed).centers, _OURS.divergence) for seed in range(_SEEDS)]
    ratios = 2 * np.array(costs) / _BEST_KNOWN[name]
    misses = int((ratios > _NEAR).sum())
    return Comparison(
        f"{name}: {_SEEDS - misses} of {_SEEDS} seeds near the best known",
        cost_ratio=float(ratios.max()),
        target=f"≥ {_SEEDS - _MOST_MISSES} within 0.05%",
        verdict="met" if misses <= _MOST_MISSES else "missed",
    )


def refine(options: Options) -> Iterator[Case]:
    """`refine=True`: speed-up over scikit-learn with `n_init=10`, as means over the seeds. For the
    sets of `--data`, also the worst of 20 seeds against the best known cost."""
    for name in _BEST_KNOWN:
        if options.data and (path := options.data / f"{name}.npz").exists():
            with np.load(path) as arrays:
                task = Task(
                    "default", arrays["X"].astype("float64"), np.empty((len({*arrays["y"]}), 0))
                )
            case = _against_restarts(name, task, options, 1.0)
            case.comparisons.append(_against_the_best(name, task))
            yield case
    for shape in options.targets(dict.fromkeys(_SHAPES)):
        task = Task("default", overlapping_clusters(shape, options.seed), np.empty((shape.k, 0)))
        yield _against_restarts(str(shape), task, options, None)
