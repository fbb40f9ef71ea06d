"""The estimators whose model is a set of centres under a divergence."""

from functools import partial
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from gpukm.arrays import Array
from gpukm.data import inputs
from gpukm.data.inputs import Input
from gpukm.estimators import validation
from gpukm.estimators.base import Clusterer
from gpukm.models.balanced import BalancedModel, BalancedParameters
from gpukm.models.bisecting import BisectingModel, BisectingParameters
from gpukm.models.constrained import ConstrainedModel, ConstrainedParameters, pairs_of_rows
from gpukm.models.coreset import CoresetModel, CoresetParameters
from gpukm.models.isodata import IsodataModel, IsodataParameters
from gpukm.models.kmeans import KMeansModel
from gpukm.models.kmeans_parameters import KMeansParameters
from gpukm.models.multiview import MultiViewModel, MultiViewParameters
from gpukm.models.robust import RobustModel, RobustParameters
from gpukm.models.soft import SoftModel, SoftParameters
from gpukm.models.xmeans import XMeansModel, XMeansParameters


class GeneralizedKMeans(KMeansParameters, Clusterer, engine=KMeansModel):
    """k-means under a Bregman divergence, L1 or the cosine, on a GPU or the CPU.

    Each label is the argmin of the float64 divergence, and one seed gives one result. X can be an
    array, a sparse matrix, a data frame, or the path of a file of any size. Arrays come back where
    the input was: NumPy for host input, and CuPy for device input.
    """


class BisectingKMeans(BisectingParameters, Clusterer, engine=BisectingModel):
    """Splits one cluster in two until there are enough, and predicts by the tree of splits."""

    @property
    def tree_(self) -> tuple[np.ndarray, np.ndarray]:
        """Each node's centre, and its first child, which the second follows.

        Node 0 is the root. For a leaf, the child is -1 less its label.
        """
        return self._fitted.nodes, self._fitted.children


class XMeans(XMeansParameters, Clusterer, engine=XMeansModel):
    """Finds the number of clusters, by an information criterion."""

    @property
    def scores_(self) -> dict[int, float]:
        """The criterion for each k that was tried. Less is better."""
        return dict(self._fitted.scores)


class ISODATA(IsodataParameters, Clusterer, engine=IsodataModel):
    """Splits wide clusters, merges close ones and discards small ones, until none is left."""

    @property
    def max_std_(self) -> float:
        return float(self._fitted.max_std)

    @property
    def min_distance_(self) -> float:
        return float(self._fitted.min_distance)


class SoftKMeans(SoftParameters, Clusterer, engine=SoftModel):
    """Shares each row among the clusters. Its label is the cluster with the largest share."""

    def predict_proba(self, X: Any) -> Array:
        """Each row's shares, which are in proportion to exp(-beta_ × divergence)."""
        return self._annotated(X, "shares")

    @property
    def beta_(self) -> float:
        return float(self._fitted.beta)


class BalancedKMeans(BalancedParameters, Clusterer, engine=BalancedModel):
    """k-means whose `labels_` keep to limits on the clusters' sizes. `predict` is free of them."""


class ConstrainedKMeans(ConstrainedParameters, Clusterer, engine=ConstrainedModel):
    """k-means whose `labels_` keep some pairs of rows together, and others apart."""

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        must_link: Any = None,
        cannot_link: Any = None,
    ) -> Self:
        """Both lists have pairs of row numbers. A third number multiplies `constraint_weight`."""
        pairs = pairs_of_rows(must_link, cannot_link)
        return self._fit(X, sample_weight, partial(self._engine.fit, pairs=pairs))

    @property
    def n_violations_(self) -> int:
        """The pairs that `labels_` breaks."""
        return int(self._fitted.violations)


class CoresetKMeans(CoresetParameters, Clusterer, engine=CoresetModel):
    """Clusters a small weighted sample that stands for all rows, and then refines on them all."""

    @property
    def coreset_(self) -> Any:
        """Rows of X, on the host. They are saved with the model."""
        return self._fitted.coreset

    @property
    def coreset_weights_(self) -> np.ndarray:
        weights: np.ndarray = self._fitted.coreset_weights
        return weights


class RobustKMeans(RobustParameters, Clusterer, engine=RobustModel):
    """k-means that outliers do not draw off. Under trim and noise they are labelled -1."""

    def outlier_score(self, X: Any) -> Array:
        """Each row's distance from its nearest centre, over the training rows' median."""
        return self._annotated(X, "scores")


class MultiViewKMeans(MultiViewParameters, Clusterer, engine=MultiViewModel):
    """One clustering from several views of the rows, each under its own divergence.

    X is a list of matrices, or one matrix whose columns `views` shares out.
    """

    def _read(self, X: Any, settings: SimpleNamespace, *, fitting: bool) -> Input:
        if isinstance(X, list | tuple) and X and all(map(_is_matrix, X)):
            if self.views is not None:
                raise ValueError(
                    "X is a list of views, so views has nothing to name. Leave it out."
                )
            parts = [validation.checked_input(self, view, settings.memory_limit) for view in X]
            X = inputs.side_by_side(parts, settings.memory_limit)
        if isinstance(X, Input) and X.widths and fitting:
            spans = zip(np.cumsum(X.widths), X.widths, strict=True)
            settings.views = [list(range(end - width, end)) for end, width in spans]
        elif isinstance(X, Input) and X.widths:
            fitted = [centres.shape[1] for centres in self.view_centers_]
            if X.widths != fitted:
                raise ValueError(
                    f"The views have {X.widths} features, but those of the fit had {fitted}."
                )
        return super()._read(X, settings, fitting=fitting)

    @property
    def view_centers_(self) -> list[Array]:
        """The columns of `cluster_centers_` that belong to each view."""
        return [self.cluster_centers_[:, view.columns] for view in self._fitted.geometry.views]

    @property
    def view_weights_(self) -> np.ndarray:
        return np.array([view.weight for view in self._fitted.geometry.views])


def _is_matrix(X: Any) -> bool:
    """Whether an entry of a list is a view, and not a row."""
    if hasattr(X, "shape"):
        return len(X.shape) == 2
    return inputs.is_known(X) or np.ndim(X) == 2
