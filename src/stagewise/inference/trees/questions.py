"""The distinct questions that a forest asks of a row, and which masks answer each split.

Every feature in use has a run of masks, whose last holds the rows where it is missing. Before that,
a feature of categories has a mask per code. A numeric one has a mask of all its present rows, then
one of the rows above each of its thresholds.
"""

import numpy as np

from stagewise.inference.trees.blocks import MASK_BYTES
from stagewise.inference.trees.numbering import Numbering
from stagewise.model.forest import Forest
from stagewise.runtime.structs import Struct

SEARCH_LANES = 16
MEMBERS_AT_ONCE = 8

# The columns of `Questions.splits`. A numeric split sends right the rows of masks FIRST and SECOND.
# A split on categories names the masks `members[FIRST:SECOND]`, and the SIDE that their rows go to.
PARENT, FIRST, SECOND, SIDE = range(4)
NUMERIC, RIGHT, LEFT = range(3)


class Questions(Struct):
    """A feature's place among those in use is its slot."""

    has_categories: np.ndarray  # by slot
    mask_starts: np.ndarray  # by slot, then the number of masks
    ceilings: np.ndarray  # by mask: the next threshold up, or infinity
    signposts: np.ndarray  # every SEARCH_LANES-th ceiling of each slot, then infinity
    signpost_starts: np.ndarray  # by slot
    splits: np.ndarray  # masks are given by their first byte
    split_starts: np.ndarray  # by tree
    members: np.ndarray


def list_questions(
    forest: Forest,
    numbering: Numbering,
    features: np.ndarray,
    category_counts: np.ndarray,
    dtype: type,
) -> Questions:
    """`dtype` is the type of float in which cells will be compared."""
    nodes = forest.nodes.take(numbering.splits)
    slots = features.searchsorted(nodes["feature"])
    has_categories = category_counts[features] > 0
    numeric = np.flatnonzero(nodes["set_size"] == 0)
    thresholds = _rounded_down(nodes["threshold"][numeric], dtype)
    pair_slots, pair_thresholds, pairs = _distinct(slots[numeric], thresholds)

    n_thresholds = np.bincount(pair_slots, minlength=len(features))
    n_codes = np.zeros(len(features), np.int32)
    np.maximum.at(n_codes, slots, nodes["set_size"])
    mask_starts = _starts(np.where(has_categories, n_codes, n_thresholds + 1) + 1)
    pair_ranks = np.arange(len(pair_slots)) - _starts(n_thresholds)[pair_slots]
    pair_masks = mask_starts[pair_slots] + pair_ranks
    signpost_starts = _starts(n_thresholds // SEARCH_LANES + 1)
    ceilings = np.full(mask_starts[-1] + SEARCH_LANES, np.inf, dtype)
    signposts = np.full(signpost_starts[-1] + SEARCH_LANES, np.inf, dtype)
    ceilings[pair_masks] = pair_thresholds
    posts, remainders = np.divmod(pair_ranks, SEARCH_LANES)
    is_post = remainders == SEARCH_LANES - 1
    signposts[(signpost_starts[pair_slots] + posts)[is_post]] = pair_thresholds[is_post]

    splits = np.zeros((len(nodes), 4), np.int64)
    splits[:, PARENT] = numbering.node_numbers[numbering.splits] * MASK_BYTES
    above, missing = pair_masks[pairs] + 1, mask_starts[slots[numeric] + 1] - 1
    splits[numeric, FIRST] = above * MASK_BYTES
    splits[numeric, SECOND] = np.where(nodes["missing_left"][numeric], above, missing) * MASK_BYTES

    members, n_members = [np.empty(0, np.int64)], 0
    for slot in np.flatnonzero(has_categories):
        chosen = np.flatnonzero(slots == slot)
        sides, counts, codes = _smaller_sides(nodes[chosen], forest.category_sets, n_codes[slot])
        bounds = n_members + _starts(counts)
        splits[chosen, FIRST:] = np.column_stack([bounds[:-1], bounds[1:], sides])
        members.append(mask_starts[slot] + codes)
        n_members += len(codes)

    return Questions(
        has_categories=has_categories,
        mask_starts=mask_starts,
        ceilings=ceilings,
        signposts=signposts,
        signpost_starts=signpost_starts,
        splits=splits,
        split_starts=numbering.split_starts,
        members=np.concatenate(members).astype(np.uint32),
    )


def _starts(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def _rounded_down(thresholds: np.ndarray, dtype: type) -> np.ndarray:
    """Thresholds of `dtype` that divide the values of that type just as the given ones do."""
    with np.errstate(over="ignore", under="ignore"):
        nearest: np.ndarray = thresholds.astype(dtype)
        return np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)


def _distinct(slots: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, ...]:
    """The distinct pairs in order, as slots and thresholds, and the place of each given pair."""
    values, ranks = np.unique(thresholds, return_inverse=True)
    keys, places = np.unique(slots * len(values) + ranks, return_inverse=True)
    pair_slots, pair_ranks = np.divmod(keys, len(values))
    return pair_slots, values[pair_ranks], places


def _smaller_sides(nodes: np.ndarray, sets: np.ndarray, n_codes: int) -> tuple[np.ndarray, ...]:
    """The side of each split that has fewer codes, how many, and all those codes end to end.

    Code `n_codes` stands for a missing value. A side's last code is repeated until the side is a
    multiple of `MEMBERS_AT_ONCE` long.
    """
    words = sets.take(nodes["set_start"][:, None] + np.arange(n_codes // 8 + 1), mode="clip")
    bits = np.unpackbits(words, axis=1, count=n_codes + 1, bitorder="little").view(bool)
    is_covered = np.arange(n_codes + 1) < nodes["set_size"][:, None]
    go_left = np.where(is_covered, bits, nodes["missing_left"][:, None] != 0)
    left_is_smaller = 2 * go_left.sum(axis=1) <= n_codes
    chosen = go_left == left_is_smaller[:, None]
    counts = chosen.sum(axis=1)
    padding = -counts % MEMBERS_AT_ONCE
    repeats = np.ones(counts.sum(), np.int64)
    repeats[np.cumsum(counts)[counts > 0] - 1] += padding[counts > 0]
    codes = (np.flatnonzero(chosen) % (n_codes + 1)).repeat(repeats)
    return np.where(left_is_smaller, LEFT, RIGHT), counts + padding, codes
