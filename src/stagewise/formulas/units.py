"""Rescaling numbers exactly, so that they fit in float32."""

import math


def unit_for(size: float) -> float:
    """1, unless numbers of this size are too large or small for float32; then a power of two."""
    exponent = math.frexp(size)[1]
    return 1.0 if abs(exponent) < 40 else 2.0 ** -max(exponent, -1000)
