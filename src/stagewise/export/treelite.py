"""A model as a `treelite.Model`."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from treelite.model_builder import Metadata, ModelBuilder, PostProcessorFunc, TreeAnnotation

from stagewise.export.nodes import codes_opposite_missing, full_values, never_empty, tree_numbers
from stagewise.export.requirements import require_expressible
from stagewise.model.fitted import Model
from stagewise.model.forest import LEAF, Forest
from stagewise.model.link import Link

_POSTPROCESSORS = {
    Link.IDENTITY: "identity",
    Link.LOGISTIC: "sigmoid",
    Link.MULTILABEL: "sigmoid",
    Link.SOFTMAX: "softmax",
    Link.LOG: "exponential",
}


def to_treelite(model: Model) -> Any:
    require_expressible(model, "Treelite", _POSTPROCESSORS)
    if model.has_offset:
        raise ValueError("Treelite cannot add the offset that this model needs. Use to_onnx().")
    forest, scale = never_empty(model.forest), model.link_scale if model.is_classifier else 1.0
    forest = replace(forest, values=forest.values * scale, baseline=forest.baseline * scale)
    outputs = _output_of_each_tree(forest)
    builder = _builder(model, forest, outputs)
    for start, stop in pairwise(forest.tree_starts.tolist()):
        span = slice(start, stop)
        values = full_values(forest, span) if outputs is None else forest.values[span, 0]
        builder.start_tree()
        for at, value in enumerate(values.tolist()):
            builder.start_node(at)
            _describe_node(builder, forest, start + at, value)
            builder.end_node()
        builder.end_tree()
    return builder.commit()


def _output_of_each_tree(forest: Forest) -> list[int] | None:
    """None unless each tree adds to one score alone."""
    is_leaf = forest.nodes["feature"] == LEAF
    trees, of_leaves = tree_numbers(forest)[is_leaf], forest.nodes["output"][is_leaf]
    outputs = np.zeros(forest.n_trees, np.int64)
    outputs[trees] = of_leaves
    is_narrow = forest.values.shape[1] == 1 and (outputs[trees] == of_leaves).all()
    return outputs.tolist() if is_narrow else None


def _builder(model: Model, forest: Forest, outputs: list[int] | None) -> Any:
    n_outputs, n_trees = len(forest.baseline), forest.n_trees
    owners, zeros = outputs or [-1] * n_trees, [0] * n_trees  # -1 is a leaf for every score
    if model.classes is None:
        task, shape, annotation = "kRegressor", (n_outputs, 1), (owners, zeros)
    else:
        task = "kBinaryClf" if n_outputs == 1 else "kMultiClf"
        shape, annotation = (1, n_outputs), (zeros, owners)
    metadata = Metadata(
        num_feature=len(model.category_counts),
        task_type=task,
        average_tree_output=False,
        num_target=shape[0],
        num_class=[shape[1]] * shape[0],
        leaf_vector_shape=shape if outputs is None else (1, 1),
    )
    return ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=metadata,
        tree_annotation=TreeAnnotation(n_trees, *annotation),
        postprocessor=PostProcessorFunc(_POSTPROCESSORS[model.link]),
        base_scores=forest.baseline.tolist(),
    )


def _describe_node(builder: Any, forest: Forest, number: int, value: Any) -> None:
    node = forest.nodes[number]
    builder.sum_hess(node["weight"])
    if node["feature"] == LEAF:
        builder.leaf(value)
        return
    builder.gain(node["gain"])
    left, missing_left = int(node["left"]), bool(node["missing_left"])
    ways = {"default_left": missing_left, "left_child_key": left, "right_child_key": left + 1}
    if node["set_size"]:
        codes = codes_opposite_missing(forest, number).tolist()
        builder.categorical_test(
            node["feature"], category_list=codes, category_list_right_child=missing_left, **ways
        )
    else:
        builder.numerical_test(node["feature"], node["threshold"], opname="<=", **ways)
