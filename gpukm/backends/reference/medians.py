"""The steps of a bisection for weighted medians."""

from typing import NamedTuple

import numpy as np

from gpukm.arrays import Array
from gpukm.backends.ordering import HIGHEST_KEY, LOWEST_KEY, to_keys
from gpukm.backends.rows import Rows
from gpukm.backends.workbench import Workbench


class Split(NamedTuple):
    """For each cluster and column, of the keys from a start up to a pivot."""

    votes: Array
    last: Array
    following: Array
    """The first key after the pivot."""


class Medians(Workbench):
    def median_bounds(self, rows: Rows, labels: Array, vote_factors: Array) -> tuple[Array, Array]:
        """Keys below and above the lower and upper weighted medians of each cluster and column.

        Both have the shape (2, k, d). Here they say nothing, and leave the work to `split`.
        """
        shape = (2, len(vote_factors), rows.width)
        return tuple(self.xp.full(shape, key, dtype="int64") for key in (LOWEST_KEY, HIGHEST_KEY))

    def split(
        self, rows: Rows, labels: Array, vote_factors: Array, start: Array, pivot: Array
    ) -> Split:
        """One step of the bisection for medians.

        A row has as many votes as its weight times its cluster's factor, rounded.
        """
        found = self._blank_split(start.shape)
        self._split_into(found, rows, labels, vote_factors, start, pivot)
        return found

    def _blank_split(self, shape: tuple[int, int]) -> Split:
        blanks = 0, LOWEST_KEY, HIGHEST_KEY
        return Split(*(self.xp.full(shape, blank, dtype="int64") for blank in blanks))

    def _split_into(
        self,
        found: Split,
        rows: Rows,
        labels: Array,
        vote_factors: Array,
        start: Array,
        pivot: Array,
    ) -> None:
        for span in self.spans(len(rows), rows.width):
            cluster, keys = labels[span], to_keys(rows.points(span))
            weights = 1.0 if rows.weights is None else rows.weights[span]
            ballots = np.rint(weights * vote_factors[cluster]).astype("int64")[:, None]
            cells = cluster[:, None].astype("int64") * rows.width + np.arange(rows.width)
            after = keys > pivot[cluster]
            inside = (ballots > 0) & ~after & (keys >= start[cluster])
            after &= ballots > 0
            np.add.at(found.votes.ravel(), cells.ravel(), (ballots * inside).ravel())
            np.maximum.at(found.last.ravel(), cells[inside], keys[inside])
            np.minimum.at(found.following.ravel(), cells[after], keys[after])
