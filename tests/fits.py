"""Short ways to fit, to compare two fits, and to run a script in a new interpreter."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from gpukm import GeneralizedKMeans
from gpukm.arrays import to_host
from gpukm.data import Block, LocalDataset

_FIGURES = """iterations stop_reason distortion_history movement_history init wcss bcss
    cluster_sizes calinski_harabasz_index davies_bouldin_index"""


def fit(X, k, device="numpy", weights=None, **parameters):
    """A fitted estimator. `k` is a number of clusters, or the first centres."""
    start = {"n_clusters": k} if np.ndim(k) == 0 else {"n_clusters": len(k), "init": k}
    parameters = {"device": device, "random_state": 0} | start | parameters
    return GeneralizedKMeans(**parameters).fit(X, sample_weight=weights)


def figures(summary):
    """All of a summary that must not depend on how the work was shared out."""
    return {name: getattr(summary, name) for name in _FIGURES.split()}


def assert_identical(first, second):
    """Two fitted estimators agree in every bit."""
    for name in ("labels_", "cluster_centers_"):
        arrays = (to_host(getattr(model, name)) for model in (first, second))
        np.testing.assert_array_equal(*arrays, strict=True)
    np.testing.assert_equal(figures(first.summary_), figures(second.summary_))


def blocks_of(backend, X, weights=None, cuts=()):
    """Host rows as blocks on a back end, cut before each row in `cuts`."""
    starts, put = [0, *cuts], backend.put
    return [
        Block(backend, put(X[a:b]), None if weights is None else put(weights[a:b]), a)
        for a, b in zip(starts, [*cuts, len(X)], strict=True)
    ]


def plain_dataset(backend, X, weights=None, cuts=()):
    return LocalDataset(blocks_of(backend, X, weights, cuts))


def run_python(script, *arguments, **environment):
    """What `script` prints in a new interpreter, which can import gpukm and these tests."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)],
        cwd=Path(__file__).parents[1],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
