"""Series that have been checked and measured."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpukm.algorithms.problem import Problem
from gpukm.algorithms.series.centres import Warped, spans_of
from gpukm.arrays import Array
from gpukm.backends.fixed_point import Extent, FixedPoint
from gpukm.data import Block, Dataset, step
from gpukm.divergences.elastic import Elastic
from gpukm.divergences.geometry import Geometry

_FINEST_GAP = 2.0**-24
"""The least difference between two steps that sums of costs must show, over the least value."""


@dataclass
class SeriesProblem(Problem):
    geometry: Elastic
    extent: Extent
    """That of each channel, over all steps."""

    @classmethod
    def _measured(
        cls, dataset: Dataset, geometry: Geometry, values: Extent, weights: Extent, dtype: Any
    ) -> "SeriesProblem":
        assert isinstance(geometry, Elastic)
        plain = Problem._measured(dataset, geometry, values, weights, dtype)
        low, high, tiny = (ends.reshape(-1, geometry.channels) for ends in vars(values).values())
        return cls(
            **vars(plain), extent=Extent(low.min(axis=0), high.max(axis=0), tiny.min(axis=0))
        )

    def named(self, centres: Array) -> Warped:
        return Warped(self.geometry, centres, self.dataset.fresh_number())

    @cached_property
    def longest(self) -> int:
        return self.dataset.run(longest_series, self.geometry)

    @property
    def under_dtw(self) -> Elastic:
        return replace(self.geometry, name="dtw", gamma=1.0)

    def cost_format(self, centres: Array) -> FixedPoint:
        """A format for weighted sums of costs under these centres."""
        largest = max(-self.extent.low.min(), self.extent.high.max(), float(abs(centres).max()))
        cell = 4 * self.geometry.channels * largest**2
        if not self.geometry.hard:  # A step has three ways to go, and GAK adds up to log 2.
            cell = self.geometry.gamma * (cell * self.geometry.rate + 2)
        bound = cell * (self.longest + centres.shape[1])
        finest = max(float(self.extent.tiny.min()) * _FINEST_GAP, 1e-150) ** 2
        finest *= self.geometry.gamma * self.geometry.rate
        return self._format(np.array([bound]), np.array([max(finest, 1e-300)]), 4)

    def alignment_format(self, steps: int) -> FixedPoint:
        """A format for weighted sums of what is aligned with each step of a centre."""
        most = 2 * self.longest * np.append(np.maximum(-self.extent.low, self.extent.high), 1.0)
        tiny = np.append(self.extent.tiny, 1.0)
        return self._format(np.tile(most, steps), np.tile(tiny, steps), self.dtype.itemsize)

    def _format(self, most: np.ndarray, tiny: np.ndarray, itemsize: int) -> FixedPoint:
        sizes, dataset = Extent(-most, most, tiny), self.dataset
        return FixedPoint.covering(sizes, self.weights, dataset.size, itemsize, dataset.xp)


@step(max)
def longest_series(block: Block, geometry: Elastic) -> int:
    return max(int(geometry.lengths(block.values[span]).max()) for span in spans_of(block, 0))
