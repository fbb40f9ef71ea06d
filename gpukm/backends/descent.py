"""Lloyd's iterations that a device runs by itself, until the host is needed."""

from typing import NamedTuple

import numpy as np

from gpukm.arrays import Array

MEASURES = "change", "movement", "shift"


class Stop(NamedTuple):
    """When centres have settled: none changed, none moved `limit`, or they shifted by its cost."""

    measure: str
    limit: float = 0.0

    @property
    def generous_limit(self) -> float:
        """One that no order of summation takes the figure across."""
        return self.limit * (1 + 2.0**-20)


class Descent(NamedTuple):
    """The last of some iterations. Only that one may have settled, or have left a cluster empty."""

    before: Array
    labels: Array
    totals: Array
    weights: Array
    means: Array
    after: Array
    needs_host: bool
    reviews: np.ndarray
    """What `review` gives for the others, of shape (figure, iteration, cluster)."""
    origin: Array
