"""What is done with a fitted model, by gpukm and by a peer."""

import copy
import tempfile
import uuid
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.cpu.libraries import Call, Library, Outcome, Task
from bench.cpu.variants import fitter

USES = "predict", "predict one row", "transform", "metrics", "silhouette", "save and load"

_SILHOUETTE_ROWS, _SILHOUETTE_SERIES = 2000, 60

_fitted: dict[str, tuple[Any, Any]] = {}
"""The rows and the model of each estimator's last fit in this process."""


class Model(NamedTuple):
    """An estimator, with settings that fit it soon: its uses cost the same however good it is."""

    path: str
    params: dict[str, Any]

    def library(self, use: str) -> Library:
        return Library(self.path, self.path.partition(".")[0], partial(_prepare, self, use))


def _prepare(spec: Model, use: str, task: Task, _: str) -> Call:
    X = task.X
    if _fitted.get(spec.path, (None,))[0] is not X:
        _fitted[spec.path] = X, _fit(spec, task)
    model, row = _fitted[spec.path][1], X[:1]
    sample = min(X.shape[0], _SILHOUETTE_SERIES if "TimeSeries" in spec.path else _SILHOUETTE_ROWS)
    own_ways = _ours if spec.path.startswith("gpukm") else _theirs
    work = {
        "predict": lambda: model.predict(X),
        "predict one row": lambda: model.predict(row),
        "transform": lambda: model.transform(X),
        **own_ways(model, X, sample),
    }[use]

    def call(_: int) -> Outcome:
        work()
        return Outcome()

    return call


def _fit(spec: Model, task: Task) -> Any:
    if not spec.path.endswith("KNeighborsClassifier"):
        return fitter(spec.path, spec.params, task)(0)
    from sklearn.neighbors import KNeighborsClassifier

    labels = np.arange(len(task.X)) % len(task.centers)
    return KNeighborsClassifier(**spec.params).fit(task.X, labels)


def _ours(model: Any, X: Any, sample: int) -> dict[str, Callable[[], Any]]:
    import gpukm

    def metrics() -> Any:
        unread = copy.copy(model.summary_.metrics)  # They are computed once, on first use.
        return unread.calinski_harabasz, unread.davies_bouldin

    return {
        "metrics": metrics,
        "silhouette": lambda: model.summary_.silhouette(X, sample),
        "save and load": partial(_round_trip, model.save, gpukm.load),
    }


def _theirs(model: Any, X: Any, sample: int) -> dict[str, Callable[[], Any]]:
    import joblib
    from sklearn import metrics

    silhouette = metrics.silhouette_score
    if type(model).__name__ == "TimeSeriesKMeans":
        from tslearn.clustering import silhouette_score as silhouette
    scores = metrics.calinski_harabasz_score, metrics.davies_bouldin_score
    return {
        "metrics": lambda: [score(X, model.labels_) for score in scores],
        "silhouette": lambda: silhouette(X, model.labels_, sample_size=sample, random_state=0),
        "save and load": partial(_round_trip, partial(joblib.dump, model), joblib.load),
    }


def _round_trip(save: Callable[[Path], Any], load: Callable[[Path], Any]) -> None:
    save(path := Path(_scratch().name) / uuid.uuid4().hex)
    load(path)


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """It goes with the process. Deleting a model is no part of saving it."""
    return tempfile.TemporaryDirectory()
