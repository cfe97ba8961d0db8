"""What every format needs to know about a forest's nodes."""

import numpy as np

from stagewise.model.forest import Forest


def tree_numbers(forest: Forest) -> np.ndarray:
    return np.arange(forest.n_trees).repeat(np.diff(forest.tree_starts))


def category_bits(forest: Forest, split: int, n_codes: int) -> np.ndarray:
    """Whether the split sends each code left. Those past its set go the way of missing values."""
    node = forest.nodes[split]
    size = min(int(node["set_size"]), n_codes)
    bits = np.full(n_codes, node["missing_left"] != 0)
    words = forest.category_sets[node["set_start"] :][: (size + 7) // 8]
    bits[:size] = np.unpackbits(words, count=size, bitorder="little")
    return bits
