"""Monotone constraints on a tree's leaves, whatever loss or line search gave them their steps."""

from collections.abc import Sequence

import numpy as np

from stagewise.model.forest import LEAF
from stagewise.runtime.compiling import brief_kernel, subroutine


def keep_monotone(
    nodes: np.ndarray, steps: np.ndarray, weights: np.ndarray, directions: Sequence[int]
) -> None:
    """Move the steps, by the least weighted squares, until they obey `directions`.

    Under each split on a constrained feature, no leaf on one side may then pass any leaf on the
    other. Clipping both sides at one level does that, and keeps the order within each side.
    """
    scratch = np.empty((3, len(nodes)), np.int64)
    _clip_bottom_up(nodes, steps, np.array(weights, float), np.array(directions, np.int8), scratch)


@brief_kernel
def _clip_bottom_up(
    nodes: np.ndarray,
    steps: np.ndarray,
    weights: np.ndarray,
    directions: np.ndarray,
    scratch: np.ndarray,
) -> None:
    sizes, firsts, leaves = scratch[0], scratch[1], scratch[2]
    _list_leaves(nodes, sizes, firsts, leaves)
    for number in range(len(nodes) - 1, -1, -1):
        node = nodes[number]
        # A split at infinity separates only missing values from the rest, and they have no order.
        if node.feature == LEAF or not directions[node.feature] or node.threshold == np.inf:
            continue
        low = node.left + (directions[node.feature] < 0)
        high = 2 * node.left + 1 - low
        lower, higher = leaves[firsts[low] :][: sizes[low]], leaves[firsts[high] :][: sizes[high]]
        level = _clipping_level(lower, higher, steps, weights)
        for leaf in lower:
            steps[leaf] = min(steps[leaf], level)
        for leaf in higher:
            steps[leaf] = max(steps[leaf], level)


@subroutine
def _list_leaves(
    nodes: np.ndarray, sizes: np.ndarray, firsts: np.ndarray, leaves: np.ndarray
) -> None:
    """List the leaves from left to right, so that those under any node are a run."""
    for number in range(len(nodes) - 1, -1, -1):
        left = nodes[number].left
        sizes[number] = 1 if nodes[number].feature == LEAF else sizes[left] + sizes[left + 1]
    firsts[0] = 0
    for number in range(len(nodes)):
        left = nodes[number].left
        if nodes[number].feature == LEAF:
            leaves[firsts[number]] = number
        else:
            firsts[left], firsts[left + 1] = firsts[number], firsts[number] + sizes[left]


@subroutine
def _clipping_level(
    lower: np.ndarray, higher: np.ndarray, steps: np.ndarray, weights: np.ndarray
) -> float:
    """Where the weighted excess of the lower side equals the shortfall of the higher."""
    top, bottom = -np.inf, np.inf
    for leaf in lower:
        top = max(top, steps[leaf])
    for leaf in higher:
        bottom = min(bottom, steps[leaf])
    if top <= bottom:  # the sides are already in order
        return top
    for _ in range(50):  # bisection
        level, excess = top / 2 + bottom / 2, 0.0
        for leaf in lower:
            excess += weights[leaf] * max(steps[leaf] - level, 0.0)
        for leaf in higher:
            excess += weights[leaf] * min(steps[leaf] - level, 0.0)
        top, bottom = (top, level) if excess > 0 else (level, bottom)
    return top
