"""TimeSeriesKMeans beside tslearn and dtaidistance."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bench.cpu.libraries import Call, Library, Outcome, Task
from bench.cpu.race import race
from bench.cpu.suites import Case, Options
from bench.problems import Shape
from bench.results import speed_up

_TRACE_CLUSTERS = 4
_SMALL_SHAPES = Shape(500, 48, 6), Shape(40, 400, 3)
"""Series, steps and clusters. The peers take seconds on these, and minutes on larger ones."""

_SOFT_SHAPE = Shape(100, 64, 3)
_PREDICT_SHAPE = Shape(1000, 128, 8)
_KERNEL_SHAPE = Shape(100, 128, 100)
_QUICK_SHAPE = Shape(24, 32, 2)
_SIGMA = 10.0


def warped_shapes(shape: Shape, seed: int) -> np.ndarray:
    """Noisy copies of k smooth curves, each on a clock that runs unevenly."""
    random = np.random.default_rng(seed)
    clocks = random.gamma(2.0, size=(shape.n, 8)).repeat(-(-shape.d // 8), axis=1)[:, : shape.d]
    times = clocks.cumsum(axis=1) / clocks.sum(axis=1, keepdims=True)
    terms = random.normal(size=(shape.k, 6))[np.arange(shape.n) % shape.k]
    waves = sum(terms[:, [j]] * np.cos(np.pi * j * times) for j in range(6))
    return 1 + waves / 2 + random.normal(0, 0.2, times.shape)


def _cost(metric: str, centers: Any, X: np.ndarray, labels: Any = None) -> float:
    """The mean cost of the series under their centres, by tslearn's own distances.

    Soft-DTW can be negative, so it is measured from a bound: minus the log of the number of paths.
    """
    from tslearn import metrics

    if metric == "dtw":
        costs = metrics.cdist_dtw(X, centers) ** 2
    else:
        floor = -np.log(3) * (X.shape[1] + np.shape(centers)[1])
        costs = metrics.cdist_soft_dtw(X, centers) - floor
    return float((costs.min(axis=1) if labels is None else costs[range(len(X)), labels]).mean())


def _estimator(module: str, metric: str, task: Task, _: str) -> Call:
    warnings.simplefilter("ignore")
    if module == "gpukm":
        from gpukm import TimeSeriesKMeans

        build = partial(TimeSeriesKMeans, kernel_type=metric, device="cpu")
    else:
        from tslearn.clustering import TimeSeriesKMeans

        build = partial(TimeSeriesKMeans, metric=metric)
    k, start = len(task.centers), task.centers[:, :, None]

    def fit(seed: int) -> Outcome:
        model = build(k, random_state=seed).fit(task.X)
        centers = model.cluster_centers_
        return Outcome(centers, model.n_iter_, measure=partial(_cost, metric, centers))

    def predict(_: int) -> Outcome:
        labels = fitted.predict(task.X)
        return Outcome(start, measure=partial(_cost, metric, start, labels=labels))

    if task.operation == "default":
        return fit
    fitted = build(k, init=start, max_iter=1).fit(start)  # Under DTW they stay where they are.
    return predict


def _dtaidistance(parallel: bool, task: Task, _: str) -> Call:
    from dtaidistance import dtw
    from dtaidistance.clustering.kmeans import KMeans

    k = len(task.centers)

    def fit(seed: int) -> Outcome:
        np.random.seed(seed)  # noqa: NPY002 - It takes no other seed.
        model = KMeans(k, dists_options={"use_c": True}, show_progress=False)
        _, iterations = model.fit(task.X, use_parallel=parallel)
        centers = np.array(model.means)
        return Outcome(centers, iterations, measure=partial(_cost, "dtw", centers))

    def predict(_: int) -> Outcome:
        both = np.concatenate([task.centers, task.X])
        block = (0, k), (k, len(both))
        found = dtw.distance_matrix_fast(both, block=block, compact=True, parallel=parallel)
        labels = np.reshape(found, (k, -1)).argmin(axis=0)
        return Outcome(task.centers, measure=partial(_cost, "dtw", task.centers, labels=labels))

    return fit if task.operation == "default" else predict


def _given(value: float, _: Any) -> float:
    return value


def _kernel_matrix(module: str, task: Task, _: str) -> Call:
    if module == "gpukm":
        from gpukm.series import gak
    else:
        from tslearn.metrics import cdist_gak as gak

    return lambda _: Outcome(
        task.centers, measure=partial(_given, gak(task.X, sigma=_SIGMA).mean())
    )


def _pair(prepare: Any, label: str, *arguments: str) -> list[Library]:
    return [
        Library(f"{module} {label}", module, partial(prepare, module, *arguments))
        for module in ("gpukm", "tslearn")
    ]


_DTW = [
    *_pair(_estimator, "DTW", "dtw"),
    Library("dtaidistance", "dtaidistance", partial(_dtaidistance, False)),
    Library("dtaidistance in parallel", "dtaidistance", partial(_dtaidistance, True)),
]


def _case(
    name: str, task: Task, libraries: list[Library], rounds: int, *targets: float | None
) -> Case:
    ours, tslearn, *others = measured = race(task, libraries, rounds)
    peers = zip(([tslearn], others), targets or (None, None), strict=True)
    return Case(name, measured, [speed_up(name, ours, some, goal) for some, goal in peers if some])


def series(options: Options) -> Iterator[Case]:
    """Speed-up over tslearn and over dtaidistance. Fits take default settings, with means over the
    seeds. Shapes are series, steps and clusters; the GAK matrix's cost is its mean."""
    trace = options.data / "ucr_trace.npz" if options.data else None
    if trace and trace.exists() and not (options.quick or options.shapes):
        X = np.load(trace)["X"]
        task = Task("default", X, X[:_TRACE_CLUSTERS])
        yield _case("DTW fit (ucr_trace)", task, _DTW, options.seeds, 10.0, 2.0)
    for name, operation, standard, libraries in (
        ("DTW fit", "default", _SMALL_SHAPES, _DTW),
        ("soft-DTW fit", "default", [_SOFT_SHAPE], _pair(_estimator, "soft-DTW", "softdtw")),
        ("DTW predict", "predict", [_PREDICT_SHAPE], _DTW),
        ("GAK matrix", "predict", [_KERNEL_SHAPE], _pair(_kernel_matrix, "GAK")),
    ):
        for shape in options.shapes or ([_QUICK_SHAPE] if options.quick else standard):
            X = warped_shapes(shape, options.seed)
            rounds = options.seeds if operation == "default" else options.repeats
            yield _case(f"{name} ({shape})", Task(operation, X, X[: shape.k]), libraries, rounds)
