"""The clusters' column sums, laid out for `entropy_gains`."""

from typing import NamedTuple

from gpukm.arrays import Array, namespace

_WHOLE_VECTORS = 8


def x_log_x(values: Array) -> Array:
    """Zero where a value is not positive."""
    xp = namespace(values)
    return values * xp.log(xp.where(values > 0, values, 1.0))


class EntropyTable(NamedTuple):
    """`cells[column]` holds each cluster's sum S, and then S log S. Clusters are padded."""

    cells: Array
    k: int

    @classmethod
    def of(cls, sums: Array) -> "EntropyTable":
        (k, d), xp = sums.shape, namespace(sums)
        cells = xp.zeros((d, 2, k + -k % _WHOLE_VECTORS))
        cells[:, 0, :k] = sums.T
        cells[:, 1, :k] = x_log_x(cells[:, 0, :k])
        return cls(cells, k)
