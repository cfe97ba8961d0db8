"""Numbering each tree's leaves from zero, so that a leaf usually fits in a byte."""

import numpy as np

from stagewise.model.forest import LEAF, Forest


class LeafNumbering:
    """A root is number 0. A left child keeps its parent's number; a right child takes the next."""

    def __init__(self, forest: Forest) -> None:
        is_split = forest.nodes["feature"] != LEAF
        self.splits = np.flatnonzero(is_split)
        self.split_starts = self.splits.searchsorted(forest.tree_starts)
        self.leaf_starts = self.split_starts + np.arange(forest.n_trees + 1)
        self.leaf_counts = np.diff(self.leaf_starts)
        self.dtype = np.min_scalar_type(self.leaf_counts.max(initial=1) - 1)
        trees = np.arange(forest.n_trees).repeat(np.diff(forest.tree_starts))
        lefts = forest.tree_starts[trees[self.splits]] + forest.nodes["left"][self.splits]

        numbers = np.zeros(len(is_split), np.int64)
        numbers[lefts + 1] = np.arange(len(lefts)) + 1 - self.split_starts[trees[self.splits]]
        # Pointer jumping: follow each left child up to the ancestor whose number it keeps.
        sources = np.arange(len(is_split))
        sources[lefts] = self.splits
        while not np.array_equal(sources, further := sources[sources]):
            sources = further
        self.node_numbers = numbers[sources]

        leaves = np.flatnonzero(~is_split)
        self.leaf_nodes = np.empty_like(leaves)  # by tree, then by leaf number
        self.leaf_nodes[self.leaf_starts[trees[leaves]] + self.node_numbers[leaves]] = leaves
