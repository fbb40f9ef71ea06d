"""The costs between time series that TimeSeriesKMeans clusters by, as matrices.

X and Y take every form that the estimator's X does, or are one series of plain numbers. Each
function gives a row for each series of X, and a column for each of Y, or of X again. The values are
those of tslearn's `cdist_dtw`, `cdist_soft_dtw`, `cdist_soft_dtw_normalized` and `cdist_gak`, in
float64.
"""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from gpukm.algorithms.assignment import write_distances
from gpukm.algorithms.series.centres import Separations, Warped
from gpukm.algorithms.survey import check_rows
from gpukm.arrays import Array, namespace, to_host
from gpukm.data.placing import Placement, open_dataset
from gpukm.data.series import read_series
from gpukm.models.parameters import checked
from gpukm.models.time_series import (
    PASSES_A_STEP,
    SeriesModel,
    SeriesParameters,
    check_range,
    checked_series,
)

__all__ = ["dtw", "gak", "soft_dtw"]

Device = str | Sequence[int]


def dtw(X: Any, Y: Any = None, *, window: int | None = None, device: Device = "auto") -> Array:
    """The root of the least sum of squared distances along an alignment."""
    return _distances(X, Y, Warped, window=window, device=device)


def soft_dtw(
    X: Any,
    Y: Any = None,
    *,
    gamma: float = 1.0,
    window: int | None = None,
    normalized: bool = False,
    device: Device = "auto",
) -> Array:
    """The soft minimum of that sum. `normalized` takes off half of each series' own value."""
    kind = Separations if normalized else Warped
    return _distances(X, Y, kind, kernel_type="softdtw", gamma=gamma, window=window, device=device)


def gak(
    X: Any, Y: Any = None, *, sigma: float = 1.0, window: int | None = None, device: Device = "auto"
) -> Array:
    """The normalised global alignment kernel, which is 1 for equal series."""
    found = _distances(X, Y, Warped, kernel_type="gak", sigma=sigma, window=window, device=device)
    found *= -found
    return namespace(found).exp(found, out=found)


def _several(X: Any) -> Any:
    """X, or a collection of just X if it is itself a series."""
    if getattr(X, "ndim", 0) == 1 and getattr(X.dtype, "kind", "O") in "biuf":
        return X[None] if hasattr(X, "strides") else np.asarray(X)[None]
    return [X] if isinstance(X, list | tuple) and X and isinstance(X[0], Real) else X


def _distances(X: Any, Y: Any, kind: type[Warped], **parameters: Any) -> Array:
    settings, rows = checked(SeriesParameters(**parameters)), read_series(_several(X))
    geometry = SeriesModel.geometry_for(settings, rows.channels)
    others = rows if Y is None else read_series(_several(Y), name="Y")
    series = (
        to_host(others.matrix).astype("float64").reshape(len(others.matrix), -1, others.channels)
    )
    values = checked_series(series, geometry, "X" if Y is None else "Y")
    work = len(values), PASSES_A_STEP * series.shape[1], True
    with open_dataset(rows, None, Placement(settings.device), *work) as dataset:
        check_range(geometry, check_rows(dataset, geometry))
        columns = kind(geometry, dataset.xp.asarray(values), dataset.fresh_number())
        dataset.run(write_distances, columns, "float64")
        return rows.beside(dataset.column("costs"))
