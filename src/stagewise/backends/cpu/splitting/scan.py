"""From one feature's histogram to its best split."""

import numpy as np

from stagewise.backends.cpu.binning.edges import Bins
from stagewise.backends.cpu.binning.layout import LANES
from stagewise.backends.cpu.partition import Rows
from stagewise.backends.cpu.sorting import merge_sort
from stagewise.backends.cpu.splitting.histograms import Channels, new_channels
from stagewise.backends.draft import BATCH, Criterion, TreeSettings
from stagewise.formulas.draws import mix
from stagewise.formulas.gains import imbalance, splitting_penalty
from stagewise.runtime import simd
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.instructions import reinterpret
from stagewise.runtime.structs import Struct, aligned_empty

SEATS = 2 * BATCH  # each node being searched has a seat
_SCRATCH_GAP = 2048  # or the processor's prefetching takes cache lines from the next thread
_ROUNDING_NOISE = 1e-13  # of the gain, relative to the node's own score
_LEAST_THRESHOLDS = 1.5  # that a node draws for a feature, on average
_CATEGORY_PRIOR_ROWS = 10.0

CANDIDATE = np.dtype(
    [
        ("score", "f8"),  # orders the splits of one node
        ("gain", "f8"),
        ("feature", "i8"),
        ("last_left_bin", "i4"),
        ("missing_left", "i4"),
    ]
)


class Scan(Struct):
    """The rules of the search and its findings. Arrays from `best` on have a row per thread."""

    bins: Bins
    channels: Channels
    by_error: bool
    min_count: int
    min_category_count: int  # rarer categories go wherever missing values do
    heavier_channel: int  # the side with more of it takes missing values, if the node saw none
    l2_regularization: float
    l2: float = 0.0  # the same in the histogram's units
    rows_per_threshold: float  # 0 tries them all
    keys: np.ndarray  # of each seat's node
    counts: np.ndarray
    allowed: np.ndarray  # seat, feature; empty if all are
    every_bin: np.ndarray  # 0, 1, 2 and so on
    best: np.ndarray  # CANDIDATE for each seat
    best_sets: np.ndarray
    running: np.ndarray  # a histogram's running sums
    rearranged: np.ndarray  # a histogram put together from other pieces
    sort_keys: np.ndarray
    totals: np.ndarray  # of each channel, over a whole node


