"""The rows that the benchmarks cluster."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from scipy import sparse

ITERATIONS = 20

_CHUNK_VALUES = 1 << 21
_OFFSET = 3.0
_BACKGROUND_SHARE = 0.05
_STOP_WORDS = 50
_WORD_SOURCES = 0.25, 0.15, 0.6


class Shape(NamedTuple):
    n: int
    d: int
    k: int

    def __str__(self) -> str:
        return f"{_short(self.n)}, {self.d}, {self.k}"


def overlapping_clusters(shape: Shape, seed: int = 0) -> np.ndarray:
    """float32 rows from overlapping Gaussians, off the origin, over a background of noise.

    Variance falls off along random directions, as in real features. With equal variance in
    hundreds of dimensions, clusters are either far apart or invisible, and Lloyd's algorithm
    stops within a few iterations.
    """
    n, d, k = shape
    rng = np.random.default_rng(seed)
    means = rng.standard_normal((2 * k, d), np.float32)
    rotation = np.linalg.qr(rng.standard_normal((d, d))).Q
    mixing = (rotation / np.sqrt(np.arange(1, d + 1))[:, None]).astype(np.float32)
    offset = np.float32(_OFFSET * np.sqrt(np.square(mixing).sum() / d))

    X = np.empty((n, d), np.float32)
    chunks = np.array_split(X, -(-n * d // _CHUNK_VALUES))

    def draw(chunk: np.ndarray, stream: np.random.Generator) -> None:
        stream.standard_normal(dtype=np.float32, out=chunk)
        chunk[stream.random(len(chunk)) < _BACKGROUND_SHARE] *= 2
        chunk += 0.5 * means[stream.integers(len(means), size=len(chunk))]

    with ThreadPoolExecutor() as pool:
        list(pool.map(draw, chunks, rng.spawn(len(chunks))))
    for chunk in chunks:  # BLAS brings its own threads.
        np.add(chunk @ mixing, offset, out=chunk)
    return X


def unit_interval_clusters(shape: Shape, seed: int = 0) -> np.ndarray:
    """The same clusters squashed into (0, 1), which every divergence accepts."""
    X = overlapping_clusters(shape, seed)
    sample = X[:1000].copy()
    X -= sample.mean()
    X *= 0.35 / sample.std()
    np.tanh(X, out=X)
    X *= 0.499
    X += 0.5
    return X


def separated_clusters(shape: Shape, seed: int = 0) -> np.ndarray:
    """float32 rows from k Gaussians that hardly touch."""
    n, d, k = shape
    rng = np.random.default_rng(seed)
    means = rng.uniform(0, 10 * k ** (1 / d), (k, d)).astype(np.float32)
    return means[rng.integers(k, size=n)] + rng.standard_normal((n, d), np.float32)


def uneven_columns(shape: Shape, seed: int = 0) -> np.ndarray:
    """Overlapping clusters whose columns' scales span four orders of magnitude."""
    return overlapping_clusters(shape, seed) * np.geomspace(0.01, 100, shape.d, dtype=np.float32)


def histograms(shape: Shape, seed: int = 0) -> np.ndarray:
    """Overlapping clusters of positive rows that sum to 1, with most of that in a few bins."""
    X = overlapping_clusters(shape, seed)
    X = np.exp((X - X.mean()) * (2 / X.std()))
    return X / X.sum(axis=1, keepdims=True)


def documents(shape: Shape, entries: int, seed: int = 0) -> sparse.csr_matrix:
    """float32 TF-IDF rows of unit length, with about `entries` words each, on overlapping topics.

    Words follow Zipf's law, less its commonest, as after a stop list. Each topic ranks them in an
    order of its own, and a document draws on two topics and on the common order.
    """
    n, d, k = shape
    rng = np.random.default_rng(seed)
    rows = np.repeat(np.arange(n), rng.poisson(entries * rng.gamma(4, 1 / 4, n)) + 1)
    ranks = (_STOP_WORDS * (1 + d / _STOP_WORDS) ** rng.random(len(rows))).astype(int) - _STOP_WORDS
    topics = rng.integers(2 * k, size=(n, 3))
    topics[:, 2] = 2 * k
    source = topics[rows, rng.choice(3, len(rows), p=_WORD_SOURCES)]
    words = rng.permutation(d)[(ranks + rng.integers(d, size=2 * k + 1)[source]) % d]
    X = sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, words)), (n, d))
    return tf_idf(X)


def tf_idf(counts: sparse.csr_matrix) -> sparse.csr_matrix:
    """Counts weighted by the rarity of their words, in rows of unit length."""
    X, (n, d) = counts.astype(np.float32), counts.shape
    X.data *= 1 + np.log((1 + n) / (1 + np.bincount(X.indices, minlength=d)))[X.indices]
    X.data /= np.repeat(np.sqrt(np.ravel(X.power(2).sum(axis=1))), np.diff(X.indptr))
    return X


def starting_centers(X: np.ndarray | sparse.csr_matrix, k: int) -> np.ndarray:
    """k rows, drawn without replacement, from which every library starts."""
    rows = X[np.random.default_rng(0).choice(X.shape[0], k, replace=False)]
    return rows.toarray() if sparse.issparse(rows) else rows


def _short(count: int) -> str:
    if count % 1_000_000 == 0:
        return f"{count // 1_000_000}M"
    return f"{count // 1000}k" if count >= 10_000 and count % 1000 == 0 else str(count)
