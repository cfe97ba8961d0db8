"""A model as the dict that `shap.TreeExplainer` takes.

That dict has no sets of categories. A split on one becomes thresholds between the runs of codes
that go the same way, with a copy of a subtree under each run. The copies share the subtree's
weight, which leaves every path-dependent expectation, and so every SHAP value, as it was.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from stagewise.export.nodes import category_bits, full_values, never_empty
from stagewise.export.requirements import require_expressible
from stagewise.export.shap_background import guarded
from stagewise.model.fitted import Model
from stagewise.model.forest import LEAF, Forest
from stagewise.model.link import Link

MAX_ADDED_NODES = 1_000_000

# By link: what shap calls the raw score. It is told nothing of links that it would apply wrongly.
_OUTPUTS = {
    Link.IDENTITY: "raw_value",
    Link.LOGISTIC: "log_odds",
    Link.SOFTMAX: None,
    Link.LOG: None,
    Link.SORTED: None,
    Link.NORMALISED_LOGISTIC: None,
}

# The greatest value of a run, the child that it goes to, and whether missing values join it.
Run = tuple[float, int, bool]


def to_shap(model: Model) -> dict[str, Any]:
    require_expressible(model, "shap", _OUTPUTS)
    forest = never_empty(model.forest)
    spans = [slice(*ends) for ends in pairwise(forest.tree_starts.tolist())]
    runs = [[_runs(forest, at) for at in range(span.start, span.stop)] for span in spans]
    if sum(map(_count_unfolded, runs)) - len(forest.nodes) > MAX_ADDED_NODES:
        raise ValueError(
            "shap's format has no splits on sets of categories, and spelling this model's out as "
            f"thresholds would add over {MAX_ADDED_NODES:,} nodes. Use predict_contributions."
        )
    is_linked_as_is = not model.has_offset and (model.classes is None or model.link_scale == 1)
    trees = [_unfold(forest, *tree) for tree in zip(spans, runs, strict=True)]
    return {
        "trees": guarded(trees, model),
        "base_offset": forest.baseline.copy(),
        "tree_output": _OUTPUTS[model.link] if is_linked_as_is else None,
        "input_dtype": np.float64,
        "internal_dtype": np.float64,
    }


def _runs(forest: Forest, number: int) -> list[Run]:
    node = forest.nodes[number]
    if node["feature"] == LEAF:
        return []
    left, missing_left = int(node["left"]), bool(node["missing_left"])
    if not node["set_size"]:
        return [(node["threshold"], left, missing_left), (np.inf, left + 1, not missing_left)]
    # One code more stands for all those past the set, which go as missing values do.
    bits = category_bits(forest, number, node["set_size"] + 1)
    ends = [*np.flatnonzero(bits[:-1] != bits[1:]).tolist(), len(bits) - 1]
    runs = [(end + 0.5, left + (not bits[end]), end == ends[-1]) for end in ends]
    # A child that no code reaches still has its share of the weight.
    return runs if len(runs) > 1 else [(-np.inf, left + missing_left, False), *runs]


def _count_unfolded(runs: list[list[Run]]) -> int:
    sizes = [1] * len(runs)
    for at in reversed(range(len(runs))):
        if runs[at]:
            sizes[at] = len(runs[at]) - 1 + sum(sizes[child] for _, child, _ in runs[at])
    return sizes[0]


def _unfold(forest: Forest, span: slice, runs: list[list[Run]]) -> dict[str, np.ndarray]:
    weights = forest.nodes["weight"][span].tolist()

    def whole(at: int, share: float) -> tuple[int, float, list[tuple[Run, float]]]:
        """A copy of a node with a share of its weight, and the share that each run passes on."""
        children = [child for _, child, _ in runs[at]]
        copies = {child: children.count(child) for child in set(children)}
        return at, share * weights[at], [(run, share / copies[run[1]]) for run in runs[at]]

    def part(at: int, held: list[tuple[Run, float]]) -> tuple[int, float, list[tuple[Run, float]]]:
        if len(held) == 1:
            (_, child, _), share = held[0]
            return whole(child, share)
        return at, sum(weights[child] * share for (_, child, _), share in held), held

    queue, written = [whole(0, 1.0)], []
    for at, weight, held in queue:  # it grows as it is read
        if not held:
            written.append((at, weight, 0.0, LEAF, LEAF, LEAF))
            continue
        low, high, left = held[: len(held) // 2], held[len(held) // 2 :], len(queue)
        default = left + any(takes_missing for (_, _, takes_missing), _ in high)
        written.append((at, weight, low[-1][0][0], left, left + 1, default))
        queue += [part(at, low), part(at, high)]
    sources, *columns = map(np.array, zip(*written, strict=True))
    names = (
        "node_sample_weight",
        "thresholds",
        "children_left",
        "children_right",
        "children_default",
    )
    return {
        "features": forest.nodes["feature"][span][sources],
        "values": full_values(forest, span)[sources],
        **dict(zip(names, columns, strict=True)),
    }
