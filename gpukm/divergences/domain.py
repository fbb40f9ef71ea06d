"""The values that a divergence or a transform accepts, and the words for one that it does not."""

import math

from gpukm.arrays import Array, namespace
from gpukm.records import record

LARGEST_VALUE = 1e100
"""Beyond this, weighted sums of squares could overflow float64."""


@record
class Domain:
    """An interval of finite numbers. `remedy` tells a user how to bring data into it."""

    low: float = -math.inf
    high: float = math.inf
    includes_ends: bool = True
    remedy: str = "Rescale the data, or choose another divergence."
    columns: tuple[tuple[int, int | None], ...] | None = None
    """The runs of columns that it applies to, if not all."""

    def contains(self, values: Array) -> Array:
        """For each float64 value, whether it lies inside. NaN does not."""
        low, high = max(self.low, -LARGEST_VALUE), min(self.high, LARGEST_VALUE)
        if self.includes_ends:
            inside = (values >= low) & (values <= high)
        else:
            inside = (values > low) & (values < high)
        if self.columns is None:
            return inside
        exempt = namespace(values).ones(values.shape[-1], dtype="bool")
        for start, stop in self.columns:
            exempt[start:stop] = False
        return inside | exempt

    def snapped(self, means: Array) -> Array:
        """Means that missed an end by a rounding, put on it. A mean of zeros cannot miss."""
        for end, outward in ((self.low, -1), (self.high, 1)):
            if self.includes_ends and 0 < abs(end) < math.inf:
                near = (means - end) * outward > -abs(end) * 2.0**-51
                means = namespace(means).where(near, end, means)
        return means

    def first_outside(self, rows: Array) -> tuple[int, int, float] | None:
        """The row, column and value of the first entry of a matrix that lies outside."""
        outside = namespace(rows).flatnonzero(~self.contains(rows))
        if not len(outside):
            return None
        row, column = divmod(int(outside[0]), rows.shape[1])
        return row, column, float(rows[row, column])

    def refusal(self, place: str, value: float, owner: str) -> ValueError:
        """The error for `value`, found at `place`, when `owner` needs this domain."""
        if math.isnan(value):
            return ValueError(f"{place} is NaN. Drop such rows, or fill in the missing values.")
        if math.isinf(value):
            return ValueError(f"{place} is {value}. Drop such rows, or replace the infinity.")
        if abs(value) >= LARGEST_VALUE:
            return ValueError(
                f"{place} is {value:g}, and sums of values beyond {LARGEST_VALUE:g} overflow. "
                "Rescale the data."
            )
        return ValueError(f"{place} is {value!r}, but {owner} needs {self}. {self.remedy}")

    def check(self, rows: Array, name: str, owner: str) -> None:
        """Raise for the first entry of the float64 matrix called `name` that lies outside."""
        if found := self.first_outside(rows):
            row, column, value = found
            raise self.refusal(f"{name} at row {row}, column {column}", value, owner)

    def __str__(self) -> str:
        above, below = (">=", "<=") if self.includes_ends else (">", "<")
        limits = [(above, self.low), (below, self.high)]
        words = [f"{sign} {limit:g}" for sign, limit in limits if math.isfinite(limit)]
        return "values " + " and ".join(words) if words else "finite values"


REALS = Domain()
