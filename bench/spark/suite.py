"""What the Spark benchmark compares, and the target for each comparison."""

from collections.abc import Iterator

from bench.cpu.suites import Case, Options
from bench.problems import ITERATIONS, Shape, overlapping_clusters
from bench.results import Measurement, slow_down, speed_up
from bench.spark.cluster import Cluster, clusters
from bench.spark.worker import Effort

_SHAPES = Shape(500_000, 32, 64), Shape(200_000, 128, 256)
_WARM_UP = Shape(20_000, 32, 16)
_RESIDENT, _TUNED, _BY_JOBS = 15.0, 8.0, 2.5
_WAYS = {
    "gpukm resident": {"executionMode": "resident"},
    "gpukm by jobs": {"executionMode": "jobs"},
    "MLlib": {},
    "MLlib, random seeds": {"initMode": "random", "solver": "row"},
    "MLlib, random seeds, blocks": {"initMode": "random", "solver": "block"},
}
_SECONDS_A_WAY = 12.0


def spark(options: Options) -> Iterator[Case]:
    """A fit of 20 iterations, seeding included, and `transform`, on cached ML vectors in local[2]:
    speed-up over MLlib. The values fill a double's digits. Each library has a Spark of its own,
    warmed by a small fit in each of its ways. Extra memory is that of the driver's Python."""
    effort = Effort(options.repeats, _SECONDS_A_WAY)
    with clusters() as (ours, mllib):
        for cluster, prefix in (ours, "gpukm"), (mllib, "MLlib"):
            cluster.hold(overlapping_clusters(_WARM_UP))
            for way in _WAYS:
                if way.startswith(prefix):
                    _fit(cluster, way, _WARM_UP, Effort(1, 1))
        shapes = options.targets(dict.fromkeys(_SHAPES, 1.0))
        for number, (shape, standard) in enumerate(shapes.items()):
            fits, transforms = _measure(ours, mllib, shape, effort)
            resident, by_jobs, default, *tuned = fits
            rows = [
                speed_up(f"{shape} resident", resident, [default], standard and _RESIDENT),
                speed_up(f"{shape} resident, tuned peer", resident, tuned, standard and _TUNED),
                speed_up(f"{shape} by jobs", by_jobs, [default], standard and _BY_JOBS),
            ]
            yield Case(str(shape), fits, rows)
            name = f"{shape} transform"
            yield Case(name, transforms, [speed_up(name, transforms[0], transforms[1:], standard)])
            if number == 0:
                ours.hold(overlapping_clusters(larger := shape._replace(n=10 * shape.n)))
                grown = _fit(ours, "gpukm resident", larger, effort._replace(calls=1))
                name = f"{larger}: ten times the rows"
                yield Case(name, [grown], [slow_down(name, grown, resident, 10.0)])


def _measure(
    ours: Cluster, mllib: Cluster, shape: Shape, effort: Effort
) -> tuple[list[Measurement], list[Measurement]]:
    """The fits in the order of `_WAYS`, and each library's transform."""
    X = overlapping_clusters(shape)
    ours.hold(X)
    mllib.hold(X)
    resident = _fit(ours, "gpukm resident", shape, effort)
    blocks = _fit(mllib, "MLlib, random seeds, blocks", shape, effort)
    by_jobs = _fit(ours, "gpukm by jobs", shape, effort)
    default = _fit(mllib, "MLlib", shape, effort)
    # It matters only if it is the faster of the two tuned ways.
    limit = blocks.seconds and 1.05 * blocks.seconds
    by_rows = _fit(mllib, "MLlib, random seeds", shape, effort._replace(limit=limit))
    transforms = [ours.use("gpukm", "transform", effort), mllib.use("MLlib", "transform", effort)]
    return [resident, by_jobs, default, by_rows, blocks], transforms


def _fit(cluster: Cluster, way: str, shape: Shape, effort: Effort) -> Measurement:
    kind = "GeneralizedKMeans" if way.startswith("gpukm") else "KMeans"
    return cluster.fit(way, kind, {"k": shape.k, "maxIter": ITERATIONS} | _WAYS[way], effort)
