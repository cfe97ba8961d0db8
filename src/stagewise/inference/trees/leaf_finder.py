"""Finding the leaves that a table's rows reach, by bit masks or by traversal."""

from collections.abc import Callable, Iterator

import numpy as np

from stagewise.inference.columns import CELL_TYPE, column_directory
from stagewise.inference.trees.bitmask import bitmask_leaves_dense, bitmask_leaves_sparse
from stagewise.inference.trees.blocks import (
    BLOCK_ROWS,
    COLUMN_STRIDE,
    MASK_BYTES,
    LeafBatch,
    count_blocks,
    thread_scratch,
)
from stagewise.inference.trees.condition_masks import CsrMatrix
from stagewise.inference.trees.conditions import SplitConditions, split_conditions
from stagewise.inference.trees.leaf_numbering import LeafNumbering
from stagewise.inference.trees.tiles import TILE_COLUMNS
from stagewise.inference.trees.traversal import Traversal, plan_traversal, traverse_dense
from stagewise.model.forest import Forest
from stagewise.model.table import CELL_TYPES, SparseTable, Table
from stagewise.runtime.forking import cached_property
from stagewise.runtime.structs import aligned_empty
from stagewise.runtime.threads import ThreadPool

_BATCH_BYTES_PER_THREAD = 2**20
_MIN_BLOCKS_PER_THREAD = 4
_FITS_FLOAT32 = np.array([np.can_cast(dtype, np.float32) for dtype in CELL_TYPES])

# Rough relative costs for a block of rows: one split by bit masks, each category code of that
# split, and one level of traversal.
_SPLIT_COST, _CODE_COST, _LEVEL_COST = 6.0, 0.3, 3500.0


class LeafFinder:
    """Lookup tables are built from the forest on first use, and never changed."""

    def __init__(self, forest: Forest, category_counts: np.ndarray) -> None:
        self.forest, self.category_counts = forest, category_counts
        self._conditions: dict[type, SplitConditions] = {}

    @cached_property
    def numbering(self) -> LeafNumbering:
        return LeafNumbering(self.forest)

    @cached_property
    def traversal(self) -> Traversal:
        return plan_traversal(self.forest)

    @cached_property
    def features(self) -> np.ndarray:
        """The columns that some split tests."""
        return np.unique(self.forest.nodes["feature"][self.numbering.splits])

    def conditions(self, dtype: type) -> SplitConditions:
        if dtype not in self._conditions:
            arguments = self.forest, self.numbering, self.features, self.category_counts, dtype
            self._conditions[dtype] = split_conditions(*arguments)
        return self._conditions[dtype]

    @cached_property
    def traversal_is_quicker(self) -> bool:
        n_codes = self.forest.nodes["set_size"].sum(dtype=np.int64)
        bitmask_cost = len(self.numbering.splits) * _SPLIT_COST + n_codes * _CODE_COST
        return bool(np.log2(self.numbering.leaf_counts).sum() * _LEVEL_COST < bitmask_cost)

    def row_batches(self, table: Table, pool: ThreadPool) -> Iterator[LeafBatch]:
        """All the trees, for a few blocks at a time. Each batch overwrites the one before."""
        fill, n_trees = self._filler(table, pool), self.forest.n_trees
        block_bytes = max(n_trees, 1) * BLOCK_ROWS * self.numbering.dtype.itemsize
        n_blocks = pool.size * max(_MIN_BLOCKS_PER_THREAD, _BATCH_BYTES_PER_THREAD // block_bytes)
        leaves = self._allocate(min(n_blocks, count_blocks(table.n_rows)), n_trees)
        for start in range(0, table.n_rows, n_blocks * BLOCK_ROWS):
            stop = min(start + n_blocks * BLOCK_ROWS, table.n_rows)
            fill(batch := LeafBatch(slice(start, stop), 0, leaves[: count_blocks(stop - start)]))
            yield batch

    def tree_batches(self, table: Table, pool: ThreadPool, n_trees: int) -> Iterator[LeafBatch]:
        """All the rows, for `n_trees` at a time."""
        fill = self._filler(table, pool)
        for first in range(0, self.forest.n_trees, n_trees):
            n_left = self.forest.n_trees - first
            leaves = self._allocate(count_blocks(table.n_rows), min(n_trees, n_left))
            fill(batch := LeafBatch(slice(0, table.n_rows), first, leaves))
            yield batch

    def _allocate(self, n_blocks: int, n_trees: int) -> np.ndarray:
        return aligned_empty((n_blocks, n_trees * BLOCK_ROWS), self.numbering.dtype.type)

    def _filler(self, table: Table, pool: ThreadPool) -> Callable[[LeafBatch], None]:
        """A function that fills in a batch's `leaves`."""
        kernel, arguments = self._choose_kernel(table, pool)

        def fill(batch: LeafBatch) -> None:
            span = batch.rows.start, batch.rows.stop, batch.first_tree
            kernel(pool, batch.n_blocks, *arguments, *span, batch.leaves)

        return fill

    def _choose_kernel(self, table: Table, pool: ThreadPool) -> tuple[Callable[..., None], tuple]:
        n_columns = table.matrix.shape[1] if isinstance(table, SparseTable) else len(table.columns)
        if n_columns != (expected := len(self.category_counts)):
            raise ValueError(f"The table has {n_columns} columns, but the model takes {expected}.")
        if isinstance(table, SparseTable):
            conditions = self.conditions(np.float64)
            masks = self._masks(conditions, pool)
            return bitmask_leaves_sparse, (conditions, self._csr_matrix(table), masks)
        directory = column_directory(table)
        if self.traversal_is_quicker:
            return traverse_dense, (self.traversal, directory, self.numbering.node_numbers)
        directory = directory[self.features]
        dtype = np.float32 if _FITS_FLOAT32[directory[:, CELL_TYPE]].all() else np.float64
        conditions = self.conditions(dtype)
        tiles = thread_scratch(pool, min(len(directory), TILE_COLUMNS) * COLUMN_STRIDE, dtype)
        return bitmask_leaves_dense, (conditions, directory, tiles, self._masks(conditions, pool))

    def _masks(self, conditions: SplitConditions, pool: ThreadPool) -> np.ndarray:
        n_masks = conditions.mask_starts[-1] + self.numbering.leaf_counts.max(initial=0)
        return thread_scratch(pool, int(n_masks) * MASK_BYTES, np.uint8)

    def _csr_matrix(self, table: SparseTable) -> CsrMatrix:
        matrix, features = table.matrix, self.features
        if matrix.format == "csr":
            used_indices = self._used_indices
        else:
            matrix, used_indices = matrix[:, features].tocsr(), np.arange(1, len(features) + 1)
        return CsrMatrix(
            row_starts=np.ascontiguousarray(matrix.indptr, np.int64),
            columns=np.ascontiguousarray(matrix.indices, np.int32).view(np.uint32),
            used_indices=used_indices,
            values=np.ascontiguousarray(matrix.data).view(np.uint8),
            cell_size=matrix.dtype.itemsize,
            cell_type=CELL_TYPES.index(matrix.dtype),
            absent=table.absent,
        )

    @cached_property
    def _used_indices(self) -> np.ndarray:
        used_indices = np.zeros(len(self.category_counts), np.int64)
        used_indices[self.features] = np.arange(1, len(self.features) + 1)
        return used_indices
