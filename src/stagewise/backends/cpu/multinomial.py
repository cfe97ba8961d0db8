"""The log loss of K classes, where each class's derivatives need all the scores of a row."""

import numpy as np

from stagewise.backends.cpu.derivatives import Sweep, block_of, write_pair
from stagewise.formulas.elementary import exp, log
from stagewise.runtime.instructions import add_in_any_order
from stagewise.runtime.team import parallel


@parallel
def normalise(
    block: int, thread: int, sweep: Sweep, log_totals: np.ndarray, scratch: np.ndarray
) -> None:
    """Write each row's `log Σ exp(score)`, and sum the loss."""
    first, y, weights = block_of(sweep, block)
    largest, totals, loss = log_totals[first:], scratch[thread], 0.0
    for row in range(len(y)):
        largest[row], totals[row] = -np.inf, 0.0
    for output in range(len(sweep.scores)):
        scores = sweep.scores[output][first:]
        for row in range(len(y)):
            largest[row] = scores[row] if scores[row] > largest[row] else largest[row]
    for output in range(len(sweep.scores)):
        scores = sweep.scores[output][first:]
        for row in range(len(y)):
            totals[row] += exp(scores[row] - largest[row])
    for row in range(len(y)):
        largest[row] += log(totals[row])
    for row in range(len(y)):
        loss = add_in_any_order(
            loss, weights[row] * (largest[row] - sweep.scores[y[row], first + row])
        )
    sweep.losses[block] = loss


@parallel
def class_statistics(
    block: int,
    thread: int,
    sweep: Sweep,
    log_totals: np.ndarray,
    output: int,
    hessian_factor: float,
    statistics: np.ndarray,
) -> None:
    """A factor of 0 asks for least squares: every hessian is then 1."""
    first, y, weights = block_of(sweep, block)
    scores, totals, pairs = (
        sweep.scores[output][first:],
        log_totals[first:],
        statistics[2 * first :],
    )
    for row in range(len(y)):
        probability = exp(scores[row] - totals[row])
        hessian = hessian_factor * probability * (1 - probability) if hessian_factor else 1.0
        write_pair(pairs, row, weights[row], (y[row] == output) - probability, hessian)
