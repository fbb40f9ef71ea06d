"""A table of squared Euclidean or L1 costs, by the direct formula, with rows in the lanes.

A job's rows are transposed once. Each few centres then sweep them all, so that the table is written
in long runs.
"""

from typing import Any

import numpy as np

from gpukm.backends.cpu.elementary import exponential
from gpukm.backends.cpu.small import LANES, transposed
from gpukm.backends.cpu.source import (
    Source,
    aligned,
    inlined,
    kernel,
)
from gpukm.backends.cpu.vectors import (
    absolute,
    convert,
    fma,
    load_one,
    load_panel,
    spread,
    square_root,
    store,
)
from gpukm.backends.curves import DECAY, ROOT

_CENTRES = 4


@kernel
def fill_columns(
    source: Source,
    centres: np.ndarray,
    manhattan: bool,
    shape: int,
    scale: float,
    table: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """The columns of `table` from `start` to `stop`, whose rows are those of `source`."""
    (k, pitch), count = table.shape, stop - start
    panels, stage = transposed(source, count), aligned(LANES, table.dtype)
    for first in range(0, k, _CENTRES):
        for row in range(0, count, LANES):
            sums = _sums(panels, row * source.width, centres, first, manhattan)
            for i in range(min(_CENTRES, k - first)):
                entries = convert(_bent(sums[i] * scale, shape), table)
                if row + LANES <= count:
                    store(table, (first + i) * pitch + start + row, entries)
                else:
                    store(stage, 0, entries)
                    for lane in range(count - row):
                        table[first + i, start + row + lane] = stage[lane]


@inlined
def _sums(panels: np.ndarray, at: int, centres: np.ndarray, first: int, manhattan: bool) -> Any:
    """A panel against four centres. Past the last centre, it is repeated."""
    k, width = centres.shape
    c0, c1 = first * width, min(first + 1, k - 1) * width
    c2, c3 = min(first + 2, k - 1) * width, min(first + 3, k - 1) * width
    s0 = s1 = s2 = s3 = spread(0.0, load_panel(panels, 0))
    for column in range(width):
        x = load_panel(panels, at + column * LANES)
        s0 = _add_term(s0, x - load_one(centres, c0 + column), manhattan)
        s1 = _add_term(s1, x - load_one(centres, c1 + column), manhattan)
        s2 = _add_term(s2, x - load_one(centres, c2 + column), manhattan)
        s3 = _add_term(s3, x - load_one(centres, c3 + column), manhattan)
    return s0, s1, s2, s3


@inlined
def _add_term(total: Any, gap: Any, manhattan: bool) -> Any:
    return total + absolute(gap) if manhattan else fma(gap, gap, total)


@inlined
def _bent(x: Any, shape: int) -> Any:
    if shape == ROOT:
        return square_root(x)
    return exponential(0.0 - x) if shape == DECAY else x
