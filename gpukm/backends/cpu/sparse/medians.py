"""Weighted medians of sparse rows.

A column's median is zero unless its entries hold half of the cluster's votes. Few columns can, and
only those are made dense.
"""

import numpy as np

from gpukm.backends.cpu.medians import cluster_medians
from gpukm.backends.cpu.source import Source, kernel
from gpukm.backends.cpu.sparse.staging import Crew, Entries
from gpukm.backends.rows import Rows


def fill_medians(
    crew: Crew, rows: Rows, group: np.ndarray, ballots: np.ndarray, strip: int, medians: np.ndarray
) -> None:
    """The lower and upper medians of the rows `group`, taking `strip` columns at a time."""
    votes, zero = np.zeros(rows.width, np.int64), rows.geometry.transformed(np.zeros(1))[0]
    for span, entries in crew.tiles(rows, group):
        _add_votes(entries, ballots[span], votes)
    medians[:] = zero
    busy, everyone = np.flatnonzero(2 * votes >= ballots.sum()), np.arange(len(group))
    for first in range(0, len(busy), strip):
        chosen = busy[first : first + strip]
        places = np.full(rows.width, -1, np.int32)
        places[chosen] = np.arange(len(chosen))
        points, found = np.full((len(group), len(chosen)), zero), np.empty((2, len(chosen)))
        for span, entries in crew.tiles(rows, group):
            _copy_columns(entries, places, points[span])
        cluster_medians(Source.of(points), everyone, ballots, 1, found[0], found[1])
        medians[:, chosen] = found


@kernel
def _add_votes(entries: Entries, ballots: np.ndarray, votes: np.ndarray) -> None:
    for row in range(len(ballots)):
        for entry in range(entries.starts[row], entries.starts[row + 1]):
            votes[entries.columns[entry]] += ballots[row]


@kernel
def _copy_columns(entries: Entries, places: np.ndarray, points: np.ndarray) -> None:
    for row in range(len(points)):
        for entry in range(entries.starts[row], entries.starts[row + 1]):
            place = places[entries.columns[entry]]
            if place >= 0:
                points[row, place] = entries.values[entry]
