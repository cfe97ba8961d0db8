"""Single trees, and how they make up a forest."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stagewise.model.forest import NODE, Forest


@dataclass(slots=True)
class Tree:
    """The parts of a `Forest` for one tree. The boosting algorithm fills in `values`."""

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
    category_sets = bytearray().join(tree.category_sets.data for tree in trees)
    return Forest(
        nodes=nodes,
        values=values[:, None] if values.ndim == 1 else values,
        tree_starts=np.cumsum([0, *sizes]),
        category_sets=np.frombuffer(category_sets, np.uint8),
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
