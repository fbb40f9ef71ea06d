"""One estimator at several numbers of clusters."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from gpukm.estimators.base import Clusterer
from gpukm.models.parameters import checked, draw_seed

_SILHOUETTE_ROWS = 2000


class Sweep(Mapping[str, np.ndarray]):
    """A table with a row for each k, as columns by name. `pandas.DataFrame(dict(table))` takes it.

    `models` has the fitted estimator of each k, without its `labels_`.
    """

    def __init__(self, rows: list[dict[str, float]], models: dict[int, Clusterer]) -> None:
        self._columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        self.models = models

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        cells = [[name, *(f"{value:.5g}" for value in column)] for name, column in self.items()]
        padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
        return "\n".join("  ".join(line) for line in zip(*padded, strict=True))


def sweep(estimator: Clusterer, X: Any, ks: Iterable[int], sample_weight: Any = None) -> Sweep:
    """Fit a copy of `estimator` for each k, on rows that are read once.

    Every fit has the same seed, and every silhouette the same 2,000 rows. A metric that has no
    meaning for a k, or for the estimator, is NaN. `clusters` is the number that the fit ended with.
    """
    if not isinstance(estimator, Clusterer):
        raise TypeError(
            f"estimator must be one of gpukm's, such as GeneralizedKMeans(), but is {estimator!r}."
        )
    if not isinstance(ks, Iterable):
        raise TypeError(f"ks must be the numbers to try, such as range(2, 11), but is {ks!r}.")
    if "n_clusters" not in estimator.get_params():
        raise ValueError(f"{type(estimator).__name__} has no n_clusters to sweep. See its scores_.")
    if not (ks := list(ks)):
        raise ValueError("ks is empty. Give the numbers of clusters to try, such as range(2, 11).")
    settings = checked(estimator)
    seed = draw_seed(settings.random_state)
    copies = [clone(estimator).set_params(n_clusters=k, random_state=seed) for k in ks]
    for each in copies:
        checked(each, "n_clusters")
    rows, table = estimator._read(X, settings, fitting=True), []
    for model in copies:
        model.fit(rows, sample_weight=sample_weight)
        table.append(_figures(model, rows))
        del model.labels_
    return Sweep(table, {model.n_clusters: model for model in copies})


def _figures(model: Any, rows: Any) -> dict[str, float]:
    summary = model.summary_
    try:
        silhouette = summary.silhouette(rows, _SILHOUETTE_ROWS)
    except ValueError:  # The rows have passed a fit, so there is only none to take.
        silhouette = math.nan
    return {
        "k": model.n_clusters,
        "clusters": model.n_clusters_,
        "cost": model.cost_,
        "silhouette": silhouette,
        "calinski_harabasz": getattr(summary, "calinski_harabasz_index", math.nan),
        "davies_bouldin": getattr(summary, "davies_bouldin_index", math.nan),
        "iterations": model.n_iter_,
    }
