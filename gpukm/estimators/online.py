"""The estimators that can take in one batch at a time."""

import os
from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np

from gpukm.arrays import Array
from gpukm.data import Dataset
from gpukm.data.dataset import LocalDataset
from gpukm.errors import NoRowsError
from gpukm.estimators.base import Clusterer
from gpukm.models.online import (
    Intake,
    MiniBatchModel,
    MiniBatchParameters,
    OnlineModel,
    StreamingModel,
    StreamingParameters,
)
from gpukm.models.summary import Summary

_MOST_BYTES_KEPT = 2**24


class _Online(Clusterer):
    """A batch's labels and summary take longer than the update, and are seldom read.

    So a small batch is copied, and assessed only if they are.
    """

    _engine: ClassVar[type[OnlineModel]]

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in one batch. `labels_`, `cost_` and `summary_` are then that batch's."""
        earlier: OnlineModel | None = getattr(self, "_model", None)

        def update(dataset: Dataset, settings: SimpleNamespace) -> OnlineModel:
            try:
                intake = self._engine.taken_in(earlier, dataset, settings)
            except NoRowsError:
                if earlier is None:
                    raise
                unchanged = self._assessed()
                unchanged.annotate(dataset, ("labels",))
                return unchanged
            if earlier and settings.memory_limit is None and (waiting := _set_aside(intake)):
                return earlier.ahead(waiting)
            return self._engine.assessed(intake)

        self._fit(X, sample_weight, update, not earlier)
        if self._model.waiting:
            del self.labels_
        return self

    def _assessed(self) -> OnlineModel:
        """The model, once its summary and `labels_` are the last batch's."""
        if intake := self._fitted.waiting:
            # A Dataset of its own, since several threads may ask at once.
            intake = _set_aside(intake) or intake
            dataset = intake.problem.dataset
            assert isinstance(dataset, LocalDataset)
            with np.errstate(all="ignore"):
                assessed = self._engine.assessed(intake)
            self.labels_, self._model = dataset.column("labels"), assessed
        model: OnlineModel = self._fitted
        return model

    @cached_property
    def labels_(self) -> Array:
        self._assessed()
        if "labels_" not in vars(self):
            raise AttributeError("A model that was loaded has no labels_. Use predict.")
        return vars(self)["labels_"]

    @property
    def cost_(self) -> float:
        self._assessed()
        return super().cost_

    @property
    def summary_(self) -> Summary:
        self._assessed()
        return super().summary_

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model to a folder, atomically. `gpukm.load` opens it."""
        self._assessed()
        super().save(path, overwrite=overwrite)

    def __getstate__(self) -> Any:
        if self.__sklearn_is_fitted__():  # No rows are pickled.
            self._assessed()
        return super().__getstate__()

    @property
    def cluster_weights_(self) -> np.ndarray:
        """The weight that each cluster has taken in, after any decay."""
        weights: np.ndarray = self._fitted.weights
        return weights

    @property
    def n_steps_(self) -> int:
        """The batches taken in so far."""
        return int(self._fitted.steps)


def _set_aside(intake: Intake) -> Intake | None:
    """The same with a copy of the batch, if that is small, dense and in the host's memory."""
    dataset, geometry = intake.problem.dataset, intake.problem.geometry
    # Costs that can overflow must be refused by the call that brings them.
    if (
        not isinstance(dataset, LocalDataset)
        or geometry.compares_ratios
        or geometry.can_outgrow_scores
    ):
        return None
    values, weights = dataset.blocks[0].values, dataset.blocks[0].weights
    if not isinstance(values, np.ndarray) or values.nbytes > _MOST_BYTES_KEPT:
        return None
    copy = dataset.local(np.array(values), None if weights is None else weights.copy())
    return intake._replace(problem=replace(intake.problem, dataset=copy))


class StreamingKMeans(StreamingParameters, _Online, engine=StreamingModel):
    """Follows batches by `partial_fit`, and forgets old ones. `fit` gives it a start."""


class MiniBatchKMeans(MiniBatchParameters, _Online, engine=MiniBatchModel):
    """Moves the centres by small random batches, and often stops before it has read every row.

    `partial_fit` makes one update from all the rows that it is given. As in scikit-learn,
    `batch_size`, `max_iter` and `max_no_improvement` apply only to `fit`.
    """
