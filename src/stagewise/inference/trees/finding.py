"""Finding the leaves that a table's rows reach, by whichever way suits the forest."""

from collections.abc import Callable, Iterator

import numpy as np

from stagewise.inference.columns import CELL_TYPE, column_directory
from stagewise.inference.trees.blocks import (
    BLOCK_ROWS,
    MASK_BYTES,
    PITCH,
    Slab,
    count_blocks,
    thread_scratch,
)
from stagewise.inference.trees.marking import SparseRows
from stagewise.inference.trees.numbering import Numbering
from stagewise.inference.trees.questions import Questions, list_questions
from stagewise.inference.trees.sifting import sift_dense, sift_sparse
from stagewise.inference.trees.tiles import TILE_COLUMNS
from stagewise.inference.trees.walking import Walk, plan_walk, walk_dense
from stagewise.model.forest import Forest
from stagewise.model.table import CELL_TYPES, SparseTable, Table
from stagewise.runtime.forking import cached_property
from stagewise.runtime.structs import aligned_empty
from stagewise.runtime.threads import ThreadPool

_SLAB_BYTES_PER_THREAD = 2**20
_MIN_BLOCKS_PER_THREAD = 4
_FITS_FLOAT32 = np.array([np.can_cast(dtype, np.float32) for dtype in CELL_TYPES])

# Rough relative costs for a block of rows: sifting it at one split, each category code of that
# split, and walking it down one level.
_SPLIT_COST, _CODE_COST, _LEVEL_COST = 6.0, 0.3, 3500.0


class LeafFinder:
    """Whatever it works out from the forest is worked out on first use, and never changed."""

    def __init__(self, forest: Forest, category_counts: np.ndarray) -> None:
        self.forest, self.category_counts = forest, category_counts
        self._questions: dict[type, Questions] = {}

    @cached_property
    def numbering(self) -> Numbering:
        return Numbering(self.forest)

    @cached_property
    def walk(self) -> Walk:
        return plan_walk(self.forest)

    @cached_property
    def features(self) -> np.ndarray:
        """Those in use."""
        return np.unique(self.forest.nodes["feature"][self.numbering.splits])

    def questions(self, dtype: type) -> Questions:
        if dtype not in self._questions:
            arguments = self.forest, self.numbering, self.features, self.category_counts, dtype
            self._questions[dtype] = list_questions(*arguments)
        return self._questions[dtype]

    @cached_property
    def walking_is_quicker(self) -> bool:
        n_codes = self.forest.nodes["set_size"].sum(dtype=np.int64)
        sifting = len(self.numbering.splits) * _SPLIT_COST + n_codes * _CODE_COST
        return bool(np.log2(self.numbering.leaf_counts).sum() * _LEVEL_COST < sifting)

    def row_slabs(self, table: Table, pool: ThreadPool) -> Iterator[Slab]:
        """All the trees, for a few blocks at a time. Each slab overwrites the one before."""
        fill, n_trees = self._filler(table, pool), self.forest.n_trees
        block_bytes = max(n_trees, 1) * BLOCK_ROWS * self.numbering.dtype.itemsize
        n_blocks = pool.size * max(_MIN_BLOCKS_PER_THREAD, _SLAB_BYTES_PER_THREAD // block_bytes)
        leaves = self._room(min(n_blocks, count_blocks(table.n_rows)), n_trees)
        for start in range(0, table.n_rows, n_blocks * BLOCK_ROWS):
            stop = min(start + n_blocks * BLOCK_ROWS, table.n_rows)
            fill(slab := Slab(slice(start, stop), 0, leaves[: count_blocks(stop - start)]))
            yield slab

    def tree_slabs(self, table: Table, pool: ThreadPool, n_trees: int) -> Iterator[Slab]:
        """All the rows, for `n_trees` at a time."""
        fill = self._filler(table, pool)
        for first in range(0, self.forest.n_trees, n_trees):
            leaves = self._room(
                count_blocks(table.n_rows), min(n_trees, self.forest.n_trees - first)
            )
            fill(slab := Slab(slice(0, table.n_rows), first, leaves))
            yield slab

    def _room(self, n_blocks: int, n_trees: int) -> np.ndarray:
        return aligned_empty((n_blocks, n_trees * BLOCK_ROWS), self.numbering.dtype.type)

    def _filler(self, table: Table, pool: ThreadPool) -> Callable[[Slab], None]:
        kernel, arguments = self._choose_kernel(table, pool)

        def fill(slab: Slab) -> None:
            span = slab.rows.start, slab.rows.stop, slab.first_tree
            kernel(pool, slab.n_blocks, *arguments, *span, slab.leaves)

        return fill

    def _choose_kernel(self, table: Table, pool: ThreadPool) -> tuple[Callable[..., None], tuple]:
        if isinstance(table, SparseTable):
            self._check_width(table.matrix.shape[1])
            questions = self.questions(np.float64)
            return sift_sparse, (questions, self._sparse_rows(table), self._masks(questions, pool))
        self._check_width(len(table.columns))
        directory = column_directory(table)
        if self.walking_is_quicker:
            return walk_dense, (self.walk, directory, self.numbering.node_numbers)
        directory = directory[self.features]
        dtype = np.float32 if _FITS_FLOAT32[directory[:, CELL_TYPE]].all() else np.float64
        questions = self.questions(dtype)
        tiles = thread_scratch(pool, min(len(directory), TILE_COLUMNS) * PITCH, dtype)
        return sift_dense, (questions, directory, tiles, self._masks(questions, pool))

    def _check_width(self, n_columns: int) -> None:
        if n_columns != (expected := len(self.category_counts)):
            raise ValueError(f"The table has {n_columns} columns, but the model takes {expected}.")

    def _masks(self, questions: Questions, pool: ThreadPool) -> np.ndarray:
        n_masks = questions.mask_starts[-1] + self.numbering.leaf_counts.max(initial=0)
        return thread_scratch(pool, int(n_masks) * MASK_BYTES, np.uint8)

    def _sparse_rows(self, table: SparseTable) -> SparseRows:
        matrix, features = table.matrix, self.features
        if matrix.format == "csr":
            slots = self._slots
        else:
            matrix, slots = matrix[:, features].tocsr(), np.arange(1, len(features) + 1)
        return SparseRows(
            row_starts=np.ascontiguousarray(matrix.indptr, np.int64),
            columns=np.ascontiguousarray(matrix.indices, np.int32).view(np.uint32),
            slots=slots,
            values=np.ascontiguousarray(matrix.data).view(np.uint8),
            cell_size=matrix.dtype.itemsize,
            cell_type=CELL_TYPES.index(matrix.dtype),
        )

    @cached_property
    def _slots(self) -> np.ndarray:
        slots = np.zeros(len(self.category_counts), np.int64)
        slots[self.features] = np.arange(1, len(self.features) + 1)
        return slots
