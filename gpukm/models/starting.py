"""From checked parameters to the terms that the algorithms take."""

from types import SimpleNamespace

import numpy as np

from gpukm.algorithms.hartigan import suits_hartigan
from gpukm.algorithms.kmeans import PARTITION, Start
from gpukm.algorithms.lloyd import LloydRules
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.progress import Progress
from gpukm.arrays import Array, squared_lengths

_SHORTEST_CENTRE = 1e-30


def require_enough(count: int, k: int, name: str = "n_clusters", things: str = "rows") -> None:
    """`name` is the parameter that asks for k clusters."""
    if count < k:
        raise ValueError(
            f"X has {count} {things}, fewer than the {k} clusters asked for. "
            f"Lower {name} (n_samples={count})."
        )


def rules_of(settings: SimpleNamespace) -> LloydRules:
    empty_cluster = getattr(settings, "empty_cluster", LloydRules.empty_cluster)
    return LloydRules(settings.max_iter, settings.tol, settings.convergence, empty_cluster)


def progress_of(settings: SimpleNamespace) -> Progress:
    return Progress(settings.verbose, 1 if is_fixed_start(settings) else settings.n_init)


def is_fixed_start(settings: SimpleNamespace) -> bool:
    """Whether the parameters leave nothing to chance, so that one run is enough."""
    given = not isinstance(getattr(settings, "init", ""), str)
    reseeds = getattr(settings, "empty_cluster", "") == "reseed_random"
    samples = hasattr(settings, "batch_size") or getattr(settings, "method", "") == "clara"
    return given and not reseeds and not samples


def start_of(problem: Problem, settings: SimpleNamespace, seed: int, k: int | None = None) -> Start:
    k, rounds = k or settings.n_clusters, getattr(settings, "init_steps", 1)
    refine = k > 1 and getattr(settings, "refine", False)
    if isinstance(init := getattr(settings, "init", "auto"), str):
        method = PARTITION if init == refine == "auto" and suits_hartigan(problem) else init
        return Start(k, method, rounds, settings.n_init, seed, breathes=refine is True)
    restarts, given = 1 if is_fixed_start(settings) else settings.n_init, _given(problem, init, k)
    return Start(k, "given", rounds, restarts, seed, given, breathes=refine is True)


def _given(problem: Problem, centres: np.ndarray, k: int) -> Array:
    geometry, width = problem.geometry, problem.dataset.width
    if centres.shape != (k, width):
        raise ValueError(
            f"init has shape {centres.shape}, but {k} clusters of rows with {width} features need "
            f"{(k, width)}. Change init, or n_clusters."
        )
    ends = np.array([centres.min(), centres.max()], "float64")
    for domain, owner in geometry.domains():
        if domain.columns or not domain.contains(ends).all():
            domain.check(centres.astype("float64"), "init", owner)
    if abs(ends).max() > np.finfo(problem.dtype).max:
        raise ValueError("init has values too large for float32, in which X is. Rescale init.")
    if geometry.spherical and not (squared_lengths(centres) > _SHORTEST_CENTRE).all():
        if not centres.any(axis=1).all():
            raise ValueError("init has a row of zeros, but a spherical centre needs a direction.")
        # Only the direction counts, and a very short row would lose it.
        short = abs(centres).max(axis=1, keepdims=True) < _SHORTEST_CENTRE
        centres = np.where(short, geometry.divergence.grad(centres), centres)
    xp = problem.dataset.xp
    return xp.asarray(centres.astype(problem.dtype, copy=xp is np))
