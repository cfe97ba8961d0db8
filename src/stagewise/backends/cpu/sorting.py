"""Sorting inside kernels, where NumPy's cannot be called and Numba's allocates."""

import numpy as np

from stagewise.runtime.compiling import subroutine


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
