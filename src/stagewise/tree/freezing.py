"""From a draft, which speaks of bins, to a tree that speaks of values."""

import numpy as np

from stagewise.backends.cpu.binning import Bins
from stagewise.backends.cpu.leaves import NOT_A_LEAF
from stagewise.model.forest import LEAF
from stagewise.runtime.compiling import brief_kernel
from stagewise.tree.growing import GrowingTree


@brief_kernel
def freeze(
    growing: GrowingTree, bins: Bins, nodes: np.ndarray, drafted: np.ndarray, words: np.ndarray
) -> int:
    """Write the accepted nodes breadth first, and return how many words their sets took.

    `drafted` gets each leaf's number in the draft.
    """
    drafted[0], n_nodes, n_words = 0, 1, 0
    for number in range(len(nodes)):
        node, source = nodes[number], growing.nodes[drafted[number]]
        node.feature = LEAF
        if not source.is_split:
            continue
        node.feature, node.gain, node.missing_left = (
            source.feature,
            source.gain,
            source.missing_left,
        )
        node.left, drafted[n_nodes], drafted[n_nodes + 1] = n_nodes, source.left, source.left + 1
        n_nodes += 2
        if bins.is_category[source.feature]:
            node.set_start, node.set_size = n_words, bins.n_bins[source.feature]
            for word in range((node.set_size + 7) >> 3):
                words[n_words] = growing.category_sets[drafted[number], word]
                n_words += 1
        else:
            node.threshold = bins.edges[bins.first_edge[source.feature] + source.last_left_bin]
        drafted[number] = NOT_A_LEAF
    return n_words


@brief_kernel
def record_weights(nodes: np.ndarray, leaf_sums: np.ndarray, bins: Bins) -> None:
    """Where no row of the fit was missing, a missing value will follow the heavier child."""
    for number in range(len(nodes) - 1, -1, -1):
        node = nodes[number]
        if node.feature == LEAF:
            node.weight = leaf_sums[number, -1]
        else:
            left, right = nodes[node.left].weight, nodes[node.left + 1].weight
            node.weight = left + right
            if not bins.has_missing[node.feature]:
                node.missing_left = left >= right
