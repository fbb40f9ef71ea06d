"""What turns a cost into an entry of a table."""

from gpukm.arrays import Array, namespace
from gpukm.records import record

LINE, ROOT, DECAY = range(3)
"""As in `kernels_cuda/cost_tables.cu`."""


@record
class Curve:
    """Of x = `scale` × cost: x itself, √x, or exp(-x)."""

    shape: int = LINE
    scale: float = 1.0

    def __call__(self, costs: Array) -> Array:
        xp, x = namespace(costs), costs * self.scale
        return x if self.shape == LINE else xp.sqrt(x) if self.shape == ROOT else xp.exp(-x)
