"""The estimators whose model is a set of centres under a divergence."""

from gpukm.estimators.base import Clusterer
from gpukm.models.kmeans import KMeansModel
from gpukm.models.kmeans_parameters import KMeansParameters


class GeneralizedKMeans(KMeansParameters, Clusterer, engine=KMeansModel):
    """k-means under a Bregman divergence, L1 or the cosine, on a GPU or the CPU.

    Each label is the argmin of the float64 divergence, and one seed gives one result. X can be an
    array, a sparse matrix, a data frame, or the path of a file of any size. Arrays come back where
    the input was: NumPy for host input, and CuPy for device input.
    """
