"""The other estimators, each beside its fastest peer, or beside our own plain fit."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bench.cpu.libraries import GPUKM, Call, Library, Outcome, Task
from bench.cpu.race import race
from bench.cpu.suites import Case, Options
from bench.problems import ITERATIONS, Shape, overlapping_clusters, starting_centers
from bench.results import slow_down, speed_up

_STREAM_BATCH = 10_000
_PAIRS_A_ROW = 0.01
CORESET_TOLERANCE = 1.02
_PLAIN_SHAPES = Shape(200_000, 32, 64), Shape(50_000, 128, 256)
_GROWTH_SHAPE = Shape(20_000, 16, 16)


def fitter(path: str, params: dict[str, Any], task: Task) -> Callable[[int], Any]:
    """From a seed to the fitted estimator at `path`. `lloyd` is a fixed number of iterations from
    the task's centres."""
    warnings.simplefilter("ignore")
    (module, _, name), X, k = path.rpartition("."), task.X, len(task.centers)
    kind, params, given = getattr(import_module(module), name), dict(params), {}
    batch = params.pop("batches_of", None)
    sizes = {"max_k": k, "min_k": max(2, k - 8)} if name == "XMeans" else {"n_clusters": k}
    params = sizes | params
    if task.operation == "lloyd":
        params |= {"init": task.centers, "max_iter": ITERATIONS, "tol": 0}
    if name == "GaussianMixture":
        params |= {"n_components": params.pop("n_clusters"), "means_init": params.pop("init", None)}
    if name == "KMeansConstrained":
        params |= {"size_min": len(X) // k, "size_max": -(-len(X) // k), "n_init": 1}
    if name == "MultiViewKMeans":
        params["views"] = np.array_split(np.arange(X.shape[1]), 2)
    if name == "ConstrainedKMeans":
        pairs = np.random.default_rng(0).permutation(len(X))[: int(len(X) * _PAIRS_A_ROW / 2) * 4]
        given = dict(zip(("must_link", "cannot_link"), pairs.reshape(2, -1, 2), strict=True))

    def fit(seed: int) -> Any:
        model = kind(random_state=seed, **params)
        for start in range(0, len(X), batch) if batch else ():
            model.partial_fit(X[start : start + batch])
        return model if batch else model.fit(X, **given)

    return fit


def _fit(path: str, params: dict[str, Any], task: Task, _: str) -> Call:
    fit, name = fitter(path, params, task), path.rpartition(".")[2]

    def call(seed: int) -> Outcome:
        model = fit(seed)
        centers = model.means_ if name == "GaussianMixture" else model.cluster_centers_
        own_labels = name in ("BisectingKMeans", "BalancedKMeans", "KMeansConstrained")
        return Outcome(centers, getattr(model, "n_iter_", 0), model.labels_ if own_labels else None)

    return call


def _library(path: str, label: str = "", **params: Any) -> Library:
    return Library(f"{path} {label}".strip(), path.partition(".")[0], partial(_fit, path, params))


def our_variant(name: str, label: str = "", **params: Any) -> Library:
    return _library(f"gpukm.{name}", label, device="cpu", **params)


def _sklearn(name: str, label: str = "", **params: Any) -> Library:
    return _library(f"sklearn.{name}", label, **params)


def _streams(size: int) -> tuple[Library, Library]:
    label = f"in batches of {size}"
    peer = _sklearn("cluster.MiniBatchKMeans", label, batches_of=size)
    return our_variant("StreamingKMeans", label, batches_of=size), peer


_MIXTURE = {"covariance_type": "spherical", "init_params": "random_from_data"}
WITH_PEERS = [
    (
        "default",
        Shape(200_000, 64, 64),
        our_variant("BisectingKMeans"),
        _sklearn("cluster.BisectingKMeans"),
        3.0,
    ),
    (
        "default",
        Shape(500_000, 64, 256),
        our_variant("MiniBatchKMeans"),
        _sklearn("cluster.MiniBatchKMeans"),
        3.0,
    ),
    ("default", Shape(500_000, 64, 256), *_streams(_STREAM_BATCH), 3.0),
    ("default", Shape(500_000, 64, 256), *_streams(1024), 3.0),
    (
        "lloyd",
        Shape(200_000, 32, 64),
        our_variant("SoftKMeans", beta=5.0),
        _sklearn("mixture.GaussianMixture", **_MIXTURE),
        5.0,
    ),
    (
        "lloyd",
        Shape(20_000, 32, 20),
        our_variant("BalancedKMeans"),
        _library("k_means_constrained.KMeansConstrained"),
        20.0,
    ),
    ("default", Shape(2_000_000, 32, 64), our_variant("CoresetKMeans"), GPUKM, 5.0),
]
WITHOUT_PEERS = [
    our_variant("ISODATA", max_std=1e9, min_distance=0),
    our_variant("ConstrainedKMeans"),
    *(
        our_variant("RobustKMeans", mode, robust_mode=mode)
        for mode in ("trim", "noise", "mestimator")
    ),
    our_variant("MultiViewKMeans"),
]


def _task(operation: str, shape: Shape, seed: int) -> Task:
    X = overlapping_clusters(shape, seed)
    return Task(operation, X, starting_centers(X, shape.k))


def variants(options: Options) -> Iterator[Case]:
    """Speed-up over each estimator's peer, in float32. SoftKMeans and BalancedKMeans make 20
    iterations from the same centres. The rest are default fits, with means over the seeds; the
    coreset's cost may be 2% higher."""
    for operation, standard, ours, peer, target in WITH_PEERS:
        for shape, goal in options.targets({standard: target}).items():
            rounds = options.seeds if operation == "default" else 2
            mine, theirs = measured = race(
                _task(operation, shape, options.seed), [ours, peer], rounds
            )
            name, tolerance = (
                f"{ours.name[6:]} ({shape})",
                CORESET_TOLERANCE if peer is GPUKM else None,
            )
            yield Case(name, measured, [speed_up(name, mine, [theirs], goal, tolerance)])


def overheads(options: Options) -> Iterator[Case]:
    """The estimators with no fast peer: their time ÷ our plain fit's, for 20 iterations from the
    same centres, set-up included. 2% of the rows are in a constraint. XMeans runs the plain fit."""
    for shape in options.targets(dict.fromkeys(_PLAIN_SHAPES)):
        task = _task("lloyd", shape, options.seed)
        plain, *others = measured = race(task, [GPUKM, *WITHOUT_PEERS], options.repeats)
        rows = [slow_down(f"{each.name[6:]} ({shape})", each, plain, 2.0) for each in others]
        yield Case(str(shape), measured, rows)


def growth(options: Options) -> Iterator[Case]:
    """Each estimator's time on ten times the rows ÷ its time on the shape, with iterations fixed
    where they can be. Memory is in the second table."""
    fixed = [
        *WITHOUT_PEERS[:3],
        WITHOUT_PEERS[-1],
        our_variant("SoftKMeans", beta=5.0),
        our_variant("BalancedKMeans"),
    ]
    free = [
        *map(our_variant, ("BisectingKMeans", "XMeans", "MiniBatchKMeans", "CoresetKMeans")),
        _streams(2000)[0],
    ]
    for shape in options.targets({_GROWTH_SHAPE: None}):
        for operation, libraries in ("lloyd", fixed), ("default", free):
            small, large = (
                race(_task(operation, shape._replace(n=n), options.seed), libraries, 2)
                for n in (shape.n, 10 * shape.n)
            )
            yield Case(f"{shape} {operation}", small, [])
            rows = [
                slow_down(a.name[6:], a, b, None, same_iterations=False)
                for a, b in zip(large, small, strict=True)
            ]
            yield Case(f"{shape} {operation}, ten times the rows", large, rows)
