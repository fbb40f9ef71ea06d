"""Each library, called through its public API and at its best.

A library is imported inside its function, so that a process holds only the one that it times.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from threadpoolctl import threadpool_info

from bench.problems import ITERATIONS


@dataclass(frozen=True)
class Task:
    """`lloyd`: a fixed number of iterations from `centers`. `default`: a fit with as many
    clusters, and every other setting left alone. `predict`: label the rows by `centers`."""

    operation: Literal["lloyd", "default", "predict"]
    X: Any
    """An array or, for the sparse suite, a SciPy matrix."""
    centers: np.ndarray


class Outcome(NamedTuple):
    centers: np.ndarray | None = None
    """None where the call finds no clusters, and so has no cost."""
    iterations: int | None = None
    labels: np.ndarray | None = None
    measure: Callable[[Any], float] | None = None
    """From the task's rows to the cost, where that is not the k-means cost. It must pickle."""


Call = Callable[[int], Outcome]
"""The timed work, given a seed."""


@dataclass(frozen=True)
class Library:
    name: str
    module: str
    prepare: Callable[[Task, str], Call]
    divergence: str = "squared_euclidean"
    takes_centers: bool = True
    blas_owner: str | None = None
    """The wheel whose bundled BLAS does this library's matrix products."""
    environment: tuple[tuple[str, str], ...] = ()
    """Variables for its process. Entries with the same module and variables share one."""

    @property
    def installed(self) -> bool:
        return find_spec(self.module) is not None


def blas_kernel(owner: str) -> str | None:
    """The kernel that the loaded BLAS from the wheel `owner` chose for this processor."""
    for pool in threadpool_info():
        if pool["user_api"] == "blas" and Path(pool["filepath"]).parent.name.startswith(owner):
            return pool.get("architecture")
    return None


def _estimator_call(build: Callable[..., Any], task: Task) -> Call:
    k = len(task.centers)
    if task.operation == "predict":
        # Fitting the centres themselves leaves them where they are.
        model = build(n_clusters=k, init=task.centers, max_iter=1).fit(task.centers)
        return lambda seed: Outcome(task.centers, labels=model.predict(task.X))

    fixed = {"init": task.centers, "n_init": 1, "max_iter": ITERATIONS, "tol": 0}
    settings = fixed if task.operation == "lloyd" else {}

    def fit(seed: int) -> Outcome:
        model = build(n_clusters=k, random_state=seed, **settings).fit(task.X)
        return Outcome(model.cluster_centers_, model.n_iter_)

    return fit


def _gpukm(task: Task, divergence: str, device: str = "cpu") -> Call:
    from gpukm import GeneralizedKMeans

    return _estimator_call(
        lambda **settings: GeneralizedKMeans(divergence=divergence, device=device, **settings), task
    )


def _scikit_learn(task: Task, divergence: str) -> Call:
    from sklearn.cluster import KMeans

    return _estimator_call(KMeans, task)


def _faiss(task: Task, divergence: str) -> Call:
    # FAISS bundles an old OpenBLAS, which takes recent processors for ancient ones and then runs
    # several times too slowly. NumPy's is current, so pass its choice on before FAISS loads.
    if kernel := blas_kernel("numpy"):
        os.environ.setdefault("OPENBLAS_CORETYPE", kernel)
    import faiss

    n, d = task.X.shape

    def fit(seed: int) -> Outcome:
        model = faiss.Kmeans(
            d,
            len(task.centers),
            niter=ITERATIONS,
            min_points_per_centroid=1,
            max_points_per_centroid=n,  # Otherwise it trains on a sample.
        )
        model.train(task.X, init_centroids=task.centers)
        return Outcome(model.centroids, len(model.iteration_stats))

    return fit


def _superkmeans(task: Task, divergence: str) -> Call:
    from superkmeans import SuperKMeans

    n, d = task.X.shape

    def fit(seed: int) -> Outcome:
        # By default it samples the rows, or clusters them in two levels.
        model = SuperKMeans(
            len(task.centers),
            d,
            hierarchical=False,
            sampling_fraction=1.0,
            max_points_per_cluster=n,
            iters=ITERATIONS,
            early_termination=False,
        )
        return Outcome(model.train(task.X), len(model.iteration_stats))

    return fit


def gpukm_under(divergence: str) -> Library:
    return Library(f"gpukm {divergence}", "gpukm", _gpukm, divergence)


GPUKM = Library("gpukm", "gpukm", _gpukm)
GPUKM_IN_NUMPY = Library("gpukm (NumPy)", "gpukm", partial(_gpukm, device="numpy"))
SCIKIT_LEARN = Library("scikit-learn", "sklearn", _scikit_learn, blas_owner="scipy")
FAISS = Library("FAISS", "faiss", _faiss, blas_owner="faiss")
SUPERKMEANS = Library(
    "SuperKMeans", "superkmeans", _superkmeans, takes_centers=False, blas_owner="superkmeans"
)
