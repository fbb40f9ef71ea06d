"""Slow, plain float64 versions of the mathematics. Nothing here comes from gpukm."""

import math
from fractions import Fraction
from types import SimpleNamespace

import numpy as np

LOGARITHMIC = ["kl", "generalized_i", "itakura_saito", "logistic"]
NAMES = ["squared_euclidean", *LOGARITHMIC, "l1", "spherical"]
PAIRINGS = [(name, "mean") for name in NAMES] + [
    (name, rule) for name in LOGARITHMIC for rule in ("dual", "gradient")
]
"""Each divergence with each centroid rule that makes a difference to it."""


def left_to_right(terms):
    total = np.zeros(terms.shape[:-1])
    for column in np.moveaxis(terms, -1, 0):
        total = total + column
    return total


def floor_of(X, smoothing=1e-10):
    """What a zero stands for in a fit on X."""
    return smoothing * float(X[X > 0].min())


def smooth(x, floor):
    return np.where(x == 0, floor, x)


def unit(x):
    x = np.asarray(x, float)
    lengths = np.linalg.norm(x, axis=-1, keepdims=True)
    return x / np.where(lengths > 0, lengths, 1)


def transformed(X, transform, smoothing=1e-10):
    X = np.asarray(X, float)
    if transform == "normalize":
        sums = X.sum(axis=1, keepdims=True)
        return X / np.where(sums > 0, sums, 1)
    if transform == "epsilon_shift":
        return X + smoothing
    return np.log1p(X) if transform == "log1p" else X


def _terms(name, x, c, floor):
    """The parts of a divergence that are added in each column."""
    x, c = np.broadcast_arrays(np.asarray(x, float), np.asarray(c, float))
    if name == "squared_euclidean":
        return [0.5 * (x - c) ** 2]
    if name == "l1":
        return [abs(x - c)]
    if name == "spherical":
        return [np.full(x.shape, 1 / x.shape[-1]), -unit(x) * unit(c)]
    ratio = smooth(x, floor) / smooth(c, floor)
    if name == "itakura_saito":
        return [ratio, -np.log(ratio), -np.ones(x.shape)]
    if name == "logistic":
        opposite = smooth(1 - x, floor) / smooth(1 - c, floor)
        return [x * np.log(ratio), (1 - x) * np.log(opposite), x, -x, 1 - x, x - 1]
    return [x * np.log(ratio), -x, c]


def divergence(name, x, c, floor=1e-10):
    """D(x, c). Leading axes broadcast."""
    return left_to_right(sum(_terms(name, x, c, floor)))


def _pairs(X, C, rule):
    X, C = np.asarray(X)[:, None], np.asarray(C)[None]
    return (C, X) if rule == "dual" else (X, C)


def costs(name, X, C, rule="mean", floor=1e-10):
    """The matrix that an assignment minimises along its rows."""
    return divergence(name, *_pairs(X, C, rule), floor)


def rounding(name, X, C, rule="mean", floor=1e-10):
    """How far two faithful float64 versions of `costs` can differ. Plain sums cannot at all."""
    if name in ("squared_euclidean", "l1"):
        return np.zeros((len(X), len(C)))
    sizes = sum(map(abs, _terms(name, *_pairs(X, C, rule), floor)))
    return (X.shape[1] + 16) * 2.0**-52 * sizes.sum(axis=-1)


def assert_nearest(labels, name, X, C, rule="mean", floor=1e-10):
    """Each label has the least cost, as far as float64 can tell, and ties go to the first."""
    matrix, slack = costs(name, X, C, rule, floor), rounding(name, X, C, rule, floor)
    rows = np.arange(len(X))
    wrong = (matrix - slack)[rows, labels] > (matrix + slack).min(axis=1)
    assert not wrong.any(), f"rows {np.flatnonzero(wrong)} have a nearer centre"
    if not slack.any():
        np.testing.assert_array_equal(labels, matrix.argmin(axis=1))
    first_copy = (C[:, None] == C[None]).all(axis=2).argmax(axis=1)
    np.testing.assert_array_equal(labels, first_copy[labels])


def exact_sum(values):
    return sum(map(Fraction, np.asarray(values, float).tolist()), Fraction(0))


def mean(X, weights):
    return np.array([math.fsum(column * weights) for column in X.T]) / math.fsum(weights)


def centre(name, X, weights=None, rule="mean", floor=1e-10):
    """The centre of one cluster. Under L1 the weights must be whole numbers."""
    X = np.asarray(X, float)
    weights = np.ones(len(X)) if weights is None else weights
    if name == "l1":
        return np.median(np.repeat(X, weights.astype(int), axis=0), axis=0)
    if name == "spherical":
        return unit(mean(unit(X), weights))
    if rule == "mean" or name == "squared_euclidean":
        return mean(X, weights)
    if name == "itakura_saito":
        return 1 / mean(1 / smooth(X, floor), weights)
    geometric = np.exp(mean(np.log(smooth(X, floor)), weights))
    if name == "logistic":
        return geometric / (geometric + np.exp(mean(np.log(smooth(1 - X, floor)), weights)))
    return geometric


def lloyd(name, X, start, weights=None, rule="mean", floor=1e-10, max_iter=300):
    """Lloyd's algorithm until the centres stand still. No cluster may become empty."""
    weights = np.ones(len(X)) if weights is None else weights
    path, history = [np.asarray(start, float)], []

    def assign():
        matrix = costs(name, X, path[-1], rule, floor)
        return matrix.argmin(axis=1), math.fsum(weights * matrix.min(axis=1))

    while len(history) < max_iter and (len(path) < 2 or (path[-1] != path[-2]).any()):
        labels, cost = assign()
        history.append(cost)
        clusters = [labels == j for j in range(len(start))]
        assert all(weights[rows].any() for rows in clusters), "a cluster became empty"
        path.append(np.array([centre(name, X[i], weights[i], rule, floor) for i in clusters]))
    labels, cost = assign()
    return SimpleNamespace(
        labels=labels,
        centres=path[-1],
        cost=cost,
        path=np.array(path),
        history=np.array(history),
        movements=np.linalg.norm(np.diff(path, axis=0), axis=2).max(axis=1),
    )


def same_partition(first, second):
    """Whether two labellings differ only in their numbering."""
    pairs = set(zip(first.tolist(), second.tolist(), strict=True))
    return len(pairs) == len(set(first.tolist())) == len(set(second.tolist()))
