"""Every estimator on Spark, beside MLlib or our plain estimator."""

from collections.abc import Iterator
from typing import Any

from bench.cpu.suites import Case, Options
from bench.cpu.wide import FITS, LEVEL, OVERHEAD, PROMISE, drawn_shapes, suited
from bench.problems import Shape, unit_interval_clusters
from bench.results import Measurement, slow_down, speed_up
from bench.spark.cluster import Cluster, clusters
from bench.spark.worker import Effort

_ITERATIONS = 10
_PLAIN = "GeneralizedKMeans"
_IN_MLLIB = {_PLAIN: "KMeans", "BisectingKMeans": "BisectingKMeans"}
_OTHER_WORK = "KernelKMeans", "SpectralClustering", "TimeSeriesKMeans", "InformationBottleneck"
"""These do not label a row by its nearest centre, so MLlib's uses set them no target."""

_USES = "transform", "predict one row", "silhouette", "save and load"
_OURS, _THEIRS = Effort(3, 1.0), Effort(3, 4.0)
_FIRST = Effort(8, 20.0)
"""The plain fit comes first, and has a new Spark to warm."""


def wide_spark(options: Options) -> Iterator[Case]:
    """Every estimator on Spark, for up to 10 iterations: its fit on the shapes of `wide`, and its
    uses on the large one. The ratio is the speed-up over MLlib, with a target of 2×, or level for
    the small shape, `transform` and one row. A fit that MLlib lacks is our time ÷ our plain fit's.
    Such a fit is timed once if it takes over a second."""
    with clusters() as pair:
        for size, drawn in drawn_shapes(options).items():
            by_shape: dict[Shape, list[str]] = {}
            for name in FITS:
                shape = suited(name, drawn) if name == "TimeSeriesKMeans" else drawn
                by_shape.setdefault(shape, []).append(name)
            for shape, names in by_shape.items():
                yield from _on_shape(*pair, shape, names, size == "small", options)


def _on_shape(
    ours: Cluster, mllib: Cluster, shape: Shape, names: list[str], tiny: bool, options: Options
) -> Iterator[Case]:
    wanted = {
        name: [
            use
            for use in (("fit",) if tiny else ("fit", *_USES))
            if options.wants(f"{name} {use} ({shape})")
        ]
        for name in names
    }
    if not any(wanted.values()):
        return
    X = unit_interval_clusters(shape, options.seed)
    ours.hold(X, with_ids=True)
    mllib.hold(X, with_ids=True)
    plain = ours.fit(f"gpukm {_PLAIN}", _PLAIN, _params(_PLAIN, shape), _FIRST if tiny else _THEIRS)
    theirs: dict[str, dict[str, Measurement]] = {}
    for name, uses in wanted.items():
        if not uses:
            continue
        kind = _IN_MLLIB.get(name, "KMeans")
        if kind not in theirs:
            theirs[kind] = _mllib(mllib, kind, shape, tiny)
        fit = plain
        if name != _PLAIN:
            effort = _THEIRS if name in _IN_MLLIB else _OURS
            fit = ours.fit(f"gpukm {name}", name, _params(name, shape), effort, name in _IN_MLLIB)
        for use in uses:
            case = f"{name} {use} ({shape})"
            mine = fit if use == "fit" or fit.error else ours.use(f"gpukm {name}", use, _THEIRS)
            if use == "fit" and name not in _IN_MLLIB:
                limit = OVERHEAD if FITS[name].plain and FITS[name].target else None
                row = slow_down(case, mine, other := plain, limit, same_iterations=False)
            else:
                target = LEVEL if tiny or use in _USES[:2] else PROMISE
                other = theirs[kind][use]
                row = speed_up(case, mine, [other], None if name in _OTHER_WORK else target)
            yield Case(case, [mine, other], [row])


def _mllib(mllib: Cluster, kind: str, shape: Shape, tiny: bool) -> dict[str, Measurement]:
    name = f"MLlib {kind}"
    found = {"fit": mllib.fit(name, kind, _params(kind, shape), _FIRST if tiny else _THEIRS)}
    return found | {use: mllib.use(name, use, _THEIRS) for use in (() if tiny else _USES)}


def _params(name: str, shape: Shape) -> dict[str, Any]:
    _, d, k = shape
    params: dict[str, Any] = {"maxIter": _ITERATIONS}
    if name == "MultiViewKMeans":
        params["views"] = [[*range(d // 2)], [*range(d // 2, d)]]
    if name == "ISODATA":
        params |= {"maxStd": 1e9, "minDistance": 0.0}
    if name == "XMeans":
        return params | {"minK": max(2, k - 4), "maxK": k}
    return params | {"k": suited(name, shape).k}
