"""The silhouette (Rousseeuw, 1987) of a sample of the rows."""

from collections.abc import Callable, Iterator

import numpy as np

from gpukm.algorithms.assignment import Centres, labels_of
from gpukm.algorithms.sampling import Pick, race
from gpukm.arrays import Array, to_host
from gpukm.backends import Backend
from gpukm.backends.rows import Rows
from gpukm.data import Block, Dataset, step

_TILE_ROWS, _TILE_VALUES = 256, 2**22
"""The most rows that are made dense at once, and the most values in them."""


def _between_points(backend: Backend, rows: Rows) -> Iterator[Array]:
    size = max(1, min(_TILE_ROWS, _TILE_VALUES // rows.width))
    for start in range(0, len(rows), size):
        tile = rows.points(slice(start, start + size))
        yield backend.pairwise(rows, tile, "float64", rows.geometry.euclidean)


def silhouette(
    dataset: Dataset,
    centres: Centres,
    count: int,
    key: int,
    distances: Callable[[Backend, Rows], Iterator[Array]] = _between_points,
) -> float:
    """The mean silhouette of `count` rows drawn at random, among themselves.

    `distances` gives their square table, a few columns at a time.
    """
    pick = dataset.run(sample_labelled, centres, key, count)
    order = dataset.xp.argsort(pick.notes[:, 1])
    _, starts, sizes = np.unique(
        to_host(pick.notes[order, 1]), return_index=True, return_counts=True
    )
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
    """For each run of the columns, up to one of `ends`: every row's sum over that run."""
    start, sums = 0, np.zeros(1)
    for tile in map(to_host, tiles):
        stop = start + tile.shape[1]
        *finished, rest = np.split(tile, ends[(ends > start) & (ends <= stop)] - start, axis=1)
        for piece in finished:
            yield sums + piece.sum(axis=1)
            sums = np.zeros(1)
        start, sums = stop, sums + rest.sum(axis=1)


@step(Pick.merge)
def sample_labelled(block: Block, centres: Centres, key: int, count: int) -> Pick:
    return race(block, centres.rows(block), None, key, count, labels_of(block, centres))
