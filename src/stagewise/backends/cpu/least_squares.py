"""Before and after a tree is fitted by weighted least squares."""

import numpy as np

from stagewise.backends.cpu.derivatives import BLOCK, write_pair
from stagewise.backends.cpu.reweighting import count_blocks, rows_of
from stagewise.runtime.team import Team, parallel

_SUMMING_TASKS = 4
_PADDING = 4  # nodes, which keep the tasks' sums a cache line apart


@parallel
def write_weighted_pairs(
    block: int,
    thread: int,
    targets: np.ndarray,
    weights: np.ndarray,
    statistics: np.ndarray,
    in_bag: np.ndarray,
) -> None:
    """Fill the flat `statistics`, and flag the rows that have weight unless `in_bag` is empty."""
    own, own_weights = targets[rows_of(block)], weights[rows_of(block)]
    pairs, flags = statistics[2 * block * BLOCK :], in_bag[rows_of(block)]
    for row in range(len(own)):
        write_pair(pairs, row, own_weights[row], own[row], 1.0)
    for row in range(len(flags)):
        flags[row] = own_weights[row] > 0


def leaf_sums(
    targets: np.ndarray, weights: np.ndarray, leaves: np.ndarray, n_nodes: int, team: Team
) -> np.ndarray:
    """Each node's sums of `weight * target` and of weights, without the grower's rounding."""
    sums = np.zeros((min(count_blocks(targets), _SUMMING_TASKS), n_nodes + _PADDING, 2))
    _add_by_leaf(team, len(sums), targets, weights, leaves, sums)
    return sums[:, :n_nodes].sum(axis=0).T


@parallel
def _add_by_leaf(
    task: int,
    thread: int,
    targets: np.ndarray,
    weights: np.ndarray,
    leaves: np.ndarray,
    sums: np.ndarray,
) -> None:
    start, stop = task * len(targets) // len(sums), (task + 1) * len(targets) // len(sums)
    own = sums[task]
    for row in range(np.uint64(start), np.uint64(stop)):
        leaf = np.uint32(leaves[row])
        own[leaf, 0] += weights[row] * targets[row]
        own[leaf, 1] += weights[row]
