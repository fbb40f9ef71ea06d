"""Numba kernels that read only the entries that sparse rows store."""
