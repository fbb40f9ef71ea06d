"""Seeded data inside each divergence's domain: easy, and as awkward as it can be made."""

import numpy as np

from tests.references import LOGARITHMIC


def into_domain(name, values):
    if name == "logistic":
        return 1 / (1 + np.exp(-values))
    return np.exp(values) if name in LOGARITHMIC else values


def cloud(name="squared_euclidean", n=60, d=3, seed=0, dtype="float64"):
    """Rows with no clusters in them, so that a fit takes several iterations."""
    return into_domain(name, np.random.default_rng(seed).normal(size=(n, d))).astype(dtype)


def blobs(name="squared_euclidean", n=60, k=3, seed=0, dtype="float64"):
    """Rows of k features in k tight groups, and each row's group."""
    groups = np.arange(n) % k
    noise = np.random.default_rng(seed).normal(scale=0.05, size=(n, k))
    return into_domain(name, 3 * np.eye(k)[groups] - 1 + noise).astype(dtype), groups


def counts(n=60, d=5, seed=0):
    """Small whole numbers, many of them zero."""
    return np.random.default_rng(seed).poisson(1.0, size=(n, d)).astype(float)


def words(n=40, d=24, seed=0, share=0.15):
    """Quarters up to one, most of them zero, as is the whole first row. Ties abound."""
    rng = np.random.default_rng(seed)
    X = rng.integers(1, 5, (n, d)) / 4 * (rng.random((n, d)) < share)
    X[0] = 0
    return X


def topics(n=90, d=300, k=3, seed=0, length=25):
    """Word counts of short documents, each with some words from one of k topics, and its topic."""
    rng, groups = np.random.default_rng(seed), np.arange(n) % k
    rates = 1 + 8.0 * (np.arange(d) % (2 * k) == groups[:, None])
    return rng.multinomial(length, rates / rates.sum(axis=1, keepdims=True)).astype(float), groups


def whole_weights(n, seed=0):
    """Weights from 0 to 3."""
    return np.random.default_rng(seed).integers(0, 4, n).astype(float)


AWKWARD = [
    "plain",
    "far_from_the_origin",
    "uneven_columns",
    "centres_one_ulp_apart",
    "rows_between_centres",
    "exact_ties",
    "rows_on_centres",
    "huge_rows",
    "huge_centres",
    "seventeen_orders",
    "tiny",
    "zeros",
]


def awkward(kind, name, dtype, n=70, d=9, k=6):
    """Rows and centres that tempt a low-precision shortcut into a wrong answer."""
    rng = np.random.default_rng(AWKWARD.index(kind))
    both = cloud(name, n + k, d, seed=rng)
    X, C, bounded = both[:n], both[n:], name == "logistic"
    if kind == "far_from_the_origin":
        both[:] = 0.9 + 1e-4 * both if bounded else 1e4 + 0.05 * both
    elif kind == "uneven_columns":
        both *= np.logspace(-12, 0, d) * (1 if bounded else 1e6)
    elif kind == "centres_one_ulp_apart":
        even = C[::2].astype(dtype)
        C[::2], C[1::2] = (
            even,
            np.nextafter(even, even * rng.choice([0, 2], even.shape).astype(dtype)),
        )
    elif kind == "rows_between_centres":
        # Every divergence treats columns alike, so a row with equal ends ties on mirrored centres.
        C[1::2], X[:, -1] = C[::2], X[:, 0]
        C[1::2, 0], C[1::2, -1] = C[::2, -1], C[::2, 0]
        X[::2, 0] = np.nextafter(X[::2, 0].astype(dtype), 0)
    elif kind == "exact_ties":
        both[:] = rng.integers(1, 4, both.shape) / 4
        C[-2:] = C[:2]
    elif kind == "rows_on_centres":
        X[:] = C[rng.integers(0, k, n)]
    elif kind == "huge_rows":
        X[::23] *= 1e-30 if bounded else 1e30
        X[1, 2] = 1 if bounded else 1e12
    elif kind == "huge_centres":
        C[0] *= 1e-30 if bounded else 1e30
        C[3, 2] = 1 if bounded else 1e12
    elif kind == "seventeen_orders":
        both *= 10 ** rng.uniform(-17, 0, (n + k, 1))
    elif kind == "tiny":
        both *= 1e-30
    elif kind == "zeros":
        both[:, 1:][rng.random((n + k, d - 1)) < 0.5] = 0
        X[::9], X[1::9, 0] = 0, 1
    return X.astype(dtype), C.astype(dtype)


LAYOUTS = {
    "fortran": lambda xp, X: xp.asarray(np.ascontiguousarray(X.T)).T,
    "every_other_row": lambda xp, X: xp.asarray(np.repeat(X, 2, axis=0))[::2],
    "every_third_column": lambda xp, X: xp.asarray(np.repeat(X, 3, axis=1))[:, ::3],
    "reversed": lambda xp, X: xp.asarray(X[::-1, ::-1].copy())[::-1, ::-1],
    "inside_a_wider_matrix": lambda xp, X: xp.asarray(np.pad(X, 1))[1:-1, 1:-1],
}
"""Ways to hold the values of X, as an array of `xp`, with other strides."""
