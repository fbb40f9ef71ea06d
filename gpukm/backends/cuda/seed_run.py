"""Seeds of greedy k-means++, one after another, with the host out of the way.

A seed is a fixed script of three launches on fixed arrays. The host only supplies the random
numbers, and draws those of one queue while the device works on the last.
"""

from collections.abc import Callable

import numpy as np

from gpukm.arrays import Array
from gpukm.backends.cuda import structs
from gpukm.backends.cuda.card import Card
from gpukm.backends.cuda.kernels import Kernels
from gpukm.backends.cuda.launcher import functor_of
from gpukm.backends.cuda.racing import Race, address, row_work
from gpukm.backends.cuda.tiling import LARGE_BLOCK, WARP
from gpukm.backends.reference.draws import Covered, Greed
from gpukm.backends.rows import Rows

MOST_TRIALS, TILE_COLUMNS = WARP, 64
QUEUE_DEPTH = 16

_PROGRESS = "made", "halted", "trial_count", "winner", "blocks_done"
_RUN = np.dtype(
    [*((name, "u8") for name in ("progress", "closest", "trials", "table")), ("first", "i4")],
    align=True,
)
_BLEND = np.dtype([("means", "u8"), ("share", "f8"), ("low", "f8"), ("high", "f8")])


class SeedRun:
    """The arrays and the script of one run, which writes its seeds into `points`."""

    def __init__(self, card: Card, rows: Rows, known: Covered, points: Array, greed: Greed) -> None:
        xp, tries, domain = card.xp, greed.tries, rows.geometry.divergence.domain
        self._xp, self._progress = xp, xp.zeros(len(_PROGRESS), dtype="int32")
        self._draws = xp.empty((QUEUE_DEPTH, 1 + tries))
        self._script: list[Callable[[], None]] = []
        race = Race(xp, rows, known.costs, 0, tries)
        trials, table = xp.empty((tries, rows.width)), xp.empty((tries, len(rows)))
        means = None if greed.means is None else xp.ascontiguousarray(greed.means)
        self._in_use = race, trials, table, means

        arrays = self._progress, known.costs, trials, table
        run = np.array((*map(address, arrays), known.count), _RUN)
        blend = np.array((address(means), greed.share, domain.low, domain.high), _BLEND)
        kernels, work = Kernels(card, self._script), row_work(card, len(rows))
        drawing, source = (run, race.struct, self._draws, np.int32(QUEUE_DEPTH)), structs.rows(rows)
        kernels.stride("seed_heats", (), work, *drawing, known.owners, file="seed_trials")
        kernels.stride("seed_trials", (), work, *drawing, source, blend)

        blocks = min(-(-len(rows) // WARP), 4 * card.multiprocessors)
        choosing = run, source, np.float64(greed.as_good), xp.empty((tries, blocks)), points
        functor = functor_of(rows.geometry)
        kernels.stride("seed_gains", functor, (blocks, 1, LARGE_BLOCK), *choosing)

    def run(self, keys: tuple[int, ...], exponentials: Callable[[int], list[float]]) -> int:
        """Choose a seed for each key while rows still arrive, and say how many."""
        for start in range(0, len(keys), QUEUE_DEPTH):
            queued = keys[start : start + QUEUE_DEPTH]
            draws = np.array([[0.0, *exponentials(key)] for key in queued])
            draws.view("int64")[:, 0] = queued
            self._draws[: len(queued)] = self._xp.asarray(draws)
            for launch in self._script * len(queued):
                launch()
        return int(self._progress[_PROGRESS.index("made")])
