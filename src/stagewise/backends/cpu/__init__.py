"""The back end for processors: Numba kernels on a team of threads."""
