"""The units in which rows are handled."""

from dataclasses import dataclass

import numpy as np

# Bit `k` of byte `i` of a mask stands for row `k * MASK_BYTES + i` of its block. In that order, a
# vector of consecutive rows becomes one bit of every byte, with no moves between lanes.
MASK_BYTES = 64
BLOCK_ROWS = 8 * MASK_BYTES


def count_blocks(n_rows: int) -> int:
    return -(-n_rows // BLOCK_ROWS)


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
