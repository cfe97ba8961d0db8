"""A loss's formula run over many rows. The loops are generated, so each is written once."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from stagewise.formulas.losses import Formula
from stagewise.runtime.compiling import inlined
from stagewise.runtime.instructions import add_in_any_order
from stagewise.runtime.structs import Struct
from stagewise.runtime.team import Team, parallel

BLOCK = 4096
_ONES = np.ones(BLOCK)


class Sweep(Struct):
    """Rows `start` to `stop` of a fit, as blocks for threads to claim."""

    y: np.ndarray
    scores: np.ndarray  # output, row
    weights: np.ndarray  # empty if all are 1
    ones: np.ndarray
    start: int
    stop: int
    losses: np.ndarray  # each block's weighted sum


def new_sweep(
    y: np.ndarray, scores: np.ndarray, weights: np.ndarray, start: int, stop: int
) -> Sweep:
    losses = np.zeros(-(-(stop - start) // BLOCK))
    return Sweep(
        y=y, scores=scores, weights=weights, ones=_ONES, start=start, stop=stop, losses=losses
    )


@inlined
def block_of(sweep: Sweep, block: int) -> tuple[int, np.ndarray, np.ndarray]:
    """A block's first row, its targets and its weights."""
    first = sweep.start + block * BLOCK
    y = sweep.y[first : min(first + BLOCK, sweep.stop)]
    return first, y, sweep.weights[first:] if len(sweep.weights) else sweep.ones


@inlined
def write_pair(pairs: np.ndarray, row: int, weight: float, residual: float, hessian: float) -> None:
    """`pairs` is flat: only with a known distance between them does the caller vectorise."""
    pairs[np.uint64(2 * row)], pairs[np.uint64(2 * row + 1)] = weight * residual, weight * hessian


def _specialise(task: Callable[..., None], formula: Formula) -> Callable[..., None]:
    task.__qualname__ = f"{task.__name__}_{formula.__name__}"
    return parallel(task)


@functools.cache
def loss_pass(formula: Formula) -> Callable[..., None]:
    """A kernel that sums the loss and writes the grower's statistics, where it is given room."""

    def sweep_block(
        block: int,
        thread: int,
        sweep: Sweep,
        parameter: float,
        unit: float,
        use_hessian: bool,
        statistics: np.ndarray,
    ) -> None:
        first, y, weights = block_of(sweep, block)
        scores, pairs, total = sweep.scores[0][first:], statistics[2 * first :], 0.0
        for row in range(len(y) if len(pairs) else 0):
            loss, residual, hessian = formula(y[row], scores[row], parameter)
            total = add_in_any_order(total, weights[row] * loss)
            write_pair(pairs, row, weights[row], residual * unit, hessian if use_hessian else 1.0)
        for row in range(0 if len(pairs) else len(y)):
            total = add_in_any_order(
                total, weights[row] * formula(y[row], scores[row], parameter)[0]
            )
        sweep.losses[block] = total

    return _specialise(sweep_block, formula)


@functools.cache
def _leaf_pass(formula: Formula) -> Callable[..., None]:
    def sum_piece(
        piece: int,
        thread: int,
        pieces: np.ndarray,
        grouped: np.ndarray,
        steps: np.ndarray,
        parameter: float,
        sums: np.ndarray,
    ) -> None:
        step, start, stop = steps[pieces[piece, 0]], pieces[piece, 1], pieces[piece, 2]
        residuals, hessians = 0.0, 0.0
        for row in range(np.uint64(start), np.uint64(stop if step == step else start)):
            _, residual, hessian = formula(grouped[0, row], grouped[1, row] + step, parameter)
            residuals = add_in_any_order(residuals, grouped[2, row] * residual)
            hessians = add_in_any_order(hessians, grouped[2, row] * hessian)
        sums[0, piece], sums[1, piece] = residuals, hessians

    return _specialise(sum_piece, formula)


def leaf_derivatives(
    formula: Formula, parameter: float, grouped: np.ndarray, starts: np.ndarray, team: Team
) -> Callable[[np.ndarray], Any]:
    """A function from each leaf's step to its sums of pseudo-residuals and of hessians.

    `grouped` has a row each of targets, scores and weights. Leaves whose step is NaN are skipped.
    """
    cuts = np.union1d(starts, np.arange(0, starts[-1], 4 * BLOCK))
    leaves = starts.searchsorted(cuts[:-1], "right") - 1
    pieces, sums = np.column_stack([leaves, cuts[:-1], cuts[1:]]), np.empty((2, len(leaves)))
    sum_piece = _leaf_pass(formula)

    def derivatives(steps: np.ndarray) -> Any:
        sum_piece(team, len(pieces), pieces, grouped, steps, parameter, sums)
        return [np.bincount(leaves, part, len(steps)) for part in sums]

    return derivatives
