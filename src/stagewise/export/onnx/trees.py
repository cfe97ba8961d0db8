"""Trees as `TreeEnsemble` operators."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stagewise.export.nodes import codes_opposite_missing, full_values, tree_numbers, with_zero_tree
from stagewise.export.onnx.graph import ML, Tensor
from stagewise.model.forest import LEAF, Forest

_BRANCH_LEQ, _BRANCH_MEMBER = 0, 6
_TREES_AT_ONCE = 32
_MAX_REPEATS = 32  # of a subtree, as ONNX Runtime loads the sets above it
_NO_CODE = -1.0


def summed_scores(features: Tensor, forest: Forest) -> Tensor:
    """Rows by outputs. Categories among the features are codes plus one, and 0 if missing."""
    if forest.values.shape[1] > 1:
        return scores_in_order(features, forest)
    # Older runtimes load an operator with sets in a time that is quadratic in its trees.
    size = _TREES_AT_ONCE if forest.nodes["set_size"].any() else forest.n_trees
    parts = [
        _ensemble(features, part, part.values[:, 0], part.nodes["output"], len(forest.baseline))
        for part in _parts(forest, size)
    ]
    return sum(parts[1:], parts[0] + forest.baseline)


def scores_in_order(features: Tensor, forest: Forest) -> Tensor:
    """The same, added tree by tree as the model does, so that tied scores stay tied.

    An ONNX leaf holds one number. Here that is a row of a table, so no tree has to be repeated.
    """
    total: list[Tensor] = []
    for part in _parts(forest, _TREES_AT_ONCE):
        is_leaf, values = part.nodes["feature"] == LEAF, full_values(part, slice(None))
        if not total:
            values[: part.tree_starts[1]] += forest.baseline
        rows = _each_tree(features, part, is_leaf.cumsum() - 1.0).cast(np.int64)
        terms = features.graph.hstack(*total, rows.take_from(values[is_leaf]))
        total = [terms.apply("CumSum", 1).columns([-1])]
    return total[0].apply("Squeeze", [1])


def weighted_median(features: Tensor, forest: Forest, estimator_weights: np.ndarray) -> Tensor:
    """The lowest of the trees' values at which the cumulative weight reaches half the total."""
    values = features.graph.hstack(
        *(_each_tree(features, part, part.values[:, 0]) for part in _parts(forest, _TREES_AT_ONCE))
    )
    ordered, order = values.sorted_rows()
    cumulative = order.take_from(estimator_weights).apply("CumSum", 1)
    n_below = (cumulative < cumulative.columns([-1]) * 0.5).cast(np.int64).apply("ReduceSum", [1])
    return ordered.apply("GatherElements", n_below, axis=1)


def _parts(forest: Forest, n_trees: int) -> Iterator[Forest]:
    for first in range(0, forest.n_trees, n_trees):
        starts = forest.tree_starts[first : first + n_trees + 1]
        nodes, values = forest.nodes[starts[0] : starts[-1]], forest.values[starts[0] : starts[-1]]
        yield replace(forest, nodes=nodes, values=values, tree_starts=starts - starts[0])


def _each_tree(features: Tensor, forest: Forest, weights: np.ndarray) -> Tensor:
    """Rows by trees: the weight of the leaf reached."""
    return _ensemble(features, forest, weights, tree_numbers(forest), forest.n_trees)


def _ensemble(
    features: Tensor, forest: Forest, weights: np.ndarray, targets: np.ndarray, n_targets: int
) -> Tensor:
    """Trees whose leaves add `weights` to `targets`, each with an entry per node."""
    if forest.nodes["set_size"][forest.nodes["feature"] != LEAF].all():
        # Given only sets, ONNX Runtime 1.22 reads every test in a tree as the kind at its root.
        forest = with_zero_tree(forest)
        weights, targets = np.append(weights, 0), np.append(targets, 0)
    nodes, roots = forest.nodes, forest.tree_starts[:-1]
    is_leaf = nodes["feature"] == LEAF
    lefts = roots[tree_numbers(forest)] + nodes["left"] * ~is_leaf
    # Missing and unseen categories are in no set, so a set lists the codes that go the other way.
    is_set = ~is_leaf & (nodes["set_size"] > 0)
    is_swapped = is_set & (nodes["missing_left"] != 0)
    # A tree of one leaf is written as a split with that leaf on both sides.
    trues, falses = lefts + is_swapped, lefts + (~is_leaf & ~is_swapped)
    is_listed = ~is_leaf
    is_listed[roots] = True
    numbers = np.where(is_leaf, is_leaf.cumsum(), is_listed.cumsum()) - 1
    true_ids, false_ids = numbers[trues], numbers[falses]

    # Leaves and splits are numbered apart, but ONNX Runtime takes a root whose children have one
    # number for a leaf. Such a root gets a copy of its leaf, which has a number above any split's.
    clashes = roots[true_ids[roots] == false_ids[roots]]
    on_true, copies = is_leaf[trues[clashes]], is_leaf.sum() + np.arange(len(clashes))
    true_ids[clashes[on_true]], false_ids[clashes[~on_true]] = copies[on_true], copies[~on_true]
    leaves = np.append(np.flatnonzero(is_leaf), np.where(on_true, trues[clashes], falses[clashes]))

    return features.apply(
        "TreeEnsemble",
        domain=ML,
        n_targets=n_targets,
        tree_roots=(is_listed.cumsum() - 1)[roots].tolist(),
        nodes_modes=np.where(is_set, _BRANCH_MEMBER, _BRANCH_LEQ)[is_listed].astype(np.uint8),
        nodes_featureids=(nodes["feature"] * ~is_leaf)[is_listed].tolist(),
        nodes_splits=np.where(is_set, 0.0, nodes["threshold"])[is_listed],
        nodes_missing_value_tracks_true=(nodes["missing_left"] * ~is_set)[is_listed].tolist(),
        nodes_truenodeids=true_ids[is_listed].tolist(),
        nodes_trueleafs=is_leaf[trues][is_listed].astype(int).tolist(),
        nodes_falsenodeids=false_ids[is_listed].tolist(),
        nodes_falseleafs=is_leaf[falses][is_listed].astype(int).tolist(),
        membership_values=_membership_values(forest, trues, falses) if is_set.any() else None,
        leaf_targetids=targets[leaves].tolist(),
        leaf_weights=weights[leaves],
    )


def _membership_values(forest: Forest, trues: np.ndarray, falses: np.ndarray) -> np.ndarray:
    """Each set's codes, then NaN.

    ONNX Runtime unrolls a set of small codes into equality tests, and folds runs of tests whose
    subtrees look alike into a bit mask. It compares subtrees without their leaves' targets or
    their directions for missing values, so it can fold in the next set on the same feature. Older
    versions also revisit the subtree for each code. A set that holds `_NO_CODE` is left whole.
    """
    features, sizes = forest.nodes["feature"], forest.nodes["set_size"]
    repeats, values = np.ones(len(features), np.int64), []
    for at in np.flatnonzero(features != LEAF).tolist():
        repeats[trues[at]] = repeats[falses[at]] = repeats[at]
        if not sizes[at]:
            continue
        codes = (codes_opposite_missing(forest, at) + 1.0).tolist()
        if features[falses[at]] != features[at] and 0 < repeats[at] * len(codes) <= _MAX_REPEATS:
            repeats[trues[at]] *= len(codes)
        else:
            codes.append(_NO_CODE)
        values += [*codes, np.nan]
    return np.array(values)
