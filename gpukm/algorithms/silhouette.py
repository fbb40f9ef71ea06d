"""The silhouette (Rousseeuw, 1987) of a sample of the rows."""

from collections.abc import Callable, Iterator

import numpy as np

from gpukm.algorithms.assignment import Centres, labels_of
from gpukm.algorithms.sampling import Pick, race
from gpukm.arrays import Array, to_host
from gpukm.backends import Backend
from gpukm.backends.curves import ROOT, Curve
from gpukm.backends.rows import Rows
from gpukm.data import Block, Dataset, step

_TILE_ROWS, _TILE_VALUES = 128, 2**22
"""The most rows that are made dense at once, and the most values in them."""


def _between_points(backend: Backend, rows: Rows) -> Iterator[Array]:
    size = max(1, min(_TILE_ROWS, _TILE_VALUES // rows.width))
    table = backend.xp.empty((size, len(rows)))
    curve = Curve(ROOT, 2.0) if rows.geometry.euclidean else Curve()
    for start in range(0, len(rows), size):
        tile = rows.points(slice(start, start + size))
        backend.fill_table(table[: len(tile)], rows, tile, curve)
        yield table[: len(tile)]


def silhouette(
    dataset: Dataset,
    centres: Centres,
    count: int,
    key: int,
    distances: Callable[[Backend, Rows], Iterator[Array]] = _between_points,
) -> float:
    """The mean silhouette of `count` rows drawn at random, among themselves.

    `distances` gives their square table, a few rows at a time: each has all distances *to* one.
    """
    pick = dataset.run(sample_members, centres, key, count)
    labels = labels_of(Block(dataset.backend, pick.values), centres) if len(pick) else pick.numbers
    order = dataset.xp.argsort(labels)
    _, starts, sizes = np.unique(to_host(labels[order]), return_index=True, return_counts=True)
    if not 1 < len(sizes) < len(pick):
        raise ValueError(
            f"A silhouette needs from 2 to n - 1 clusters, but these {len(pick)} rows fall in "
            f"{len(sizes)}. Use a larger sample, or another number of clusters."
        )
    within, between = np.empty(len(pick)), np.full(len(pick), np.inf)
    each_cluster = _sums_of_runs(distances(dataset.backend, pick.rows.part(order)), starts + sizes)
    for start, size, sums in zip(starts, sizes, each_cluster, strict=True):
        members = slice(start, start + size)
        within[members] = sums[members] / (size - 1)
        sums[members] = np.inf
        np.minimum(between, sums / size, out=between)
    # A row alone in its cluster gives 0 / 0, and scores 0.
    return float(np.nansum((between - within) / np.maximum(between, within)) / len(pick))


def _sums_of_runs(tiles: Iterator[Array], ends: np.ndarray) -> Iterator[np.ndarray]:
    """The sum of each run of the tiles' rows, up to one of `ends`."""
    start, sums = 0, np.zeros(1)
    for tile in map(to_host, tiles):
        stop = start + len(tile)
        *finished, rest = np.split(tile, ends[(ends > start) & (ends <= stop)] - start)
        for piece in finished:
            yield sums + piece.sum(axis=0)
            sums = np.zeros(1)
        start, sums = stop, sums + rest.sum(axis=0)


@step(Pick.merge)
def sample_members(block: Block, centres: Centres, key: int, count: int) -> Pick:
    return race(block, centres.rows(block), None, key, count)
