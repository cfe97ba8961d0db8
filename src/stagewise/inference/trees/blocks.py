"""The units in which rows are handled."""

from dataclasses import dataclass

import numpy as np

from stagewise.runtime.structs import aligned_empty
from stagewise.runtime.threads import ThreadPool

# Bit `k` of byte `i` of a mask stands for row `k * MASK_BYTES + i` of its block. In that order, a
# vector of consecutive rows becomes one bit of every byte, with no moves between lanes.
MASK_BYTES = 64
BLOCK_ROWS = 8 * MASK_BYTES
PITCH = BLOCK_ROWS + 8  # between a block's columns; a power of two would crowd one cache set
_PAGE_BYTES, _GAP_PAGES = 4096, 32


def count_blocks(n_rows: int) -> int:
    return -(-n_rows // BLOCK_ROWS)


def thread_scratch(pool: ThreadPool, length: int, dtype: type) -> np.ndarray:
    """A row of at least `length` for each thread.

    The rows are far apart, or the processor's prefetching would run on into a neighbour's and take
    its cache lines away. The gaps are never touched.
    """
    itemsize = np.dtype(dtype).itemsize
    pages = -(-length * itemsize // _PAGE_BYTES) + _GAP_PAGES * (pool.size > 1)
    return aligned_empty((pool.size, pages * _PAGE_BYTES // itemsize), dtype)


@dataclass(frozen=True, slots=True)
class Slab:
    """The leaves that a run of rows reaches in a run of trees."""

    rows: slice
    first_tree: int
    leaves: np.ndarray  # blocks by (trees * BLOCK_ROWS) leaf numbers; valid past the last row too

    @property
    def n_blocks(self) -> int:
        return len(self.leaves)

    @property
    def trees(self) -> range:
        return range(self.first_tree, self.first_tree + self.leaves.shape[1] // BLOCK_ROWS)
