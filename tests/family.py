"""Each estimator of the Lloyd family, with parameters that suit a few dozen rows."""

import warnings

import numpy as np

import gpukm

PAIRS = {"must_link": [(0, 1), (1, 2), (9, 20)], "cannot_link": [(2, 3), (3, 4), (4, 2), (5, 8)]}

FAMILY = {
    "bisecting": ("BisectingKMeans", {"n_clusters": 4}),
    "xmeans": ("XMeans", {"max_k": 4}),
    "isodata": (
        "ISODATA",
        {"n_clusters": 5, "max_std": 50.0, "min_distance": 0.1, "min_cluster_size": 7},
    ),
    "soft": ("SoftKMeans", {"n_clusters": 3}),
    "streaming": ("StreamingKMeans", {"n_clusters": 3}),
    "minibatch": ("MiniBatchKMeans", {"n_clusters": 3, "batch_size": 25}),
    "balanced": ("BalancedKMeans", {"n_clusters": 3}),
    "constrained": ("ConstrainedKMeans", {"n_clusters": 3}),
    "coreset": ("CoresetKMeans", {"n_clusters": 3, "coreset_size": 30}),
    "trim": ("RobustKMeans", {"n_clusters": 3}),
    "mestimator": ("RobustKMeans", {"n_clusters": 3, "robust_mode": "mestimator"}),
    "multiview": ("MultiViewKMeans", {"n_clusters": 3, "views": [[0, 2], [1, 3]]}),
}
NO_L1 = {"soft", "streaming", "minibatch", "multiview"}
OWN_LABELS = {"balanced", "constrained"}
"""Those whose `labels_` are not what `predict` gives."""


def build(kind, divergence="squared_euclidean", **changes):
    name, parameters = FAMILY[kind]
    parameters = {"device": "numpy", "random_state": 0, "max_iter": 3} | parameters | changes
    parameters["divergences" if kind == "multiview" else "divergence"] = divergence
    return getattr(gpukm, name)(**parameters)


def fitted(kind, X, weights=None, divergence="squared_euclidean", **changes):
    pairs = PAIRS if kind == "constrained" else {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The best score is at max_k")
        return build(kind, divergence, **changes).fit(X, sample_weight=weights, **pairs)


def assert_same_model(found, expected, rtol=1e-12):
    np.testing.assert_array_equal(found.labels_, expected.labels_)
    np.testing.assert_allclose(found.cluster_centers_, expected.cluster_centers_, rtol, 1e-13)
    np.testing.assert_allclose(found.cost_, expected.cost_, 1e3 * rtol)


def blobs(centres, size, spread=1.0, seed=0):
    """`size` Gaussian rows around each centre in turn, and each row's centre."""
    groups = np.tile(np.arange(len(centres)), size)
    centres = np.asarray(centres, float)
    return np.random.default_rng(seed).normal(centres[groups], spread), groups


def grid(columns, rows, gap=10.0):
    return gap * np.array(list(np.ndindex(columns, rows)), float)


def worst_miss(true, found):
    """The furthest that any true centre is from the nearest one found, per coordinate."""
    return np.sqrt(((true[:, None] - found) ** 2).mean(axis=2)).min(axis=1).max()
