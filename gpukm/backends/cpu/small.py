"""Assignment by the direct formula, under squared Euclidean or L1, with rows in the lanes.

It has nothing to prepare and nothing to re-check, so for a small block it is the quickest.
"""

import numpy as np

from gpukm.backends.cpu.source import NO_ROWS, Source, choose_rows, fill_panel, kernel, new_panel
from gpukm.backends.cpu.vectors import PANEL_BYTES, absolute, load_panel, spread, store, where

_LANES = PANEL_BYTES // 8


@kernel
def assign_directly(source: Source, centres: np.ndarray, manhattan: bool, count: int) -> np.ndarray:
    panel, labels = new_panel(source, _LANES, np.float64), np.empty(count + _LANES, np.int32)
    unchanged = np.zeros(source.width), np.ones(source.width), 0.0
    for start in range(0, count, _LANES):
        choose_rows(panel, start, min(_LANES, count - start), NO_ROWS)
        like = fill_panel(panel, source, unchanged)
        best, winner = spread(np.inf, like), spread(np.int32(0), like)
        for j in range(len(centres)):
            cost = spread(0.0, like)
            for column in range(source.width):
                gap = load_panel(panel.columns, column * _LANES) - centres[j, column]
                cost = cost + (absolute(gap) if manhattan else gap * gap)
            cost = cost * (1.0 if manhattan else 0.5)
            best, winner = where(cost < best, cost, best), where(cost < best, j, winner)
        store(labels, start, winner)
    return labels[:count]
