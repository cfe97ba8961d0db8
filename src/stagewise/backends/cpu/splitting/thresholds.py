"""From one feature's histogram to its best threshold.

Running sums over the bins give the left side of every cut, and the total less that gives the right.
Sixteen cuts are scored at a time, in SIMD lanes. A score orders a node's splits as their gains
would, but is cheaper; `_gain` converts only the best one.
"""

import numpy as np

from stagewise.backends.cpu.binning.layout import LANES
from stagewise.backends.cpu.splitting.search import SplitSearch, beats
from stagewise.formulas.draws import mix
from stagewise.formulas.gains import absorbed, imbalance, penalised_imbalance, splitting_penalty
from stagewise.runtime import simd
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.scalars import float32, uint64
from stagewise.runtime.simd import Lanes

_LEAST_THRESHOLDS = 1.5  # that a node draws for a feature, on average
_ROUNDING_NOISE = 1e-13  # of the gain, relative to the node's own score
FREE_CATEGORIES = 10
_PENALTY_PER_CATEGORY = 0.55  # in dispersions; halving sorted normal noise gains 2/π for each
_LEAST_SCORE = 1e-20


@subroutine
def scan_ordered(
    search: SplitSearch,
    thread: int,
    slot: int,
    feature: int,
    histogram: np.ndarray,
    first: int,
    size: int,
    bin_at: np.ndarray,
) -> int:
    """Try every cut of `size` bins from `first` on, with the missing bin that follows them.

    If one beats the slot's best split, record it and return the last position on its left.
    Otherwise return -1. `bin_at` maps positions to the feature's bins, and may repeat one.
    """
    running = search.running[thread]
    for channel in range(len(running)):
        carried = simd.splat(np.int32(0), LANES)
        for start in range(0, size + 1, LANES):
            sums = simd.running_sum(simd.load(histogram, (channel, first + start), LANES))
            simd.store(running, (channel, start), sums + carried)
            carried += simd.repeat_last(sums)
    has_missing, best, chosen = histogram[0, first + size] > 0, search.best[thread, slot], -1
    n_cuts = min(search.bins.n_bins[feature] - 1, search.counts[slot] - 2 * search.min_count + 1)
    n_drawn = _LEAST_THRESHOLDS + search.counts[slot] / search.rows_per_threshold
    sampling = mix(search.keys[slot], -1 - feature), n_drawn / n_cuts  # key, and chance of each cut
    penalty = _category_penalty(search, feature, running, size)
    for missing_left in range(1 + has_missing):
        score, position = _best_cut(
            search, running, size, missing_left, bin_at, sampling, search.directions[feature]
        )
        score -= penalty
        if score > 0 and beats(score, feature, best):
            chosen = position
            best.score, best.feature, n_bins = score, feature, search.bins.n_bins[feature]
            best.gain = _gain(search, running, size, score)
            best.last_left_bin = _middle_of_gap(running, position, size, bin_at, n_bins)
            n_left = running[0, position] + missing_left * histogram[0, first + size]
            best.side_counts[0], best.side_counts[1] = n_left, running[0, size] - n_left
            sums = running[search.heavier_channel]
            left_is_heavier = sums[position] >= sums[size] - sums[position]
            best.missing_left = missing_left if has_missing else left_is_heavier
    return chosen


@inlined
def _category_penalty(search: SplitSearch, feature: int, running: np.ndarray, size: int) -> float:
    """Sorting many categories finds a gain in pure noise too, in proportion to their number."""
    if size <= FREE_CATEGORIES or not search.bins.is_category[feature]:
        return 0.0
    gain = _PENALTY_PER_CATEGORY * (size - FREE_CATEGORIES) * search.channels.dispersion
    return gain * (running[search.channels.weight, size] + 2 * search.l2)


