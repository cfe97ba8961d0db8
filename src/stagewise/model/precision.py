"""Rounding away the bits of a fold ensemble's numbers that are only noise.

They would be most of its file. Rounding as each tree is made, and not on saving, keeps a saved
model identical to the one in memory.
"""

import numpy as np

# Once shrunk by the learning rate, the error in a step is about that of a float32 residual.
LEAF_BITS = 20
GAIN_BITS = 8  # gains are only shown, or added up into importances

_FLOAT64_BITS = 53


def round_in_place(numbers: np.ndarray, n_bits: int) -> None:
    """To so many significant bits. Unlike a cast to float32, this keeps float64's range."""
    patterns, unit = numbers.view(np.int64), 1 << (_FLOAT64_BITS - n_bits)
    patterns += unit >> 1
    patterns &= -unit
