"""Small fits for compute-sanitizer to watch.

`python -m bench.gpu.sanitize D` runs the dense kernels on rows of D columns, and
`python -m bench.gpu.sanitize estimators` runs every estimator and the other kernels.
"""

import importlib
import os
import sys
import warnings
from itertools import cycle, product
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy import sparse

import gpukm
from bench.problems import Shape, unit_interval_clusters

# Rules and seedings are tested at run time, so each need meet only a few divergences.
DENSE_FITS = (
    {"divergence": "squared_euclidean", "init": "k-means++"},
    {"divergence": "kl", "init": "k-means++", "centroid": "dual"},
    {"divergence": "generalized_i"},
    {"divergence": "itakura_saito", "centroid": "gradient"},
    {"divergence": "logistic"},
    {"divergence": "l1"},
    {"divergence": "spherical", "init": "k-means||"},
)

# None fills a whole number of tiles, so every kernel meets a ragged edge.
ROWS, CLUSTERS, MANY_CLUSTERS = 523, 11, 267
ROWS_FOR_FLOAT32_TABLE, STEPS = 2051, 37


def fit(name: str, X: Any, arguments: dict[str, Any] | None = None, **settings: Any) -> Any:
    """A short fit on the card, announced so that a report can be traced to it."""
    print(name, X.shape, X.dtype, settings, flush=True)
    model = getattr(gpukm, name)(device="cuda", random_state=0, max_iter=2)
    usual = {"n_clusters": 3, "init": "random", "n_init": 1}
    usual = {key: value for key, value in usual.items() if key in model.get_params()}
    return model.set_params(**usual | settings).fit(X, **arguments or {})


def dense_kernels(cupy: Any, d: int) -> None:
    X = unit_interval_clusters(Shape(ROWS, d, CLUSTERS))
    X[-50:] = X[0]  # Ties, for the float64 re-check.
    weights = cupy.asarray(np.linspace(0, 2, ROWS))
    inputs = cycle([("float32", None), ("float64", None), ("float32", weights), ("float16", None)])
    for settings, (dtype, sample_weight) in zip(DENSE_FITS, inputs, strict=False):
        rows, given = cupy.asarray(X.astype(dtype)), {"sample_weight": sample_weight}
        fit("GeneralizedKMeans", rows, given, n_clusters=CLUSTERS, **settings).nearest(rows, m=2)

    # A race needs a shared buffer that is used twice, which takes several tiles of centres.
    # Widened, the longest rows no longer fit in shared memory, and nor do the totals.
    # On Hopper, each tensor kernel takes a turn.
    for copies, wgmma in product((1, 3), "01"):
        with patch.dict(os.environ, GPUKM_WGMMA=wgmma):
            fit("GeneralizedKMeans", cupy.asarray(np.tile(X, copies)), n_clusters=MANY_CLUSTERS)

    # The last seeds come in batches. Under this rule, sparse rows are screened by dense tiles.
    fit("GeneralizedKMeans", cupy.asarray(X), n_clusters=MANY_CLUSTERS, init="k-means++")
    screened = {"divergence": "kl", "centroid": "dual", "init": "k-means++"}
    fit("GeneralizedKMeans", sparse.csr_array(X), **screened)


def estimators(cupy: Any) -> None:
    # More columns than a table takes at once, and more rows than a graph that is solved directly.
    X = cupy.asarray(unit_interval_clusters(Shape(ROWS, 19, 3)))
    for name in "BalancedKMeans", "BisectingKMeans", "RobustKMeans", "SoftKMeans":
        fit(name, X)
    fit("ConstrainedKMeans", X, {"must_link": [(0, 1)], "cannot_link": [(1, 2)]})
    fit("CoresetKMeans", X, coreset_size=50)
    fit("ISODATA", X, max_std=10.0, min_distance=1e-3)
    fit("MiniBatchKMeans", X, batch_size=300)
    fit("MultiViewKMeans", X, views=[[*range(9)], [*range(9, 19)]], divergences="kl")
    fit("StreamingKMeans", X).partial_fit(X)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The best score is at max_k")
        fit("XMeans", X, max_k=3)

    fit("KernelKMeans", X)
    fit("KMedoids", X, max_iter=1)
    fit("SpectralClustering", X, n_neighbors=40)
    many = cupy.asarray(unit_interval_clusters(Shape(ROWS_FOR_FLOAT32_TABLE, 2, 3)))
    fit("KMedoids", many, max_iter=1, n_clusters=11)

    rng = np.random.default_rng(0)
    counts = sparse.csr_array(rng.poisson(0.4, (67, 131)).astype("float32"))
    fit("InformationBottleneck", counts, max_iter=1, init="auto")
    fit("GeneralizedKMeans", counts, n_clusters=35).transform(counts)

    series = rng.normal(size=(9, STEPS, 2)).cumsum(axis=1)  # Two strips of rows in each table.
    series[::2, 29:] = np.nan
    for kernel, window in ("dtw", 5), ("gak", None):
        brief = {"max_iter": 1, "max_iter_barycenter": 1, "refine": False, "n_clusters": 2}
        fit("TimeSeriesKMeans", cupy.asarray(series), kernel_type=kernel, window=window, **brief)


def main(what: str) -> None:
    cupy = importlib.import_module("cupy")
    # A pool would hide an overrun that stays inside one of its blocks. The emulator has none.
    if hasattr(cupy.cuda, "set_allocator"):
        cupy.cuda.set_allocator(None)
    if what == "estimators":
        estimators(cupy)
    else:
        dense_kernels(cupy, int(what))
    cupy.cuda.Device().synchronize()


if __name__ == "__main__":
    main(sys.argv[1])
