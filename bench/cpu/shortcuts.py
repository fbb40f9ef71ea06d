"""The ways in which gpukm skips work, each beside the same fit without it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np

from bench.cpu.libraries import GPUKM, Call, Library, Outcome, Task
from bench.cpu.race import race
from bench.cpu.suites import Case, Options
from bench.problems import (
    Shape,
    histograms,
    overlapping_clusters,
    separated_clusters,
    starting_centers,
    uneven_columns,
)
from bench.results import Comparison, Measurement, slow_down, speed_up

_EUCLIDEAN = "squared_euclidean"
_CONVERGING = (
    ("separated", separated_clusters, _EUCLIDEAN, (Shape(200_000, 2, 100), Shape(50_000, 64, 128))),
    (
        "overlapping",
        overlapping_clusters,
        _EUCLIDEAN,
        (Shape(100_000, 8, 64), Shape(30_000, 128, 256)),
    ),
    ("KL", histograms, "kl", (Shape(50_000, 32, 64),)),
    ("L1", overlapping_clusters, "l1", (Shape(30_000, 32, 64),)),
)
_FILTERED = (
    ("offset", lambda shape, seed: overlapping_clusters(shape, seed) + 1000, _EUCLIDEAN),
    ("uneven columns", uneven_columns, _EUCLIDEAN),
    ("KL histograms", histograms, "kl"),
)
_FILTER_SHAPES = Shape(100_000, 32, 64), Shape(30_000, 256, 256)
_MOST_ITERATIONS = 1000
_AUTO_LIMIT, _BIRCH_TARGET = 1.1, 5.0


def _converge(module: str, algorithm: str, task: Task, divergence: str) -> Call:
    if module == "gpukm":
        from gpukm import GeneralizedKMeans

        build = partial(GeneralizedKMeans, divergence=divergence, device="cpu")
    else:
        from sklearn.cluster import KMeans as build  # noqa: N813

    settings = {"init": task.centers, "n_init": 1, "max_iter": _MOST_ITERATIONS, "tol": 0}

    def call(_: int) -> Outcome:
        model = build(len(task.centers), algorithm=algorithm, **settings).fit(task.X)
        return Outcome(model.cluster_centers_, model.n_iter_)

    return call


def _by(algorithm: str, divergence: str = _EUCLIDEAN, module: str = "gpukm") -> Library:
    name = f"{'gpukm' if module == 'gpukm' else 'scikit-learn'} {algorithm}"
    return Library(name, module, partial(_converge, module, algorithm), divergence)


def _identical(name: str, ours: Measurement, base: Measurement, limit: float | None) -> Comparison:
    """A shortcut may change nothing but the time."""
    row = slow_down(name, ours, base, limit, same_iterations=False)
    if row.ratio and (ours.cost, ours.iterations) != (base.cost, base.iterations):
        row.verdict = "results differ"
    return row


def _converging(name: str, task: Task, divergence: str, rounds: int, *peers: Library) -> Case:
    ours = [_by(algorithm, divergence) for algorithm in ("auto", "lloyd", "accelerated")]
    auto, plain, bounded, *theirs = measured = race(task, [*ours, *peers], rounds)
    better = min(plain, bounded, key=lambda each: 0 if each.error else each.seconds)
    rows = [
        _identical(f"{name} auto", auto, better, _AUTO_LIMIT),
        _identical(f"{name} accelerated", bounded, plain, None),
    ]
    return Case(name, measured, rows + [speed_up(name, auto, theirs, _BIRCH_TARGET)] * bool(peers))


def accelerated(options: Options) -> Iterator[Case]:
    """A fit to convergence from the same centres: the time under `algorithm="auto"` ÷ the better of
    `lloyd` and `accelerated`, and that of `accelerated` ÷ `lloyd`'s. On birch1, also the speed-up
    over the better of scikit-learn's two algorithms."""
    for label, draw, divergence, shapes in _CONVERGING:
        for shape in options.targets(dict.fromkeys(shapes)):
            task = _task(draw(shape, options.seed), shape.k)
            yield _converging(f"{label} ({shape})", task, divergence, options.repeats)
    if arrays := options.arrays("birch1"):
        task = _task(arrays["X"], len(np.unique(arrays["y"])))
        peers = (_by(algorithm, module="sklearn") for algorithm in ("lloyd", "elkan"))
        yield _converging("birch1", task, _EUCLIDEAN, options.repeats, *peers)


def _in_floats(task: Task, divergence: str) -> Call:
    from gpukm.backends.cpu import cascade

    return mock.patch.object(cascade, "INTEGER_STAGES", False)(GPUKM.prepare(task, divergence))


def _filtered(name: str, task: Task, divergence: str, rounds: int) -> Case:
    ours = replace(GPUKM, divergence=divergence)
    plain = replace(ours, name="gpukm in float32 alone", prepare=_in_floats)
    measured = race(task, [ours, plain], rounds)
    return Case(name, measured, [_identical(name, *measured, 1.0)])


def filter_(options: Options) -> Iterator[Case]:
    """Up to 20 iterations on rows that are hard to round: the time with the integer stages ÷ that
    of the float32 kernel alone."""
    for label, draw, divergence in _FILTERED:
        for shape in options.targets(dict.fromkeys(_FILTER_SHAPES)):
            task = _task(draw(shape, options.seed), shape.k)
            yield _filtered(f"{label} ({shape})", task, divergence, options.repeats)
    if arrays := options.arrays("mnist5k"):
        for k in 10, 256:
            task = _task(arrays["X"].astype(np.float32), k)
            yield _filtered(f"mnist5k, k = {k}", task, _EUCLIDEAN, options.repeats)


def _task(X: np.ndarray, k: int) -> Task:
    return Task("lloyd", X, starting_centers(X, k))
