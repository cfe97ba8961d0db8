"""Trees as `TreeEnsemble` operators."""

import numpy as np

from stagewise.export.nodes import codes_apart_from_missing, full_values
from stagewise.export.onnx.graph import ML, Tensor
from stagewise.model.forest import LEAF, Forest

_BRANCH_LEQ, _BRANCH_MEMBER = 0, 6
_WIDE_TREES_AT_ONCE = 32


def summed_scores(features: Tensor, forest: Forest) -> Tensor:
    """Rows by outputs. Categories among the features are codes plus one, and 0 if missing."""
    if forest.values.shape[1] == 1:
        targets, n_targets = forest.nodes["output"], len(forest.baseline)
        sums = _ensemble(
            features, forest, 0, forest.n_trees, forest.values[:, 0], targets, n_targets
        )
        return sums + forest.baseline
    # An ONNX leaf holds one number. Here that is a row of a table, so no tree has to be repeated.
    parts = []
    for first in range(0, forest.n_trees, _WIDE_TREES_AT_ONCE):
        stop = min(first + _WIDE_TREES_AT_ONCE, forest.n_trees)
        span = slice(*forest.tree_starts[[first, stop]])
        is_leaf = forest.nodes["feature"][span] == LEAF
        rows = _each_tree(features, forest, first, stop, is_leaf.cumsum() - 1.0).cast(np.int64)
        values = rows.pick_from(full_values(forest, span)[is_leaf])
        parts.append(values.apply("ReduceSum", [1], keepdims=0))
    return sum(parts[1:], parts[0] + forest.baseline)


def weighted_median(features: Tensor, forest: Forest, says: np.ndarray) -> Tensor:
    """The lowest of the trees' values at which the cumulative say reaches half the total."""
    values = _each_tree(features, forest, 0, forest.n_trees, forest.values[:, 0])
    ordered, order = values.sorted_rows()
    cumulative = order.pick_from(says).apply("CumSum", 1)
    n_below = (cumulative < cumulative.columns([-1]) * 0.5).cast(np.int64).apply("ReduceSum", [1])
    return ordered.apply("GatherElements", n_below, axis=1)


def _each_tree(
    features: Tensor, forest: Forest, first: int, stop: int, weights: np.ndarray
) -> Tensor:
    """Rows by trees: the weight of the leaf reached."""
    targets = np.arange(stop - first).repeat(np.diff(forest.tree_starts[first : stop + 1]))
    return _ensemble(features, forest, first, stop, weights, targets, stop - first)


def _ensemble(
    features: Tensor,
    forest: Forest,
    first: int,
    stop: int,
    weights: np.ndarray,
    targets: np.ndarray,
    n_targets: int,
) -> Tensor:
    """A run of trees whose leaves add `weights` to `targets`, each with an entry per node."""
    starts = forest.tree_starts[first : stop + 1]
    nodes, roots = forest.nodes[starts[0] : starts[-1]], starts[:-1] - starts[0]
    is_leaf = nodes["feature"] == LEAF
    # A tree of one leaf is written as a split with that leaf on both sides.
    is_listed = ~is_leaf
    is_listed[roots] = True
    numbers = np.where(is_leaf, is_leaf.cumsum(), is_listed.cumsum()) - 1
    splits, is_split = nodes[is_listed], ~is_leaf[is_listed]
    lefts = roots.repeat(np.diff(starts))[is_listed] + splits["left"] * is_split

    # Missing and unseen categories are in no set, so a set lists the codes that go the other way.
    is_set = is_split & (splits["set_size"] > 0)
    is_swapped = is_set & (splits["missing_left"] != 0)
    trues, falses = lefts + is_swapped, lefts + (is_split & ~is_swapped)
    members = [
        codes_apart_from_missing(forest, number) + 1.0
        for number in starts[0] + np.flatnonzero(is_listed)[is_set]
    ]
    modes = np.full(len(splits), _BRANCH_LEQ, np.uint8)
    modes[is_set] = [_BRANCH_MEMBER if len(codes) else _BRANCH_LEQ for codes in members]
    listed = [np.append(codes, np.nan) for codes in members if len(codes)]
    return features.apply(
        "TreeEnsemble",
        domain=ML,
        n_targets=n_targets,
        tree_roots=(is_listed.cumsum() - 1)[roots].tolist(),
        nodes_modes=modes,
        nodes_featureids=(splits["feature"] * is_split).tolist(),
        nodes_splits=np.where(is_set, -1.0, splits["threshold"]),  # an empty set holds no code
        nodes_missing_value_tracks_true=(splits["missing_left"] * ~is_set).tolist(),
        nodes_truenodeids=numbers[trues].tolist(),
        nodes_trueleafs=is_leaf[trues].astype(int).tolist(),
        nodes_falsenodeids=numbers[falses].tolist(),
        nodes_falseleafs=is_leaf[falses].astype(int).tolist(),
        membership_values=np.concatenate(listed) if listed else None,
        leaf_targetids=targets[is_leaf].tolist(),
        leaf_weights=weights[is_leaf],
    )
