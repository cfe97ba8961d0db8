"""exp and log as polynomials. The C library's are scalar calls, which stop a loop vectorising."""

import numpy as np

from stagewise.runtime.compiling import inlined
from stagewise.runtime.instructions import multiply_add, reinterpret

_LN2, _LN2_HIGH, _LN2_LOW = 0.6931471805599453, 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_ROUNDER_BITS = 0x4338000000000000
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_EXP_LOW, _EXP_HIGH = (1 / 2, 1 / 6, 1 / 24, 1 / 120), (1 / 720, 1 / 5040, 1 / 40320, 1 / 362880)
_LOG_LOW, _LOG_HIGH = (2.0, 2 / 3, 2 / 5, 2 / 7), (2 / 9, 2 / 11, 2 / 13, 2 / 15)


@inlined
def _cubic(terms: tuple[float, float, float, float], x: float) -> float:
    """By Estrin's scheme: unlike Horner's, its steps need not wait for each other."""
    low, high = multiply_add(terms[1], x, terms[0]), multiply_add(terms[3], x, terms[2])
    return multiply_add(high, x * x, low)


@inlined
def exp(x: float) -> float:
    """Within 1e-14 of e**x. It saturates beyond ±700, so it is never zero or infinite."""
    x = x if x < 700.0 else 700.0
    x = x if x > -700.0 else -700.0
    shifted = x * (1 / _LN2) + _ROUNDER
    twos = shifted - _ROUNDER
    rest = multiply_add(twos, -_LN2_LOW, multiply_add(twos, -_LN2_HIGH, x))
    square = rest * rest
    fourth = square * square
    series = multiply_add(
        multiply_add(1 / 39916800, rest, 1 / 3628800), fourth, _cubic(_EXP_HIGH, rest)
    )
    series = multiply_add(series, fourth, _cubic(_EXP_LOW, rest))
    power_of_two = reinterpret((reinterpret(shifted, np.int64) + 1023) << 52, np.float64)
    return (multiply_add(series, square, rest) + 1.0) * power_of_two


@inlined
def log(x: float) -> float:
    """Within 1e-13 of ln(x), for positive, normal, finite x."""
    bits = reinterpret(x, np.int64)
    twos = (bits - _SQRT_HALF_BITS) >> 52
    near_one = reinterpret(bits - (twos << 52), np.float64)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    square = ratio * ratio
    eighth = (square * square) * (square * square)
    series = multiply_add(_cubic(_LOG_HIGH, square), eighth, _cubic(_LOG_LOW, square))
    return (reinterpret(twos + _ROUNDER_BITS, np.float64) - _ROUNDER) * _LN2 + series * ratio
