"""Harrell's concordance in O(n log n), with a Fenwick tree over the ranks of the risks."""

import numpy as np

from stagewise.runtime.compiling import inlined, kernel


def concordance(y: np.ndarray, weights: np.ndarray, risks: np.ndarray) -> float:
    order = np.lexsort([np.signbit(y), np.abs(y)])[::-1]
    distinct, ranks = np.unique(risks[order], return_inverse=True)
    tree = np.zeros(len(distinct) + 1)
    agreeing, total = _weigh_pairs(y[order], weights[order] / weights.max(), ranks + 1, tree)
    return min(agreeing / total, 1.0)


@kernel
def _weigh_pairs(
    y: np.ndarray, weights: np.ndarray, ranks: np.ndarray, tree: np.ndarray
) -> tuple[float, float]:
    """The rows come latest first. Each event is compared with the rows known to outlast it."""
    agreeing = total = outlasting = 0.0
    n_added = 0
    for row in range(len(y)):
        if np.signbit(y[row]):
            continue
        while y[n_added] != y[row] or np.signbit(y[n_added]):
            rank = ranks[n_added]
            while rank < len(tree):
                tree[rank] += weights[n_added]
                rank += rank & -rank
            outlasting += weights[n_added]
            n_added += 1
        lower, no_higher = _weight_up_to(tree, ranks[row] - 1), _weight_up_to(tree, ranks[row])
        agreeing += weights[row] * (lower + no_higher) / 2
        total += weights[row] * outlasting
    return agreeing, total


@inlined
def _weight_up_to(tree: np.ndarray, rank: int) -> float:
    total = 0.0
    while rank:
        total += tree[rank]
        rank &= rank - 1
    return total
