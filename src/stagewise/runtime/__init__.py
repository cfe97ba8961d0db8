"""How kernels are compiled and vectorised, and how work is divided among threads and workers."""
