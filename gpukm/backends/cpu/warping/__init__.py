"""Aligning time series, several to a vector."""

from gpukm.backends.reference.warping import Warping


class NumbaWarping(Warping):
    pass
