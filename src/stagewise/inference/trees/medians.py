"""Weighted medians: the lowest value at which the cumulative weight reaches half the total."""

import numpy as np

from stagewise.inference.trees.blocks import BLOCK_ROWS, LeafBatch, count_blocks, thread_scratch
from stagewise.inference.trees.leaf_numbering import LeafNumbering
from stagewise.model.forest import Forest
from stagewise.runtime.compiling import subroutine
from stagewise.runtime.lookups import look_up, stack_array
from stagewise.runtime.simd import lane_max, load, splat, store, where
from stagewise.runtime.threads import ThreadPool, parallel

_LANES = 16  # rows whose medians are sought together


class LeafMedians:
    def __init__(self, forest: Forest, numbering: LeafNumbering) -> None:
        self._starts, self._values = numbering.leaf_starts, forest.values[numbering.leaf_nodes, 0]

    def of(self, batch: LeafBatch, weights: np.ndarray, pool: ThreadPool) -> np.ndarray:
        """A column of each row's median over the first trees, as many as there are weights."""
        medians, scratch = np.empty(batch.rows.stop - batch.rows.start), _scratch(weights, pool)
        _medians_of_leaves(
            pool,
            batch.n_blocks,
            batch.leaves,
            self._starts,
            self._values,
            weights,
            scratch,
            medians,
        )
        return medians[:, None]


def weighted_medians(predictions: np.ndarray, weights: np.ndarray, pool: ThreadPool) -> np.ndarray:
    """The median of each row of a rows-by-learners matrix. NaN counts as the highest value."""
    predictions = np.require(predictions, np.float64, ["C", "A", "W"])
    n_rows, n_learners = predictions.shape
    if not n_learners:
        raise ValueError("A median needs at least one learner.")
    if np.shape(weights) != (n_learners,):
        raise ValueError(f"{n_learners} learners need as many weights, not {np.shape(weights)}.")
    weights, medians = np.array(weights, np.float64), np.empty(n_rows)
    write_medians(predictions, weights, medians, pool)
    # The kernel reads NaN as infinity.
    doubtful = np.flatnonzero(medians == np.inf)
    is_number = ~np.isnan(predictions[doubtful])
    is_nan = (is_number @ weights < weights.sum() / 2) | ~is_number.any(axis=1)
    medians[doubtful[is_nan]] = np.nan
    return medians


def write_medians(
    votes: np.ndarray, weights: np.ndarray, medians: np.ndarray, pool: ThreadPool
) -> None:
    """`weighted_medians` without its checks, for contiguous float64 votes that are all numbers."""
    scratch = _scratch(weights, pool)
    _medians_of_rows(pool, count_blocks(len(votes)), votes, weights, scratch, medians)


def _scratch(weights: np.ndarray, pool: ThreadPool) -> np.ndarray:
    return thread_scratch(pool, len(weights) * _LANES, np.float64)


@parallel
def _medians_of_leaves(
    block: int,
    thread: int,
    leaves: np.ndarray,
    leaf_starts: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    scratch: np.ndarray,
    medians: np.ndarray,
) -> None:
    votes, picks, start = scratch[thread], leaves[block], block * BLOCK_ROWS
    for row in range(0, min(BLOCK_ROWS, len(medians) - start), _LANES):
        for tree in range(len(weights)):
            place = tree * BLOCK_ROWS + row
            store(votes, tree * _LANES, look_up(values, leaf_starts[tree], picks, place, _LANES))
        _bisect(votes, weights, medians, start + row)


@parallel
def _medians_of_rows(
    block: int,
    thread: int,
    predictions: np.ndarray,
    weights: np.ndarray,
    scratch: np.ndarray,
    medians: np.ndarray,
) -> None:
    votes = scratch[thread]
    for row in range(block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, len(medians)), _LANES):
        for learner in range(len(weights)):
            store(votes, learner * _LANES, splat(0.0, _LANES))  # for lanes past the last row
            for lane in range(min(_LANES, len(medians) - row)):
                vote = predictions[row + lane, learner]
                votes[learner * _LANES + lane] = vote if vote == vote else np.inf
        _bisect(votes, weights, medians, row)


@subroutine
def _bisect(votes: np.ndarray, weights: np.ndarray, medians: np.ndarray, start: int) -> None:
    """Close in on each lane's median from both sides. The bounds are always votes, so they meet."""
    low, high, total = splat(np.inf, _LANES), splat(-np.inf, _LANES), 0.0
    for learner in range(len(weights)):
        vote = load(votes, learner * _LANES, _LANES)
        low, high, total = min(low, vote), max(high, vote), total + weights[learner]
    while lane_max(where(low < high, splat(1.0, _LANES), 0.0)):
        middle = low * 0.5 + high * 0.5
        middle = where(middle < high, max(middle, low), low)
        weight_below, below, above = splat(0.0, _LANES), low, high
        for learner in range(len(weights)):
            vote = load(votes, learner * _LANES, _LANES)
            is_below = vote <= middle
            weight_below += where(is_below, splat(weights[learner], _LANES), 0.0)
            below = where(is_below, max(below, vote), below)
            above = where(is_below, above, min(above, vote))
        is_reached = weight_below >= total / 2
        low, high = where(is_reached, low, above), where(is_reached, below, high)
    found = stack_array(_LANES, np.float64)
    store(found, 0, low)
    for lane in range(min(_LANES, len(medians) - start)):
        medians[start + lane] = found[lane]
