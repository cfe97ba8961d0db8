"""Evaluating every split condition for a block of rows, as bit masks."""

from typing import Any

import numpy as np

from stagewise.formulas.routing import category_code
from stagewise.inference.columns import read_cell
from stagewise.inference.trees.blocks import BLOCK_ROWS, COLUMN_STRIDE, MASK_BYTES
from stagewise.inference.trees.conditions import SEARCH_LANES, SplitConditions
from stagewise.inference.trees.tiles import TILE_COLUMNS, read_tile
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.lookups import count_leading, stack_array
from stagewise.runtime.simd import load, splat, store, where
from stagewise.runtime.structs import Struct

# With up to this many, comparing every row with every threshold is quicker than a search per row.
_FEW_THRESHOLDS = 32


class CsrMatrix(Struct):
    row_starts: np.ndarray
    columns: np.ndarray
    used_indices: np.ndarray  # by column: its index among the used features plus one, or zero
    values: np.ndarray  # as bytes, so that one compilation serves every type
    cell_size: int
    cell_type: int


@subroutine
def fill_masks_dense(
    conditions: SplitConditions,
    directory: np.ndarray,
    start: int,
    n_rows: int,
    tile: np.ndarray,
    masks: np.ndarray,
) -> None:
    upper_bounds, coarse_bounds = conditions.upper_bounds, conditions.coarse_bounds
    found = stack_array(BLOCK_ROWS, np.int64)
    for feature in range(len(conditions.has_categories)):
        if feature % TILE_COLUMNS == 0:
            read_tile(directory, feature, start, n_rows, tile)
        values = tile[feature % TILE_COLUMNS * COLUMN_STRIDE :]
        first, missing = conditions.mask_starts[feature], conditions.mask_starts[feature + 1] - 1
        if conditions.has_categories[feature]:
            _clear(masks, first, missing + 1)
            for row in range(n_rows):
                _set_bit(masks, first + category_code(values[row], missing - first), row)
        elif missing - first - 1 <= _FEW_THRESHOLDS:
            _compare(values, n_rows, upper_bounds, first, missing, masks)
        else:
            _clear(masks, first, missing + 1)
            coarse = conditions.coarse_starts[feature]
            for row in range(n_rows):
                found[row] = first + _coarse_search(values[row], coarse_bounds, coarse)
            for row in range(n_rows):
                found[row] = _fine_search(values[row], upper_bounds, found[row], missing)
            for row in range(n_rows):
                _set_bit(masks, found[row], row)
            _accumulate_from_top(masks, first, missing)


@subroutine
def fill_masks_sparse(
    conditions: SplitConditions, table: CsrMatrix, start: int, n_rows: int, masks: np.ndarray
) -> None:
    mask_starts, columns, used_indices = conditions.mask_starts, table.columns, table.used_indices
    address: Any = np.int64(table.values.ctypes.data)
    _clear(masks, 0, mask_starts[-1])
    for row in range(n_rows):
        for cell in range(table.row_starts[start + row], table.row_starts[start + row + 1]):
            feature = used_indices[columns[np.uint64(cell)]] - 1
            if feature >= 0:
                value = read_cell(address + cell * table.cell_size, table.cell_type)
                _set_bit(masks, _mask_of(conditions, np.uint64(feature), value), row)
    for feature in range(len(conditions.has_categories)):
        # Rows with no stored value hold zero.
        stored = splat(np.uint8(0), MASK_BYTES)
        for mask in range(mask_starts[feature], mask_starts[feature + 1]):
            stored |= load(masks, mask * MASK_BYTES, MASK_BYTES)
        zero = _mask_of(conditions, np.uint64(feature), 0.0) * MASK_BYTES
        store(masks, zero, load(masks, zero, MASK_BYTES) | (stored ^ 255))
        if not conditions.has_categories[feature]:
            _accumulate_from_top(masks, mask_starts[feature], mask_starts[feature + 1] - 1)


@inlined
def _mask_of(conditions: SplitConditions, feature: np.uint64, value: float) -> int:
    first = conditions.mask_starts[feature]
    missing = conditions.mask_starts[feature + np.uint64(1)] - 1
    if conditions.has_categories[feature]:
        return first + category_code(value, missing - first)
    passed = _coarse_search(value, conditions.coarse_bounds, conditions.coarse_starts[feature])
    return _fine_search(value, conditions.upper_bounds, first + passed, missing)


@inlined
def _coarse_search(value: float, coarse_bounds: np.ndarray, first: int) -> int:
    """How many upper bounds the value exceeds, rounded down to whole vectors."""
    coarse, passed = first, SEARCH_LANES
    while passed == SEARCH_LANES:
        passed = count_leading(load(coarse_bounds, coarse, SEARCH_LANES) < value)
        coarse += passed
    return (coarse - first) * SEARCH_LANES


@inlined
def _fine_search(value: float, upper_bounds: np.ndarray, mask: int, missing: int) -> int:
    """The first mask from `mask` on whose upper bound the value does not exceed."""
    mask += count_leading(load(upper_bounds, mask, SEARCH_LANES) < value)
    return mask if value == value else missing


@inlined
def _set_bit(masks: np.ndarray, mask: int, row: int) -> None:
    masks[np.uint64(mask * MASK_BYTES + row % MASK_BYTES)] |= 1 << row // MASK_BYTES


@inlined
def _clear(masks: np.ndarray, first: int, end: int) -> None:
    for mask in range(first, end):
        store(masks, mask * MASK_BYTES, splat(np.uint8(0), MASK_BYTES))


@inlined
def _accumulate_from_top(masks: np.ndarray, first: int, end: int) -> None:
    """Turn masks of the rows between two thresholds into masks of the rows above each."""
    above = splat(np.uint8(0), MASK_BYTES)
    for mask in range(end - 1, first, -1):
        above |= load(masks, mask * MASK_BYTES, MASK_BYTES)
        store(masks, mask * MASK_BYTES, above)


@inlined
def _compare(
    values: np.ndarray,
    n_rows: int,
    upper_bounds: np.ndarray,
    first: int,
    missing: int,
    masks: np.ndarray,
) -> None:
    for mask in range(first + 1, missing + 1):
        bits, bit = splat(np.uint8(0), MASK_BYTES), splat(np.uint8(1), MASK_BYTES)
        for row in range(0, n_rows, MASK_BYTES):
            vector = load(values, row, MASK_BYTES)
            if mask == missing:
                bits |= where(vector != vector, bit, 0)
            else:
                bits |= where(vector > upper_bounds[mask - 1], bit, 0)
            bit += bit
        store(masks, mask * MASK_BYTES, bits)
