"""What the CPU benchmark compares, and the target for each comparison.

A suite's docstring is printed above its table.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from bench.cpu.libraries import (
    FAISS,
    GPUKM,
    GPUKM_IN_NUMPY,
    SCIKIT_LEARN,
    SUPERKMEANS,
    Library,
    Task,
    gpukm_under,
)
from bench.cpu.race import race
from bench.machine import processor_flags
from bench.problems import (
    Shape,
    documents,
    overlapping_clusters,
    starting_centers,
    tf_idf,
    unit_interval_clusters,
)
from bench.results import Comparison, Measurement, slow_down, speed_up

_SMALL = Shape(2000, 8, 5)
_LLOYD_TARGETS = {
    Shape(1_000_000, 3, 64): 5.0,
    Shape(500_000, 16, 32): 4.0,
    Shape(200_000, 128, 256): 3.0,
    Shape(100_000, 128, 1024): 4.0,
    Shape(30_000, 768, 256): 3.0,
    _SMALL: 1.0,
}
_TARGETS_WITHOUT_VNNI = _LLOYD_TARGETS | {
    Shape(200_000, 128, 256): 1.8,
    Shape(100_000, 128, 1024): 1.5,
    Shape(30_000, 768, 256): 1.2,
}
_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+sse2,+ssse3,+sse4.1,+sse4.2,+popcnt,+avx,+avx2,+fma,+f16c,+bmi,+bmi2",
    "NUMBA_CACHE_DIR": str(Path("build/numba-avx2").absolute()),
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
_SHAPES = (Shape(500_000, 3, 64), Shape(200_000, 16, 32), Shape(50_000, 128, 256))
_EMBEDDINGS = (Shape(20_000, 384, 100), Shape(20_000, 1024, 1000), Shape(20_000, 1536, 16))
_BATCHES = 1, 32, 1000
_DIVERGENCE_SHAPES = (Shape(500_000, 16, 32), Shape(50_000, 128, 256))
_DIVERGENCE_LIMITS = {
    "kl": 1.5,
    "generalized_i": 1.5,
    "itakura_saito": 1.5,
    "logistic": 1.5,
    "spherical": 1.5,
    "l1": None,
}
_DOCUMENTS = Shape(100_000, 50_000, 100)
_WORDS_A_DOCUMENT = 100
_SHORT_DOCUMENTS = {Shape(200_000, 30_000, 20): 8, Shape(2000, 100_000, 200): 50}
"""Other shapes, with their words to a row. Many of their rows share no word with any seed."""
_PEERS = (SCIKIT_LEARN, FAISS, SUPERKMEANS)

# Sets that k-means does not suit: clusters that are not convex, and series that need aligning.
_UNSUITED = {"spiral", "chainlink", "ucr_trace"}
_SPECTRA = "speech_power"
_SPECTRA_CLUSTERS = 16


@dataclass(frozen=True)
class Options:
    shapes: tuple[Shape, ...] = ()
    quick: bool = False
    seed: int = 0
    data: Path | None = None
    repeats: int = 5
    seeds: int = 3
    only: str = ""

    def targets(self, standard: dict[Shape, float | None]) -> dict[Shape, float | None]:
        """The shapes to run. A target is set for its own shape, and for no other."""
        shapes = self.shapes or [shrink(shape) if self.quick else shape for shape in standard]
        return {shape: standard.get(shape) for shape in shapes}

    def wants(self, case: str) -> bool:
        return re.search(self.only, case) is not None

    def arrays(self, name: str) -> dict[str, np.ndarray] | None:
        """The set of this name in `--data`, if there is one."""
        if not (self.data and (path := self.data / f"{name}.npz").exists()):
            return None
        with np.load(path) as arrays:
            return dict(arrays)


class Case(NamedTuple):
    name: str
    measurements: list[Measurement]
    comparisons: list[Comparison]


def lloyd(options: Options) -> Iterator[Case]:
    """20 iterations in float32: speed-up over the fastest peer (the smallest shape: over
    scikit-learn). SuperKMeans takes no initial centres, and draws its own rows."""
    has_vnni = processor_flags() & {"avx512_vnni", "avx_vnni"}
    targets = _LLOYD_TARGETS if has_vnni else _TARGETS_WITHOUT_VNNI
    for shape, target in options.targets(targets).items():
        task = _task("lloyd", overlapping_clusters(shape), shape.k)
        peers = [SCIKIT_LEARN] if shape == _SMALL else _PEERS
        yield _against(peers, str(shape), task, options.repeats, target)
        if shape == _SMALL:  # What a process gets until its small fits have repaid loading Numba.
            yield _against(peers, f"{shape} in NumPy", task, options.repeats, None, GPUKM_IN_NUMPY)


def avx2(options: Options) -> Iterator[Case]:
    """As `lloyd`, with our kernels built for AVX2, and with OpenBLAS, FAISS and NumPy held to it.
    SuperKMeans has no such switch for its own kernels."""
    if "avx2" not in processor_flags():
        return
    ours, *peers = (replace(each, environment=(*_AVX2.items(),)) for each in (GPUKM, *_PEERS))
    for shape, target in options.targets(_TARGETS_WITHOUT_VNNI).items():
        task = _task("lloyd", overlapping_clusters(shape), shape.k)
        rivals = peers[:1] if shape == _SMALL else peers
        yield _against(rivals, str(shape), task, options.repeats, target, ours)


def default(options: Options) -> Iterator[Case]:
    """A default fit in float32, seeding included: speed-up over scikit-learn's. Times, iterations
    and costs are means over the seeds."""
    for shape, target in options.targets(dict.fromkeys(_SHAPES, 4.0)).items():
        task = _task("default", overlapping_clusters(shape), shape.k)
        yield _against([SCIKIT_LEARN], str(shape), task, options.seeds, target)


def float64(options: Options) -> Iterator[Case]:
    """20 iterations in float64: speed-up over scikit-learn."""
    for shape, target in options.targets(dict.fromkeys(_SHAPES, 2.0)).items():
        task = _task("lloyd", overlapping_clusters(shape).astype(np.float64), shape.k)
        yield _against([SCIKIT_LEARN], str(shape), task, options.repeats, target)


def predict(options: Options) -> Iterator[Case]:
    """Labelling float32 rows by the same centres: speed-up over scikit-learn."""
    for shape, target in options.targets(dict.fromkeys(_SHAPES, 2.0)).items():
        task = _task("predict", overlapping_clusters(shape), shape.k)
        yield _against([SCIKIT_LEARN], str(shape), task, options.repeats, target)


def batches(options: Options) -> Iterator[Case]:
    """As `predict`, for rows as wide as embeddings: a few at a time, as a service gets them, and
    all at once. A call of a few rows is mostly the preparation of the centres."""
    for shape in options.targets(dict.fromkeys(_EMBEDDINGS)):
        task = _task("predict", overlapping_clusters(shape, options.seed), shape.k)
        for count in sorted({min(count, shape.n) for count in (*_BATCHES, shape.n)}):
            name, batch = str(shape._replace(n=count)), replace(task, X=task.X[-count:].copy())
            yield _against([SCIKIT_LEARN], name, batch, options.repeats, None)


def divergences(options: Options) -> Iterator[Case]:
    """20 iterations on float32 rows in (0, 1): each divergence's time ÷ our squared Euclidean's."""
    for shape in options.targets(dict.fromkeys(_DIVERGENCE_SHAPES)):
        task = _task("lloyd", unit_interval_clusters(shape), shape.k)
        limits = _DIVERGENCE_LIMITS
        if shape not in _DIVERGENCE_SHAPES:
            limits = dict.fromkeys(limits)
        yield _against_euclidean(limits, str(shape), task, options.repeats)


def unseen(options: Options) -> Iterator[Case]:
    """As `lloyd`, on shapes and rows drawn from `--seed`, which nothing was tuned on."""
    for shape in options.targets(dict.fromkeys(_draw_shapes(options.seed))):
        task = _task("lloyd", overlapping_clusters(shape, options.seed), shape.k)
        yield _against(_PEERS, str(shape), task, options.repeats, None)


def data(options: Options) -> Iterator[Case]:
    """The dense sets of `--data`: speed-up over scikit-learn, for a default fit (means over the
    seeds) and for up to 20 iterations. For power spectra, Itakura-Saito's time ÷ our squared
    Euclidean's."""
    for path in sorted(options.data.glob("*.npz")):
        with np.load(path) as arrays:
            X, labels = arrays.get("X"), arrays.get("y")
        if X is None or X.ndim != 2 or path.stem in _UNSUITED:
            continue
        X = X if X.dtype == np.float64 else X.astype(np.float32)
        if path.stem == _SPECTRA:
            task = _task("lloyd", X, _SPECTRA_CLUSTERS)
            yield _against_euclidean({"itakura_saito": 1.5}, path.stem, task, options.repeats)
        elif labels is not None:
            k = len(np.unique(labels))
            name = f"{path.stem} ({Shape(*X.shape, k)})"
            # These fits are short, and their cost swings by tens of percent with the seed.
            seeds = options.seeds if options.quick else 3 * options.seeds
            for operation, rounds in ("default", seeds), ("lloyd", options.repeats):
                task = _task(operation, X, k)
                yield _against([SCIKIT_LEARN], f"{name} {operation}", task, rounds, None)


