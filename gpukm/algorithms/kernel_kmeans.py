"""k-means in a kernel's feature space: exactly, or in the span of some landmarks.

The second is Nyström's approximation (Chitta, Jin, Havens and Jain, KDD 2011), which gives rows
coordinates, so that the plain fit applies.

Seeds that are single rows seldom find clusters such as rings. So the default also starts from the
leading eigenvectors of a small sample, and keeps whichever run ends lower.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukm.algorithms.gram_lloyd import Gram, Partition, mean_shares
from gpukm.algorithms.held import Held, distinct, nearest_among, table_of
from gpukm.algorithms.history import Course
from gpukm.algorithms.kmeans import Start, kmeans
from gpukm.algorithms.lloyd import LloydRules
from gpukm.algorithms.mercer import Kernel, require_finite
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.progress import Progress
from gpukm.arrays import Array, to_host
from gpukm.backends import Backend
from gpukm.backends.counter_rng import arrival_times, derive
from gpukm.backends.curves import Curve
from gpukm.backends.ordering import smallest
from gpukm.backends.rows import Rows
from gpukm.data import Block, Csr, LocalDataset
from gpukm.divergences.geometry import EUCLIDEAN

_PILOT_ROWS, _PILOT_ROWS_A_CLUSTER = 400, 8
_PILOT_RULES = LloydRules(max_iter=30, tol=0.0)
_SKIPPED_EIGENVECTORS = 3
"""The vector that tells rings apart can follow those for left and right, and for up and down."""
_DECAY_AT_THE_MEDIAN = 3.0
_SMALLEST_EIGENVALUE, _MOST_EIGENVECTORS, _RIDGE = 1e-11, 1024, 1e-7
_FEATURE_ROWS = 4096
_LANDMARK_DRAWS = 3


class Combinations(NamedTuple):
    """Centres, as in `InFeatureSpace`, and the run that found them."""

    shares: Array | Csr
    squares: np.ndarray
    stop_reason: str
    course: Course


@dataclass
class KernelSearch:
    """`init` is a method, or points."""

    k: int
    init: str | Array
    restarts: int
    rules: LloydRules
    progress: Progress
    seed: int

    def exactly(self, gram: Gram, given: np.ndarray | None) -> Partition:
        """`given` has the costs of the rows from the points of `init`."""

        def starts(run: int) -> Iterator[np.ndarray]:
            key = derive(self.seed, run)
            if given is not None:
                yield given.argmin(axis=0)
                return
            yield gram.seeded(self.k, "random" if self.init == "random" else "k-means++", key)
            if self._tries_eigenvectors:
                places, weights = _pilot(gram.weights, _PILOT_ROWS, key)
                index = gram.backend.xp.asarray(places)
                small = to_host(gram.matrix[index[:, None], index])
                labels = _by_eigenvectors(small, weights, self.k, key)
                shares = mean_shares(labels, weights, self.k, places, len(gram.weights))
                products = gram.products(shares)
                yield (0.5 * squared_lengths(shares, products)[:, None] - products).argmin(axis=0)

        def runs() -> Iterator[Partition]:
            for run in range(self.restarts):
                for labels in starts(run):
                    with self.progress.stage("iterating", self.rules.max_iter, run) as advance:
                        yield gram.lloyd(labels, self.k, self.rules, advance)

        return gram.best(list(runs()))

    def on_rows(self, kernel: Kernel, held: Held) -> Combinations:
        """`exactly`, with every row as a landmark."""
        backend, rows, given = held.backend, held.rows, None
        gram = Gram(backend, kernel.table(backend, rows, rows), held.weights, rows.width)
        require_finite(gram.diagonal)
        if not isinstance(self.init, str):
            points = Rows(self.init, None, kernel.geometry)
            own = kernel.diagonal(backend, points)[:, None]
            given = to_host(0.5 * own - kernel.table(backend, rows, points))
        run = self.exactly(gram, given)
        shares = mean_shares(run.labels, held.weights, self.k, np.arange(len(held)), len(held))
        squares = squared_lengths(shares, gram.products(shares))
        return Combinations(shares, squares, run.stop_reason, run.course)

    def by_landmarks(self, kernel: Kernel, held: Held, landmarks: Held) -> Combinations:
        backend, xp = held.backend, held.backend.xp
        features = _Features(kernel, landmarks)
        points = features(held.rows)
        dataset = LocalDataset([Block(backend, points, xp.asarray(held.weights))])
        problem = Problem.from_input(dataset, EUCLIDEAN)
        if isinstance(self.init, str):
            starts = [Start(self.k, self.init, 2, self.restarts, self.seed)]
        else:
            given = features(Rows(self.init, None, kernel.geometry))
            starts = [Start(self.k, "given", 2, 1, self.seed, given)]
        for run in range(self.restarts if self._tries_eigenvectors else 0):
            places, weights = _pilot(held.weights, _PILOT_ROWS, key := derive(self.seed, run))
            pilot = to_host(points[xp.asarray(places)]).astype("float64")
            labels = _by_eigenvectors(pilot @ pilot.T, weights, self.k, key)
            means = mean_shares(labels, weights, self.k, np.arange(len(pilot)), len(pilot))
            first = xp.asarray((means.dense() @ pilot).astype("float32"))
            starts.append(Start(self.k, "given", 2, 1, self.seed, first))
        runs = (kmeans(problem, start, self.rules, self.progress) for start in starts)
        best = min(runs, key=lambda run: run.objective)
        centres = to_host(best.centres.values) + to_host(features.origin)
        squares = (centres * centres).sum(axis=1)
        # What the landmarks' span leaves out of the rows is the same under any centres.
        left_out = 0.5 * held.weights @ (to_host(kernel.diagonal(backend, held.rows)))
        left_out -= best.costs.total + 0.5 * best.costs.weights @ squares
        course = best.course._replace(costs=best.course.costs + max(left_out, 0.0))
        return Combinations(centres @ to_host(features.basis).T, squares, best.stop_reason, course)

    @property
    def _tries_eigenvectors(self) -> bool:
        few = 1 < self.k <= _PILOT_ROWS // _PILOT_ROWS_A_CLUSTER
        return isinstance(self.init, str) and self.init == "auto" and few


class _Features:
    """Coordinates in the span of the landmarks, from their mean, so that float32 will do."""

    def __init__(self, kernel: Kernel, landmarks: Held) -> None:
        self.kernel, self.landmarks, xp = kernel, landmarks, landmarks.backend.xp
        gram = to_host(kernel.table(landmarks.backend, landmarks.rows, landmarks.rows))
        require_finite(gram)
        basis = _inverse_root(gram)
        self.basis, self.origin = xp.asarray(basis), xp.asarray(gram.mean(axis=0) @ basis)

    def __call__(self, rows: Rows) -> Array:
        backend = self.landmarks.backend
        points = backend.xp.empty((len(rows), len(self.origin)), dtype="float32")
        for start in range(0, len(rows), _FEATURE_ROWS):
            part = rows.part(span := slice(start, start + _FEATURE_ROWS), same_frame=True)
            table = self.kernel.table(backend, part, self.landmarks.rows)
            points[span] = table.T @ self.basis - self.origin
        require_finite(abs(points).max())
        return points


def _inverse_root(gram: np.ndarray) -> np.ndarray:
    """B, with BᵀGB about the identity. Eigenvectors show a low rank, but take seconds if many."""
    from scipy.linalg import cholesky, solve_triangular

    if len(gram) > _MOST_EIGENVECTORS:
        identity = np.eye(len(gram))
        root = cholesky(gram + _RIDGE * (gram.max() or 1.0) * identity, check_finite=False)
        return np.asarray(solve_triangular(root, identity, check_finite=False))
    values, vectors = np.linalg.eigh(gram)
    kept = values >= _SMALLEST_EIGENVALUE * values[-1]
    return np.nan_to_num(vectors[:, kept] / np.sqrt(values[kept]), posinf=0.0, neginf=0.0)


def squared_lengths(shares: Csr, products: np.ndarray) -> np.ndarray:
    """Those of centres, from their products with the rows that they have shares of."""
    owners = shares.for_each_entry(np.arange(len(shares)))
    return np.bincount(owners, shares.values * products[owners, shares.indices], len(shares))


def choose_landmarks(held: Held, count: int, key: int) -> Held:
    """Up to `count` rows. Later ones are drawn by their cost from the earlier, so none is far."""
    places, masses, chosen = np.arange(len(held)), held.weights, np.zeros(0, np.intp)
    sizes = map(len, np.array_split(range(count), min(count, _LANDMARK_DRAWS)))
    for turn, size in enumerate(sizes):
        if turn:
            costs = nearest_among(held.backend, held.rows, held.take(chosen).rows, 1)[1]
            masses = held.weights * to_host(costs)[:, 0]
        times = arrival_times(derive(key, turn), places, masses)
        first = smallest(times, size)
        chosen = np.union1d(chosen, first[times[first] < np.inf])
    return distinct(held.take(chosen))[0]


def automatic_gamma(held: Held, squared: bool, key: int) -> float:
    """At the median distance between two different rows, the kernel is then exp(-3)."""
    places, weights = _pilot(held.weights, _PILOT_ROWS // 2, key)
    pilot = held.take(places)
    curve = Curve(scale=2.0 if squared else 1.0)
    costs = to_host(table_of(held.backend, pilot.rows, pilot.rows, curve, "float64"))
    masses = np.outer(weights, weights)
    if not costs.any():  # Nearly every row is a copy of one, so nearly every pair includes it.
        common = pilot.rows.part(slice(1))
        costs = to_host(table_of(held.backend, held.rows, common, curve, "float64"))[0]
        masses = held.weights
    if not (apart := costs > 0).any():
        return 1.0
    costs, masses = costs[apart], masses[apart]
    median, far = np.quantile(costs, (0.5, 0.9), weights=masses, method="inverted_cdf")
    # If most rows are near copies of one, the median is only their jitter.
    typical = max(median, 0.5 * np.average(np.minimum(costs, far), weights=masses))
    return _DECAY_AT_THE_MEDIAN / float(typical)


def _pilot(weights: np.ndarray, count: int, key: int) -> tuple[np.ndarray, np.ndarray]:
    """The places of up to `count` rows, and weights by which they stand for all."""
    if len(weights) <= count:
        return np.arange(len(weights)), weights
    times = arrival_times(derive(key, "pilot"), np.arange(len(weights)), weights)
    *first, last = smallest(times, count + 1)
    places = np.sort(first)
    return places, weights[places] / -np.expm1(-weights[places] * times[last])


def _by_eigenvectors(matrix: np.ndarray, weights: np.ndarray, k: int, key: int) -> np.ndarray:
    """The best labels that runs reach from k-means on k - 1 of a Gram matrix's eigenvectors."""
    from scipy.linalg import eigh

    host, shares, roots = Backend(), weights / weights.sum(), np.sqrt(weights)
    gram, means = Gram(host, matrix, weights, 1), matrix @ shares
    centred = (matrix - means - means[:, None] + shares @ means) * roots * roots[:, None]
    wanted = min(k - 2 + _SKIPPED_EIGENVECTORS, len(matrix))
    vectors = eigh(centred, subset_by_index=(len(matrix) - wanted, len(matrix) - 1))[1]
    vectors = vectors[:, ::-1] / roots[:, None]

    def run(skipped: int) -> Partition:
        points = vectors[:, skipped : skipped + k - 1]
        flat = Gram(host, points @ points.T, weights, 1)
        start = flat.lloyd(flat.seeded(k, "k-means++", derive(key, skipped)), k, _PILOT_RULES)
        return gram.lloyd(start.labels, k, _PILOT_RULES)

    return gram.best([*map(run, range(_SKIPPED_EIGENVECTORS))]).labels
