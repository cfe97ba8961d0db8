"""Passes over the rows for the weak learners' trees, which are grown on labels or on targets."""

import numpy as np

from stagewise.backends.cpu.pointwise import BLOCK, rows_of, write_pair
from stagewise.runtime.sums import add_to_pair
from stagewise.runtime.threads import parallel

_LIGHTEST = 1e-30  # so that no weight is zero as a float32


@parallel
def write_class_pairs(
    block: int, thread: int, labels: np.ndarray, weights: np.ndarray, statistics: np.ndarray
) -> None:
    """`statistics` is flat."""
    own_labels, own = labels[rows_of(block)], weights[rows_of(block)]
    pairs = statistics[2 * block * BLOCK :]
    for row in range(len(own)):
        write_pair(pairs, row, 1.0, own_labels[row], own[row] + _LIGHTEST)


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


@parallel
def sum_by_leaf(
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
