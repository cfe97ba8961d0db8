"""The back end for processors: Numba kernels on a pool of threads."""
