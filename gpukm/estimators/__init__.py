"""The scikit-learn API: thin classes over `gpukm.models`."""

import os

from gpukm.errors import ModelFormatError
from gpukm.estimators.base import Clusterer
from gpukm.estimators.lloyd_family import GeneralizedKMeans
from gpukm.persistence import read_model

__all__ = ["GeneralizedKMeans", "load"]

_ESTIMATORS = {kind.__name__: kind for kind in (GeneralizedKMeans,)}


def load(path: str | os.PathLike[str]) -> Clusterer:
    """The fitted estimator that `save` wrote to the folder `path`."""
    saved = read_model(path)
    if saved.estimator not in _ESTIMATORS:
        raise ModelFormatError(
            f"{path} holds a {saved.estimator}, which this release of gpukm lacks. Upgrade gpukm."
        )
    return _ESTIMATORS[saved.estimator]._from_saved(saved)
