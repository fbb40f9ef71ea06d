"""The primitives of `reference/tables.py`, and `nearest`, on CUDA kernels."""

import numpy as np

from gpukm.arrays import Array
from gpukm.backends.csr import Csr
from gpukm.backends.cuda import structs
from gpukm.backends.cuda.kernels import Kernels
from gpukm.backends.cuda.tiling import LARGE_BLOCK, SMALL_BLOCK, WARP
from gpukm.backends.curves import Curve
from gpukm.backends.reference.tables import Tables, is_plain
from gpukm.backends.rows import Rows

_TILE_CENTRES = 16
_LONGEST_LIST = 128


class CudaTables(Tables):
    kernels: Kernels

    def fill_table(self, table: Array, rows: Rows, centres: Array, curve: Curve) -> None:
        if not is_plain(rows):
            super().fill_table(table, rows, centres, curve)
            return
        tiles = -(-len(rows) // SMALL_BLOCK) * -(-len(centres) // _TILE_CENTRES)
        name = f"cost_table_{'float' if table.itemsize == 4 else 'double'}"
        bend = np.int32(curve.shape), np.float64(curve.scale)
        self._on_tiles(name, (tiles, 1, SMALL_BLOCK), rows, centres, *bend, table)

    def nearest(self, rows: Rows, centres: Array, m: int) -> tuple[Array, Array]:
        if not is_plain(rows) or m > _LONGEST_LIST:
            return super().nearest(rows, centres, m)
        found = self.xp.empty((len(rows), m), dtype="int32"), self.xp.empty((len(rows), m))
        work = len(rows), SMALL_BLOCK, SMALL_BLOCK
        self._on_tiles("nearest_centres", work, rows, centres, np.int32(m), *found)
        return found

    def _on_tiles(
        self, name: str, work: tuple[int, int, int], rows: Rows, centres: Array, *rest: object
    ) -> None:
        centres, geometry = self.xp.ascontiguousarray(centres), rows.geometry
        sizes = map(np.int32, (len(centres), geometry.manhattan, geometry.spherical))
        arguments = structs.rows(rows), centres, *sizes, *rest
        self.kernels.stride(name, (), work, *arguments, file="cost_tables")

    def add_product(self, out: Array, matrix: Csr, dense: Array, factor: float = 1.0) -> None:
        dense, sizes = (
            self.xp.ascontiguousarray(dense),
            (np.int64(len(out)), np.int32(dense.shape[1])),
        )
        arguments = structs.entries(matrix), matrix.values, dense, *sizes, np.float64(factor), out
        self.kernels.stride("add_product", (), (out.size, LARGE_BLOCK, LARGE_BLOCK), *arguments)

    def swap_gains(
        self,
        table: Array,
        candidates: Array,
        labels: Array,
        nearest: Array,
        second: Array,
        weights: Array,
        k: int,
    ) -> Array:
        gains = self.xp.zeros((len(candidates), k))
        name = f"swap_gains_{'float' if table.itemsize == 4 else 'double'}"
        sizes = map(np.int32, (len(candidates), table.shape[1], k))
        arguments = table, candidates, labels, nearest, second, weights, *sizes, gains
        work = len(candidates), SMALL_BLOCK // WARP, SMALL_BLOCK
        self.kernels.stride(name, (), work, *arguments, file="swap_gains")
        return gains
