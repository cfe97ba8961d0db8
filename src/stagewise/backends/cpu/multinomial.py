"""The log loss of K classes, where each class's derivatives need all the scores of a row."""

import numpy as np

from stagewise.backends.cpu.derivatives import Sweep, block_of, write_pair
from stagewise.backends.cpu.sums import add_to_pair, write_sum
from stagewise.formulas.elementary import exp, log
from stagewise.runtime.threads import parallel


@parallel
def normalise(block: int, thread: int, sweep: Sweep, log_totals: np.ndarray) -> None:
    """Write each row's `log Σ exp(score)`, and sum the loss."""
    first, y, weights = block_of(sweep, block)
    largest, totals = log_totals[first:], sweep.scratch[thread]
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
        totals[row] = weights[row] * (largest[row] - sweep.scores[y[row], first + row])
    write_sum(sweep.losses[block], 0, totals, len(y))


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


@parallel
def half_statistics(
    block: int,
    thread: int,
    sweep: Sweep,
    log_totals: np.ndarray,
    is_raised: np.ndarray,
    use_hessian: bool,
    probabilities: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """The statistics for raising some classes' scores together. Also keep every probability."""
    first, y, weights = block_of(sweep, block)
    raised, totals, pairs = sweep.scratch[thread], log_totals[first:], statistics[2 * first :]
    for row in range(len(y)):
        raised[row] = 0.0
    for output in range(len(is_raised)):
        scores, kept, share = (
            sweep.scores[output][first:],
            probabilities[output][first:],
            is_raised[output],
        )
        for row in range(len(y)):
            probability = exp(scores[row] - totals[row])
            kept[row], raised[row] = probability, raised[row] + share * probability
    for row in range(len(y)):
        hessian = abs(raised[row] * (1 - raised[row])) if use_hessian else 1.0
        write_pair(pairs, row, weights[row], is_raised[np.uint32(y[row])] - raised[row], hessian)


@parallel
def sum_class(
    output: int,
    thread: int,
    sweep: Sweep,
    probabilities: np.ndarray,
    leaf_of_row: np.ndarray,
    in_bag: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add up one class's pseudo-residuals and hessians in each leaf."""
    y, weights, first_cell = sweep.y, sweep.weights, output * sums.shape[1] // len(probabilities)
    for row in range(probabilities.shape[1]):
        weight = (weights[row] if len(weights) else 1.0) * (in_bag[row] if len(in_bag) else True)
        probability = np.float64(probabilities[output, row])
        residual, hessian = (y[row] == output) - probability, probability * (1 - probability)
        add_to_pair(sums, first_cell + 2 * leaf_of_row[row], weight * residual, weight * hessian)


@parallel
def add_to_class(
    output: int, thread: int, scores: np.ndarray, leaf_of_row: np.ndarray, values: np.ndarray
) -> None:
    for row in range(len(leaf_of_row)):
        scores[output, row] += values[output, np.uint32(leaf_of_row[row])]
