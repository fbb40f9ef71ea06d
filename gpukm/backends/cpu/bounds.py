"""Deciding a row from scores that are only nearly right.

Kernels compute a *lower bound* on each score: base[j] - ρ · spread[j] - <x, slope[j]>, where ρ is
the row's length. The true score is at most 2 (ρ · spread[j] + slack[j]) higher. So the winner is
certain once the runner-up's lower bound clears the winner's upper bound.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukm.backends.cpu.source import inlined
from gpukm.backends.cpu.vectors import square_root, where
from gpukm.backends.slack import Gauge, slack_of

SHORTEST = 2.0**-40
"""Added to every length, so that the error bound dwarfs whatever underflow loses."""


class Bounds(NamedTuple):
    """Each centre's terms, padded to whole tiles with centres that never win."""

    bases: np.ndarray
    spreads: np.ndarray
    slacks: np.ndarray


class Margins(NamedTuple):
    """Where kernels note each row's slack, unless that is empty."""

    slack: np.ndarray
    gauge: Gauge


NO_MARGINS = Margins(np.empty(0, np.float32), Gauge(0, 0.0, 0.0))
compiled_slack = inlined(slack_of)


@inlined
def note_slack(margins: Margins, row: int, gap: float, upper: float, length: float) -> None:
    margins.slack[np.uintp(row)] = compiled_slack(margins.gauge, gap, upper, np.float64(length))


@inlined
def longest(like: np.ndarray) -> float:
    """Products of lengths below this cannot overflow in the type of `like`."""
    return 2.0**40 if like.itemsize == 4 else 2.0**400


@inlined
def row_lengths(squares: Any, like: np.ndarray) -> Any:
    """ρ for each row; infinite for one too long to score, which leaves it undecided."""
    return where(squares < longest(like) * longest(like), square_root(squares) + SHORTEST, np.inf)


@inlined
def set_bounds(
    bounds: Bounds, j: int, length: float, intercept: float, spread: float, slack: float
) -> bool:
    """Returns False for a centre too large to score, whose slope must then be left at zero.

    Such a centre seems to win every row, and leaves every row undecided.
    """
    limit = longest(bounds.bases)
    if length < limit and abs(intercept) + slack < limit * limit:
        bounds.bases[j], bounds.spreads[j], bounds.slacks[j] = intercept - slack, spread, slack
        return True
    bounds.bases[j], bounds.spreads[j], bounds.slacks[j] = -np.inf, 0.0, np.inf
    return False


@inlined
def pad_bounds(bounds: Bounds, k: int) -> None:
    for j in range(k, len(bounds.bases)):
        bounds.bases[j], bounds.spreads[j], bounds.slacks[j] = np.inf, 0.0, 0.0
