"""`spend`, for some rows."""

import numpy as np

from gpukm.backends.cpu.source import kernel
from gpukm.backends.cpu.vectors import PANEL_BYTES, failing_lanes, load_one, load_panel, lowest_lane
from gpukm.backends.slack import KEPT

_LANES, _RUN = PANEL_BYTES // 4, 2048


@kernel
def spend_slack(
    slack: np.ndarray, labels: np.ndarray, losses: np.ndarray, offset: int
) -> np.ndarray:
    due, found = np.empty(len(slack), np.intp), 0
    for start in range(0, len(slack), _RUN):
        own, names = slack[start : start + _RUN], labels[start : start + _RUN]
        for row in range(len(own)):
            own[row] = own[row] * KEPT - load_one(losses, names[row])
        whole = len(own) - len(own) % _LANES
        for first in range(0, whole, _LANES):
            spent = failing_lanes(load_panel(own, first) > 0.0)
            while spent:
                due[np.uintp(found)] = offset + start + first + lowest_lane(spent)
                found, spent = found + 1, spent & (spent - 1)
        for row in range(whole, len(own)):
            due[found] = offset + start + row
            found += not own[row] > 0
    return due[:found]
