"""InformationBottleneck."""

from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from gpukm.arrays import Array, to_host
from gpukm.data import Dataset, inputs
from gpukm.estimators.base import Clusterer
from gpukm.estimators.lloyd_family import GeneralizedKMeans
from gpukm.models.bottleneck import BottleneckModel, BottleneckParameters, cell_parameters
from gpukm.models.parameters import checked, draw_seed
from gpukm.models.relevance import Relevance


class InformationBottleneck(BottleneckParameters, Clusterer, engine=BottleneckModel):
    """Clusters T of the rows X that keep the most information about a variable Y.

    Y is the column that a count falls in, unless `fit` is given a relevance variable. Information
    is in nats, and costs are KL divergences from p(y|t).
    """

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, relevance: Any = None
    ) -> Self:
        """Cluster the rows of X. `y` is there for pipelines, and is not used.

        `relevance` has a label for each row, or a row of counts or probabilities. X can then be any
        features. It is cut into cells, and the cells are clustered by their rows' relevance, so
        `predict` needs only X.
        """
        if relevance is None:
            return super().fit(X, y, sample_weight)
        settings = checked(self)
        self._engine.resolve(settings, None)
        settings.random_state = draw_seed(settings.random_state)
        rows = self._read(X, settings, fitting=True)
        count, width = rows.matrix.shape
        given = Relevance.read(relevance, count)
        cells = GeneralizedKMeans(
            **cell_parameters(settings, count, width, given.classes is not None)
        ).fit(rows, sample_weight=sample_weight)
        weights = (
            None if sample_weight is None else to_host(inputs.as_weights(sample_weight, count))
        )
        joint = given.joint(to_host(cells.labels_), cells.n_clusters_, weights, settings.prior)
        model = BottleneckModel.of_cells(cells._model, joint, given.classes, settings)

        def label(dataset: Dataset, _: SimpleNamespace) -> BottleneckModel:
            model.annotate(dataset, ("labels",))
            return model

        return self._fit(rows, None, label)

    def predict_proba(self, X: Any) -> Array:
        """p(t|x), in proportion to p(t) exp(-beta × KL). At infinite beta it is 1 at the label."""
        return self._annotated(X, "shares")

    @property
    def compression_(self) -> float:
        """I(T;X), which is H(T) for hard clusters."""
        return float(self._fitted.information[0])

    @property
    def relevance_(self) -> float:
        """I(T;Y)."""
        return float(self._fitted.information[1])

    @property
    def total_relevance_(self) -> float:
        """I(X;Y), the most that `relevance_` could be."""
        return float(self._fitted.information[2])

    @property
    def cluster_priors_(self) -> np.ndarray:
        """p(t)."""
        priors: np.ndarray = self._fitted.priors
        return priors

    @property
    def cluster_distributions_(self) -> Array:
        """p(y|t), a row for each cluster. Without `relevance` it is `cluster_centers_`."""
        return self.cluster_centers_ if self._fitted.cells is None else self._fitted.relevance

    @property
    def relevance_classes_(self) -> np.ndarray | None:
        """The label of each column of `cluster_distributions_`, if `relevance` was labels."""
        return None if self._fitted.classes is None else np.array(self._fitted.classes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags
