"""Pictures of a fit. Each function returns a matplotlib Figure, and needs no display."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

import gpukm
from gpukm.arrays import to_host
from gpukm.backends.csr import Csr, arrays_of
from gpukm.backends.reference import ReferenceBackend
from gpukm.data import Block
from gpukm.data.inputs import Input
from gpukm.models.parameters import checked

try:
    from matplotlib import colormaps
    from matplotlib.collections import LineCollection
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError('Plots need matplotlib. Install it with `pip install ".[plot]"`.') from error

_MOST_POINTS, _FEWEST_OF_A_CLUSTER, _MOST_VALUES = 30_000, 30, 2**22
_MOST_NUMBERED, _MOST_PANELS, _SERIES_A_PANEL = 40, 24, 40
_STRAY_SHARE, _OUTLIER_COLOUR = 0.001, (0.45, 0.45, 0.45, 1.0)
_MOST_CHECKED = 1000
_NOT_AS_PREDICTED = (
    gpukm.BalancedKMeans,
    gpukm.ConstrainedKMeans,
    gpukm.InformationBottleneck,
    gpukm.KernelKMeans,
    gpukm.SpectralClustering,
)
"""Their `labels_` can differ from what `predict` gives for the same rows."""


class _Sample(NamedTuple):
    values: Any
    labels: np.ndarray
    total: int
    names: list[str] | None


def clusters(model: Any, X: Any, ax: Any = None) -> Figure:
    """The rows that `model` was fitted on, by cluster, on their two main axes. Many are sampled.

    A model that was loaded, or is shown other rows or another order, colours them by `predict`.
    """
    k = model.n_clusters_
    sample, (figure, ax) = _sample(model, X, _MOST_POINTS, _FEWEST_OF_A_CLUSTER), _axes(ax)
    if isinstance(model, gpukm.TimeSeriesKMeans) and np.isnan(sample.values).any():
        raise ValueError("Series of several lengths share no plane. Use gpukm.plot.series.")
    (x, y), titles = _plane(model, sample)
    count = len(sample.labels)
    style = {"s": np.clip(24_000 / count, 2, 22), "linewidths": 0, "rasterized": count > 5000}
    ax.scatter(x, y, c=_colours(k)[sample.labels], alpha=0.75, **style)
    for j in np.unique(sample.labels[sample.labels >= 0]) if k <= _MOST_NUMBERED else ():
        box = {"boxstyle": "circle,pad=0.25", "fc": "white", "ec": _colours(k)[j], "lw": 1.5}
        place = np.median(x[sample.labels == j]), np.median(y[sample.labels == j])
        ax.annotate(j, place, ha="center", va="center", size=8, bbox=box)
    hidden = _leave_out_strays(ax, x, y)
    shown = f"{count:,} of {sample.total:,} rows" if count < sample.total else f"{count:,} rows"
    remarks = [shown, *["outliers in grey"] * bool((sample.labels < 0).any())]
    remarks += [f"{hidden} off the edge"] * bool(hidden)
    ax.set(xlabel=titles[0], ylabel=titles[1])
    ax.set_title(f"{type(model).__name__}, {k:,} clusters ({'; '.join(remarks)})", size=10)
    return figure


def convergence(model: Any, ax: Any = None) -> Figure:
    """The cost at each iteration, and on a second scale the longest step of a centre."""
    summary, (figure, ax) = model.summary_, _axes(ax)
    costs, steps = summary.distortion_history, summary.movement_history
    turns, marker = np.arange(1, len(costs) + 1), "o" if len(costs) <= 40 else ""
    ax.plot(turns, costs, marker=marker, markersize=4, color="C0")
    ending = "Converged" if summary.converged else "Not converged"
    ax.set_title(f"{ending} after {summary.iterations} iterations", size=10)
    ax.set_xlabel("Iteration")
    ax.set_ylabel("Cost", color="C0")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if (moved := steps > 0).any():
        right = ax.twinx()
        right.semilogy(turns[moved], steps[moved], "--", marker=marker, markersize=3, color="C1")
        right.set_ylabel("Longest step of a centre", color="C1")
    return figure


def sweep(table: Mapping[str, np.ndarray]) -> Figure:
    """The cost and the silhouette against k, from `gpukm.sweep`."""
    found = np.asarray(table["clusters"])  # Some fits end with other than they were asked for.
    figure, order = Figure((9, 3.8), layout="constrained"), np.argsort(found)
    for ax, name in zip(figure.subplots(1, 2), ("cost", "silhouette"), strict=True):
        ks, values = found[order], np.asarray(table[name])[order]
        ax.plot(ks, values, marker="o", markersize=4)
        ax.set(xlabel="Clusters (k)", ylabel=name.capitalize())
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.grid(alpha=0.3)
    if not np.isnan(values).all():
        ax.axvline(best := ks[np.nanargmax(values)], color="C1", linestyle="--", zorder=1)
        ax.set_title(f"Highest at k = {best}", size=10)
    return figure


def series(model: Any, X: Any, channel: int = 0) -> Figure:
    """A panel for each of the largest clusters: some of its series, and its barycentre."""
    if not isinstance(model, gpukm.TimeSeriesKMeans):
        raise ValueError(f"A {type(model).__name__} has no series. Use gpukm.plot.clusters.")
    centres = to_host(model.cluster_centers_)
    if not 0 <= channel < (channels := centres.shape[2]):
        raise ValueError(f"channel must be from 0 to {channels - 1}, but is {channel}.")
    sample, sizes = _sample(model, X, 0, _SERIES_A_PANEL), model.summary_.cluster_sizes
    values = sample.values.reshape(len(sample.labels), -1, channels)[..., channel]
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_PANELS])
    across = math.ceil(math.sqrt(len(shown)))
    down = math.ceil(len(shown) / across)
    figure = Figure((max(6, 2.8 * across), max(3.5, 2.2 * down)), layout="constrained")
    panels = figure.subplots(down, across, sharex=True, sharey=True, squeeze=False).ravel()
    for ax, j in zip(panels, shown, strict=False):
        lines = [np.c_[np.arange(len(row)), row] for row in values[sample.labels == j]]
        ax.add_collection(
            LineCollection(lines, colors=[_colours(len(sizes))[j]], lw=0.6, alpha=0.35)
        )
        ax.plot(centres[j, :, channel], color="black", linewidth=1.6)
        ax.set_title(f"Cluster {j}: {sizes[j]:,} series", size=9)
    for ax in panels[len(shown) :]:
        ax.remove()
    figure.supxlabel("Step; the barycentre is in black", size=9)
    return figure


def _axes(ax: Any) -> tuple[Figure, Any]:
    ax = ax or Figure((7, 5.2), layout="constrained").subplots()
    return ax.figure, ax


def _colours(k: int) -> np.ndarray:
    """One for each cluster, and last that of outliers, which is the only grey."""
    pairs = np.delete(colormaps["tab20"](np.arange(20)).reshape(10, 2, 4), 7, axis=0)
    wheel = np.concatenate([pairs[:, 0], pairs[:, 1]])
    return np.vstack([np.resize(wheel, (k, 4)), _OUTLIER_COLOUR])


def _labels_of(model: Any, rows: Input) -> np.ndarray:
    """`labels_`, unless the rows are not those of the fit or are in another order."""
    count, own = len(rows.matrix), getattr(model, "labels_", None)
    if own is not None and len(own := to_host(own)) == count:
        some = np.sort(np.random.default_rng(0).choice(count, min(count, _MOST_CHECKED), False))
        found = to_host(model.predict(replace(rows, matrix=rows.matrix[some])))
        if (agreement := (found == own[some]).mean()) == 1:
            return own
        chance = (found[:, None] == own[some]).mean()
        if isinstance(model, _NOT_AS_PREDICTED) and agreement - chance > (1 - chance) / 5:
            return own
    return np.asarray(to_host(model.predict(rows)))


def _sample(model: Any, X: Any, count: int, least: int) -> _Sample:
    """About `count` rows at random, with at least `least` of each cluster that has so many."""
    rows = model._read(X, checked(model), fitting=False)
    matrix, labels = rows.matrix, _labels_of(model, rows)
    sizes = np.bincount(labels + 1)
    count = min(count, _MOST_VALUES * len(matrix) // (matrix.nbytes // 4 + 1))
    chances = np.maximum(count / len(labels), min(least, _MOST_POINTS / len(sizes)) / sizes.clip(1))
    rng = np.random.default_rng(0)
    chosen = np.flatnonzero(rng.random(len(labels)) < chances[labels + 1])
    chosen = rng.permutation(chosen)  # So that no cluster is drawn over another.
    *layout, values = map(to_host, arrays_of(matrix[chosen]))
    own = Csr(layout[0], layout[1], values, matrix.shape[1]) if layout else values
    return _Sample(own, labels[chosen], len(labels), rows.names)


def _plane(model: Any, sample: _Sample) -> tuple[np.ndarray, list[str]]:
    """Two coordinates for each row, as the divergence sees it, and their titles."""
    with np.errstate(all="ignore"):
        rows = Block(ReferenceBackend(), sample.values).rows(model._fitted.geometry)
        if rows.by_entries and rows.width > 2:
            own, scales = rows.values, np.ones(len(rows)) if rows.scales is None else rows.scales
            entries = rows.geometry.transformed(own.values) * own.for_each_entry(scales)
            points = sparse.csr_array((entries, own.indices, own.indptr), own.shape)
        else:
            points = rows.points()
    names = sample.names or [f"Column {j + 1}" for j in range(2)]
    if rows.width == 1:
        heights = sample.labels + np.random.default_rng(0).uniform(-0.3, 0.3, len(rows))
        return np.stack([points[:, 0], heights]), [names[0], "Cluster"]
    if rows.width == 2 or len(rows) < 3:
        return (points[:, :2].toarray() if sparse.issparse(points) else points[:, :2]).T, names
    from sklearn.decomposition import PCA

    # Roots make counts about as far apart as KL finds them, and logarithms do for Itakura-Saito.
    geometry, of = rows.geometry, ""
    if geometry.compares_ratios and not sparse.issparse(points):
        points, of = np.log(geometry.divergence.smooth(points)), " of the logarithms"
    elif geometry.name in ("kl", "generalized_i"):
        points, of = points**0.5, " of the square roots"
    with np.errstate(invalid="ignore"):
        pca = PCA(2, random_state=0).fit(points[sample.labels >= 0])
    shares = np.nan_to_num(pca.explained_variance_ratio_)
    titles = [f"Component {j + 1}{of} ({shares[j]:.0%} of the variance)" for j in (0, 1)]
    return pca.transform(points).T, titles


def _leave_out_strays(ax: Any, x: np.ndarray, y: np.ndarray) -> int:
    """A few far rows would squeeze all others into a dot. Returns how many are then out of view."""
    inside = np.ones(len(x), bool)
    for values, set_limits in (x, ax.set_xlim), (y, ax.set_ylim):
        low, high = np.quantile(values, (_STRAY_SHARE, 1 - _STRAY_SHARE))
        if 0 < 3 * (high - low) < np.ptp(values):
            set_limits(low := low - (margin := 0.15 * (high - low)), high := high + margin)
            inside &= (values >= low) & (values <= high)
    return int((~inside).sum())
