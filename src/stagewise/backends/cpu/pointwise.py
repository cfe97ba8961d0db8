"""A loss's formula run over many rows. The loops are generated, so each is written once."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from stagewise.formulas.losses import Formula
from stagewise.runtime.communicator import Communicator
from stagewise.runtime.compiling import inlined
from stagewise.runtime.structs import Struct
from stagewise.runtime.sums import add_up_by, write_sum
from stagewise.runtime.threads import ThreadPool, parallel

BLOCK = 4096
_SEGMENT = 2000  # the most rows of one leaf that a task takes


class ScoredRows(Struct):
    """Rows `start` to `stop` of a fit, as blocks for threads to claim."""

    y: np.ndarray
    scores: np.ndarray  # output, row
    weights: np.ndarray  # empty if all are 1
    ones: np.ndarray = np.ones(BLOCK)
    statistics: np.ndarray  # the grower's, flat; empty if there are none to write
    log_totals: np.ndarray  # each row's log Σ exp(score), where there are several classes
    start: int
    stop: int
    losses: np.ndarray  # partial sums, by block
    scratch: np.ndarray  # a block for each thread


def count_blocks(rows: np.ndarray) -> int:
    return -(-len(rows) // BLOCK)


@inlined
def rows_of(block: int) -> slice:
    return slice(block * BLOCK, block * BLOCK + BLOCK)


@inlined
def block_of(rows: ScoredRows, block: int) -> tuple[int, np.ndarray, np.ndarray]:
    """A block's first row, its targets and its weights."""
    first = rows.start + block * BLOCK
    y = rows.y[first : min(first + BLOCK, rows.stop)]
    return first, y, rows.weights[first:] if len(rows.weights) else rows.ones


@inlined
def write_pair(pairs: np.ndarray, row: int, weight: float, residual: float, hessian: float) -> None:
    """`pairs` is flat, because a known stride lets the caller's loop be vectorised."""
    pairs[np.uint64(2 * row)], pairs[np.uint64(2 * row + 1)] = weight * residual, weight * hessian


@functools.cache
def loss_pass(formula: Formula) -> Callable[..., None]:
    """A kernel that sums the loss and writes the grower's statistics, unless those are empty."""

    def loss_of_block(
        block: int, thread: int, rows: ScoredRows, parameter: float, unit: float, use_hessian: bool
    ) -> None:
        first, y, weights = block_of(rows, block)
        scores, terms = rows.scores[0][first:], rows.scratch[thread]
        pairs = rows.statistics[2 * first :]
        if len(pairs):
            for row in range(len(y)):
                loss, residual, hessian = formula(y[row], scores[row], parameter)
                terms[row] = weights[row] * loss
                hessian = hessian if use_hessian else 1.0
                write_pair(pairs, row, weights[row], residual * unit, hessian)
        else:
            for row in range(len(y)):
                terms[row] = weights[row] * formula(y[row], scores[row], parameter)[0]
        write_sum(rows.losses[block], 0, terms, len(y))

    return parallel(loss_of_block)


@functools.cache
def _leaf_pass(formula: Formula) -> Callable[..., None]:
    def sum_segment(
        segment: int,
        thread: int,
        segments: np.ndarray,
        grouped: np.ndarray,
        steps: np.ndarray,
        parameter: float,
        scratch: np.ndarray,
        partials: np.ndarray,
    ) -> None:
        step, start, stop = steps[segments[segment, 0]], segments[segment, 1], segments[segment, 2]
        y, scores, weights = grouped[0][start:], grouped[1][start:], grouped[2][start:]
        residuals, hessians = scratch[thread, 0], scratch[thread, 1]
        size = stop - start if not np.isnan(step) else 0
        for row in range(size):
            _, residual, hessian = formula(y[row], scores[row] + step, parameter)
            residuals[row], hessians[row] = weights[row] * residual, weights[row] * hessian
        write_sum(partials[segment], 0, residuals, size)
        write_sum(partials[segment], 1, hessians, size)

    return parallel(sum_segment)


def leaf_derivatives(
    formula: Formula,
    parameter: float,
    grouped: np.ndarray,
    starts: np.ndarray,
    pool: ThreadPool,
    comm: Communicator,
) -> Callable[[np.ndarray], Any]:
    """A function from each leaf's step to its sums of pseudo-residuals and of hessians.

    `grouped` has a row each of targets, scores and weights. Leaves whose step is NaN are skipped.
    """
    cuts = np.union1d(starts, np.arange(0, starts[-1], _SEGMENT))
    leaves = starts.searchsorted(cuts[:-1], "right") - 1
    segments = np.column_stack([leaves, cuts[:-1], cuts[1:]])
    partials = np.empty((len(leaves), 2, 2))
    cells = (2 * leaves[:, None] + [0, 1, 0, 1]).ravel().astype(np.int32)
    sum_segment, scratch = _leaf_pass(formula), np.empty((pool.size, 2, _SEGMENT))

    def derivatives(steps: np.ndarray) -> Any:
        sum_segment(pool, len(segments), segments, grouped, steps, parameter, scratch, partials)
        return add_up_by(cells, partials.ravel(), 2 * len(steps), comm).reshape(-1, 2).T.copy()

    return derivatives
