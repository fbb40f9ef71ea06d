"""A back end's seeds, beside the reference's."""

import numpy as np

from gpukm.algorithms.problem import Problem
from gpukm.algorithms.seeding import seed
from gpukm.arrays import to_host
from gpukm.backends.reference import ReferenceBackend
from gpukm.data import Block, LocalDataset
from gpukm.divergences.geometry import Geometry


def seeds(backend, X, k, weights=None, method="k-means++", on_seed=lambda: None, **geometry):
    block = Block(backend, backend.put(X), None if weights is None else backend.put(weights))
    problem = Problem.from_input(LocalDataset([block]), Geometry(**geometry))
    return to_host(seed(problem, k, method, 2, 5, on_seed).centres)


def assert_same_seeds(backend, *arguments, **settings):
    found, expected = (seeds(b, *arguments, **settings) for b in (backend, ReferenceBackend()))
    np.testing.assert_allclose(found, expected, rtol=1e-14)
