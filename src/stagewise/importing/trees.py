"""Another library's tree, and its translation into ours."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stagewise.model.forest import LEAF, NODE
from stagewise.model.trees import Tree


@dataclass
class SourceTree:
    """Each array has an entry for each node. The root is first, and the rest in any order."""

    left: np.ndarray  # negative on a leaf
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray  # float64 values up to and including this go left
    missing_left: np.ndarray
    weight: np.ndarray  # the one that the library's own TreeSHAP uses
    gain: np.ndarray
    values: np.ndarray  # nodes by leaf width
    output: np.ndarray | int = 0
    # For each split on categories: some of the library's codes, and whether those go left.
    sets: dict[int, tuple[np.ndarray, bool]] = field(default_factory=dict)


class CategoryCodes(NamedTuple):
    """The library's code for each of a column's categories, and which it takes for missing."""

    codes: np.ndarray
    missing_at_thresholds: np.ndarray
    missing_in_sets: np.ndarray


def rounding_limit(thresholds: np.ndarray) -> np.ndarray:
    """The greatest float64 whose nearest float32 is at most each threshold.

    So a library that rounds its input to float32 is matched without rounding ours.
    """
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        nearest = thresholds.astype(np.float32)
        below = np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)
        middle = (below.astype(np.float64) + np.nextafter(below, np.inf)) / 2
        return np.where(middle.astype(np.float32) == below, middle, np.nextafter(middle, -np.inf))


def float32_below(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", under="ignore"):
        return np.nextafter(values.astype(np.float32), -np.inf)


def to_tree(source: SourceTree, category_codes: dict[int, CategoryCodes]) -> Tree:
    order = _breadth_first(source)
    is_split = source.left[order] >= 0
    nodes = np.zeros(len(order), NODE)
    nodes["feature"] = np.where(is_split, source.feature[order], LEAF)
    nodes["left"][is_split] = np.arange(1, len(order), 2)
    for name in "threshold", "missing_left", "gain":
        nodes[name][is_split] = getattr(source, name)[order[is_split]]
    nodes["weight"] = source.weight[order]
    nodes["output"] = np.broadcast_to(source.output, len(source.left))[order] * ~is_split
    words = bytearray()
    for at in np.flatnonzero(np.isin(nodes["feature"], list(category_codes))).tolist():
        node = nodes[at]
        bits = _codes_going_left(source, order[at], category_codes[node["feature"]])
        node["threshold"], node["set_start"], node["set_size"] = 0.0, len(words), len(bits)
        words += np.packbits(bits, bitorder="little").tobytes()
    values = np.where(is_split[:, None], 0.0, source.values[order].astype(np.float64))
    return Tree(nodes, np.frombuffer(words, np.uint8), values)


def _breadth_first(tree: SourceTree) -> np.ndarray:
    """The nodes that the root leads to, with each right child straight after its sibling."""
    left, right, order = tree.left.tolist(), tree.right.tolist(), [0]
    for node in order:
        if left[node] >= 0:
            order += left[node], right[node]
        if len(order) > len(left):
            raise ValueError("The model is damaged: a node of one of its trees has two parents.")
    return np.array(order)


def _codes_going_left(tree: SourceTree, node: int, column: CategoryCodes) -> np.ndarray:
    """A library may also split categories by a threshold on their codes, as for ordered ones."""
    if node in tree.sets:
        listed, go_left = tree.sets[node]
        bits, is_missing = np.isin(column.codes, listed) == go_left, column.missing_in_sets
    else:
        bits, is_missing = column.codes <= tree.threshold[node], column.missing_at_thresholds
    return np.where(is_missing, bool(tree.missing_left[node]), bits)
