"""KMedoids, KernelKMeans and SpectralClustering, each beside its fastest peer."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from bench.cpu.libraries import Call, Library, Outcome, Task
from bench.cpu.race import race
from bench.cpu.suites import Case, Options
from bench.problems import Shape, overlapping_clusters, starting_centers
from bench.results import alone, speed_up

_NEIGHBOURS = 10
_MILLION = Shape(1_000_000, 16, 10)


def _sum_of_distances(medoids: np.ndarray, X: np.ndarray) -> float:
    return float(cdist(X, X[medoids]).min(axis=1).sum())


def _gamma(X: np.ndarray) -> float:
    return float(1 / X.var(axis=0, dtype="float64").sum())


def _kernel_cost(labels: np.ndarray, X: np.ndarray) -> float:
    groups = (X[labels == label] for label in np.unique(labels))
    own = (
        np.exp(-_gamma(X) * cdist(rows, rows, "sqeuclidean")).mean() * len(rows) for rows in groups
    )
    return float(len(X) - sum(own))


def known_groups(shape: Shape, seed: int) -> np.ndarray:
    """Overlapping Gaussians off the origin, of which row i is from number i mod k."""
    rng = np.random.default_rng(seed)
    means = rng.normal(3.0, 4 / np.sqrt(shape.d), (shape.k, shape.d))
    return rng.normal(means[np.arange(shape.n) % shape.k]).astype("float32")


def _rows_for_each_right(labels: np.ndarray, X: np.ndarray) -> float:
    """The libraries weight their graphs differently, so neither graph's cut can judge both."""
    k = labels.max() + 1
    table = np.bincount(labels * k + np.arange(len(X)) % k, minlength=k * k).reshape(k, k)
    return float(len(X) / table[linear_sum_assignment(table, maximize=True)].sum())


def _gpukm(name: str, measured: bool, task: Task, _: str) -> Call:
    import gpukm

    given = {"gamma": _gamma(task.X)} if name == "KernelKMeans" and measured else {}

    def call(seed: int) -> Outcome:
        model = getattr(gpukm, name)(len(task.centers), device="cpu", random_state=seed, **given)
        model.fit(task.X)
        if not measured:
            return Outcome(model.cluster_centers_, model.n_iter_, model.labels_)
        if name == "KMedoids":
            return _outcome(task, model.n_iter_, _sum_of_distances, model.medoid_indices_)
        measure = _kernel_cost if name == "KernelKMeans" else _rows_for_each_right
        return _outcome(task, model.n_iter_, measure, model.labels_)

    return call


def _outcome(task: Task, iterations: int, measure: Any, found: np.ndarray) -> Outcome:
    return Outcome(task.centers, iterations, measure=partial(measure, found))


def _faster_pam(task: Task, _: str) -> Call:
    from kmedoids import fasterpam

    def call(seed: int) -> Outcome:
        # In float32 and in place, which is several times faster than scikit-learn's distances.
        X = task.X - task.X.mean(axis=0)
        table, halves = X @ X.copy().T, 0.5 * np.einsum("ij,ij->i", X, X)
        for start in range(0, len(X), 16):
            part = table[start : start + 16]
            np.subtract(halves, part, out=part)
            part += halves[start : start + 16, None]
            np.sqrt(np.maximum(part, 0, out=part), out=part)
        found = fasterpam(table, len(task.centers), random_state=seed)
        return _outcome(task, found.n_iter, _sum_of_distances, found.medoids)

    return call


def _tslearn(task: Task, _: str) -> Call:
    warnings.simplefilter("ignore")
    from tslearn.clustering import KernelKMeans

    def call(seed: int) -> Outcome:
        given = {"kernel": "rbf", "kernel_params": {"gamma": _gamma(task.X)}}
        model = KernelKMeans(len(task.centers), random_state=seed, **given).fit(task.X)
        return _outcome(task, model.n_iter_, _kernel_cost, model.labels_)

    return call


def _scikit_learn(solver: str, task: Task, _: str) -> Call:
    warnings.simplefilter("ignore")
    from sklearn.cluster import SpectralClustering

    given = {"affinity": "nearest_neighbors", "n_neighbors": _NEIGHBOURS, "eigen_solver": solver}

    def call(seed: int) -> Outcome:
        model = SpectralClustering(len(task.centers), random_state=seed, n_jobs=-1, **given)
        return _outcome(task, 0, _rows_for_each_right, model.fit_predict(task.X))

    return call


def our_pairwise(name: str, measured: bool = True) -> Library:
    return Library(f"gpukm {name}", "gpukm", partial(_gpukm, name, measured))


# ARPACK factorises the graph, which in 16 dimensions takes minutes.
_SOLVERS = [
    Library(f"scikit-learn, {solver}", module, partial(_scikit_learn, solver))
    for solver, module in (("lobpcg", "sklearn"), ("amg", "pyamg"))
]
RACES = [
    ("KMedoids", Shape(10_000, 32, 50), [Library("kmedoids", "kmedoids", _faster_pam)], 2.0),
    ("KernelKMeans", Shape(5000, 16, 10), [Library("tslearn", "tslearn", _tslearn)], 10.0),
    ("SpectralClustering", Shape(30_000, 16, 10), _SOLVERS, 3.0),
]


def _task(shape: Shape, seed: int, grouped: bool = False) -> Task:
    X = (known_groups if grouped else overlapping_clusters)(shape, seed)
    return Task("default", X, starting_centers(X, shape.k))


def pairwise(options: Options) -> Iterator[Case]:
    """Default fits in float32, with means over the seeds. The costs are the sum of distances, the
    inertia under the same RBF kernel, and 1 over the share of rows in their true cluster. The
    time of FasterPAM includes its distances."""
    for name, standard, peers, target in RACES:
        for shape, goal in options.targets({standard: target}).items():
            task, case = _task(shape, options.seed, peers is _SOLVERS), f"{name} ({shape})"
            mine, *theirs = measured = race(task, [our_pairwise(name), *peers], options.seeds)
            yield Case(case, measured, [speed_up(case, mine, theirs, goal)])


def million(options: Options) -> Iterator[Case]:
    """The time and memory of the same fits at a size that no peer reaches."""
    for shape in options.targets({_MILLION: None}):
        libraries = [our_pairwise(name, measured=False) for name, *_ in RACES]
        measured = race(_task(shape, options.seed), libraries, 1)
        rows = [alone(f"{each.name[6:]} ({shape})", each) for each in measured]
        yield Case(str(shape), measured, rows)
