"""Kernels that follow rows down both sides of a split, 64 rows at a time."""
