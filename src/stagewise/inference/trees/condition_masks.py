"""Evaluating every split condition for a block of rows, as bit masks."""

from typing import Any

import numpy as np

from stagewise.formulas.routing import category_code
from stagewise.inference.columns import read_cell
from stagewise.inference.trees.blocks import BLOCK_ROWS, COLUMN_STRIDE, MASK_BYTES
from stagewise.inference.trees.conditions import GROUP_SIZE, SplitConditions
from stagewise.inference.trees.tiles import TILE_COLUMNS, read_tile
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.lookups import count_leading, stack_array
from stagewise.runtime.simd import count_true, load, splat, store, where
from stagewise.runtime.structs import Struct

# With up to this many, comparing every row with every threshold is quicker than a search per row.
_FEW_THRESHOLDS = 32
_GROUP_BYTES = GROUP_SIZE * MASK_BYTES
_UNROLL = 8


class CsrMatrix(Struct):
    row_starts: np.ndarray
    columns: np.ndarray
    used_indices: np.ndarray  # by column: its index among the used features plus one, or zero
    values: np.ndarray  # as bytes, so that one compilation serves every type
    cell_size: int
    cell_type: int
    absent: float


@subroutine
def fill_masks_dense(
    conditions: SplitConditions,
    directory: np.ndarray,
    start: int,
    n_rows: int,
    tile: np.ndarray,
    masks: np.ndarray,
) -> None:
    for feature in range(len(conditions.has_categories)):
        if feature % TILE_COLUMNS == 0:
            read_tile(directory, feature, start, n_rows, tile)
        values = tile[feature % TILE_COLUMNS * COLUMN_STRIDE :]
        first, missing = conditions.mask_starts[feature], conditions.mask_starts[feature + 1] - 1
        if conditions.has_categories[feature]:
            _clear(masks, first, missing + 1)
            for row in range(n_rows):
                _set_bit(masks, first + category_code(values[row], missing - first), row)
            continue
        thresholds = conditions.thresholds[conditions.group_starts[feature] * GROUP_SIZE :]
        above, n_thresholds = masks[(first + 1) * MASK_BYTES :], missing - first - 1
        if n_thresholds <= _FEW_THRESHOLDS:
            for rank in range(n_thresholds):
                store(above, rank * MASK_BYTES, _rows_above(values, n_rows, thresholds[rank]))
        else:
            _fill_by_groups(values, n_rows, thresholds, n_thresholds, above)
        store(masks, missing * MASK_BYTES, _rows_missing(values, n_rows))


@inlined
def _fill_by_groups(
    values: np.ndarray, n_rows: int, thresholds: np.ndarray, n_thresholds: int, masks: np.ndarray
) -> None:
    """Find each row's group of thresholds, and how many of that group it exceeds.

    A row is above a threshold if it is in a later group, or is further on in the same one. So a
    mask for each group and one for each place in a group give the masks of all the thresholds.
    """
    starts, places = stack_array(BLOCK_ROWS, np.int32), stack_array(BLOCK_ROWS, np.int8)
    for first in range(0, n_rows, MASK_BYTES):
        vector, found = load(values, first, MASK_BYTES), splat(np.int32(0), MASK_BYTES)
        for top in range(GROUP_SIZE - 1, n_thresholds, GROUP_SIZE):
            found = where(vector > thresholds[np.uint64(top)], found + GROUP_SIZE, found)
        store(starts, first, found)
    for first in range(0, n_rows, _UNROLL):
        for step in range(_UNROLL):
            row = np.uint64(first + step)
            places[row] = count_true(load(thresholds, starts[row], GROUP_SIZE) < values[row])
    further_on = stack_array(_GROUP_BYTES, np.uint8)
    for place in range(GROUP_SIZE):
        store(further_on, place * MASK_BYTES, _rows_above(places, BLOCK_ROWS, place))
    reached = splat(np.uint8(255), MASK_BYTES)
    for start in range(0, n_thresholds, GROUP_SIZE):
        passed = _rows_above(starts, BLOCK_ROWS, start)
        for place in range(min(GROUP_SIZE, n_thresholds - start)):
            rows = passed | (reached & load(further_on, place * MASK_BYTES, MASK_BYTES))
            store(masks, (start + place) * MASK_BYTES, rows)
        reached = passed


@inlined
def _rows_above(values: np.ndarray, n_rows: int, bound: float) -> Any:
    rows = splat(np.uint8(0), MASK_BYTES)
    for bit in range(-(-n_rows // MASK_BYTES)):
        rows = where(load(values, bit * MASK_BYTES, MASK_BYTES) > bound, rows + (1 << bit), rows)
    return rows


@inlined
def _rows_missing(values: np.ndarray, n_rows: int) -> Any:
    rows = splat(np.uint8(0), MASK_BYTES)
    for bit in range(-(-n_rows // MASK_BYTES)):
        vector = load(values, bit * MASK_BYTES, MASK_BYTES)
        rows = where(vector != vector, rows + (1 << bit), rows)
    return rows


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
        # Rows with no stored value hold `absent`.
        stored = splat(np.uint8(0), MASK_BYTES)
        for mask in range(mask_starts[feature], mask_starts[feature + 1]):
            stored |= load(masks, mask * MASK_BYTES, MASK_BYTES)
        rest = _mask_of(conditions, np.uint64(feature), table.absent) * MASK_BYTES
        store(masks, rest, load(masks, rest, MASK_BYTES) | (stored ^ 255))
        if not conditions.has_categories[feature]:
            _accumulate_from_top(masks, mask_starts[feature], mask_starts[feature + 1] - 1)


@inlined
def _mask_of(conditions: SplitConditions, feature: np.uint64, value: float) -> int:
    first = conditions.mask_starts[feature]
    missing = conditions.mask_starts[feature + np.uint64(1)] - 1
    if conditions.has_categories[feature]:
        return first + category_code(value, missing - first)
    first_group = conditions.group_starts[feature]
    group, n_passed = first_group, GROUP_SIZE
    while n_passed == GROUP_SIZE:
        n_passed = count_leading(load(conditions.group_tops, group, GROUP_SIZE) < value)
        group += n_passed
    place = count_true(load(conditions.thresholds, group * GROUP_SIZE, GROUP_SIZE) < value)
    return first + (group - first_group) * GROUP_SIZE + place if value == value else missing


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
