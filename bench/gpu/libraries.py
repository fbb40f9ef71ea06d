"""Each GPU library, called through its public API on rows that are already on the card."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from bench.gpu.rows import Row
from gpukm.arrays import Array, namespace


class Problem(NamedTuple):
    row: Row
    X: Array
    weights: Array | None


class Outcome(NamedTuple):
    centers: Array
    labels: Array
    iterations: int


Fit = Callable[[Array | None, int], Outcome]
"""Takes initial centres and an iteration count. With no centres, it seeds and stops by itself."""


@dataclass(frozen=True)
class Library:
    name: str
    module: str
    prepare: Callable[[Problem], Fit]
    allocator: str | None
    """Whose pool its memory comes from, if one that can be read."""
    labels_lag: bool = False
    """Whether its labels are by the centres before the last update."""
    cast: str | None = None
    sets_target: bool = True


def entrants(row: Row) -> list[Library]:
    """gpukm, then the peers that can run `row`."""
    if row.divergence == "kl":
        return [GPUKM, _PYTORCH]
    libraries = [GPUKM, _FLASHLIB, _FLASH_KMEANS]
    if row.dtype == "float32" and not row.to_convergence:
        libraries += [
            replace(peer, name=f"{peer.name} on float16", cast="float16", sets_target=False)
            for peer in (_FLASHLIB, _FLASH_KMEANS)
        ]
    if row.dtype == "float32" and row.divergence == "squared_euclidean":
        libraries.append(_CUML)
    return libraries


def _gpukm(problem: Problem) -> Fit:
    from gpukm import GeneralizedKMeans

    def fit(centers: Array | None, iterations: int) -> Outcome:
        model = GeneralizedKMeans(
            problem.row.shape.k,
            divergence=problem.row.divergence,
            max_iter=iterations,
            device="cuda",
            random_state=0,
            **({} if centers is None else {"init": centers, "tol": 0}),
        ).fit(problem.X, sample_weight=problem.weights)
        return Outcome(model.cluster_centers_, model.labels_, model.n_iter_)

    return fit


def _cuml(problem: Problem) -> Fit:
    from cuml.cluster import KMeans

    def fit(centers: Array | None, iterations: int) -> Outcome:
        model = KMeans(
            n_clusters=problem.row.shape.k,
            max_iter=iterations,
            n_init=1,
            random_state=0,
            output_type="cupy",
            **({} if centers is None else {"init": centers, "tol": 1e-30}),  # It refuses 0.
        ).fit(problem.X, sample_weight=problem.weights)
        return Outcome(model.cluster_centers_, model.labels_, int(model.n_iter_))

    return fit


def _flashlib(problem: Problem) -> Fit:
    from flashlib import flash_kmeans

    metric = "cosine" if problem.row.divergence == "spherical" else "euclidean"
    return _torch_fit(problem, lambda *args, **more: flash_kmeans(*args, metric=metric, **more))


def _flash_kmeans(problem: Problem) -> Fit:
    from flash_kmeans import batch_kmeans_Cosine, batch_kmeans_Euclid

    spherical = problem.row.divergence == "spherical"
    return _torch_fit(problem, batch_kmeans_Cosine if spherical else batch_kmeans_Euclid)


def _pytorch(problem: Problem) -> Fit:
    """Lloyd's algorithm under KL, as a PyTorch user would write it: no library offers it."""
    import torch

    def kmeans(batch: Any, k: int, *, max_iters: int, tol: float, init_centroids: Any) -> Any:
        X, C = batch[0], init_centroids[0]
        for _ in range(max_iters):
            labels = torch.addmm(C.sum(dim=1), X, C.log().T, alpha=-1).argmin(dim=1)
            sums = torch.zeros_like(C).index_add_(0, labels, X)
            counts = torch.bincount(labels, minlength=k)[:, None]
            C = torch.where(counts > 0, sums / counts, C)
        return labels[None], C[None], max_iters

    return _torch_fit(problem, kmeans)


def _torch_fit(problem: Problem, kmeans: Callable[..., Any]) -> Fit:
    """Call `kmeans` as both Flash libraries are called: on a batch of one, without weights."""
    import torch

    xp = namespace(problem.X)
    batch = torch.from_dlpack(problem.X)[None]

    def fit(centers: Array | None, iterations: int) -> Outcome:
        if centers is None:
            torch.manual_seed(0)
            start, tol = None, 1e-4
        else:  # A copy, because FlashLib overwrites its initial centres.
            start, tol = torch.from_dlpack(centers).to(batch.dtype, copy=True)[None], 0.0
        labels, fitted, done = kmeans(
            batch, problem.row.shape.k, max_iters=iterations, tol=tol, init_centroids=start
        )
        return Outcome(xp.from_dlpack(fitted[0]), xp.from_dlpack(labels[0]), done)

    return fit


GPUKM = Library("gpukm", "gpukm", _gpukm, "cupy")
_FLASHLIB = Library("FlashLib", "flashlib", _flashlib, "torch", labels_lag=True)
_FLASH_KMEANS = Library("Flash-KMeans", "flash_kmeans", _flash_kmeans, "torch", labels_lag=True)
_PYTORCH = Library("plain PyTorch", "torch", _pytorch, "torch", labels_lag=True)
_CUML = Library("cuML", "cuml", _cuml, None, sets_target=False)
