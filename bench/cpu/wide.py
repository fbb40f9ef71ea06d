"""Every estimator and every operation, to find what is furthest from its target."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bench.cpu import bottleneck, series
from bench.cpu.libraries import GPUKM, SCIKIT_LEARN, Call, Library, Outcome, Task
from bench.cpu.pairwise import RACES, known_groups, our_pairwise
from bench.cpu.race import BRISK, first_call, race
from bench.cpu.suites import Case, Options
from bench.cpu.uses import USES, Model
from bench.cpu.variants import (
    CORESET_TOLERANCE,
    WITH_PEERS,
    WITHOUT_PEERS,
    fitter,
    our_variant,
)
from bench.problems import Shape, documents, overlapping_clusters, starting_centers
from bench.results import slow_down, speed_up

PROMISE, LEVEL = 2.0, 1.0
"""The speed-up where no other target is set, and on tiny inputs."""

OVERHEAD = 2.0
"""The most that a variant may take over our plain fit."""

_DEFAULT_FIT = 4.0
_SEEDING = Shape(131_072, 8, 65_536)
_SOON = {"max_iter": 2}


class Fit(NamedTuple):
    operation: str
    ours: Library
    others: Sequence[Library]
    target: float | None
    plain: bool = False
    """Whether it is set against our plain fit, so that `target` is a limit."""


def _documents(shape: Shape, seed: int) -> Any:
    return documents(shape, 50, seed)


class _Estimator(NamedTuple):
    peer: Model = Model("sklearn.cluster.KMeans", _SOON | {"init": "random"})
    """The model whose uses are the same work as ours."""
    shared: tuple[str, ...] = USES
    draw: Callable[[Shape, int], Any] = overlapping_clusters


def _fits() -> dict[str, Fit]:
    """The races of the other suites, by estimator. StreamingKMeans gets its smaller batches."""
    fits = {"GeneralizedKMeans": Fit("default", GPUKM, [SCIKIT_LEARN], _DEFAULT_FIT)}
    for operation, _, ours, peer, target in WITH_PEERS:
        fits[ours.name.split()[0][6:]] = Fit(operation, ours, [peer], target)
    for ours in WITHOUT_PEERS:
        fits.setdefault(ours.name.split()[0][6:], Fit("lloyd", ours, [GPUKM], OVERHEAD, plain=True))
    fits["XMeans"] = Fit("default", our_variant("XMeans"), [GPUKM], None, plain=True)
    for name, _, peers, target in RACES:
        fits[name] = Fit("default", our_pairwise(name), peers, target)
    fits["TimeSeriesKMeans"] = Fit("default", series._DTW[0], series._DTW[1:2], 10.0)
    ours, peer = (
        Library(name, path.partition(".")[0], partial(bottleneck._fit, path, params))
        for name, path, params in (
            ("gpukm", "gpukm.InformationBottleneck", {"device": "cpu"}),
            ("sib-clustering", "sib.SIB", {}),
        )
    )
    return fits | {"InformationBottleneck": Fit("default", ours, [peer], PROMISE)}


FITS = _fits()
_LABELS = "predict", "predict one row", "save and load"
_ESTIMATORS = dict.fromkeys(FITS, _Estimator()) | {
    "BisectingKMeans": _Estimator(Model("sklearn.cluster.BisectingKMeans", _SOON)),
    "MiniBatchKMeans": _Estimator(Model("sklearn.cluster.MiniBatchKMeans", _SOON)),
    "KernelKMeans": _Estimator(
        Model("tslearn.clustering.KernelKMeans", _SOON | {"kernel": "rbf"}), _LABELS
    ),
    # scikit-learn's cannot label new rows. Its users hand the labels to their neighbours.
    "SpectralClustering": _Estimator(
        Model("sklearn.neighbors.KNeighborsClassifier", {"n_neighbors": 10, "n_jobs": -1}),
        _LABELS,
        known_groups,
    ),
    "TimeSeriesKMeans": _Estimator(
        Model("tslearn.clustering.TimeSeriesKMeans", {"metric": "dtw", "max_iter": 1}),
        (*_LABELS, "transform", "silhouette"),
        series.warped_shapes,
    ),
    "InformationBottleneck": _Estimator(
        Model("sib.SIB", _SOON | {"n_init": 1}), (*_LABELS, "transform"), _documents
    ),
}
_PLAIN = Model("gpukm.GeneralizedKMeans", _SOON | {"device": "cpu"})


def drawn_shapes(options: Options) -> dict[str, Shape]:
    """A small and a large shape from `--seed`, or those of `--shape`."""
    if options.shapes:
        return {f"shape {number}": shape for number, shape in enumerate(options.shapes, 1)}
    rng = np.random.default_rng(options.seed)
    small = Shape(*map(int, rng.integers((600, 4, 3), (2000, 17, 9))))
    d, k = map(int, rng.integers((16, 24), (65, 65)))
    large = Shape((20 if options.quick else 400) * 10**6 // ((d + 16) * (k + 16)), d, k)
    return {"small": small, "large": large}


def suited(name: str, shape: Shape) -> Shape:
    """The shape, cut down for the estimators whose peers need more than a pass over the rows."""
    n, d, k = shape

    def rows(divisor: int, least: int = 500) -> int:
        return min(n, max(n // divisor, least))

    return {
        "BalancedKMeans": Shape(rows(20), d, min(k, 20)),
        "KMedoids": Shape(rows(16), d, k),
        "KernelKMeans": Shape(rows(32), d, min(k, 10)),
        "SpectralClustering": Shape(rows(8), min(d, 16), min(k, 10)),
        "TimeSeriesKMeans": Shape(rows(500, 40), 16 + d, min(k, 4)),
        "InformationBottleneck": Shape(rows(32), 100 * d, min(k, 10)),
    }.get(name, shape)


def wide(options: Options) -> Iterator[Case]:
    """Every estimator's fit and uses, on a small and a large shape drawn from `--seed`, against a
    peer's same operation. Where no peer has it, the ratio is our time ÷ our plain estimator's. The
    target is level on the small shape and for one row; otherwise it is that of the estimator's own
    suite, or 2×."""
    for size, drawn in drawn_shapes(options).items():
        for name in FITS:
            yield from _each_operation(name, suited(name, drawn), size == "small", options)
        yield from _first_fits(drawn, size == "small", options)
    if not options.shapes:
        yield from _seeding(Shape(4096, 8, 2048) if options.quick else _SEEDING, options)


def _each_operation(name: str, shape: Shape, tiny: bool, options: Options) -> Iterator[Case]:
    left_out = ["predict one row"] * tiny + ["metrics"] * (name == "TimeSeriesKMeans")  # No mean.
    uses = [use for use in ("fit", *USES) if use not in left_out]
    cases = {use: case for use in uses if options.wants(case := f"{name} {use} ({shape})")}
    if not cases:
        return
    estimator = _ESTIMATORS[name]
    X = estimator.draw(shape, options.seed)
    task = Task("predict", X, starting_centers(X, shape.k))
    settings = _PLAIN.params | {  # Those that choose k are held to the peer's.
        "XMeans": {"min_k": shape.k},
        "ISODATA": {"max_std": 1e9, "min_distance": 0},
    }.get(name, {})
    for use, case in cases.items():
        if use == "fit":
            yield _fit(case, FITS[name], task, tiny, options)
            continue
        ours, shared = Model(f"gpukm.{name}", settings), use in estimator.shared
        other = estimator.peer if shared else _PLAIN
        mine, its = measured = race(task, [ours.library(use), other.library(use)], 2, BRISK)
        if shared:
            row = speed_up(case, mine, [its], LEVEL if tiny or "one row" in use else PROMISE)
        else:  # Under a kernel or an alignment this is other work, so there is no limit.
            row = slow_down(case, mine, its, None, same_iterations=False)
        yield Case(case, measured, [row])


def _fit(case: str, fit: Fit, task: Task, tiny: bool, options: Options) -> Case:
    task = replace(task, operation=fit.operation)
    mine, *theirs = measured = race(task, [fit.ours, *fit.others], options.seeds, BRISK)
    if fit.plain:
        row = slow_down(case, mine, theirs[0], fit.target, same_iterations=fit.operation == "lloyd")
    else:
        tolerance = CORESET_TOLERANCE if fit.others[0] is GPUKM else None
        row = speed_up(case, mine, theirs, LEVEL if tiny else fit.target, tolerance)
    return Case(case, measured, [row])


def _first_fits(shape: Shape, tiny: bool, options: Options) -> Iterator[Case]:
    """A default fit with its import. Numba's cache is as the fits above left it, or empty."""
    names = {
        cache: f"first fit in a process, {cache} cache ({shape})" for cache in ("warm", "cold")
    }
    if not any(map(options.wants, names.values())):
        return
    X = overlapping_clusters(shape, options.seed)
    task = Task("default", X, starting_centers(X, shape.k))
    peer = first_call(task, SCIKIT_LEARN)
    with tempfile.TemporaryDirectory() as empty:
        for cache, environment in ("warm", ()), ("cold", (("NUMBA_CACHE_DIR", empty),)):
            if options.wants(case := names[cache]):
                ours = first_call(task, replace(GPUKM, environment=environment))
                # One seed says nothing of quality, which the fits above have judged.
                pair = [replace(each, cost=None) for each in (ours, peer)]
                yield Case(
                    case, pair, [speed_up(case, pair[0], pair[1:], LEVEL if tiny else PROMISE)]
                )


def _seed(path: str, task: Task, _: str) -> Call:
    fit = fitter(path, {"max_iter": 1} | ({"device": "cpu"} if "gpukm" in path else {}), task)

    def call(seed: int) -> Outcome:
        model = fit(seed)
        return Outcome(model.cluster_centers_, model.n_iter_, model.labels_)

    return call


def _seeding(shape: Shape, options: Options) -> Iterator[Case]:
    if not options.wants(case := f"seeding and one iteration ({shape})"):
        return
    libraries = [
        replace(GPUKM, prepare=partial(_seed, _PLAIN.path)),
        replace(SCIKIT_LEARN, prepare=partial(_seed, "sklearn.cluster.KMeans")),
    ]
    task = Task("default", overlapping_clusters(shape, options.seed), np.empty((shape.k, 0)))
    ours, peer = measured = race(task, libraries, 1, BRISK._replace(rounds=0))
    yield Case(case, measured, [speed_up(case, ours, [peer], PROMISE)])
