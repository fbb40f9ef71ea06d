"""`entropy_gains`, with clusters in the lanes."""

import numpy as np

from gpukm.backends.cpu.elementary import logarithm
from gpukm.backends.cpu.jobs import part
from gpukm.backends.cpu.source import kernel
from gpukm.backends.cpu.sparse.staging import Crew, Entries
from gpukm.backends.cpu.vectors import BLOCK, fma, load_block, store, where
from gpukm.backends.entropy import EntropyTable
from gpukm.backends.rows import Rows

_SMALLEST_NORMAL = 2.0**-1022


def entropy_gains(
    crew: Crew, rows: Rows, index: np.ndarray, own: np.ndarray, table: EntropyTable
) -> tuple[np.ndarray, np.ndarray]:
    gains, masses = np.zeros((len(index), table.cells.shape[2])), np.zeros(len(index))
    for span, entries in crew.tiles(rows, index):
        weights = part(rows.weights, index[span])
        _add_gains(entries, weights, own[span], table.cells, gains[span], masses[span])
    return gains[:, : table.k], masses


@kernel
def _add_gains(
    entries: Entries,
    weights: np.ndarray,
    own: np.ndarray,
    cells: np.ndarray,
    gains: np.ndarray,
    masses: np.ndarray,
) -> None:
    (starts, columns, points), pitch = entries, cells.shape[2]
    signs = np.ones(pitch)
    for row in range(len(own)):
        weight = weights[row] if len(weights) else 1.0
        signs[own[row]] = -1.0
        for entry in range(starts[row], starts[row + 1]):
            x, line = (
                points[np.uintp(entry)] * weight,
                2 * pitch * np.intp(columns[np.uintp(entry)]),
            )
            masses[row] += x
            for first in range(0, pitch, BLOCK):
                sign, at = load_block(signs, first), row * pitch + first
                moved = fma(sign, x, load_block(cells, line + first))
                term = where(moved > _SMALLEST_NORMAL, moved * logarithm(moved), 0.0)
                change = term - load_block(cells, line + pitch + first)
                store(gains, at, fma(sign, change, load_block(gains, at)))
        signs[own[row]] = 1.0
