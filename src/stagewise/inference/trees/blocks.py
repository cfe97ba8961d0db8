"""Blocks of rows: the unit of work of every prediction kernel."""

from dataclasses import dataclass

import numpy as np

from stagewise.runtime.structs import aligned_empty
from stagewise.runtime.threads import ThreadPool

# Bit `k` of byte `i` of a mask stands for row `k * MASK_BYTES + i` of its block. In that order, a
# vector of consecutive rows becomes one bit of every byte, with no moves between lanes.
MASK_BYTES = 64
BLOCK_ROWS = 8 * MASK_BYTES
COLUMN_STRIDE = BLOCK_ROWS + 8  # a power of two would map every column to the same cache set
_PAGE_BYTES, _GAP_PAGES = 4096, 32


def count_blocks(n_rows: int) -> int:
    return -(-n_rows // BLOCK_ROWS)


def thread_scratch(pool: ThreadPool, length: int, dtype: type) -> np.ndarray:
    """A row of at least `length` for each thread.

    The rows lie far apart, or hardware prefetching would cause false sharing between threads. The
    gaps are never touched, so they use no memory.
    """
    itemsize = np.dtype(dtype).itemsize
    pages = -(-length * itemsize // _PAGE_BYTES) + _GAP_PAGES * (pool.size > 1)
    return aligned_empty((pool.size, pages * _PAGE_BYTES // itemsize), dtype)


@dataclass(frozen=True, slots=True)
class LeafBatch:
    """The leaves that a range of rows reaches in a range of trees."""

    rows: slice
    first_tree: int
    leaves: np.ndarray  # blocks by (trees * BLOCK_ROWS) leaf numbers; valid past the last row too

    @property
    def n_blocks(self) -> int:
        return len(self.leaves)

    @property
    def trees(self) -> range:
        return range(self.first_tree, self.first_tree + self.leaves.shape[1] // BLOCK_ROWS)
