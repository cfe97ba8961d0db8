"""Random numbers that depend only on what they are for, never on which thread asks or when."""

import numpy as np

from stagewise.runtime.compiling import brief_kernel, inlined, subroutine
from stagewise.runtime.scalars import int64


@inlined
def mix(key: int, number: int) -> int:
    """A new key from a key and a number, with the finaliser of Steele et al.'s SplitMix64."""
    bits = np.uint64(key) + (np.uint64(number) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int64(bits ^ (bits >> np.uint64(31)))


@inlined
def uniform(key: int, number: int) -> float:
    """The `number`th draw in [0, 1) under this key."""
    return np.float64(np.int32(mix(key, number) & 0x7FFFFFFF)) * 2.0**-31


@subroutine
def shuffled(key: int, number: int, size: int) -> int:
    """Where a shuffle of `range(size)` puts one number: a Feistel network, with cycle walking."""
    bits = 3
    while 1 << 2 * bits < size:
        bits += 1
    mask = (1 << bits) - 1
    while True:
        high, low = number >> bits, number & mask
        for turn in range(4):
            high, low = low, high ^ mix(key, 4 * low + turn) & mask
        number = high << bits | low
        if number < size:
            return number


@brief_kernel
def derive_key(key: int, number: int) -> int:
    """`mix`, for Python."""
    return mix(key, number)
