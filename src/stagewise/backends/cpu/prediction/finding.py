"""Finding the leaves that a table's rows reach, by whichever way suits the forest."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from stagewise.backends.cpu.columns import column_directory
from stagewise.backends.cpu.prediction.blocks import BLOCK_ROWS, MASK_BYTES, Slab, count_blocks
from stagewise.backends.cpu.prediction.marking import SparseRows
from stagewise.backends.cpu.prediction.numbering import Numbering
from stagewise.backends.cpu.prediction.questions import Questions, list_questions
from stagewise.backends.cpu.prediction.sifting import sift_dense, sift_sparse
from stagewise.backends.cpu.prediction.walking import Walk, plan_walk, walk_dense
from stagewise.model.forest import Forest
from stagewise.model.table import CELL_TYPES, SparseTable, Table
from stagewise.runtime.lookups import aligned_empty
from stagewise.runtime.team import Team

_SLAB_BYTES_PER_THREAD = 2**20
_MIN_BLOCKS_PER_THREAD = 4

# Rough relative costs for a block of rows: sifting it at one split, each category code of that
# split, and walking it down one level.
_SPLIT_COST, _CODE_COST, _LEVEL_COST = 6.0, 0.3, 3000.0

Fill = Callable[[Slab], None]


class LeafFinder:
    """Whatever it works out from the forest is worked out on first use, and never changed."""

    def __init__(self, forest: Forest, category_counts: np.ndarray) -> None:
        self.forest, self.category_counts = forest, category_counts

    @cached_property
    def numbering(self) -> Numbering:
        return Numbering(self.forest)

    @cached_property
    def walk(self) -> Walk:
        return plan_walk(self.forest)

    @cached_property
    def questions(self) -> Questions:
        return list_questions(self.forest, self.numbering, self.category_counts)

    @cached_property
    def walking_is_quicker(self) -> bool:
        n_codes = self.forest.nodes["set_size"].sum(dtype=np.int64)
        sifting = len(self.numbering.splits) * _SPLIT_COST + n_codes * _CODE_COST
        return bool(np.log2(self.numbering.leaf_counts).sum() * _LEVEL_COST < sifting)

    def row_slabs(self, table: Table, team: Team) -> Iterator[Slab]:
        """All the trees, for a few blocks at a time. Each slab overwrites the one before."""
        fill, n_trees = self._filler(table, team), self.forest.n_trees
        block_bytes = max(n_trees, 1) * BLOCK_ROWS * self.numbering.dtype.itemsize
        n_blocks = team.size * max(_MIN_BLOCKS_PER_THREAD, _SLAB_BYTES_PER_THREAD // block_bytes)
        leaves = self._room(min(n_blocks, count_blocks(table.n_rows)), n_trees)
        for start in range(0, table.n_rows, n_blocks * BLOCK_ROWS):
            stop = min(start + n_blocks * BLOCK_ROWS, table.n_rows)
            fill(slab := Slab(slice(start, stop), 0, leaves[: count_blocks(stop - start)]))
            yield slab

    def tree_slabs(self, table: Table, team: Team, n_trees: int) -> Iterator[Slab]:
        """All the rows, for `n_trees` at a time."""
        fill = self._filler(table, team)
        for first in range(0, self.forest.n_trees, n_trees):
            leaves = self._room(
                count_blocks(table.n_rows), min(n_trees, self.forest.n_trees - first)
            )
            fill(slab := Slab(slice(0, table.n_rows), first, leaves))
            yield slab

    def _room(self, n_blocks: int, n_trees: int) -> np.ndarray:
        return aligned_empty((n_blocks, n_trees * BLOCK_ROWS), self.numbering.dtype)

    def _filler(self, table: Table, team: Team) -> Fill:
        is_sparse = isinstance(table, SparseTable)
        check_width(
            table.matrix.shape[1] if is_sparse else len(table.columns), self.category_counts
        )
        if isinstance(table, SparseTable):
            kernel, plan, cells = sift_sparse, self.questions, self._sparse_rows(table)
            extra = self._masks(team)
        elif self.walking_is_quicker:
            kernel, plan, cells = walk_dense, self.walk, column_directory(table)
            extra = self.numbering.node_numbers
        else:
            kernel, plan = sift_dense, self.questions
            cells, extra = column_directory(table)[plan.features], self._masks(team)

        def fill(slab: Slab) -> None:
            span = slab.rows.start, slab.rows.stop, slab.first_tree
            kernel(team, slab.n_blocks, plan, cells, *span, extra, slab.leaves)

        return fill

    def _masks(self, team: Team) -> np.ndarray:
        n_masks = self.questions.mask_starts[-1] + self.numbering.leaf_counts.max(initial=0)
        return aligned_empty((team.size, int(n_masks) * MASK_BYTES), np.uint8)

    def _sparse_rows(self, table: SparseTable) -> SparseRows:
        matrix, features = table.matrix, self.questions.features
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
        slots[self.questions.features] = np.arange(1, len(self.questions.features) + 1)
        return slots


def check_width(n_columns: int, category_counts: np.ndarray) -> None:
    if n_columns != len(category_counts):
        raise ValueError(
            f"The table has {n_columns} columns, but the model takes {len(category_counts)}."
        )
