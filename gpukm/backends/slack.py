"""A row's slack: how far the centres can drift before its label could change.

It is in the units of a frame. Between two sets of centres, a row loses at most the drift of its own
centre and the largest of any other. Under a metric that is the triangle inequality (Hamerly, SDM
2010). Under any other divergence a score is the product of (x̃, τ) with (-slope, intercept / τ), and
it is Cauchy-Schwarz.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukm.arrays import Array, namespace, squared_lengths
from gpukm.divergences.linear_form import TYPICAL_ENTRY, Frame, LinearForm, float32_rounding

SUMS, SQUARES, PRODUCTS = range(3)
_SAFE = 1 - 2.0**-16
_MOST = 1e30
KEPT = np.float32(1 - 2.0**-22)
"""What is left of a float32 slack in each step, beside the drift, so that it rounds down."""


class Gauge(NamedTuple):
    """How a geometry measures slack and drift."""

    kind: int
    tau: float
    stretch: float
    """What makes an upper bound of a length that was summed in float32."""

    @classmethod
    def of(cls, frame: Frame) -> "Gauge":
        geometry, d = frame.geometry, len(frame.shift)
        kind = SUMS if geometry.manhattan else SQUARES if geometry.quadratic else PRODUCTS
        return cls(kind, TYPICAL_ENTRY * math.sqrt(d) / 2, 1 + float32_rounding(d))

    def losses(self, before: LinearForm, after: LinearForm) -> Array:
        """The most slack that a row of each cluster can lose, in float32."""
        xp, steps = namespace(after.slopes), after.slopes - before.slopes
        if self.kind == SUMS:
            drifts = abs(steps).sum(axis=1)
        else:
            drifts = squared_lengths(steps)
            if self.kind == PRODUCTS:
                rises = abs(after.intercepts - before.intercepts) + 2 * after.noise
                drifts += (rises / self.tau) ** 2
            drifts = xp.sqrt(drifts)
        second, largest = xp.sort(drifts)[-2:]
        others = xp.where(drifts == largest, second, largest)
        return ((drifts + others) / _SAFE + 1 / _MOST).astype("float32")


def slack_of(gauge: Gauge, gap: Any, upper: Any, length: Any) -> Any:
    """From a lower bound on the runner-up's lead, and an upper bound on the winner's score.

    It is positive only if the winner is certain. The CPU kernels compile it for scalars.
    """
    squares = (length * gauge.stretch) ** 2
    if gauge.kind == SQUARES:
        nearest = np.maximum(squares + 2 * upper, 0.0)
        gap = 2 * gap / (np.sqrt(nearest) + np.sqrt(nearest + 2 * np.abs(gap)))
    elif gauge.kind == PRODUCTS:
        gap = gap / np.sqrt(squares + gauge.tau**2)
    return np.minimum(gap * _SAFE, _MOST)


class Reassignment(NamedTuple):
    """What `reassign` works on. It writes the labels and slack of the rows `due`, or of all."""

    form: LinearForm
    gauge: Gauge
    labels: Array
    slack: Array
    due: Array | None
    warm: bool
    """Whether `labels` holds those of the last assignment."""
