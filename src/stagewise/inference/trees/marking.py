"""Answering a forest's questions for a block of rows, as masks."""

from typing import Any

import numpy as np

from stagewise.formulas.routing import category_code
from stagewise.inference.columns import read_cell
from stagewise.inference.trees.blocks import BLOCK_ROWS, MASK_BYTES, PITCH
from stagewise.inference.trees.questions import SEARCH_LANES, Questions
from stagewise.inference.trees.tiles import TILE_COLUMNS, read_tile
from stagewise.runtime.compiling import inlined, subroutine
from stagewise.runtime.lookups import count_leading, stack_array
from stagewise.runtime.simd import load, splat, store, where
from stagewise.runtime.structs import Struct

# With up to this many, comparing every row with every threshold is quicker than a search per row.
_FEW_THRESHOLDS = 32


class SparseRows(Struct):
    row_starts: np.ndarray
    columns: np.ndarray
    slots: np.ndarray  # by column: its slot plus one, or zero if the forest does not use it
    values: np.ndarray  # as bytes, so that one compilation serves every type
    cell_size: int
    cell_type: int


@subroutine
def mark_dense(
    questions: Questions,
    directory: np.ndarray,
    start: int,
    n_rows: int,
    tile: np.ndarray,
    masks: np.ndarray,
) -> None:
    ceilings, signposts = questions.ceilings, questions.signposts
    found = stack_array(BLOCK_ROWS, np.int64)
    for slot in range(len(questions.has_categories)):
        if slot % TILE_COLUMNS == 0:
            read_tile(directory, slot, start, n_rows, tile)
        values = tile[slot % TILE_COLUMNS * PITCH :]
        first, missing = questions.mask_starts[slot], questions.mask_starts[slot + 1] - 1
        if questions.has_categories[slot]:
            _clear(masks, first, missing + 1)
            for row in range(n_rows):
                _mark(masks, first + category_code(values[row], missing - first), row)
        elif missing - first - 1 <= _FEW_THRESHOLDS:
            _compare(values, n_rows, ceilings, first, missing, masks)
        else:
            _clear(masks, first, missing + 1)
            post = questions.signpost_starts[slot]
            for row in range(n_rows):
                found[row] = first + _search_signposts(values[row], signposts, post)
            for row in range(n_rows):
                found[row] = _search_ceilings(values[row], ceilings, found[row], missing)
            for row in range(n_rows):
                _mark(masks, found[row], row)
            _include_higher(masks, first, missing)


@subroutine
def mark_sparse(
    questions: Questions, table: SparseRows, start: int, n_rows: int, masks: np.ndarray
) -> None:
    mask_starts, columns, slots = questions.mask_starts, table.columns, table.slots
    address: Any = np.int64(table.values.ctypes.data)
    _clear(masks, 0, mask_starts[-1])
    for row in range(n_rows):
        for cell in range(table.row_starts[start + row], table.row_starts[start + row + 1]):
            slot = slots[columns[np.uint64(cell)]] - 1
            if slot >= 0:
                value = read_cell(address + cell * table.cell_size, table.cell_type)
                _mark(masks, _mask_of(questions, np.uint64(slot), value), row)
    for slot in range(len(questions.has_categories)):
        stored = splat(np.uint8(0), MASK_BYTES)
        for mask in range(mask_starts[slot], mask_starts[slot + 1]):
            stored |= load(masks, mask * MASK_BYTES, MASK_BYTES)
        zero = _mask_of(questions, np.uint64(slot), 0.0) * MASK_BYTES
        store(masks, zero, load(masks, zero, MASK_BYTES) | (stored ^ 255))
        if not questions.has_categories[slot]:
            _include_higher(masks, mask_starts[slot], mask_starts[slot + 1] - 1)


@inlined
def _mask_of(questions: Questions, slot: np.uint64, value: float) -> int:
    first = questions.mask_starts[slot]
    missing = questions.mask_starts[slot + np.uint64(1)] - 1
    if questions.has_categories[slot]:
        return first + category_code(value, missing - first)
    passed = _search_signposts(value, questions.signposts, questions.signpost_starts[slot])
    return _search_ceilings(value, questions.ceilings, first + passed, missing)


@inlined
def _search_signposts(value: float, signposts: np.ndarray, first_post: int) -> int:
    """How many ceilings the value exceeds, rounded down to whole vectors."""
    post, passed = first_post, SEARCH_LANES
    while passed == SEARCH_LANES:
        passed = count_leading(load(signposts, post, SEARCH_LANES) < value)
        post += passed
    return (post - first_post) * SEARCH_LANES


@inlined
def _search_ceilings(value: float, ceilings: np.ndarray, mask: int, missing: int) -> int:
    """The first mask from `mask` on whose ceiling the value does not exceed."""
    mask += count_leading(load(ceilings, mask, SEARCH_LANES) < value)
    return mask if value == value else missing


@inlined
def _mark(masks: np.ndarray, mask: int, row: int) -> None:
    masks[np.uint64(mask * MASK_BYTES + row % MASK_BYTES)] |= 1 << row // MASK_BYTES


@inlined
def _clear(masks: np.ndarray, first: int, end: int) -> None:
    for mask in range(first, end):
        store(masks, mask * MASK_BYTES, splat(np.uint8(0), MASK_BYTES))


@inlined
def _include_higher(masks: np.ndarray, first: int, end: int) -> None:
    """Turn masks of the rows between two thresholds into masks of the rows above each."""
    above = splat(np.uint8(0), MASK_BYTES)
    for mask in range(end - 1, first, -1):
        above |= load(masks, mask * MASK_BYTES, MASK_BYTES)
        store(masks, mask * MASK_BYTES, above)


@inlined
def _compare(
    values: np.ndarray,
    n_rows: int,
    ceilings: np.ndarray,
    first: int,
    missing: int,
    masks: np.ndarray,
) -> None:
    for mask in range(first + 1, missing + 1):
        marks, bit = splat(np.uint8(0), MASK_BYTES), splat(np.uint8(1), MASK_BYTES)
        for row in range(0, n_rows, MASK_BYTES):
            cells = load(values, row, MASK_BYTES)
            if mask == missing:
                marks |= where(cells != cells, bit, 0)
            else:
                marks |= where(cells > ceilings[mask - 1], bit, 0)
            bit += bit
        store(masks, mask * MASK_BYTES, marks)