def sparse(options: Options) -> Iterator[Case]:
    """Sparse float32 TF-IDF rows, and those of the text sets of `--data`: speed-up over
    scikit-learn, for up to 20 iterations, a default fit (means over the seeds) and `predict`."""
    for shape, target in options.targets(
        {_DOCUMENTS: 2.0} | dict.fromkeys(_SHORT_DOCUMENTS)
    ).items():
        words = _SHORT_DOCUMENTS.get(shape, min(_WORDS_A_DOCUMENT, shape.d // 10 + 1))
        X = documents(shape, words, options.seed)
        yield from _each_use(f"{shape}, {X.nnz / shape.n:.0f} a row", X, shape.k, options, target)
    for path in sorted(options.data.glob("*.npz")) if options.data else ():
        with np.load(path) as arrays:
            if "indptr" not in arrays:
                continue
            parts = arrays["data"], arrays["indices"], arrays["indptr"]
            X, k = tf_idf(csr_matrix(parts, arrays["shape"])), len(np.unique(arrays["y"]))
        yield from _each_use(f"{path.stem} ({Shape(*X.shape, k)})", X, k, options, None)


def _task(operation: str, X: np.ndarray | csr_matrix, k: int) -> Task:
    return Task(operation, X, starting_centers(X, k))


def _each_use(
    name: str, X: csr_matrix, k: int, options: Options, target: float | None
) -> Iterator[Case]:
    rounds = {"lloyd": options.repeats, "default": options.seeds, "predict": options.repeats}
    for operation, count in rounds.items():
        task = _task(operation, X, k)
        yield _against([SCIKIT_LEARN], f"{name} {operation}", task, count, target)


def _against(
    peers: Sequence[Library],
    name: str,
    task: Task,
    rounds: int,
    target: float | None,
    us: Library = GPUKM,
) -> Case:
    ours, *theirs = measured = race(task, [us, *peers], rounds)
    return Case(name, measured, [speed_up(name, ours, theirs, target)])


def _against_euclidean(limits: dict[str, float | None], name: str, task: Task, rounds: int) -> Case:
    libraries = [gpukm_under(divergence) for divergence in ("squared_euclidean", *limits)]
    base, *others = measured = race(task, libraries, rounds)
    rows = [
        slow_down(f"{name} {divergence}", other, base, limit)
        for (divergence, limit), other in zip(limits.items(), others, strict=True)
    ]
    return Case(name, measured, rows)


def shrink(shape: Shape) -> Shape:
    return Shape(min(shape.n, max(shape.n // 20, 20 * shape.k)), shape.d, shape.k)


def _draw_shapes(seed: int) -> Iterable[Shape]:
    """One narrow, one middling and one wide shape, each about a second's work for a peer."""
    rng = np.random.default_rng(seed)
    for d_range in (2, 12), (12, 100), (100, 600):
        d, k = (int(np.exp(rng.uniform(*np.log(span)))) for span in (d_range, (8, 400)))
        yield Shape(min(4_000_000_000 // ((d + 32) * (k + 32)), 1_000_000), d, k)
