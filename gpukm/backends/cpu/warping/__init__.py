"""Aligning time series, with a pair in each lane of a vector."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpukm.backends.cpu.source import read_only
from gpukm.backends.cpu.threads import share
from gpukm.backends.cpu.warping import hard, soft
from gpukm.backends.cpu.warping.lanes import LANES
from gpukm.backends.reference.warping import Warping
from gpukm.backends.series import Pairs, Series
from gpukm.backends.workbench import TILE_ARRAYS
from gpukm.divergences.elastic import Elastic

_FEWEST_CELLS, _MOST_CELLS = 2**20, 2**27
"""In a job: enough to repay waking a thread, and few enough that Ctrl-C is soon heard."""

_JOBS_A_THREAD, _SOFT_CELL = 4, 6


class NumbaWarping(Warping):
    threads: int

    def warp_costs(
        self, pairs: Pairs, geometry: Elastic, limits: np.ndarray | None = None
    ) -> np.ndarray:
        costs = np.full(pairs.size, np.inf) if limits is None else limits.copy()
        self._run(hard.costs if geometry.hard else soft.costs, pairs, geometry, costs)
        return costs

    def alignments(self, pairs: Pairs, geometry: Elastic) -> np.ndarray:
        found = np.empty((pairs.size, pairs.alignment_width))
        kernel, tape_bytes = (
            (hard if geometry.hard else soft).alignments,
            8 * TILE_ARRAYS * self.tile,
        )
        self._run(kernel, pairs, geometry, found, 2 * tape_bytes)
        return found

    def _run(
        self,
        kernel: Callable[..., None],
        pairs: Pairs,
        geometry: Elastic,
        results: np.ndarray,
        *options: Any,
    ) -> None:
        # Numba would compile a kernel again for each mix of writable and read-only arrays.
        left, right = (Series(*map(read_only, side)) for side in (pairs.left, pairs.right))
        pairs, radius = Pairs(left, right, pairs.lefts, pairs.rights), pairs.radius(geometry)
        if not geometry.hard:
            options = soft.Softness(geometry.rate, geometry.gamma, geometry.normalised), *options

        def work(spans: Iterator[slice]) -> None:
            for span in spans:
                kernel(pairs.part(span), radius, results[span], *options)

        cells = left.steps * min(right.steps, 2 * radius + 16 + abs(left.steps - right.steps))
        cells *= 1 if geometry.hard else _SOFT_CELL
        even = pairs.size // (_JOBS_A_THREAD * self.threads)
        size = LANES * (1 + min(max(even, _FEWEST_CELLS // cells), _MOST_CELLS // cells) // LANES)
        share(work, [slice(at, at + size) for at in range(0, pairs.size, size)], self.threads)
