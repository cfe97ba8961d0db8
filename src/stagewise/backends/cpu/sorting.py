"""Sorting inside kernels, where NumPy's cannot be called and Numba's allocates."""

import numpy as np

from stagewise.runtime import simd
from stagewise.runtime.compiling import subroutine

_MOST_TO_COUNT, _LANES, _LARGEST = 256, 16, 2**63 - 1


@subroutine
def merge_sort(values: np.ndarray, spare: np.ndarray, size: int) -> None:
    """Sort the first `size` values, with as much room in `spare`."""
    run, is_swapped = 1, False
    while run < size:
        for start in range(0, size, 2 * run):
            middle, stop = min(start + run, size), min(start + 2 * run, size)
            first, second = start, middle
            for position in range(start, stop):
                low, high = values[min(first, size - 1)], values[min(second, size - 1)]
                from_first = (second == stop) | ((first < middle) & (low <= high))
                spare[position] = low if from_first else high
                first += from_first
                second += 1 - from_first
        values, spare, run, is_swapped = spare, values, 2 * run, not is_swapped
    if is_swapped:
        for position in range(size):
            spare[position] = values[position]


@subroutine
def sort_distinct(values: np.ndarray, spare: np.ndarray, size: int) -> None:
    """Like `merge_sort`, for int64 values that all differ, with room for a vector after them.

    A few are quicker to sort by counting the smaller ones, which needs no chain of comparisons.
    """
    if size > _MOST_TO_COUNT:
        merge_sort(values, spare, size)
        return
    for position in range(size):
        spare[position] = values[position]
    simd.store(spare, size, simd.splat(_LARGEST, _LANES))
    for position in range(size):
        value, counts = spare[position], simd.splat(0, _LANES)
        for start in range(0, size, _LANES):
            counts = simd.where(simd.load(spare, start, _LANES) < value, counts + 1, counts)
        values[simd.lane_sum(counts)] = value
