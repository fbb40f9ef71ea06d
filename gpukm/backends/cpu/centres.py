"""Kernels for the work on centres between two passes, under squared Euclidean."""

import numpy as np

from gpukm.backends.cpu.source import kernel
from gpukm.backends.descent import MEASURES

_SHIFT = MEASURES.index("shift")


@kernel
def review_centres(
    before: np.ndarray,
    after: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    origin: np.ndarray,
    figures: np.ndarray,
    span: tuple[int, int],
) -> None:
    """`Sums.review` for a span of the centres, with the terms added in the same order."""
    for j in range(span[0], span[1]):
        step = at_centre = at_origin = 0.0
        for column in range(len(origin)):
            was, mean = np.float64(before[j, column]), means[j, column]
            moved, gap, height = after[j, column] - was, mean - was, mean - origin[column]
            step += moved * moved
            at_centre += gap * gap
            at_origin += height * height
        figures[0, j] = step
        figures[1, j] = weights[j] * (0.5 * at_centre)
        figures[2, j] = weights[j] * (0.5 * at_origin)


@kernel
def needs_host(weights: np.ndarray, steps: np.ndarray, measure: int, limit: float) -> bool:
    """Whether a cluster is empty, or centres with these squared steps may have settled."""
    unrest = 0.0
    for j in range(len(steps)):
        if not weights[j] > 0:
            return True
        unrest = unrest + 0.5 * steps[j] if measure == _SHIFT else max(unrest, np.sqrt(steps[j]))
    return not unrest > limit
