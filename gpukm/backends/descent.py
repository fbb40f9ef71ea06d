"""Lloyd's iterations that a device runs by itself, until the host is needed."""

from gpukm.arrays import Array
from gpukm.records import record

MEASURES = "change", "movement", "shift"


@record
class Stop:
    """When centres have settled: none changed, none moved `limit`, or they shifted by its cost."""

    measure: str
    limit: float = 0.0

    @property
    def generous_limit(self) -> float:
        """One that no order of summation takes the figure across."""
        return self.limit * (1 + 2.0**-20)


@record
class Descent:
    """The last of some iterations. Only that one may have settled, or have left a cluster empty."""

    before: Array
    totals: Array
    weights: Array
    means: Array
    after: Array
    needs_host: bool
    reviews: Array
    """What `review` gives for each of the others."""
