"""The mathematics: divergences, and what each needs in order to cluster by it."""

from gpukm.arrays import namespace
from gpukm.divergences.base import Divergence, get, names, register
from gpukm.divergences.builtin import (
    L1,
    GeneralizedI,
    ItakuraSaito,
    KullbackLeibler,
    Logistic,
    Spherical,
    SquaredEuclidean,
)
from gpukm.divergences.domain import Domain

__all__ = [
    "L1",
    "Divergence",
    "Domain",
    "GeneralizedI",
    "ItakuraSaito",
    "KullbackLeibler",
    "Logistic",
    "Spherical",
    "SquaredEuclidean",
    "get",
    "names",
    "namespace",
    "register",
]
