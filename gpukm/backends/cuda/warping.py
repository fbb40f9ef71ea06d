"""Aligning time series on CUDA kernels."""

from gpukm.backends.reference.warping import Warping


class CudaWarping(Warping):
    pass
