"""StreamingKMeans on Spark: a model that takes in batches, and a query that feeds it."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from pyspark.sql import DataFrame

from gpukm.errors import NoRowsError
from gpukm.models.online import StreamingModel
from gpukm.persistence import SavedModel, holds_model
from gpukm.spark.estimator import ClusteringEstimator
from gpukm.spark.folders import folder_at
from gpukm.spark.model import ClusteringModel


class StreamingKMeansModel(ClusteringModel, engine=StreamingModel):
    """Centres, with the decayed weight of each."""

    lastBatchId: int | None = None  # noqa: N815
    """The last batch of a query that the model has taken in."""

    @property
    def clusterWeights(self) -> list[float]:
        return list(self._fitted.weights.tolist())

    def _to_saved(self) -> SavedModel:
        saved = super()._to_saved()
        saved.state["spark"]["last_batch_id"] = self.lastBatchId
        return saved

    @classmethod
    def _from_saved(cls, saved: SavedModel) -> Self:
        model = super()._from_saved(saved)
        model.lastBatchId = saved.state.get("spark", {}).get("last_batch_id")
        return model


@dataclass(frozen=True)
class Learner:
    """A running query, and the model that it keeps at `path`."""

    query: Any
    path: str
    session: Any

    @property
    def latestModel(self) -> StreamingKMeansModel | None:
        """None until a batch has had rows."""
        return _load(self.session, self.path)


class StreamingKMeans(ClusteringEstimator, model=StreamingKMeansModel):
    """Follows batches, and forgets old ones. `fit` gives it a start."""

    def update(
        self, model: StreamingKMeansModel | None, batch: DataFrame
    ) -> StreamingKMeansModel | None:
        """A new model that has also taken in `batch`; or `model` itself, if no row of that counts.

        With no model, the batch seeds one.
        """

        def take(rows: Any, settings: Any) -> StreamingModel:
            if model is not None:
                model._require_width(rows.width)
            return StreamingModel.updated(model and model._fitted, rows, settings)

        try:
            updated = self._fit_by(batch, take)
        except NoRowsError:
            return model
        assert isinstance(updated, StreamingKMeansModel)
        return updated

    def follow(
        self,
        stream: DataFrame,
        checkpointLocation: str,  # noqa: N803
        initialModel: StreamingKMeansModel | None = None,  # noqa: N803
        **trigger: Any,
    ) -> Learner:
        """Start a query that updates a model with each batch. `trigger` is as for `writeStream`.

        The model is saved with the number of its last batch, in one atomic step, inside the
        checkpoint. So a restart resumes from it, and a batch that Spark replays counts once.
        """
        session, path = stream.sparkSession, f"{str(checkpointLocation).rstrip('/')}/gpukm-model"
        if initialModel is not None and _load(session, path) is None:
            start = initialModel.copy()
            start.lastBatchId = None  # Its number was another query's.
            start.write().session(session).save(path)
        writer = stream.writeStream.option("checkpointLocation", str(checkpointLocation))
        writer = writer.foreachBatch(partial(_take_in, self.copy(), path))
        return Learner((writer.trigger(**trigger) if trigger else writer).start(), path, session)


def _take_in(estimator: StreamingKMeans, path: str, batch: DataFrame, number: int) -> None:
    model = _load(batch.sparkSession, path)
    if model is not None and model.lastBatchId is not None and number <= model.lastBatchId:
        batch.write.format("noop").mode("overwrite").save()  # A stateful query must read it whole.
    elif (updated := estimator.update(model, batch)) is not None and updated is not model:
        updated.lastBatchId = number
        updated.write().session(batch.sparkSession).overwrite().save(path)


def _load(session: Any, path: str) -> StreamingKMeansModel | None:
    if not holds_model(folder_at(session, path)):
        return None
    model: StreamingKMeansModel = StreamingKMeansModel.read().session(session).load(path)
    return model
