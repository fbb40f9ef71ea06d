"""Time series as rows, and the costs that compare them under every alignment.

A row holds its series step by step, each step's channels together, and then NaN to fill the width.
An alignment is a path of cells (i, j) from both first steps to both last ones.

- `dtw` is the least sum of squared distances d along a path (Sakoe and Chiba, 1978).
- `softdtw` is -γ log Σ exp(-sum / γ) over all paths (Cuturi and Blondel, ICML 2017).
- `gak` is the same at γ = 1, where a cell costs u + log(2 - exp(-u)) for u = d / 2σ². That is minus
  the logarithm of the global alignment kernel (Cuturi, ICML 2011), before it is normalised.
"""

import math
from functools import cached_property

from gpukm.arrays import Array, namespace
from gpukm.divergences.base import Divergence, as_float64
from gpukm.divergences.builtin import SquaredEuclidean
from gpukm.divergences.domain import Domain
from gpukm.divergences.geometry import Geometry
from gpukm.records import record

KERNELS = "dtw", "softdtw", "gak"


@record
class SeriesDomain(Domain):
    """Finite values, with refusals that speak of series."""

    channels: int = 1

    def refusal(self, place: str, value: float, owner: str) -> ValueError:
        row, _, column = place.rpartition(", column ")
        step, channel = divmod(int(column), self.channels)
        if math.isnan(value) and step == channel == 0:
            return ValueError(
                f"{row} is a series that is empty, or starts with NaN. Drop it, or fill it in."
            )
        place = f"{row}, step {step}" + (f", channel {channel}" if self.channels > 1 else "")
        if math.isnan(value):
            return ValueError(
                f"{place} is NaN, which may only follow a series' last step. Fill in the gap."
            )
        return super().refusal(place, value, owner)


@record
class Elastic(Geometry):
    """`name` is one of KERNELS. A point is a row with zeros for its padding, to be surveyed."""

    transform: str | None = "padded"
    channels: int = 1
    window: int | None = None
    """How far |i - j| may exceed the difference of the two lengths, on the longer one's side."""
    gamma: float = 1.0
    sigma: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.key += self.channels, self.window, self.gamma, self.sigma  # type: ignore[assignment]
        self.has_cost_identity = False
        self.hard, self.normalised = self.name == "dtw", self.name == "gak"

    @property
    def rate(self) -> float:
        """What a squared distance is multiplied by in an exponent."""
        return 0.5 / self.sigma**2 if self.normalised else 1 / self.gamma

    @cached_property
    def divergence(self) -> Divergence:
        """That between two steps."""
        return SquaredEuclidean()

    @cached_property
    def skips_zeros(self) -> bool:
        return False

    def domains(self) -> list[tuple[Domain, str]]:
        return [(SeriesDomain(channels=self.channels), self.name)]

    def requirements(self) -> list[tuple[Geometry, Domain, str]]:
        return [(self, *self.domains()[0])]

    def lengths(self, values: Array) -> Array:
        """Each row's steps, up to its last value. A row of NaN has one, which is refused."""
        xp, steps = namespace(values), values.shape[1] // self.channels
        lengths = xp.full(len(values), steps, dtype="int32")
        if xp.isnan(values[:, -1]).any():
            present = ~xp.isnan(values).reshape(len(values), steps, -1).all(axis=2)
            present[:, 0] = True
            lengths -= present[:, ::-1].argmax(axis=1).astype("int32")
        return lengths

    def transformed(self, values: Array) -> Array:
        xp, values = namespace(values), as_float64(values)
        ends = self.lengths(values) * self.channels
        return xp.where(xp.arange(values.shape[1]) < ends[:, None], values, 0.0)

    def distance(self, costs: Array) -> Array:
        """Costs as tslearn's distances. Soft-DTW can be negative, and is left as it is."""
        xp = namespace(costs)
        return costs if self.name == "softdtw" else xp.sqrt(xp.maximum(costs, 0.0))
