"""The silhouette (Rousseeuw, 1987) of a sample of the series."""

import numpy as np

from gpukm.algorithms.series.centres import Separations, Warped
from gpukm.algorithms.silhouette import sample_labelled
from gpukm.arrays import to_host
from gpukm.data import Block, Dataset


def series_silhouette(dataset: Dataset, centres: Warped, count: int, key: int) -> float:
    """The mean silhouette of `count` series drawn at random, among themselves."""
    pick = dataset.run(sample_labelled, centres, key, count)
    _, labels, sizes = np.unique(to_host(pick.notes[:, 1]), return_inverse=True, return_counts=True)
    if not 1 < len(sizes) < len(pick):
        raise ValueError(
            f"A silhouette needs from 2 to n - 1 clusters, but these {len(pick)} series fall in "
            f"{len(sizes)}. Use a larger sample, or another number of clusters."
        )
    block, others = (
        Block(dataset.backend, pick.values),
        Separations(centres.geometry, pick.values, 0),
    )
    read, members = others.reader(block), labels[:, None] == np.arange(len(sizes))
    tiles = (to_host(others.as_distances(read(span))) for span in others.spans(block))
    sums = np.concatenate([distances @ members for distances in tiles])
    within = sums[members] / (sizes[labels] - 1)
    between = np.where(members, np.inf, sums / sizes).min(axis=1)
    # A series alone in its cluster gives 0 / 0, and scores 0.
    return float(np.nansum((between - within) / np.maximum(between, within)) / len(pick))
