"""The direct formula, under squared Euclidean or L1, with rows in the lanes.

It has nothing to prepare and nothing to re-check, so for a few rows it is the quickest.
"""

from typing import Any

import numpy as np

from gpukm.backends.cpu.source import (
    NO_ROWS,
    Source,
    aligned,
    choose_rows,
    fill_panel,
    helper,
    inlined,
    kernel,
    new_panel,
)
from gpukm.backends.cpu.vectors import (
    PANEL_BYTES,
    absolute,
    load_one,
    load_panel,
    spread,
    store,
    where,
)

LANES = PANEL_BYTES // 8


@kernel
def assign_directly(
    source: Source, centres: np.ndarray, manhattan: bool, count: int, listed: np.ndarray
) -> np.ndarray:
    """The labels of `count` rows: those `listed`, or else the first."""
    panel, labels = new_panel(source, LANES, np.float64), np.empty(count + LANES, np.int32)
    frame = _unchanged(source.width)
    for start in range(0, count, LANES):
        choose_rows(panel, start, min(LANES, count - start), listed)
        like = fill_panel(panel, source, frame)
        best, winner = spread(np.inf, like), spread(np.int32(0), like)
        for j in range(len(centres)):
            cost = direct_costs(panel.columns, 0, centres, j, manhattan)
            best, winner = where(cost < best, cost, best), where(cost < best, j, winner)
        store(labels, start, winner)
    return labels[:count]


@inlined
def direct_costs(panels: np.ndarray, at: int, centres: np.ndarray, j: int, manhattan: bool) -> Any:
    """Those of the panel at the offset `at`, under centre j."""
    cost, width = spread(0.0, load_panel(panels, 0)), centres.shape[1]
    for column in range(width):
        gap = load_panel(panels, at + column * LANES) - load_one(centres, j * width + column)
        cost = cost + (absolute(gap) if manhattan else gap * gap)
    return cost * (1.0 if manhattan else 0.5)


@helper
def transposed(source: Source, count: int) -> np.ndarray:
    """The first `count` rows as points, in consecutive panels."""
    panel, size = new_panel(source, LANES, np.float64), source.width * LANES
    panels, frame = aligned(-(-count // LANES) * size, np.float64), _unchanged(source.width)
    for row in range(0, count, LANES):
        choose_rows(panel, row, min(LANES, count - row), NO_ROWS)
        fill_panel(panel, source, frame)
        for at in range(0, size, LANES):
            store(panels, row * source.width + at, load_panel(panel.columns, at))
    return panels


@helper
def _unchanged(width: int) -> tuple[Any, ...]:
    return np.zeros(width), np.ones(width), 0.0, None
