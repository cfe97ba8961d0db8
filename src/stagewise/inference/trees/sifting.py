"""Dividing a block of rows among each tree's leaves, a whole mask at a time."""

from typing import Any

import numpy as np

from stagewise.inference.trees.blocks import BLOCK_ROWS, MASK_BYTES
from stagewise.inference.trees.marking import SparseRows, mark_dense, mark_sparse
from stagewise.inference.trees.questions import (
    FIRST,
    LEFT,
    MEMBERS_AT_ONCE,
    NUMERIC,
    PARENT,
    SECOND,
    SIDE,
    Questions,
)
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.simd import load, splat, store, where
from stagewise.runtime.threads import parallel


@parallel
def sift_dense(
    block: int,
    thread: int,
    questions: Questions,
    directory: np.ndarray,
    tiles: np.ndarray,
    masks: np.ndarray,
    start: int,
    stop: int,
    first_tree: int,
    leaves: np.ndarray,
) -> None:
    start += block * BLOCK_ROWS
    n_rows = min(BLOCK_ROWS, stop - start)
    mark_dense(questions, directory, start, n_rows, tiles[thread], masks[thread])
    _sift(questions, first_tree, masks[thread], leaves[block])


@parallel
def sift_sparse(
    block: int,
    thread: int,
    questions: Questions,
    table: SparseRows,
    masks: np.ndarray,
    start: int,
    stop: int,
    first_tree: int,
    leaves: np.ndarray,
) -> None:
    start += block * BLOCK_ROWS
    mark_sparse(questions, table, start, min(BLOCK_ROWS, stop - start), masks[thread])
    _sift(questions, first_tree, masks[thread], leaves[block])


@subroutine
def _sift(questions: Questions, first_tree: int, masks: np.ndarray, leaves: np.ndarray) -> None:
    """After the masks of the questions comes room for a mask per leaf number."""
    splits, members = questions.splits, questions.members
    groups = masks[questions.mask_starts[-1] * MASK_BYTES :]
    for tree in range(len(leaves) // BLOCK_ROWS):
        first = questions.split_starts[first_tree + tree]
        n_leaves = questions.split_starts[first_tree + tree + 1] - first + 1
        store(groups, 0, splat(np.uint8(255), MASK_BYTES))
        for number in range(1, n_leaves):
            split = np.uint64(first + number - 1)
            parent = splits[split, PARENT]
            rows = load(groups, parent, MASK_BYTES)
            right = rows & _go_right(splits, split, members, masks)
            store(groups, parent, rows ^ right)
            store(groups, number * MASK_BYTES, right)
        _spell_numbers(groups, n_leaves, leaves, tree * BLOCK_ROWS)


@inlined
def _go_right(splits: np.ndarray, split: np.uint64, members: np.ndarray, masks: np.ndarray) -> Any:
    first, second, side = splits[split, FIRST], splits[split, SECOND], splits[split, SIDE]
    if side == NUMERIC:
        return load(masks, first, MASK_BYTES) | load(masks, second, MASK_BYTES)
    rows = splat(np.uint8(0), MASK_BYTES)
    for member in range(np.uint64(first), np.uint64(second), np.uint64(MEMBERS_AT_ONCE)):
        for step in range(MEMBERS_AT_ONCE):
            rows |= load(masks, members[member + np.uint64(step)] * MASK_BYTES, MASK_BYTES)
    return rows ^ (255 if side == LEFT else 0)


@inlined
def _spell_numbers(groups: np.ndarray, n_leaves: int, leaves: np.ndarray, start: int) -> None:
    """Turn a mask per leaf number into a leaf number per row."""
    top = 1
    while top < n_leaves:
        top *= 2
    # Fold the upper half of the masks onto the lower, leaving at `half` the rows with that bit set.
    half = top >> 1
    while half:
        upper = splat(np.uint8(0), MASK_BYTES)
        for number in range(min(half, n_leaves - half)):
            rows = load(groups, (half + number) * MASK_BYTES, MASK_BYTES)
            store(groups, number * MASK_BYTES, load(groups, number * MASK_BYTES, MASK_BYTES) | rows)
            upper |= rows
        store(groups, half * MASK_BYTES, upper)
        half >>= 1
    for bit in range(8):
        numbers, half = splat(leaves.dtype.type(0), MASK_BYTES), top >> 1
        while half:
            is_set = load(groups, half * MASK_BYTES, MASK_BYTES) & (1 << bit) != 0
            numbers += numbers
            numbers = where(is_set, numbers + 1, numbers)
            half >>= 1
        store(leaves, start + bit * MASK_BYTES, numbers)
