"""The arrays of a race on the device: see `kernels_cuda/race.cuh`."""

from typing import Any

import numpy as np

from gpukm.arrays import Array
from gpukm.backends.cuda.card import Card
from gpukm.backends.cuda.tiling import LARGE_BLOCK
from gpukm.backends.rows import Rows

FINALISTS_A_PLACE = 50
"""More than c (ln c + 39) rows reach the final for c places with a chance below exp(-39)."""

_RACE = np.dtype(
    [
        *((name, "u8") for name in ("rates", "weights", "winners", "listed", "finalists")),
        *(("rows", "i8"), ("offset", "i8"), ("count", "i4"), ("capacity", "i4")),
    ],
    align=True,
)


def address(array: Array | None) -> int:
    return 0 if array is None else int(array.data.ptr)


def row_work(card: Card, count: int) -> tuple[int, int, int]:
    """A thread for each row, in no more blocks than run at once: each ends with atomics."""
    return min(count, 4 * card.multiprocessors * LARGE_BLOCK), LARGE_BLOCK, LARGE_BLOCK


class Race:
    """A race for `count` places. It must outlive the launches that are given its `struct`."""

    def __init__(self, xp: Any, rows: Rows, rates: Array | None, offset: int, count: int) -> None:
        self.capacity = min(len(rows), FINALISTS_A_PLACE * count)
        self._tallies = xp.zeros(count + 1, dtype="uint64")
        self._finalists = xp.empty((self.capacity, 2), dtype="uint64")
        given = address(rates), address(rows.weights)
        own = address(self._tallies), address(self._tallies) + 8 * count, address(self._finalists)
        self.struct = np.array((*given, *own, len(rows), offset, count, self.capacity), _RACE)
