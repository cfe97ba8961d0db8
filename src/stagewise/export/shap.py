"""A model as the dict that `shap.TreeExplainer` takes.

That dict has no sets of categories. A split on one becomes thresholds between the runs of codes
that go the same way, with a copy of a subtree under each run. The copies divide the subtree's
weight, which leaves every path-dependent expectation, and so every SHAP value, as it was.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from stagewise.export.nodes import category_bits, full_values, never_empty
from stagewise.export.requirements import require_expressible
from stagewise.export.shap_background import guard_background
from stagewise.model.fitted import Model
from stagewise.model.forest import LEAF, Forest
from stagewise.model.link import Link

MAX_ADDED_NODES = 1_000_000

# By link: what shap calls the raw score. None for links that it would apply wrongly.
_OUTPUTS = {
    Link.IDENTITY: "raw_value",
    Link.LOGISTIC: "log_odds",
    Link.SOFTMAX: None,
    Link.MULTILABEL: None,
    Link.LOG: None,
    Link.SORTED: None,
    Link.NORMALISED_LOGISTIC: None,
}

# The greatest value of a run, the child that it goes to, and whether missing values join it.
Run = tuple[float, int, bool]
_Copy = tuple[int, float, list[tuple[Run, float]]]  # a node, its weight, and its runs left to split


def to_shap(model: Model) -> dict[str, Any]:
    require_expressible(model, "shap", _OUTPUTS)
    forest = never_empty(model.forest)
    spans = [slice(*ends) for ends in pairwise(forest.tree_starts.tolist())]
    runs = [_runs_of_tree(forest, span) for span in spans]
    if sum(map(_count_unfolded, runs)) - len(forest.nodes) > MAX_ADDED_NODES:
        raise ValueError(
            "shap's format has no splits on sets of categories, and writing this model's as "
            f"thresholds would add over {MAX_ADDED_NODES:,} nodes. Use predict_contributions."
        )
    is_linked_as_is = not model.has_offset and (model.classes is None or model.link_scale == 1)
    trees = [_unfold(forest, *tree) for tree in zip(spans, runs, strict=True)]
    return {
        "trees": guard_background(trees, model),
        "base_offset": forest.baseline.copy(),
        "tree_output": _OUTPUTS[model.link] if is_linked_as_is else None,
        "input_dtype": np.float64,
        "internal_dtype": np.float64,
    }


def _runs_of_tree(forest: Forest, span: slice) -> list[list[Run]]:
    """A tree on one column of categories is one lookup, which needs no copies of its splits."""
    nodes = forest.nodes[span]
    splits = np.flatnonzero(nodes["feature"] != LEAF)
    if len(splits) > 1 and nodes["set_size"][0] and not np.ptp(nodes["feature"][splits]):
        reached = np.zeros(nodes["set_size"].max() + 1, np.int64)  # by code
        for at in splits:
            goes_right = ~category_bits(forest, span.start + at, len(reached))
            reached = np.where(reached == at, nodes["left"][at] + goes_right, reached)
        if len(np.unique(reached)) == len(splits) + 1:  # so that no leaf's weight is lost
            return [_runs_of_codes(reached), *([] for _ in nodes[1:])]
    return [_runs(forest, at) for at in range(span.start, span.stop)]


def _runs_of_codes(children: np.ndarray) -> list[Run]:
    ends = [*np.flatnonzero(children[:-1] != children[1:]).tolist(), len(children) - 1]
    return [(end + 0.5, int(children[end]), end == ends[-1]) for end in ends]


def _runs(forest: Forest, number: int) -> list[Run]:
    node = forest.nodes[number]
    if node["feature"] == LEAF:
        return []
    left, missing_left = int(node["left"]), bool(node["missing_left"])
    if not node["set_size"]:
        return [(node["threshold"], left, missing_left), (np.inf, left + 1, not missing_left)]
    # One code more stands for all those past the set, which go as missing values do.
    runs = _runs_of_codes(left + ~category_bits(forest, number, node["set_size"] + 1))
    # A child that no code reaches still has its part of the weight.
    return runs if len(runs) > 1 else [(-np.inf, left + missing_left, False), *runs]


def _count_unfolded(runs: list[list[Run]]) -> int:
    sizes = [1] * len(runs)
    for at in reversed(range(len(runs))):
        if runs[at]:
            sizes[at] = len(runs[at]) - 1 + sum(sizes[child] for _, child, _ in runs[at])
    return sizes[0]


def _unfold(forest: Forest, span: slice, runs: list[list[Run]]) -> dict[str, np.ndarray]:
    weights = forest.nodes["weight"][span].tolist()

    def copy_node(at: int, fraction: float) -> _Copy:
        """A copy of a node with a fraction of its weight, and each run's fraction."""
        children = [child for _, child, _ in runs[at]]
        copies = {child: children.count(child) for child in set(children)}
        return at, fraction * weights[at], [(run, fraction / copies[run[1]]) for run in runs[at]]

    def copy_runs(at: int, remaining: list[tuple[Run, float]]) -> _Copy:
        if len(remaining) == 1:
            (_, child, _), fraction = remaining[0]
            return copy_node(child, fraction)
        weight = sum(weights[child] * fraction for (_, child, _), fraction in remaining)
        return at, weight, remaining

    queue, written = [copy_node(0, 1.0)], []
    for at, weight, remaining in queue:  # breadth first: the loop appends to it
        if not remaining:
            written.append((at, weight, 0.0, LEAF, LEAF, LEAF))
            continue
        half, left = len(remaining) // 2, len(queue)
        low, high = remaining[:half], remaining[half:]
        default = left + any(takes_missing for (_, _, takes_missing), _ in high)
        written.append((at, weight, low[-1][0][0], left, left + 1, default))
        queue += [copy_runs(at, low), copy_runs(at, high)]
    sources, covers, cuts, lefts, rights, defaults = map(np.array, zip(*written, strict=True))
    return {
        "features": forest.nodes["feature"][span][sources],
        "values": full_values(forest, span)[sources],
        "node_sample_weight": covers,
        "thresholds": cuts,
        "children_left": lefts,
        "children_right": rights,
        "children_default": defaults,
    }
