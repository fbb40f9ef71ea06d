"""Each kind of input, and rows that are streamed, beside the plain array in memory."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.sparse import csr_matrix

from bench.cpu.libraries import GPUKM, Call, Library, Outcome, Task
from bench.cpu.race import race
from bench.cpu.suites import Case, Options
from bench.problems import ITERATIONS, Shape, overlapping_clusters, starting_centers
from bench.results import Comparison, slow_down

_SHAPES = Shape(500_000, 16, 32), Shape(100_000, 128, 256)
_STREAMED = Shape(2_000_000, 64, 1024), Shape(1_000_000, 128, 256), Shape(2_000_000, 32, 64)
_TEXT_COSTS = {"classic3": 3.5699, "news4": 1.8644, "tr41": 2.0805}
"""The mean KL cost a row of sib-clustering, over five runs."""


def _columns(X: np.ndarray) -> dict[str, np.ndarray]:
    return {f"x{j}": np.ascontiguousarray(column) for j, column in enumerate(X.T)}


def _lists(X: np.ndarray) -> pa.Table:
    return pa.table({"embedding": pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])})


def _npy(X: np.ndarray, folder: Path) -> Path:
    np.save(path := folder / "rows.npy", X)
    return path


def _parquet(X: np.ndarray, folder: Path) -> Path:
    pq.write_table(_lists(X), path := folder / "rows.parquet", 50_000, use_dictionary=False)
    return path


_KINDS: dict[str, Callable[[np.ndarray, Path], Any]] = {
    "pandas": lambda X, _: pa.table(_columns(X)).to_pandas(),
    "pandas column of arrays": lambda X, _: _lists(X).to_pandas(),
    "polars": lambda X, _: import_module("polars").DataFrame(_columns(X)),
    "Arrow columns": lambda X, _: pa.table(_columns(X)),
    "Arrow lists": lambda X, _: _lists(X),
    "Fortran order": lambda X, _: np.asfortranarray(X),
    "float16": lambda X, _: X.astype("float16"),
    "JAX, by DLPack": lambda X, _: import_module("jax.numpy").asarray(X),
    "JAX bfloat16": lambda X, _: import_module("jax.numpy").asarray(X, "bfloat16"),
    "uint8": lambda X, _: X.astype("uint8"),
    "int64": lambda X, _: X.astype("int64"),
    ".npy": _npy,
    "Parquet": _parquet,
}


def _fit(kind: str, folder: Path, limit: int | None, task: Task, _: str) -> Call:
    from gpukm import GeneralizedKMeans

    X, fixed = (
        _KINDS[kind](task.X, folder),
        {"init": task.centers, "max_iter": ITERATIONS, "tol": 0},
    )

    def call(seed: int) -> Outcome:
        model = GeneralizedKMeans(len(task.centers), device="cpu", memory_limit=limit, **fixed).fit(
            X
        )
        return Outcome(model.cluster_centers_, model.n_iter_)

    return call


def _race(X: np.ndarray, shape: Shape, kinds: list[str], limit: int | None, rounds: int) -> list:
    with tempfile.TemporaryDirectory() as folder:
        libraries = [
            Library(kind, "gpukm", partial(_fit, kind, Path(folder), limit)) for kind in kinds
        ]
        return race(Task("lloyd", X, starting_centers(X, shape.k)), [GPUKM, *libraries], rounds)


def inputs(options: Options) -> Iterator[Case]:
    """20 iterations on whole numbers up to 255, conversion included: each kind's time ÷ that of a
    float32 array. Integers have float64 centres."""
    for shape in options.targets(dict.fromkeys(_SHAPES)):
        X = overlapping_clusters(shape, options.seed)
        X = np.rint((X - X.min()) * (255 / np.ptp(X)))
        plain, *others = measured = _race(X, shape, list(_KINDS), None, options.repeats)
        yield Case(
            str(shape), measured, [slow_down(f"{shape} {o.name}", o, plain, None) for o in others]
        )


def streaming(options: Options) -> Iterator[Case]:
    """20 iterations on a float32 file in the page cache, of four times `memory_limit`: its time ÷
    that of the array in memory. Extra memory is in the second table."""
    for shape, target in options.targets(dict.fromkeys(_STREAMED, 1.5)).items():
        X = overlapping_clusters(shape, options.seed)
        kinds = [".npy", "Parquet"] if shape == _STREAMED[-1] else [".npy"]
        plain, *others = measured = _race(X, shape, kinds, X.nbytes // 4, 2)
        name = f"{shape} under {X.nbytes / 4e6:.0f} MB"
        yield Case(
            name, measured, [slow_down(f"{name} {o.name}", o, plain, target) for o in others]
        )


def text(options: Options) -> Iterator[Case]:
    """The text sets of `--data` under KL with `normalize`, and nothing else set: means over five
    seeds. The cost is against sib-clustering's."""
    from gpukm import GeneralizedKMeans

    for name, reference in _TEXT_COSTS.items():
        if not (options.data and (path := options.data / f"{name}.npz").exists()):
            continue
        with np.load(path) as arrays:
            X = csr_matrix((arrays["data"], arrays["indices"], arrays["indptr"]), arrays["shape"])
            model = GeneralizedKMeans(
                len({*arrays["y"]}), divergence="kl", input_transform="normalize"
            )
        model.fit(X)
        fits = [model.set_params(random_state=seed).fit(X).summary_ for seed in range(5)]
        ratio = fmean(fit.wcss for fit in fits) / X.shape[0] / reference
        seconds, verdict = (
            fmean(fit.elapsed_millis for fit in fits) / 1000,
            "met" if ratio <= 1.01 else "missed",
        )
        yield Case(
            name,
            [],
            [Comparison(name, seconds, cost_ratio=ratio, target="cost ≤ 1.01", verdict=verdict)],
        )
