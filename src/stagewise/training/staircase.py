"""A step function of one column, as a balanced tree."""

import numpy as np

from stagewise.model.forest import LEAF, NODE
from stagewise.model.trees import Tree

_LEAST_WEIGHT = 1e-9  # as a fraction, in a step that no row is in; SHAP divides by weights


def staircase(
    column: int, thresholds: np.ndarray, values: np.ndarray, weights: np.ndarray, missing: int
) -> Tree:
    """There is one step more than thresholds. Missing values take step number `missing`."""
    spans = [(0, len(values))]
    for start, stop in spans:  # breadth first: the loop appends to it
        if stop - start > 1:
            spans += [(start, (start + stop) // 2), ((start + stop) // 2, stop)]
    starts, stops = np.array(spans).T
    is_split, middles = stops - starts > 1, (starts + stops) // 2
    totals = np.append(0, (weights + _LEAST_WEIGHT * weights.sum()).cumsum())

    nodes = np.zeros(len(spans), NODE)
    nodes["feature"] = np.where(is_split, column, LEAF)
    nodes["weight"] = totals[stops] - totals[starts]
    nodes["left"][is_split] = np.arange(1, len(spans), 2)
    nodes["threshold"][is_split] = thresholds[middles[is_split] - 1]
    nodes["missing_left"] = is_split & (missing < middles)
    return Tree(nodes, np.empty(0, np.uint8), np.where(is_split, 0.0, values[starts]))
