"""Exact weighted medians of each cluster's columns, without gathering the rows.

Each block bounds the medians, and bisection closes the bounds. Every pass halves each interval and
snaps its ends to values that occur, so it takes little more than log₂(cluster size) passes; none
at all where the bounds already meet.
"""

from gpukm.algorithms.assignment import Centres, labels_of
from gpukm.arrays import Array, namespace
from gpukm.backends.ordering import HIGHEST_KEY, LOWEST_KEY, from_keys
from gpukm.data import Block, Dataset, step


def weighted_medians(dataset: Dataset, centres: Centres, weights: Array) -> Array:
    """The medians of the clusters of `centres`, whose total weights are `weights`.

    Where exactly half of the weight lies on each side of a gap, the median is the gap's middle,
    as it is for repeated rows. An empty cluster keeps its centre.
    """
    xp = dataset.xp
    occupied = weights[:, None] > 0
    # Weights become integer votes, about 2⁶⁰ to a cluster, so that counts are exact.
    vote_factors = xp.ldexp(xp.ones_like(weights), xp.minimum(60 - xp.frexp(weights)[1], 1000))
    low, high = dataset.run(median_bounds, centres, vote_factors)
    lower, upper = high[0], high[1]
    if (low < high).any():
        lower, upper = _bisect(dataset, centres, vote_factors, low[0], high[0])
    return xp.where(occupied, 0.5 * (from_keys(lower) + from_keys(upper)), centres.values)


def _bisect(
    dataset: Dataset, centres: Centres, vote_factors: Array, low: Array, high: Array
) -> tuple[Array, Array]:
    xp = dataset.xp
    lowest, highest = (xp.full_like(low, key) for key in (LOWEST_KEY, HIGHEST_KEY))

    def split(start: Array, pivot: Array) -> tuple[Array, Array, Array]:
        return dataset.run(split_votes, centres, vote_factors, start, pivot)

    total, last, _ = split(lowest, highest)
    before, _, first = split(lowest, low - 1)
    low, high = first, xp.minimum(high, last)
    while (low < high).any():
        searching = low < high
        votes, last, following = split(low, (low >> 1) + (high >> 1) + (low & high & 1))
        enough = 2 * (before + votes) >= total
        high = xp.where(searching & enough, last, high)
        low = xp.where(searching & ~enough, following, low)
        before = xp.where(searching & ~enough, before + votes, before)
    votes, _, following = split(low, low)
    return low, xp.where(2 * (before + votes) == total, following, low)


def _widen(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
    xp = namespace(left[0])
    return xp.minimum(left[0], right[0]), xp.maximum(left[1], right[1])


@step(_widen)
def median_bounds(block: Block, centres: Centres, vote_factors: Array) -> tuple[Array, Array]:
    return block.backend.median_bounds(centres.rows(block), labels_of(block, centres), vote_factors)


def _join(left: tuple[Array, ...], right: tuple[Array, ...]) -> tuple[Array, ...]:
    xp = namespace(left[0])
    return left[0] + right[0], xp.maximum(left[1], right[1]), xp.minimum(left[2], right[2])


@step(_join)
def split_votes(
    block: Block, centres: Centres, vote_factors: Array, start: Array, pivot: Array
) -> tuple[Array, Array, Array]:
    rows = centres.rows(block)
    return block.backend.split(rows, labels_of(block, centres), vote_factors, start, pivot)