@inlined
def _best_cut(
    search: SplitSearch,
    running: np.ndarray,
    size: int,
    missing_left: int,
    bin_at: np.ndarray,
    sampling: tuple[int, float],
    direction: int,
) -> tuple[float, int]:
    weight_channel = search.channels.weight
    min_count, min_weight = search.min_count, search.min_weight
    l1, l2, by_error = float32(search.l1), float32(search.l2), search.by_error
    per_weight = float32(1 / (running[weight_channel, uint64(size)] + 2 * search.l2))
    # Under Gini an impure node is split even for no gain, or a perfect XOR would have no tree.
    least_score = float32(_LEAST_SCORE if search.channels.by_class else 0)
    best_scores, best_positions = simd.splat(float32(0), LANES), simd.lane_numbers(LANES)
    for start in range(0, size, LANES):
        left, right = _sides(running, weight_channel, start, size, missing_left)
        is_valid = min(left, right) >= min_weight
        left_fraction = (simd.convert(left, np.float32) + l2) * per_weight
        right_fraction = (simd.convert(right, np.float32) + l2) * per_weight
        if by_error:
            scores = _error_decrease(running, weight_channel + 1, start, size, missing_left)
        elif l1 or direction:
            sums = _sides(running, weight_channel + 1, start, size, missing_left)
            scores = _constrained_scores(sums, left_fraction, right_fraction, l1, direction)
        else:
            scores = simd.splat(least_score, LANES)
            for channel in range(weight_channel + 1, len(running)):
                left, right = _sides(running, channel, start, size, missing_left)
                left_sum = simd.convert(left, np.float32)
                right_sum = simd.convert(right, np.float32)
                scores += imbalance(left_sum, right_sum, left_fraction, right_fraction)
            scores /= left_fraction * right_fraction
        left, right = _sides(running, 0, start, size, missing_left)
        positions = simd.lane_numbers(LANES) + start
        is_valid &= (min(left, right) >= min_count) & (simd.load(running, (0, start), LANES) > 0)
        is_valid &= simd.load(bin_at, start, LANES) != simd.load(bin_at, start + 1, LANES)
        if sampling[1] < 1:
            is_valid &= _is_drawn(left, sampling[0], sampling[1])
        is_better = is_valid & (positions < size) & (scores > best_scores)
        best_scores = simd.where(is_better, scores, best_scores)
        best_positions = simd.where(is_better, positions, best_positions)
    score = simd.lane_max(best_scores)
    return score, simd.lane_min(simd.where(best_scores == score, best_positions, size))


@inlined
def _constrained_scores(
    sums: tuple[Lanes, Lanes],
    left_fraction: Lanes,
    right_fraction: Lanes,
    l1: float,
    direction: int,
) -> Lanes:
    """Scores under an L1 penalty, and zero for cuts whose sides would step the wrong way."""
    left, right = simd.convert(sums[0], np.float32), simd.convert(sums[1], np.float32)
    scores = penalised_imbalance(left, right, left_fraction, right_fraction, l1)
    left, right = left - absorbed(left, l1), right - absorbed(right, l1)
    rise = right * left_fraction - left * right_fraction
    return simd.where(rise * direction >= 0, scores, 0)


@inlined
def _is_drawn(left_counts: Lanes, key: int, chance: float) -> Lanes:
    """Cuts are drawn by their left count, which does not depend on how the feature is stored."""
    bits = (left_counts + key) * 0x2C1B3C6D
    bits = (bits ^ (bits >> 15)) * 0x297A2D39
    return (bits >> 8) & 0xFFFFFF < np.int32(chance * 0x1000000)


@inlined
def _sides(
    running: np.ndarray, channel: int, start: int, size: int, missing_left: int
) -> tuple[Lanes, Lanes]:
    """One channel's sums on the left and right of `LANES` cuts."""
    total = running[uint64(channel), uint64(size)]
    left = simd.load(running, (channel, start), LANES)
    if missing_left:
        left += total - running[uint64(channel), uint64(size - 1)]
    return left, total - left


@inlined
def _error_decrease(
    running: np.ndarray, first_class: int, start: int, size: int, missing_left: int
) -> Lanes:
    most_left = most_right = most_overall = simd.splat(np.int32(0), LANES)
    for channel in range(first_class, len(running)):
        left, right = _sides(running, channel, start, size, missing_left)
        most_left, most_right = max(most_left, left), max(most_right, right)
        most_overall = max(most_overall, left + right)
    return simd.convert(most_left + most_right - most_overall, np.float32)


@subroutine
def _gain(search: SplitSearch, running: np.ndarray, size: int, score: float) -> float:
    """A score in the units of the rows' statistics, less the L2 penalty."""
    channels = search.channels
    if search.by_error:
        return score / channels.weight_scale
    weight = running[channels.weight, size]
    gain = score / (weight + 2 * search.l2)
    for channel in range(channels.weight + 1, len(running)):
        total = np.float64(running[channel, size])
        if channels.by_class and total == weight:  # a pure node
            return 0.0
        noise = 0.0 if channels.by_class else _ROUNDING_NOISE * total * total / weight
        gain -= splitting_penalty(total - absorbed(total, search.l1), weight, search.l2) + noise
    scale = channels.weight_scale if channels.by_class else channels.gradient_scale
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
