"""The pyspark.ml estimators and their models. `explainParams()` lists the parameters of each."""

from typing import Any, ClassVar

import numpy as np
from pyspark.ml.linalg import DenseVector

from gpukm.models.bisecting import BisectingModel
from gpukm.models.coreset import CoresetModel
from gpukm.models.isodata import IsodataModel
from gpukm.models.kmeans import KMeansModel
from gpukm.models.multiview import MultiViewModel
from gpukm.models.online import MiniBatchModel
from gpukm.models.robust import RobustModel
from gpukm.models.soft import SoftModel
from gpukm.models.xmeans import XMeansModel as XMeansEngine
from gpukm.spark.estimator import ClusteringEstimator
from gpukm.spark.model import ClusteringModel
from gpukm.spark.params import OutlierScores, Probabilities, Strategy

Outputs = dict[str, tuple[str, str]]


class GeneralizedKMeansModel(ClusteringModel, engine=KMeansModel):
    """Centres under a divergence. `transform` adds each row's nearest, and its cost there."""

    _extras = (Strategy,)


class GeneralizedKMeans(ClusteringEstimator, model=GeneralizedKMeansModel):
    """k-means under a Bregman divergence, L1 or the cosine, on the executors' GPUs or CPUs.

    One seed gives one model, however the rows are partitioned, and it is the model that
    `gpukm.GeneralizedKMeans` finds on the same rows.
    """


class BisectingKMeansModel(ClusteringModel, engine=BisectingModel):
    """A tree of splits. `transform` adds the leaf that each row reaches."""


class BisectingKMeans(ClusteringEstimator, model=BisectingKMeansModel):
    """Splits clusters in two until there are k, a whole level of the tree in each pass."""


class XMeansModel(ClusteringModel, engine=XMeansEngine):
    """The centres of the best k."""

    @property
    def scores(self) -> dict[int, float]:
        """The criterion for each k that was tried. Less is better."""
        return dict(self._fitted.scores)


class XMeans(ClusteringEstimator, model=XMeansModel):
    """Finds the number of clusters, by an information criterion."""


class ISODATAModel(ClusteringModel, engine=IsodataModel):
    """The centres that meet the thresholds."""


class ISODATA(ClusteringEstimator, model=ISODATAModel):
    """Splits wide clusters, merges close ones and discards small ones, from a guess at k."""


class SoftKMeansModel(ClusteringModel, engine=SoftModel):
    """`transform` also adds a vector of each row's shares."""

    _extras = (Probabilities,)
    _outputs: ClassVar[Outputs] = ClusteringModel._outputs | {
        "probabilityCol": ("shares", "vector")
    }

    @property
    def fittedBeta(self) -> float:
        return float(self._fitted.beta)

    def predictProbability(self, value: Any) -> DenseVector:
        return DenseVector(self._of_one(value, "shares"))


class SoftKMeans(ClusteringEstimator, model=SoftKMeansModel):
    """Shares each row among the clusters, in proportion to exp(-beta × divergence)."""


class MiniBatchKMeansModel(ClusteringModel, engine=MiniBatchModel):
    """Centres from random batches."""


class MiniBatchKMeans(ClusteringEstimator, model=MiniBatchKMeansModel):
    """Moves the centres by small random batches, of which the driver fetches many in each pass."""


class CoresetKMeansModel(ClusteringModel, engine=CoresetModel):
    """Centres, and the coreset that they came from."""

    def coreset(self) -> tuple[Any, np.ndarray]:
        """Its rows, and their weights."""
        return self._fitted.coreset, self._fitted.coreset_weights


class CoresetKMeans(ClusteringEstimator, model=CoresetKMeansModel):
    """Clusters a small weighted sample on the driver, and then refines on all rows."""


class RobustKMeansModel(ClusteringModel, engine=RobustModel):
    """Under trim and noise, `transform` gives an outlier the cluster -1."""

    _extras = (OutlierScores,)
    _outputs: ClassVar[Outputs] = ClusteringModel._outputs | {
        "outlierScoreCol": ("scores", "float64")
    }


class RobustKMeans(ClusteringEstimator, model=RobustKMeansModel):
    """k-means that outliers do not draw off."""


class MultiViewKMeansModel(ClusteringModel, engine=MultiViewModel):
    """Centres that have the columns of every view."""

    @property
    def fittedViewWeights(self) -> list[float]:
        return [view.weight for view in self._fitted.geometry.views]


class MultiViewKMeans(ClusteringEstimator, model=MultiViewKMeansModel):
    """One clustering from several views. `views` lists places in the vector, or `featuresCols`."""
