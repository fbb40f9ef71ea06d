"""Aligning time series on CUDA kernels, with a warp for each pair."""

import numpy as np

from gpukm.arrays import Array
from gpukm.backends.cuda import tiling
from gpukm.backends.cuda.card import Card
from gpukm.backends.cuda.tiling import SMALL_BLOCK, WARP
from gpukm.backends.reference.warping import Warping
from gpukm.backends.series import Pairs
from gpukm.backends.workbench import TILE_ARRAYS
from gpukm.divergences.elastic import KERNELS, Elastic

_HARD_NOTE_BYTES, _SOFT_NOTE_BYTES = 1, 24


class CudaWarping(Warping):
    card: Card

    def warp_costs(self, pairs: Pairs, geometry: Elastic, limits: Array | None = None) -> Array:
        costs = self.xp.empty(pairs.size)
        self._launch("warp_costs", pairs, geometry, pairs.right.steps, limits, costs)
        return costs

    def alignments(self, pairs: Pairs, geometry: Elastic) -> Array:
        found, width = self.xp.zeros((pairs.size, pairs.alignment_width)), pairs.right.steps
        note_bytes = _HARD_NOTE_BYTES if geometry.hard else _SOFT_NOTE_BYTES
        scratch = -(-pairs.left.steps // WARP) * width + (width + WARP) * WARP * note_bytes // 8
        self._launch("warp_alignments", pairs, geometry, scratch, found)
        return found

    def _launch(
        self, name: str, pairs: Pairs, geometry: Elastic, scratch: int, *arrays: Array | None
    ) -> None:
        """Run as many warps as the workspace can give `scratch` float64 values each."""
        most_warps = max(1, TILE_ARRAYS * self.tile // scratch)
        warps = min(SMALL_BLOCK // WARP, most_warps)
        grid = min(tiling.grid(self.card, pairs.size, warps), most_warps // warps)
        arguments = (
            *(*pairs.left, pairs.lefts, np.int32(pairs.left.steps)),
            *(*pairs.right, pairs.rights, np.int32(pairs.right.steps)),
            *(np.int64(pairs.size), np.int32(geometry.channels), np.int32(pairs.radius(geometry))),
            np.int32(KERNELS.index(geometry.name)),
            *(np.float64(geometry.rate), np.float64(geometry.gamma)),
            *(self.xp.empty(grid * warps * scratch), np.int64(scratch)),
        )
        self.card.launch(f"{name}.cu", name, (), grid, warps * WARP, *arguments, *arrays)
