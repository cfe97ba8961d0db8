"""Random numbers that depend only on what they are for, never on which thread asks or when."""

import numpy as np

from stagewise.runtime.compiling import brief_kernel, inlined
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


@brief_kernel
def derive_key(key: int, number: int) -> int:
    """`mix`, for Python."""
    return mix(key, number)
