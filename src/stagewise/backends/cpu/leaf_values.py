"""Passes that look up the value of each row's leaf."""

import functools
from collections.abc import Callable

import numpy as np

from stagewise.backends.cpu.pointwise import count_blocks, rows_of
from stagewise.runtime.threads import ThreadPool, parallel


def add(
    scores: np.ndarray,
    leaves: np.ndarray,
    values: np.ndarray,
    outputs: np.ndarray | None,
    pool: ThreadPool,
) -> None:
    if outputs is not None:
        _add_to_outputs(pool, count_blocks(leaves), scores, leaves, values, outputs)
    elif values.ndim == 2:
        _add_to_each_output(pool, len(scores), scores, leaves, values)
    else:
        _add(pool, count_blocks(leaves), scores, leaves, values)


@parallel
def _add(
    block: int, thread: int, scores: np.ndarray, leaves: np.ndarray, values: np.ndarray
) -> None:
    own, own_leaves = scores[rows_of(block)], leaves[rows_of(block)]
    for row in range(len(own)):
        own[row] += values[np.uint32(own_leaves[row])]


@parallel
def _add_to_outputs(
    block: int,
    thread: int,
    scores: np.ndarray,
    leaves: np.ndarray,
    values: np.ndarray,
    outputs: np.ndarray,
) -> None:
    own, own_leaves = scores[:, rows_of(block)], leaves[rows_of(block)]
    for row in range(len(own_leaves)):
        own[outputs[own_leaves[row]], row] += values[own_leaves[row]]


@parallel
def _add_to_each_output(
    output: int, thread: int, scores: np.ndarray, leaves: np.ndarray, values: np.ndarray
) -> None:
    for row in range(len(leaves)):
        scores[output, row] += values[output, np.uint32(leaves[row])]


@functools.cache
def comparison(formula: Callable[..., float]) -> Callable[..., None]:
    """A kernel that writes `formula(y, value of the row's leaf, scale)` for each row."""

    def compare_block(
        block: int,
        thread: int,
        y: np.ndarray,
        leaves: np.ndarray,
        values: np.ndarray,
        scale: float,
        results: np.ndarray,
    ) -> None:
        rows = rows_of(block)
        own_y, own_leaves, own = y[rows], leaves[rows], results[rows]
        for row in range(len(own)):
            own[row] = formula(own_y[row], values[np.uint32(own_leaves[row])], scale)

    return parallel(compare_block)


def misclassified(y: np.ndarray, scores: np.ndarray, pool: ThreadPool) -> np.ndarray:
    wrong = np.empty(len(y))
    _mark_misclassified(pool, count_blocks(y), y, scores, wrong)
    return wrong


@parallel
def _mark_misclassified(
    block: int, thread: int, y: np.ndarray, scores: np.ndarray, wrong: np.ndarray
) -> None:
    rows = rows_of(block)
    own_y, own_scores, own = y[rows], scores[:, rows], wrong[rows]
    for row in range(len(own)):
        winner = 1 if len(scores) == 1 and own_scores[0, row] > 0 else 0
        for output in range(1, len(scores)):
            winner = output if own_scores[output, row] > own_scores[winner, row] else winner
        own[row] = winner != own_y[row]
