"""From a growing tree, whose splits name bins, to a finished one, whose splits name values."""

import numpy as np

from stagewise.model.forest import LEAF
from stagewise.runtime.compiling import brief_kernel
from stagewise.tree.bins import Bins
from stagewise.tree.growing import GrowingTree

NOT_A_LEAF = -1


@brief_kernel
def freeze(
    growing: GrowingTree, bins: Bins, nodes: np.ndarray, leaf_ids: np.ndarray, set_bytes: np.ndarray
) -> int:
    """Write the accepted nodes breadth first, and return how many bytes their category sets took.

    For each node, `leaf_ids` gets its number in `growing` if it is a leaf, or else NOT_A_LEAF.
    """
    leaf_ids[0], n_nodes, n_bytes = 0, 1, 0
    for number in range(len(nodes)):
        node, source = nodes[number], growing.nodes[leaf_ids[number]]
        node.feature = LEAF
        if not source.is_split:
            continue
        node.feature, node.gain = source.feature, source.gain
        node.missing_left = source.missing_left
        node.left, leaf_ids[n_nodes], leaf_ids[n_nodes + 1] = n_nodes, source.left, source.left + 1
        n_nodes += 2
        if bins.is_category[source.feature]:
            node.set_start, node.set_size = n_bytes, bins.n_bins[source.feature]
            for byte in range((node.set_size + 7) >> 3):
                set_bytes[n_bytes] = growing.category_sets[leaf_ids[number], byte]
                n_bytes += 1
        else:
            node.threshold = bins.edges[bins.first_edge[source.feature] + source.last_left_bin]
        leaf_ids[number] = NOT_A_LEAF
    return n_bytes


@brief_kernel
def record_weights(nodes: np.ndarray, leaf_sums: np.ndarray, bins: Bins) -> None:
    """Set each node's weight. If training saw no missing value, one goes to the heavier child."""
    for number in range(len(nodes) - 1, -1, -1):
        node = nodes[number]
        if node.feature == LEAF:
            node.weight = leaf_sums[number, -1]
        else:
            left, right = nodes[node.left].weight, nodes[node.left + 1].weight
            node.weight = left + right
            if not bins.has_missing[node.feature]:
                node.missing_left = left >= right
