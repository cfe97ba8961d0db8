"""Frozen trees, as flat arrays with one entry per node."""

from dataclasses import dataclass

import numpy as np

LEAF = -1

NODE = np.dtype(
    [
        ("threshold", "<f8"),  # numbers up to and including this go left
        ("gain", "<f8"),  # the improvement in the criterion that chose the split
        ("weight", "<f8"),  # the training weight that reached the node
        ("feature", "<i4"),  # LEAF on a leaf
        ("left", "<i4"),  # counted from the tree's root; the right child comes next
        ("set_start", "<i4"),  # first word of the split's bits in `Forest.category_sets`
        ("set_size", "<i4"),  # how many category codes those bits cover; 0 on a numeric split
        ("output", "<i4"),  # the first score that a leaf adds to
        ("missing_left", "<i4"),  # 1 or 0; codes outside the set's range count as missing
    ]
)


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees in the order they were grown. Children always come after their parent.

    A leaf adds its row of `values` to the scores from `output` on. That one rule covers a tree
    per class, a vote for a class, and a leaf that holds a value for every class.
    """

    nodes: np.ndarray  # NODE
    values: np.ndarray  # float64, nodes by leaf width, shrinkage included; zero on splits
    tree_starts: np.ndarray  # int64; the root of each tree, then the number of nodes
    category_sets: np.ndarray  # uint8; bit `code % 8` of word `code // 8` sends that code left
    baseline: np.ndarray  # float64; the scores before the first tree
    trees_per_round: int

    @property
    def n_trees(self) -> int:
        return len(self.tree_starts) - 1

    @property
    def n_rounds(self) -> int:
        return self.n_trees // self.trees_per_round
