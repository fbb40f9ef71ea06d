"""`swap_gains`. About 2 in k columns count for a candidate, and a vector comparison finds them."""

import numpy as np

from gpukm.backends.cpu.source import kernel
from gpukm.backends.cpu.vectors import PANEL_BYTES, failing_lanes, load_panel, lowest_lane


@kernel
def gains_of(
    table: np.ndarray,
    candidates: np.ndarray,
    labels: np.ndarray,
    nearest: np.ndarray,
    second: np.ndarray,
    weights: np.ndarray,
    gains: np.ndarray,
) -> None:
    lanes, count = PANEL_BYTES // table.itemsize, table.shape[1]
    whole, every_lane = count - count % lanes, -1 if lanes == 64 else (1 << lanes) - 1
    columns = np.empty(count, np.uintp)
    for slot in range(len(candidates)):
        row, found = table[candidates[slot]], 0
        for first in range(0, whole, lanes):
            near = every_lane & ~failing_lanes(load_panel(row, first) < load_panel(second, first))
            while near:
                columns[np.uintp(found)] = first + lowest_lane(near)
                found, near = found + 1, near & (near - 1)
        for column in range(whole, count):
            columns[found] = column
            found += row[column] < second[column]
        saved, own = 0.0, gains[slot]
        for at in columns[:found]:
            t, present = np.float64(row[at]), np.float64(nearest[at])
            saved += weights[at] * max(present - t, 0.0)
            own[np.uintp(labels[at])] += weights[at] * (second[at] - max(t, present))
        for j in range(len(own)):
            own[j] += saved
