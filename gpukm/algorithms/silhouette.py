"""The silhouette (Rousseeuw, 1987) of a sample of the rows."""

from dataclasses import replace

import numpy as np

from gpukm.algorithms.assignment import Centres, labels_of
from gpukm.algorithms.sampling import Pick, race
from gpukm.arrays import to_host
from gpukm.backends.rows import Rows
from gpukm.data import Block, Dataset, step

_TILE_ROWS = 256


def silhouette(dataset: Dataset, centres: Centres, count: int, key: int) -> float:
    """The mean silhouette of `count` rows drawn at random, among themselves."""
    backend, xp = dataset.backend, dataset.xp
    pick = dataset.run(sample_labelled, centres, key, count)
    order = xp.argsort(pick.notes[:, 1])
    points = pick.points[order]
    _, starts, own, sizes = np.unique(
        to_host(pick.notes[order, 1]), return_index=True, return_inverse=True, return_counts=True
    )
    if not 1 < len(sizes) < len(points):
        raise ValueError(
            f"A silhouette needs from 2 to n - 1 clusters, but these {len(points)} rows fall in "
            f"{len(sizes)}. Use a larger sample, or another number of clusters."
        )
    geometry = replace(centres.geometry, transform=None)
    total = 0.0
    for start in range(0, len(points), _TILE_ROWS):
        tile = Rows(points[start : start + _TILE_ROWS], None, geometry)
        distances = backend.pairwise(tile, points, "float64", geometry.euclidean)
        sums = np.add.reduceat(to_host(distances), starts, axis=1)
        mine = np.arange(len(tile)), own[start : start + len(tile)]
        within = sums[mine] / (sizes[mine[1]] - 1)
        sums[mine] = np.inf
        between = (sums / sizes).min(axis=1)
        # A row alone in its cluster gives 0 / 0, and scores 0.
        total += np.nansum((between - within) / np.maximum(between, within))
    return float(total / len(points))


@step(Pick.merge)
def sample_labelled(block: Block, centres: Centres, key: int, count: int) -> Pick:
    return race(block, block.rows(centres.geometry), None, key, count, labels_of(block, centres))
