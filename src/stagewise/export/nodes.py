"""What every format needs to know about a forest's nodes."""

from dataclasses import replace

import numpy as np

from stagewise.model.forest import LEAF, NODE, Forest


def tree_numbers(forest: Forest) -> np.ndarray:
    return np.arange(forest.n_trees).repeat(np.diff(forest.tree_starts))


def thresholds_by_feature(forest: Forest) -> dict[int, np.ndarray]:
    """The distinct thresholds of each numeric feature that has any, in rising order."""
    splits = forest.nodes[(forest.nodes["feature"] != LEAF) & (forest.nodes["set_size"] == 0)]
    splits = splits[splits["feature"].argsort()]
    features, starts = np.unique(splits["feature"], return_index=True)
    groups = np.split(splits["threshold"], starts)[1:]
    return dict(zip(features.tolist(), map(np.unique, groups), strict=True))


def category_bits(forest: Forest, split: int, n_codes: int) -> np.ndarray:
    """Whether the split sends each code left. Those past its set go the way of missing values."""
    node = forest.nodes[split]
    size = min(int(node["set_size"]), n_codes)
    bits = np.full(n_codes, node["missing_left"] != 0)
    words = forest.category_sets[node["set_start"] :][: (size + 7) // 8]
    bits[:size] = np.unpackbits(words, count=size, bitorder="little")
    return bits


def codes_opposite_missing(forest: Forest, split: int) -> np.ndarray:
    """The codes that go to the opposite side from missing and unseen categories."""
    node = forest.nodes[split]
    return np.flatnonzero(category_bits(forest, split, node["set_size"]) != node["missing_left"])


def full_values(forest: Forest, nodes: slice) -> np.ndarray:
    """What some nodes add to every score."""
    values = forest.values[nodes]
    is_leaf = forest.nodes["feature"][nodes] == LEAF
    outputs = (forest.nodes["output"][nodes] * is_leaf)[:, None] + np.arange(values.shape[1])
    full = np.zeros((len(values), len(forest.baseline)))
    np.put_along_axis(full, outputs, values, axis=1)
    return full


def centred(forest: Forest) -> Forest:
    """The forest whose scores are this one's less their mean."""
    values, nodes = full_values(forest, slice(None)), forest.nodes.copy()
    nodes["output"] = 0
    values -= values.mean(axis=1, keepdims=True)
    baseline = forest.baseline - forest.baseline.mean()
    return replace(forest, nodes=nodes, values=values, baseline=baseline)


def never_empty(forest: Forest) -> Forest:
    """No format takes a model without trees, so such a model gets one leaf of value zero."""
    return forest if forest.n_trees else with_zero_tree(replace(forest, values=np.zeros((0, 1))))


def with_zero_tree(forest: Forest) -> Forest:
    leaf = np.zeros(1, NODE)
    leaf["feature"], leaf["weight"] = LEAF, 1.0
    nodes, values = np.append(forest.nodes, leaf), np.pad(forest.values, [(0, 1), (0, 0)])
    starts = np.append(forest.tree_starts, len(nodes))
    return replace(forest, nodes=nodes, values=values, tree_starts=starts)
