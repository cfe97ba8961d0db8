"""Bit-mask evaluation: a split divides all of a block's rows with one AND of masks."""

from typing import Any

import numpy as np

from stagewise.inference.trees.blocks import BLOCK_ROWS, MASK_BYTES
from stagewise.inference.trees.condition_masks import CsrMatrix, fill_masks_dense, fill_masks_sparse
from stagewise.inference.trees.conditions import CODES_AT_ONCE, LEFT, NUMERIC, SplitConditions
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.lookups import stack_array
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
            split = splits[np.uint64(first + number - 1)]
            parent = split["parent"]
            rows = load(by_leaf, parent, MASK_BYTES)
            right = rows & _right_mask(split, code_masks, masks)
            store(by_leaf, parent, rows ^ right)
            store(by_leaf, number * MASK_BYTES, right)
        _decode_leaves(by_leaf, n_leaves, leaves, tree * BLOCK_ROWS)


@inlined
def _right_mask(split: Any, code_masks: np.ndarray, masks: np.ndarray) -> Any:
    first, second, side = split["first"], split["second"], split["side"]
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
    numbers, half = stack_array(BLOCK_ROWS, leaves.dtype.type), 1
    for row in range(0, BLOCK_ROWS, MASK_BYTES):
        store(numbers, row, splat(leaves.dtype.type(0), MASK_BYTES))
    while half < n_leaves:
        half *= 2
    # Fold the upper half of the masks onto the lower. Its rows have that bit of their number set.
    while half > 1:
        half >>= 1
        upper = splat(np.uint8(0), MASK_BYTES)
        for number in range(n_leaves - half):
            rows = load(by_leaf, (half + number) * MASK_BYTES, MASK_BYTES)
            lower = load(by_leaf, number * MASK_BYTES, MASK_BYTES)
            store(by_leaf, number * MASK_BYTES, lower | rows)
            upper |= rows
        for bit in range(8):
            own = load(numbers, bit * MASK_BYTES, MASK_BYTES)
            store(numbers, bit * MASK_BYTES, where(upper & (1 << bit) != 0, own + half, own))
        n_leaves = half
    for row in range(0, BLOCK_ROWS, MASK_BYTES):
        store(leaves, start + row, load(numbers, row, MASK_BYTES))
