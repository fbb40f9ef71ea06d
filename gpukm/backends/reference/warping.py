"""Aligning time series."""

from gpukm.backends.workbench import Workbench


class Warping(Workbench):
    pass
