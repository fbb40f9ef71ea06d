"""KernelKMeans: its parameters, and the choice between the Gram matrix and landmarks."""

import math
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from gpukm.algorithms.assignment import Centres
from gpukm.algorithms.gram_lloyd import Gram, mean_shares
from gpukm.algorithms.held import Held, hold, require_room
from gpukm.algorithms.kernel_kmeans import (
    KernelSearch,
    automatic_gamma,
    choose_landmarks,
    squared_lengths,
)
from gpukm.algorithms.kmeans import kmeans
from gpukm.algorithms.mercer import ByColumns, ByKernel, Kernel
from gpukm.algorithms.problem import Problem
from gpukm.algorithms.scoring import cluster_costs
from gpukm.backends.counter_rng import derive
from gpukm.data import Csr, Dataset
from gpukm.divergences.geometry import EUCLIDEAN, Geometry
from gpukm.models.kmeans_parameters import Counted, Iterated, Placed, Restarted, seeding
from gpukm.models.pairwise import Outcome, PairwiseModel, kept_copy, require_symmetry, seeding_of
from gpukm.models.parameters import (
    NOT_NEGATIVE,
    POSITIVE,
    group,
    one_of,
    or_else,
    parameter,
    refuse_unused,
    whole_number,
)
from gpukm.models.starting import progress_of, rules_of, start_of

_MOST_FOR_EXACT = 8192
_LANDMARKS, _LANDMARKS_A_CLUSTER, _MOST_LANDMARKS = 512, 4, 4096
_SAMPLE_ROWS, _SAMPLE_ROWS_A_CLUSTER = 40_000, 100


@group
class KernelParameters(Placed, Iterated, Restarted, Counted):
    kernel: str = parameter(
        "rbf",
        one_of("rbf", "polynomial", "linear", "laplacian", "precomputed"),
        "rbf is exp(-gamma ‖x - y‖²), laplacian exp(-gamma ‖x - y‖₁), and polynomial "
        "(gamma <x, y> + coef0)^degree. With precomputed, X[i, j] is the kernel of rows i and j.",
    )
    gamma: float | None = parameter(
        None,
        or_else(POSITIVE, None),
        "By default the kernel falls to exp(-3) at the median distance between rows; for "
        "polynomial it is 1 over the number of features.",
    )
    degree: int = parameter(3, whole_number(1), "The power of the polynomial kernel.")
    coef0: float = parameter(1.0, NOT_NEGATIVE, "The constant of the polynomial kernel.")
    n_landmarks: int | None = parameter(
        None,
        or_else(whole_number(1), None),
        "The rows whose span holds the centres. With as many as there are rows, the fit is exact. "
        "By default it is so up to 8,192 rows, and then takes 512, or 4 for each cluster.",
    )
    init: Any = parameter(
        "auto",
        seeding("auto", "k-means++", "random"),
        "k-means++, random, auto (the better of k-means++ and a start from eigenvectors), or the "
        "centres.",
    )


@dataclass(eq=False)
class KernelModel(PairwiseModel):
    estimator, parameters, mode = "KernelKMeans", KernelParameters, "kernel"
    axes: ClassVar[dict[str, str]] = {
        "landmarks": "md",
        "shares": "km",
        "squares": "k",
        "inverse": "kk",
    }

    kernel: str
    gamma: float | None = None
    degree: int = 1
    coef0: float = 0.0
    landmarks: np.ndarray | Csr | None = None
    shares: np.ndarray | Csr | None = None
    squares: np.ndarray | None = None
    inverse: np.ndarray | None = None
    """The last four are as in `ByKernel` and `ByColumns`. The linear kernel needs none of them."""

    def _require_consistency(self) -> None:
        super()._require_consistency()
        if (
            self.shares is not None
            and self.landmarks is None
            and self.shares.shape[1] != self.centres.shape[1]
        ):
            raise ValueError("it has no landmarks, and not a column for each row of its fit")

    @classmethod
    def resolve(cls, settings: SimpleNamespace, names: list[str] | None) -> None:
        unused = () if settings.kernel == "polynomial" else ("degree", "coef0")
        if settings.kernel in ("linear", "precomputed"):
            unused += ("gamma", "n_landmarks")  # type: ignore[assignment]
        refuse_unused(cls.parameters, settings, "kernel", *unused)
        if cls.takes_a_table(settings) and not isinstance(settings.init, str):
            raise ValueError("With kernel='precomputed', init cannot be points. Name a method.")

    @classmethod
    def geometry_for(cls, settings: SimpleNamespace) -> Geometry:
        return EUCLIDEAN

    @classmethod
    def most_held(cls, settings: SimpleNamespace) -> int:
        return 0 if settings.kernel == "linear" else settings.n_landmarks or _MOST_FOR_EXACT

    @property
    def passes_to_predict(self) -> int:
        return 1 if self.shares is None else 1 + self.shares.shape[1] // len(self.centres)

    @classmethod
    def _search(cls, problem: Problem, settings: SimpleNamespace, seed: int) -> Outcome:
        start, rules = start_of(problem, settings, seed), rules_of(settings)
        if settings.kernel == "linear":  # Its feature space is that of the rows.
            run = kmeans(problem, start, rules, progress_of(settings))
            found = run.seeding, run.stop_reason, run.course, run.centres, run.costs
            return Outcome(*found, "exact", None, {"kernel": "linear"})
        init = start.method if start.centres is None else start.centres
        search = KernelSearch(start.k, init, start.restarts, rules, progress_of(settings), seed)
        if cls.takes_a_table(settings):
            return _from_table(problem, settings, search)
        return _from_rows(problem, settings, search)

    @classmethod
    def _reports_means(cls, settings: SimpleNamespace) -> bool:
        return bool(settings.kernel != "linear")

    def _own_rule(self, dataset: Dataset, nearest: Centres) -> Centres:
        if self.kernel == "linear":
            return nearest
        put, common = dataset.backend.put, (nearest.geometry, nearest.values, nearest.number)
        if self.takes_a_table(self):
            return ByColumns(*common, put(self.shares), put(self.squares), put(self.inverse))
        kernel = Kernel(self.kernel, self.gamma or 0.0, self.degree, self.coef0)
        return ByKernel(*common, put(self.shares), put(self.squares), kernel, put(self.landmarks))


