"""How kernels are compiled, vectorised and shared among threads."""