def new_scan(rows: Rows, settings: TreeSettings, is_weighted: bool, n_threads: int) -> Scan:
    table, channels = rows.table, new_channels(settings, len(rows.statistics))
    bins, n_channels = table.bins, channels.count
    room = (np.diff(table.list_starts).max(initial=bins.n_bins.max()) // LANES + 3) * LANES
    room += _SCRATCH_GAP
    n_categories = bins.n_bins[bins.is_category].max(initial=0)
    return Scan(
        bins=bins,
        channels=channels,
        by_error=settings.criterion is Criterion.ERROR,
        min_count=settings.min_samples_leaf,
        min_category_count=min(settings.min_samples_leaf, 10),
        heavier_channel=channels.weight * is_weighted,
        l2_regularization=settings.l2_regularization,
        rows_per_threshold=settings.rows_per_threshold or 0.0,
        keys=np.empty(SEATS, np.int64),
        counts=np.empty(SEATS, np.int64),
        allowed=np.empty((SEATS, len(bins.n_bins) if settings.max_features < 1 else 0), bool),
        every_bin=np.arange(room, dtype=np.int32),
        best=np.zeros((n_threads, SEATS), CANDIDATE),
        best_sets=np.empty((n_threads, SEATS, -(-n_categories // 8)), np.uint8),
        running=aligned_empty((n_threads, n_channels, room), np.int32),
        rearranged=aligned_empty((n_threads, n_channels, room), np.int32),
        sort_keys=np.empty((n_threads, 2, n_categories + 8), np.int64),
        totals=np.empty((n_threads, n_channels + LANES), np.int32),
    )


@inlined
def is_allowed(scan: Scan, seat: int, feature: int) -> bool:
    return scan.allowed.shape[1] == 0 or scan.allowed[seat, feature]


@inlined
def beats(score: float, feature: int, best: np.record) -> bool:
    """Ties go to the first feature, so the order in which threads report does not matter."""
    return score > best.score or (score == best.score and feature < best.feature)


@subroutine
def scan_ordered(
    scan: Scan,
    thread: int,
    seat: int,
    feature: int,
    histogram: np.ndarray,
    first: int,
    size: int,
    bin_at: np.ndarray,
) -> int:
    """Try every cut of `size` bins from `first` on, with the missing bin that follows them.

    If one beats the seat's best split, record it and return the last position on its left.
    Otherwise return -1. `bin_at` maps positions to the feature's bins, and may repeat one.
    """
    running = scan.running[thread]
    for channel in range(len(running)):
        carried = simd.splat(np.int32(0), LANES)
        for start in range(0, size + 1, LANES):
            sums = simd.running_sum(simd.load(histogram, (channel, first + start), LANES))
            simd.store(running, (channel, start), sums + carried)
            carried += simd.repeat_last(sums)
    has_missing, best, chosen = histogram[0, first + size] > 0, scan.best[thread, seat], -1
    n_cuts = min(scan.bins.n_bins[feature] - 1, scan.counts[seat] - 2 * scan.min_count + 1)
    n_drawn = _LEAST_THRESHOLDS + scan.counts[seat] / scan.rows_per_threshold
    lottery = mix(scan.keys[seat], -1 - feature), n_drawn / n_cuts
    for missing_left in range(1 + has_missing):
        score, position = _best_cut(scan, running, size, missing_left, bin_at, lottery)
        if score > 0 and beats(score, feature, best):
            chosen = position
            best.score, best.feature, best.gain = score, feature, _gain(scan, running, size, score)
            best.last_left_bin = _middle_of_gap(
                running, position, size, bin_at, scan.bins.n_bins[feature]
            )
            sums = running[scan.heavier_channel]
            left_is_heavier = sums[position] >= sums[size] - sums[position]
            best.missing_left = missing_left if has_missing else left_is_heavier
    return chosen


@inlined
def _best_cut(
    scan: Scan,
    running: np.ndarray,
    size: int,
    missing_left: int,
    bin_at: np.ndarray,
    lottery: tuple[int, float],
) -> tuple[float, int]:
    weight_channel, min_count, by_error = scan.channels.weight, scan.min_count, scan.by_error
    l2 = np.float32(scan.l2)
    per_weight = np.float32(1 / (running[weight_channel, np.uint64(size)] + 2 * scan.l2))
    best_scores, best_positions = simd.splat(np.float32(0), LANES), simd.lane_numbers(LANES)
    for start in range(0, size, LANES):
        left, right = _sides(running, weight_channel, start, size, missing_left)
        left_share = (simd.convert(left, np.float32) + l2) * per_weight
        right_share = (simd.convert(right, np.float32) + l2) * per_weight
        if by_error:
            scores = _fall_in_error(running, weight_channel + 1, start, size, missing_left)
        else:
            scores = simd.splat(np.float32(0), LANES)
            for channel in range(weight_channel + 1, len(running)):
                left, right = _sides(running, channel, start, size, missing_left)
                left_sum, right_sum = (
                    simd.convert(left, np.float32),
                    simd.convert(right, np.float32),
                )
                scores += imbalance(left_sum, right_sum, left_share, right_share)
            scores /= left_share * right_share
        left, right = _sides(running, 0, start, size, missing_left)
        positions = simd.lane_numbers(LANES) + start
        is_valid = (min(left, right) >= min_count) & (simd.load(running, (0, start), LANES) > 0)
        is_valid &= simd.load(bin_at, start, LANES) != simd.load(bin_at, start + 1, LANES)
        if lottery[1] < 1:
            is_valid &= _is_drawn(left, lottery[0], lottery[1])
        is_better = is_valid & (positions < size) & (scores > best_scores)
        best_scores = simd.where(is_better, scores, best_scores)
        best_positions = simd.where(is_better, positions, best_positions)
    score = simd.lane_max(best_scores)
    return score, simd.lane_min(simd.where(best_scores == score, best_positions, size))


@inlined
def _is_drawn(left_counts: np.ndarray, key: int, chance: float) -> np.ndarray:
    """Cuts are drawn by their left count, which does not depend on how the feature is stored."""
    bits = (left_counts + key) * 0x2C1B3C6D
    bits = (bits ^ (bits >> 15)) * 0x297A2D39
    return (bits >> 8) & 0xFFFFFF < np.int32(chance * 0x1000000)


@inlined
def _sides(running: np.ndarray, channel: int, start: int, size: int, missing_left: int) -> tuple:
    """One channel's sums on the left and right of `LANES` cuts."""
    total = running[np.uint64(channel), np.uint64(size)]
    left = simd.load(running, (channel, start), LANES)
    if missing_left:
        left += total - running[np.uint64(channel), np.uint64(size - 1)]
    return left, total - left


@inlined
def _fall_in_error(
    running: np.ndarray, first_class: int, start: int, size: int, missing_left: int
) -> np.ndarray:
    most_left = most_right = most_overall = simd.splat(np.int32(0), LANES)
    for channel in range(first_class, len(running)):
        left, right = _sides(running, channel, start, size, missing_left)
        most_left, most_right = max(most_left, left), max(most_right, right)
        most_overall = max(most_overall, left + right)
    return simd.convert(most_left + most_right - most_overall, np.float32)


@subroutine
def _gain(scan: Scan, running: np.ndarray, size: int, score: float) -> float:
    """A score in the units of the rows' statistics, less the L2 penalty."""
    channels = scan.channels
    if scan.by_error:
        return score / channels.weight_scale
    weight = running[channels.weight, size]
    gain = score / (weight + 2 * scan.l2)
    for channel in range(channels.weight + 1, len(running)):
        total = np.float64(running[channel, size])
        gain -= splitting_penalty(total, weight, scan.l2) + _ROUNDING_NOISE * total * total / weight
    scale = channels.weight_scale if channels.by_class else channels.residual_scale
    return gain * (channels.weight_scale / scale) / scale


@inlined
def _middle_of_gap(
    running: np.ndarray, position: int, size: int, bin_at: np.ndarray, n_bins: int
) -> int:
    """Cut midway through the empty bins after `position`, or past all bins if all are empty."""
    for following in range(position + 1, size):
        if running[0, following] > running[0, position]:
            return (bin_at[position] + bin_at[following] - 1) >> 1
    return n_bins - 1


@subroutine
def scan_categories(
    scan: Scan, thread: int, seat: int, feature: int, histogram: np.ndarray, first: int
) -> None:
    """Sort the categories by mean residual, or by each class's share in turn, and cut that order."""
    n_bins, rearranged = scan.bins.n_bins[feature], scan.rearranged[thread]
    keys = scan.sort_keys[thread, 0]
    for ordering in range(scan.channels.weight + 1, len(histogram)):
        size = _sort_categories(scan, thread, histogram, first, n_bins, ordering)
        for channel in range(len(histogram)):
            rest = 0
            for code in range(n_bins + 1):
                rest += histogram[channel, np.uint64(first + code)]
            for position in range(size):
                rearranged[channel, position] = histogram[
                    channel, first + (keys[position] & 0xFFFF)
                ]
                rest -= rearranged[channel, position]
            rearranged[channel, size] = rest
        last_left = scan_ordered(scan, thread, seat, feature, rearranged, 0, size, scan.every_bin)
        if last_left >= 0:
            words, missing_left = scan.best_sets[thread, seat], scan.best[thread, seat].missing_left
            for word in range(len(words)):
                words[word] = 255 * missing_left
            for position in range(size):
                if (position <= last_left) != missing_left:
                    words[(keys[position] & 0xFFFF) >> 3] ^= 1 << (keys[position] & 7)


@subroutine
def _sort_categories(
    scan: Scan, thread: int, histogram: np.ndarray, first: int, n_bins: int, channel: int
) -> int:
    """Sort the keys of the categories with enough rows. A key ends in its 16-bit code."""
    counts, weights = histogram[0][first:], histogram[scan.channels.weight][first:]
    sums, keys = histogram[channel][first:], scan.sort_keys[thread, 0]
    total_count, total_weight, total = 0, 0, 0
    for code in range(n_bins + 1):
        total_count, total_weight = total_count + counts[code], total_weight + weights[code]
        total += sums[code]
    # Each mean is shrunk toward the node's, so that rare categories do not take the extremes.
    mean = total / total_weight
    prior = min(_CATEGORY_PRIOR_ROWS, scan.min_count - 1) * total_weight / total_count
    size = 0
    for code in range(n_bins):
        bits = reinterpret((sums[code] - mean * weights[code]) / (weights[code] + prior), np.int64)
        keys[size] = (bits ^ (bits >> 63 & 0x7FFFFFFFFFFFFFFF)) >> 16 << 16 | code
        size += counts[code] >= scan.min_category_count
    merge_sort(keys, scan.sort_keys[thread, 1], size)
    return size
