"""Before and after a tree is fitted by weighted least squares."""

import numpy as np

from stagewise.backends.cpu.derivatives import BLOCK, write_pair
from stagewise.backends.cpu.reweighting import count_blocks, rows_of
from stagewise.backends.cpu.sums import add_to_pair, settle
from stagewise.runtime.communicator import LOCAL, Communicator
from stagewise.runtime.threads import ThreadPool, parallel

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
    targets: np.ndarray,
    weights: np.ndarray,
    leaves: np.ndarray,
    n_nodes: int,
    pool: ThreadPool,
    comm: Communicator = LOCAL,
) -> np.ndarray:
    """Each node's sums of `weight * target` and of weights, without the grower's rounding."""
    partials = np.zeros((min(count_blocks(targets), _SUMMING_TASKS), 2, 2 * (n_nodes + _PADDING)))
    _add_by_leaf(pool, len(partials), targets, weights, leaves, partials)
    return settle(partials, comm).reshape(-1, 2)[:n_nodes].T


@parallel
def _add_by_leaf(
    task: int,
    thread: int,
    targets: np.ndarray,
    weights: np.ndarray,
    leaves: np.ndarray,
    partials: np.ndarray,
) -> None:
    n_tasks, sums = len(partials), partials[task]
    start, stop = task * len(targets) // n_tasks, (task + 1) * len(targets) // n_tasks
    for row in range(np.uint64(start), np.uint64(stop)):
        weight = np.float64(weights[row])
        add_to_pair(sums, 2 * leaves[row], weight * targets[row], weight)
