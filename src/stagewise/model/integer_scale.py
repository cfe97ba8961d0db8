"""An order-keeping map from 64-bit integers to float64, which alone tells only 53 bits apart."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Self

import numpy as np

EXACT_INTEGERS = 2**53


def is_exact(numbers: np.ndarray) -> bool:
    """False if there are integers that float64 would round."""
    if numbers.dtype.kind == "f" or numbers.itemsize < 8 or numbers.size == 0:
        return True
    return int(numbers.min()) >= -EXACT_INTEGERS and int(numbers.max()) <= EXACT_INTEGERS


@dataclass(frozen=True)
class IntegerScale:
    """Maps x to `x - origin`, raised to `floors[i]` for the last `steps[i]` that is at most x.

    The steps are the few training values that would otherwise round onto their neighbour.
    """

    origin: int
    steps: tuple[int, ...] = ()
    floors: tuple[float, ...] = ()

    @classmethod
    def learn(cls, integers: np.ndarray) -> Self | None:
        """The scale that keeps these integers apart, or None if they need none."""
        if is_exact(integers):
            return None
        lowest = int(integers.min())
        if int(integers.max()) - lowest <= EXACT_INTEGERS:
            return cls(lowest)
        ordered = np.sort(integers)
        distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
        origin = int(distinct[len(distinct) // 2])
        rounded = flip_negatives(_subtract(distinct, origin).view(np.int64))
        position = np.arange(len(distinct))
        spread = np.maximum.accumulate(rounded - position) + position
        moved = spread != rounded
        floors = flip_negatives(spread[moved]).view(np.float64)
        return cls(origin, tuple(distinct[moved].tolist()), tuple(floors.tolist()))

    def apply(self, integers: np.ndarray) -> np.ndarray:
        shifted = _subtract(integers, self.origin)
        if not self.steps:
            return shifted
        bounds = np.iinfo(integers.dtype)
        first, last = bisect_right(self.steps, bounds.min), bisect_right(self.steps, bounds.max)
        passed = np.array(self.steps[first:last], integers.dtype).searchsorted(integers, "right")
        return np.maximum(shifted, np.array((-np.inf, *self.floors))[first + passed])

    def apply_one(self, number: int | float) -> float:
        shifted = float(number - self.origin)
        passed = bisect_right(self.steps, number)
        return max(shifted, self.floors[passed - 1]) if passed else shifted


def _subtract(integers: np.ndarray, origin: int) -> np.ndarray:
    """Subtract in exact halves, so that nothing overflows and the result is rounded once."""
    if integers.itemsize < 8:
        integers = integers.astype(np.int64)
    high = (integers >> 32).astype(np.float64) - (origin >> 32)
    low = (integers & 0xFFFFFFFF).astype(np.float64) - (origin & 0xFFFFFFFF)
    return high * 2.0**32 + low


def flip_negatives(bits: np.ndarray) -> np.ndarray:
    """Turn the bits of floats into integers that count the floats in order, or back."""
    return bits ^ ((bits >> 63) & (2**63 - 1))
