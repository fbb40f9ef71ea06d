"""The CPU back end: Numba kernels on a pool of threads."""
