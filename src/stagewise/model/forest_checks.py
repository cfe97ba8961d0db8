"""A forest as named arrays, and the checks that let kernels walk a loaded one without guards."""

import numpy as np

from stagewise.model.file import Arrays, damaged
from stagewise.model.forest import LEAF, NODE, Forest
from stagewise.model.limits import MAX_CLASSES, MAX_DEPTH

_LAYOUT: dict[str, tuple[np.dtype, int]] = {
    "nodes": (NODE, 1),
    "values": (np.dtype(np.float64), 2),
    "tree_starts": (np.dtype(np.int64), 1),
    "category_sets": (np.dtype(np.uint8), 1),
    "baseline": (np.dtype(np.float64), 1),
    "trees_per_round": (np.dtype(np.int64), 0),
}


def forest_to_arrays(forest: Forest) -> Arrays:
    arrays = {
        name: np.asarray(getattr(forest, name), dtype) for name, (dtype, _) in _LAYOUT.items()
    }
    if forest.values.shape[1] > 1:  # wide leaves are most of a file, and may fit in half the bits
        with np.errstate(over="ignore"):
            narrow = forest.values.astype(np.float32)
        arrays["values"] = narrow if np.array_equal(narrow, forest.values) else arrays["values"]
    return arrays


def forest_from_arrays(arrays: Arrays, category_counts: np.ndarray) -> Forest:
    """Raises ModelFileError unless every walk ends at a leaf and every index is in range."""
    values = arrays.get("values")
    if values is not None and values.dtype == np.float32 and values.shape[1:] > (1,):
        arrays = arrays | {"values": values.astype(np.float64)}
    for name, (dtype, n_dimensions) in _LAYOUT.items():
        array = arrays.get(name)
        _require(
            array is not None and array.dtype == dtype and array.ndim == n_dimensions,
            f"the array {name!r} is absent or of the wrong type",
        )
    parts = {name: np.require(arrays[name], requirements=["C", "A", "W"]) for name in _LAYOUT}
    trees_per_round = int(parts.pop("trees_per_round"))
    forest = Forest(**parts, trees_per_round=trees_per_round)
    _check_sizes(forest)
    nodes = forest.nodes
    features = nodes["feature"].copy()
    _require(_within(features, LEAF, len(category_counts) - 1), "a split is on no known column")
    splits = np.flatnonzero(features != LEAF)
    _check_links(forest, splits)
    _check_sets(forest, splits, np.asarray(category_counts)[features[splits]])
    _check_numbers(forest, splits)
    return forest


def _check_sizes(forest: Forest) -> None:
    starts, n_nodes = forest.tree_starts, len(forest.nodes)
    _require(
        len(starts) > 0
        and starts[0] == 0
        and starts[-1] == n_nodes < 2**31
        and (starts[1:] > starts[:-1]).all(),
        "its trees do not add up to its nodes",
    )
    _require(
        0 < forest.trees_per_round <= MAX_CLASSES and forest.n_trees % forest.trees_per_round == 0,
        "its trees do not add up to whole rounds",
    )
    _require(
        len(forest.values) == n_nodes
        and 0 < forest.values.shape[1] <= len(forest.baseline) <= MAX_CLASSES,
        "its leaf values do not fit its nodes and scores",
    )


def _check_links(forest: Forest, splits: np.ndarray) -> None:
    starts = forest.tree_starts
    sizes, split_counts = np.diff(starts), np.diff(splits.searchsorted(starts))
    _require((sizes == 2 * split_counts + 1).all(), "a tree has the wrong number of leaves")
    lefts = starts[:-1].repeat(split_counts) + forest.nodes["left"][splits]
    are_later = (splits < lefts) & (lefts + 1 < starts[1:].repeat(split_counts))
    _require(are_later.all(), "a node's children are not later nodes of its tree")
    # There are as many links as nodes below the roots, so if each has a parent, none has two.
    is_reached = np.zeros(len(forest.nodes), bool)
    is_reached[starts[:-1]] = is_reached[lefts] = is_reached[1:][lefts] = True
    _require(is_reached.all(), "a node has no parent, or two")
    if split_counts.max(initial=0) > MAX_DEPTH:
        depth = _depth(len(forest.nodes), splits, lefts)
        _require(depth <= MAX_DEPTH, f"a tree is deeper than the limit of {MAX_DEPTH:,}")


def _depth(n_nodes: int, splits: np.ndarray, lefts: np.ndarray) -> int:
    """The greatest depth, found by doubling how far up each node looks."""
    ancestors = np.arange(n_nodes)
    ancestors[lefts] = ancestors[lefts + 1] = splits
    depths = (ancestors != np.arange(n_nodes)).astype(np.int64)
    while (further := depths[ancestors]).any():
        depths += further
        ancestors = ancestors[ancestors]
    return int(depths.max())


def _check_sets(forest: Forest, splits: np.ndarray, n_categories: np.ndarray) -> None:
    all_sizes, on_categories = forest.nodes["set_size"], n_categories > 0
    set_splits = splits[on_categories]
    _require(np.count_nonzero(all_sizes) == len(set_splits), "a split does not suit its column")
    sets = forest.nodes.take(set_splits)
    starts, sizes = sets["set_start"].astype(np.int64), sets["set_size"].astype(np.int64)
    fits_column = (sizes > 0) & (sizes <= n_categories[on_categories])
    _require(fits_column.all(), "a split does not suit its column")
    is_in_range = (starts >= 0) & (starts + (sizes + 7) // 8 <= len(forest.category_sets))
    _require(is_in_range.all(), "a set of categories is out of range")


def _check_numbers(forest: Forest, splits: np.ndarray) -> None:
    nodes, values = forest.nodes, forest.values
    last_output = len(forest.baseline) - values.shape[1]
    _require(_within(nodes["output"].copy(), 0, last_output), "a leaf adds to no known score")
    _require(_within(nodes["missing_left"].copy(), 0, 1), "missing values go neither way")
    _require(not np.isnan(nodes["threshold"]).any(), "a threshold is NaN")
    for numbers in values, forest.baseline, nodes["gain"], nodes["weight"]:
        _require(np.isfinite(numbers).all(), "a value, gain or weight is not finite")
    _require(not values.take(splits, axis=0).any(), "a split has a leaf's value")


def _within(integers: np.ndarray, lowest: int, highest: int) -> bool:
    return len(integers) == 0 or bool(integers.min() >= lowest and integers.max() <= highest)


def _require(holds: bool | np.bool_, cause: str) -> None:
    if not holds:
        raise damaged(cause)