def _from_table(problem: Problem, settings: SimpleNamespace, search: KernelSearch) -> Outcome:
    dataset, rows = problem.dataset, problem.weighted_rows
    _require_gram(problem, settings, rows, "Pass the rows themselves, and name their kernel.")
    held = hold(problem, rows, 0)
    gram = Gram(dataset.backend, held.among_themselves("float64", False), held.weights, 1)
    require_symmetry(gram.matrix, "kernel", "Pass the kernel's values for each pair of rows.")
    if gram.diagonal.max() <= 0 < float(gram.matrix.max()):
        raise ValueError(
            "With kernel='precomputed', X has nothing on its diagonal, so it is no kernel. For "
            "distances use KMedoids, and for a graph SpectralClustering."
        )
    run = search.exactly(gram, None)
    shares = mean_shares(run.labels, held.weights, search.k, np.arange(rows), rows)
    products = gram.products(shares)
    squares, among = squared_lengths(shares, products), shares.dense() @ products.T
    means = np.zeros((search.k, dataset.width), problem.dtype)
    means[:, held.numbers] = products
    shares = Csr(shares.indptr, held.numbers[shares.indices], shares.values, dataset.width)
    put = dataset.backend.put
    rule = ByColumns(EUCLIDEAN, put(means), dataset.fresh_number(), put(shares), put(squares), None)
    inverse = np.linalg.pinv(among, 1e-10, hermitian=True)
    further = {"kernel": "precomputed", "shares": shares, "squares": squares, "inverse": inverse}
    costs = cluster_costs(dataset, rule, problem.weights)
    found = seeding_of(settings, "auto"), run.stop_reason, run.course, rule, costs
    return Outcome(*found, "exact", None, further)


def _from_rows(problem: Problem, settings: SimpleNamespace, search: KernelSearch) -> Outcome:
    dataset, backend, rows = problem.dataset, problem.dataset.backend, problem.weighted_rows
    kernel = Kernel(settings.kernel, settings.gamma, settings.degree, settings.coef0)
    count, size = _sizes(problem, settings)
    held = replace(hold(problem, size, derive(search.seed, "sample")), geometry=kernel.geometry)
    if kernel.gamma is None:
        kernel = replace(kernel, gamma=_gamma_for(kernel, held, derive(search.seed, "gamma")))
    if exact := count == rows:
        landmarks, (shares, squares, reason, course) = held, search.on_rows(kernel, held)
    else:
        landmarks = choose_landmarks(held, count, derive(search.seed, "landmarks"))
        shares, squares, reason, course = search.by_landmarks(kernel, held, landmarks)
    spare = problem.stored(held.rows.points(dataset.xp.zeros(search.k, dtype="int64")))
    parts = backend.put(shares), backend.put(squares), kernel, landmarks.values
    rule = ByKernel(EUCLIDEAN, spare, dataset.fresh_number(), *parts)
    further = {"kernel": kernel.name, "gamma": kernel.gamma, "degree": kernel.degree}
    further |= {"coef0": kernel.coef0, "landmarks": kept_copy(landmarks.values)}
    costs = cluster_costs(dataset, rule, problem.weights)
    return Outcome(
        *(seeding_of(settings, "auto"), reason, course, rule, costs),
        "exact" if exact else "nystrom",
        size if size < rows else None,
        further | {"shares": shares, "squares": squares},
    )


def _gamma_for(kernel: Kernel, held: Held, key: int) -> float:
    if kernel.name == "polynomial":
        return 1 / held.rows.width
    return automatic_gamma(held, kernel.name == "rbf", key)


def _sizes(problem: Problem, settings: SimpleNamespace) -> tuple[int, int]:
    """The number of landmarks, and of the rows that are clustered."""
    rows, k, limit = problem.weighted_rows, settings.n_clusters, settings.memory_limit
    count = settings.n_landmarks
    if count is None and rows <= _MOST_FOR_EXACT and _gram_bytes(rows, k) <= (limit or math.inf):
        count = rows
    if count is not None and count >= rows:
        _require_gram(problem, settings, rows, "Lower n_landmarks.")
        return rows, rows
    usual = min(max(_LANDMARKS, _LANDMARKS_A_CLUSTER * k), _MOST_LANDMARKS, rows - 1)
    count = count or max(1, min(usual, math.isqrt((limit or 2**60) // 128)))
    size = max(_SAMPLE_ROWS, _SAMPLE_ROWS_A_CLUSTER * k, count)
    size = min(rows, max(min(size, (limit or 2**60) // (16 * count)), 2 * k))
    what, needed = f"A fit on {count:,} landmarks", 32 * count**2 + 8 * count * size
    require_room(problem.dataset.backend, limit, needed, what, "Lower n_landmarks.")
    return count, size


def _gram_bytes(rows: int, k: int) -> int:
    return 8 * rows * (rows + 6 * k)


def _require_gram(problem: Problem, settings: SimpleNamespace, rows: int, remedy: str) -> None:
    what, needed = f"An exact fit of {rows:,} rows", _gram_bytes(rows, settings.n_clusters)
    require_room(problem.dataset.backend, settings.memory_limit, needed, what, remedy)
