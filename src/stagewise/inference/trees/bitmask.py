"""Bit-mask evaluation: a split divides all of a block's rows with one AND of masks."""

from typing import Any

import numpy as np

from stagewise.inference.trees.blocks import BLOCK_ROWS, MASK_BYTES
from stagewise.inference.trees.condition_masks import CsrMatrix, fill_masks_dense, fill_masks_sparse
from stagewise.inference.trees.conditions import (
    CODES_AT_ONCE,
    FIRST,
    LEFT,
    NUMERIC,
    PARENT,
    SECOND,
    SIDE,
    SplitConditions,
)
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.simd import load, splat, store, where
from stagewise.runtime.threads import parallel


@parallel
def bitmask_leaves_dense(
    block: int,
    thread: int,
    conditions: SplitConditions,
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
    fill_masks_dense(conditions, directory, start, n_rows, tiles[thread], masks[thread])
    _evaluate_trees(conditions, first_tree, masks[thread], leaves[block])


@parallel
def bitmask_leaves_sparse(
    block: int,
    thread: int,
    conditions: SplitConditions,
    table: CsrMatrix,
    masks: np.ndarray,
    start: int,
    stop: int,
    first_tree: int,
    leaves: np.ndarray,
) -> None:
    start += block * BLOCK_ROWS
    fill_masks_sparse(conditions, table, start, min(BLOCK_ROWS, stop - start), masks[thread])
    _evaluate_trees(conditions, first_tree, masks[thread], leaves[block])


@subroutine
def _evaluate_trees(
    conditions: SplitConditions, first_tree: int, masks: np.ndarray, leaves: np.ndarray
) -> None:
    """`masks` holds those of the conditions, followed by room for one per leaf number."""
    splits, code_masks = conditions.splits, conditions.code_masks
    by_leaf = masks[conditions.mask_starts[-1] * MASK_BYTES :]
    for tree in range(len(leaves) // BLOCK_ROWS):
        first = conditions.split_starts[first_tree + tree]
        n_leaves = conditions.split_starts[first_tree + tree + 1] - first + 1
        store(by_leaf, 0, splat(np.uint8(255), MASK_BYTES))
        for number in range(1, n_leaves):
            split = np.uint64(first + number - 1)
            parent = splits[split, PARENT]
            rows = load(by_leaf, parent, MASK_BYTES)
            right = rows & _right_mask(splits, split, code_masks, masks)
            store(by_leaf, parent, rows ^ right)
            store(by_leaf, number * MASK_BYTES, right)
        _decode_leaves(by_leaf, n_leaves, leaves, tree * BLOCK_ROWS)


@inlined
def _right_mask(
    splits: np.ndarray, split: np.uint64, code_masks: np.ndarray, masks: np.ndarray
) -> Any:
    first, second, side = splits[split, FIRST], splits[split, SECOND], splits[split, SIDE]
    if side == NUMERIC:
        return load(masks, first, MASK_BYTES) | load(masks, second, MASK_BYTES)
    rows = splat(np.uint8(0), MASK_BYTES)
    for code in range(np.uint64(first), np.uint64(second), np.uint64(CODES_AT_ONCE)):
        for step in range(CODES_AT_ONCE):
            rows |= load(masks, code_masks[code + np.uint64(step)] * MASK_BYTES, MASK_BYTES)
    return rows ^ (255 if side == LEFT else 0)


@inlined
def _decode_leaves(by_leaf: np.ndarray, n_leaves: int, leaves: np.ndarray, start: int) -> None:
    """Turn a mask per leaf number into a leaf number per row."""
    top = 1
    while top < n_leaves:
        top *= 2
    # Fold the upper half of the masks onto the lower, leaving at `half` the rows with that bit set.
    half = top >> 1
    while half:
        upper = splat(np.uint8(0), MASK_BYTES)
        for number in range(min(half, n_leaves - half)):
            rows = load(by_leaf, (half + number) * MASK_BYTES, MASK_BYTES)
            lower = load(by_leaf, number * MASK_BYTES, MASK_BYTES)
            store(by_leaf, number * MASK_BYTES, lower | rows)
            upper |= rows
        store(by_leaf, half * MASK_BYTES, upper)
        half >>= 1
    for bit in range(8):
        numbers, half = splat(leaves.dtype.type(0), MASK_BYTES), top >> 1
        while half:
            is_set = load(by_leaf, half * MASK_BYTES, MASK_BYTES) & (1 << bit) != 0
            numbers += numbers
            numbers = where(is_set, numbers + 1, numbers)
            half >>= 1
        store(leaves, start + bit * MASK_BYTES, numbers)
