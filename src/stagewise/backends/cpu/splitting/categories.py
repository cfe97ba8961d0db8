"""Splits on sets of categories: put them in order, then cut that order."""

import numpy as np

from stagewise.backends.cpu.sorting import sort_distinct
from stagewise.backends.cpu.splitting.histograms import sum_bins
from stagewise.backends.cpu.splitting.search import SplitSearch
from stagewise.backends.cpu.splitting.thresholds import FREE_CATEGORIES, scan_ordered
from stagewise.runtime.compiling import subroutine
from stagewise.runtime.instructions import reinterpret

_CATEGORY_PRIOR_ROWS = 10.0


@subroutine
def scan_categories(
    search: SplitSearch, thread: int, slot: int, feature: int, histogram: np.ndarray, first: int
) -> None:
    """Sort the categories by mean gradient, or by each class's frequency in turn, and cut there."""
    n_bins, keys = search.bins.n_bins[feature], search.sort_keys[thread, 0]
    for ordering in range(search.channels.weight + 1, len(histogram)):
        size = _sort_categories(search, thread, histogram, first, n_bins, ordering)
        _cut_order(search, thread, slot, feature, histogram, first, size)
        if size > FREE_CATEGORIES:  # one category against the rest pays no penalty for sorting
            keys[1] = keys[size - 1]
            _cut_order(search, thread, slot, feature, histogram, first, 2)


@subroutine
def _cut_order(
    search: SplitSearch,
    thread: int,
    slot: int,
    feature: int,
    histogram: np.ndarray,
    first: int,
    size: int,
) -> None:
    """Cut the first `size` sorted categories. The others go with the missing values."""
    rearranged, keys = search.rearranged[thread], search.sort_keys[thread, 0]
    for channel in range(len(histogram)):
        rest = sum_bins(histogram[channel], first, search.bins.n_bins[feature] + 1)
        for position in range(size):
            rearranged[channel, position] = histogram[channel, first + (keys[position] & 0xFFFF)]
            rest -= rearranged[channel, position]
        rearranged[channel, size] = rest
    last_left = scan_ordered(search, thread, slot, feature, rearranged, 0, size, search.every_bin)
    if last_left >= 0:
        set_bytes = search.best_sets[thread, slot]
        missing_left = search.best[thread, slot].missing_left
        for byte in range(len(set_bytes)):
            set_bytes[byte] = 255 * missing_left
        for position in range(size):
            if (position <= last_left) != missing_left:
                set_bytes[(keys[position] & 0xFFFF) >> 3] ^= 1 << (keys[position] & 7)


@subroutine
def _sort_categories(
    search: SplitSearch, thread: int, histogram: np.ndarray, first: int, n_bins: int, channel: int
) -> int:
    """Sort the keys of the categories with enough rows. A key ends in its 16-bit code."""
    counts, weights = histogram[0][first:], histogram[search.channels.weight][first:]
    sums, keys = histogram[channel][first:], search.sort_keys[thread, 0]
    total_count, total_weight, total = 0, 0, 0
    for code in range(n_bins + 1):
        total_count, total_weight = total_count + counts[code], total_weight + weights[code]
        total += sums[code]
    # Each mean is shrunk toward the node's, so that rare categories do not take the extremes.
    mean = total / total_weight
    prior = min(_CATEGORY_PRIOR_ROWS, search.min_count - 1) * total_weight / total_count
    size = 0
    for code in range(n_bins):
        bits = reinterpret((sums[code] - mean * weights[code]) / (weights[code] + prior), np.int64)
        keys[size] = (bits ^ (bits >> 63 & 0x7FFFFFFFFFFFFFFF)) >> 16 << 16 | code
        size += counts[code] >= search.min_category_count
    sort_distinct(keys, search.sort_keys[thread, 1], size)
    return size
