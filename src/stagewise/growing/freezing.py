"""From a draft, which speaks of bins, to a tree that speaks of values."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stagewise.backends.cpu.binning import Bins
from stagewise.backends.cpu.leaves import NOT_A_LEAF
from stagewise.backends.draft import Draft
from stagewise.model.forest import LEAF, NODE, Forest
from stagewise.runtime.compiling import brief_kernel


@dataclass(slots=True)
class Tree:
    """The parts of a `Forest` for one tree. Whoever asked for it fills in `values`."""

    nodes: np.ndarray
    category_sets: np.ndarray
    values: np.ndarray


def assemble(trees: Sequence[Tree], baseline: np.ndarray, trees_per_round: int) -> Forest:
    sizes = [len(tree.nodes) for tree in trees]
    # Joined as bytes, because NumPy compares the fields of every structured array that it joins.
    nodes = np.frombuffer(bytearray().join(tree.nodes.data for tree in trees), NODE)
    set_starts = np.cumsum([0, *(len(tree.category_sets) for tree in trees)])
    nodes["set_start"] += np.repeat(set_starts[:-1], sizes) * (nodes["set_size"] > 0)
    values = np.concatenate([tree.values for tree in trees]) if trees else np.empty(0)
    return Forest(
        nodes=nodes,
        values=values[:, None] if values.ndim == 1 else values,
        tree_starts=np.cumsum([0, *sizes]),
        category_sets=np.frombuffer(
            bytearray().join(t.category_sets.data for t in trees), np.uint8
        ),
        baseline=baseline,
        trees_per_round=trees_per_round,
    )


def take_apart(forest: Forest) -> list[Tree]:
    trees = []
    for start, stop in itertools.pairwise(forest.tree_starts):
        nodes = forest.nodes[start:stop].copy()
        has_set = nodes["set_size"] > 0
        starts, sizes = nodes["set_start"][has_set], (nodes["set_size"][has_set] + 7) // 8
        first, last = (starts.min(), (starts + sizes).max()) if has_set.any() else (0, 0)
        nodes["set_start"][has_set] -= first
        values = forest.values[start:stop]
        words = forest.category_sets[first:last]
        trees.append(Tree(nodes, words, values[:, 0] if values.shape[1] == 1 else values))
    return trees


@brief_kernel
def freeze(
    draft: Draft, bins: Bins, nodes: np.ndarray, drafted: np.ndarray, words: np.ndarray
) -> int:
    """Write the accepted nodes breadth first, and return how many words their sets took.

    `drafted` gets each leaf's number in the draft.
    """
    drafted[0], n_nodes, n_words = 0, 1, 0
    for number in range(len(nodes)):
        node, source = nodes[number], draft.nodes[drafted[number]]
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
                words[n_words] = draft.category_sets[drafted[number], word]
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
