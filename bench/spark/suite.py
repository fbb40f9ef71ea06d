"""What the Spark benchmark compares, and the target for each comparison."""

import multiprocessing
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bench import referee
from bench.cpu.suites import Case, Options
from bench.problems import Shape, overlapping_clusters
from bench.results import Measurement, describe, slow_down, speed_up
from bench.spark import worker

_SHAPES = Shape(500_000, 32, 64), Shape(200_000, 128, 256)
_FILES = 4
_WAYS: dict[str, tuple[str, dict[str, Any]]] = {
    "gpukm resident": ("gpukm", {}),
    "gpukm by jobs": ("gpukm", {"executionMode": "jobs"}),
    "MLlib": ("mllib", {}),
    "MLlib, random seeds": ("mllib", {"initMode": "random", "solver": "row"}),
    "MLlib, random seeds, blocks": ("mllib", {"initMode": "random", "solver": "block"}),
}


def spark(options: Options) -> Iterator[Case]:
    """A fit of 20 iterations, seeding included, and `transform`, on cached ML vectors in local[2]:
    speed-up over MLlib. The values fill a double's digits. Each row has a Spark of its own, whose
    first fit is the first call. Extra memory is that of the driver's Python process."""
    shapes = options.targets(dict.fromkeys(_SHAPES, 1.0))
    for number, (shape, standard) in enumerate(shapes.items()):
        with _stored(shape) as stored:
            fits, transforms = zip(*(_measure(way, *stored, options) for way in _WAYS), strict=True)
        resident, by_jobs, default, *tuned = fits
        rows = [
            speed_up(f"{shape} resident", resident, [default], standard and 15.0),
            speed_up(f"{shape} resident, tuned peer", resident, tuned, standard and 8.0),
            speed_up(f"{shape} by jobs", by_jobs, [default], standard and 2.5),
        ]
        yield Case(str(shape), list(fits), rows)
        ours, theirs, name = transforms[0], transforms[2], f"{shape} transform"
        yield Case(name, [ours, theirs], [speed_up(name, ours, [theirs], standard)])
        if number == 0:
            larger = shape._replace(n=10 * shape.n)
            with _stored(larger) as stored:
                grown, _ = _measure("gpukm resident", *stored, options)
            name = f"{larger}: ten times the rows"
            yield Case(name, [grown], [slow_down(name, grown, resident, 10.0)])


@contextmanager
def _stored(shape: Shape) -> Iterator[tuple[Path, np.ndarray, int]]:
    X = overlapping_clusters(shape).astype(np.float64)
    X *= np.pi / 3  # gpukm would halve the size of doubles that float32 can hold.
    with tempfile.TemporaryDirectory() as folder:
        for number, part in enumerate(np.array_split(X, _FILES)):
            cuts = np.arange(0, part.size + 1, shape.d, dtype=np.int32)
            table = pa.table({"values": pa.ListArray.from_arrays(cuts, part.ravel())})
            pq.write_table(table, f"{folder}/{number}.parquet", 50_000, use_dictionary=False)
        yield Path(folder), X, shape.k


def _measure(
    way: str, folder: Path, X: np.ndarray, k: int, options: Options
) -> tuple[Measurement, Measurement]:
    """The fit, and the transform."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            found = process.submit(worker.measure, folder, k, *_WAYS[way], options.repeats).result()
        if way == "gpukm resident" and found.mode != "resident":
            raise RuntimeError(f"The fit ran as {found.mode}.")
    except Exception as error:
        return Measurement(way, error=describe(error)), Measurement(way, error=describe(error))
    cost = referee.cost(X, found.centers, "squared_euclidean")
    fit, transform = (
        Measurement(way, t.first, min(t.samples), t.samples, t.other_load, t.peak_bytes, cost=cost)
        for t in (found.fit, found.transform)
    )
    fit.iterations = found.iterations
    return fit, transform
