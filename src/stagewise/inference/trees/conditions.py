"""A forest's distinct split conditions, and which bit masks decide each split.

Every feature in use has a run of masks, whose last holds the rows where it is missing. Before that,
a categorical feature has a mask per code. A numeric one has a mask of all its present rows, then
one of the rows above each of its thresholds.
"""

import numpy as np

from stagewise.inference.trees.blocks import MASK_BYTES
from stagewise.inference.trees.leaf_numbering import LeafNumbering
from stagewise.model.forest import Forest
from stagewise.runtime.structs import Struct, aligned_empty

GROUP_SIZE = 16  # thresholds that one vector comparison covers
CODES_AT_ONCE = 8

# A numeric split sends right the rows of the masks `first` and `second`. A categorical split sends
# to `side` the rows of the masks `code_masks[first:second]`.
_SPLIT = np.dtype([(name, np.uint32) for name in ("parent", "first", "second", "side")])
NUMERIC, RIGHT, LEFT = range(3)


class SplitConditions(Struct):
    """Features are numbered from zero among those that the forest uses."""

    has_categories: np.ndarray  # by feature
    mask_starts: np.ndarray  # by feature, then the number of masks
    group_starts: np.ndarray  # by feature, then the number of groups
    thresholds: np.ndarray  # in groups; a feature's last group ends in one or more infinities
    group_tops: np.ndarray  # the last threshold of each group, then a vector of infinities
    splits: np.ndarray  # masks are given by their first byte
    split_starts: np.ndarray  # by tree
    code_masks: np.ndarray


def split_conditions(
    forest: Forest,
    numbering: LeafNumbering,
    columns: np.ndarray,
    category_counts: np.ndarray,
    dtype: type,
) -> SplitConditions:
    """`columns` are those that the forest uses. Values will be compared as floats of `dtype`."""
    nodes = forest.nodes.take(numbering.splits)
    features = columns.searchsorted(nodes["feature"])
    has_categories = category_counts[columns] > 0
    numeric = np.flatnonzero(nodes["set_size"] == 0)
    thresholds = _rounded_down(nodes["threshold"][numeric], dtype)
    pair_features, pair_thresholds, pairs = _distinct(features[numeric], thresholds)

    n_thresholds = np.bincount(pair_features, minlength=len(columns))
    n_codes = np.zeros(len(columns), np.int32)
    np.maximum.at(n_codes, features, nodes["set_size"])
    mask_starts = _starts(np.where(has_categories, n_codes, n_thresholds + 1) + 1)
    pair_ranks = np.arange(len(pair_features)) - _starts(n_thresholds)[pair_features]
    pair_masks = mask_starts[pair_features] + pair_ranks
    group_starts = _starts(n_thresholds // GROUP_SIZE + 1)
    grouped = aligned_empty((group_starts[-1] * GROUP_SIZE,), dtype)
    grouped[:] = np.inf
    grouped[group_starts[pair_features] * GROUP_SIZE + pair_ranks] = pair_thresholds
    group_tops = np.append(
        grouped[GROUP_SIZE - 1 :: GROUP_SIZE], np.full(GROUP_SIZE, np.inf, dtype)
    )

    splits = np.zeros(len(nodes), _SPLIT)
    splits["parent"] = numbering.node_numbers[numbering.splits] * MASK_BYTES
    above, missing = pair_masks[pairs] + 1, mask_starts[features[numeric] + 1] - 1
    splits["first"][numeric] = above * MASK_BYTES
    splits["second"][numeric] = (
        np.where(nodes["missing_left"][numeric], above, missing) * MASK_BYTES
    )

    code_masks, n_listed = [np.empty(0, np.int64)], 0
    for feature in np.flatnonzero(has_categories):
        chosen = np.flatnonzero(features == feature)
        sides, counts, codes = _smaller_sides(nodes[chosen], forest.category_sets, n_codes[feature])
        bounds = n_listed + _starts(counts)
        splits["first"][chosen], splits["second"][chosen] = bounds[:-1], bounds[1:]
        splits["side"][chosen] = sides
        code_masks.append(mask_starts[feature] + codes)
        n_listed += len(codes)

    return SplitConditions(
        has_categories=has_categories,
        mask_starts=mask_starts,
        group_starts=group_starts,
        thresholds=grouped,
        group_tops=group_tops,
        splits=splits,
        split_starts=numbering.split_starts,
        code_masks=np.concatenate(code_masks).astype(np.uint32),
    )


def _starts(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def _rounded_down(thresholds: np.ndarray, dtype: type) -> np.ndarray:
    """Thresholds of `dtype` that divide the values of that type just as the given ones do."""
    with np.errstate(over="ignore", under="ignore"):
        nearest: np.ndarray = thresholds.astype(dtype)
        return np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)


def _distinct(features: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, ...]:
    """The distinct pairs in order, as features and thresholds, and the index of each given pair."""
    values, ranks = np.unique(thresholds, return_inverse=True)
    keys, indices = np.unique(features * len(values) + ranks, return_inverse=True)
    pair_features, pair_ranks = np.divmod(keys, len(values))
    return pair_features, values[pair_ranks], indices


def _smaller_sides(nodes: np.ndarray, sets: np.ndarray, n_codes: int) -> tuple[np.ndarray, ...]:
    """The side of each split that has fewer codes, how many, and all those codes end to end.

    Code `n_codes` stands for a missing value. A side's last code is repeated until the side is a
    multiple of `CODES_AT_ONCE` long.
    """
    words = sets.take(nodes["set_start"][:, None] + np.arange(n_codes // 8 + 1), mode="clip")
    bits = np.unpackbits(words, axis=1, count=n_codes + 1, bitorder="little").view(bool)
    is_covered = np.arange(n_codes + 1) < nodes["set_size"][:, None]
    go_left = np.where(is_covered, bits, nodes["missing_left"][:, None] != 0)
    left_is_smaller = 2 * go_left.sum(axis=1) <= n_codes
    chosen = go_left == left_is_smaller[:, None]
    counts = chosen.sum(axis=1)
    padding = -counts % CODES_AT_ONCE
    repeats = np.ones(counts.sum(), np.int64)
    repeats[np.cumsum(counts)[counts > 0] - 1] += padding[counts > 0]
    codes = (np.flatnonzero(chosen) % (n_codes + 1)).repeat(repeats)
    return np.where(left_is_smaller, LEFT, RIGHT), counts + padding, codes
