"""A fit's summary, under Spark's names."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from gpukm.models.summary import Summary
from gpukm.spark.dataset import SparkDataset
from gpukm.spark.engine.spelling import camel_case, snake_case

_MLLIB_NAMES = {"numIter": "iterations", "trainingCost": "wcss"}


@dataclass(frozen=True)
class Execution:
    """How a fit ran."""

    execution_mode: str = "local"
    """`resident`, `jobs`, or each in its turn, as in `resident, jobs`; `local` outside Spark."""
    fallback_reason: str | None = None
    passes: int | None = None
    tasks_by_device: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, dataset: SparkDataset) -> "Execution":
        kinds: Counter[str] = Counter()
        for (device, _), count in dataset.tasks.items():
            kinds[device.partition(":")[0]] += count
        engagement = dataset.engagement
        return cls(", ".join(engagement.modes), engagement.reason, dataset.passes, dict(kinds))


class TrainingSummary:
    """The figures of the Python summary and of `Execution`, in camelCase, with lists for arrays."""

    def __init__(self, model: Any, summary: Summary, execution: Execution, frame: DataFrame | None):
        self._model, self._summary, self._execution, self._frame = model, summary, execution, frame

    @property
    def k(self) -> int:
        return len(self._summary.cluster_sizes)

    @property
    def predictions(self) -> DataFrame:
        """The training rows, with the labels that the fit gave them."""
        predictions: DataFrame = self._model._predictions(self._rows(None))
        return predictions

    def silhouette(self, sample: float = 0.1, seed: int = 0, dataset: Any = None) -> float:
        """The mean silhouette of a sample of the training rows, or of `dataset`.

        `sample` is a fraction, kept between 100 and 10,000 rows, or a whole number of rows.
        """
        summary = self._summary.with_silhouette(self._model._silhouette)
        return summary.silhouette(self._rows(dataset), sample, seed)

    def _rows(self, given: DataFrame | None) -> DataFrame:
        if (rows := self._frame if given is None else given) is None:
            raise ValueError(
                "A loaded model does not have its training rows. Use model.transform(rows), or "
                "summary.silhouette(dataset=rows)."
            )
        return rows

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            for source in self._execution, self._summary:
                if (own := _MLLIB_NAMES.get(name, snake_case(name))) in dir(source):
                    value = getattr(source, own)
                    return value.tolist() if isinstance(value, np.ndarray) else value
        raise AttributeError(f"The summary has no {name!r}. It has: {', '.join(dir(self))}.")

    def __dir__(self) -> list[str]:
        hidden = "metrics", "with_silhouette", "to_json", "from_json", "of"
        names = {*dir(self._summary), *dir(self._execution), *dir(type(self)), *_MLLIB_NAMES}
        return [camel_case(name) for name in names if name[0] != "_" and name not in hidden]
