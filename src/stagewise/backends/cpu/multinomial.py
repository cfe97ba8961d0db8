"""The log loss of K classes, where each class's derivatives need all the scores of a row."""

import numpy as np

from stagewise.backends.cpu.pointwise import ScoredRows, block_of, write_pair
from stagewise.formulas.elementary import exp, log
from stagewise.runtime.sums import add_to_pair, write_sum
from stagewise.runtime.threads import parallel


@parallel
def normalise(block: int, thread: int, rows: ScoredRows) -> None:
    """Write each row's `log Σ exp(score)`, and sum the loss."""
    first, y, weights = block_of(rows, block)
    largest, totals = rows.log_totals[first:], rows.scratch[thread]
    for row in range(len(y)):
        largest[row], totals[row] = -np.inf, 0.0
    for output in range(len(rows.scores)):
        scores = rows.scores[output][first:]
        for row in range(len(y)):
            largest[row] = scores[row] if scores[row] > largest[row] else largest[row]
    for output in range(len(rows.scores)):
        scores = rows.scores[output][first:]
        for row in range(len(y)):
            totals[row] += exp(scores[row] - largest[row])
    for row in range(len(y)):
        largest[row] += log(totals[row])
    for row in range(len(y)):
        totals[row] = weights[row] * (largest[row] - rows.scores[y[row], first + row])
    write_sum(rows.losses[block], 0, totals, len(y))


@parallel
def class_statistics(
    block: int, thread: int, rows: ScoredRows, output: int, hessian_factor: float
) -> None:
    """A factor of 0 asks for least squares: every hessian is then 1."""
    first, y, weights = block_of(rows, block)
    scores, totals = rows.scores[output][first:], rows.log_totals[first:]
    pairs = rows.statistics[2 * first :]
    for row in range(len(y)):
        probability = exp(scores[row] - totals[row])
        hessian = hessian_factor * probability * (1 - probability) if hessian_factor else 1.0
        write_pair(pairs, row, weights[row], (y[row] == output) - probability, hessian)


@parallel
def subset_statistics(
    block: int,
    thread: int,
    rows: ScoredRows,
    is_raised: np.ndarray,
    use_hessian: bool,
    probabilities: np.ndarray,
) -> None:
    """The statistics for raising some classes' scores together. Also keep every probability."""
    first, y, weights = block_of(rows, block)
    raised, totals = rows.scratch[thread], rows.log_totals[first:]
    pairs = rows.statistics[2 * first :]
    for row in range(len(y)):
        raised[row] = 0.0
    for output in range(len(is_raised)):
        scores, kept = rows.scores[output][first:], probabilities[output][first:]
        is_counted = is_raised[output]
        for row in range(len(y)):
            probability = exp(scores[row] - totals[row])
            kept[row], raised[row] = probability, raised[row] + is_counted * probability
    for row in range(len(y)):
        hessian = abs(raised[row] * (1 - raised[row])) if use_hessian else 1.0
        write_pair(pairs, row, weights[row], is_raised[np.uint32(y[row])] - raised[row], hessian)


@parallel
def sum_class(
    output: int,
    thread: int,
    rows: ScoredRows,
    probabilities: np.ndarray,
    leaf_of_row: np.ndarray,
    in_bag: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add up one class's pseudo-residuals and hessians in each leaf."""
    y, weights, first_cell = rows.y, rows.weights, output * sums.shape[1] // len(probabilities)
    for row in range(probabilities.shape[1]):
        weight = (weights[row] if len(weights) else 1.0) * (in_bag[row] if len(in_bag) else True)
        probability = np.float64(probabilities[output, row])
        residual, hessian = (y[row] == output) - probability, probability * (1 - probability)
        add_to_pair(sums, first_cell + 2 * leaf_of_row[row], weight * residual, weight * hessian)


@parallel
def sum_wrong_classes(block: int, thread: int, rows: ScoredRows, complements: np.ndarray) -> None:
    """For LogitBoost, write `1 - p` of each row's own class. Subtracting loses it near 1."""
    first, y, _ = block_of(rows, block)
    totals, own = rows.log_totals[first:], complements[first:]
    for row in range(len(y)):
        own[row] = 0.0
    for label in range(len(rows.scores)):
        scores = rows.scores[label][first:]
        for row in range(len(y)):
            own[row] += exp(scores[row] - totals[row]) * (y[row] != label)


@parallel
def write_responses(
    block: int,
    thread: int,
    rows: ScoredRows,
    complements: np.ndarray,
    label: int,
    limit: float,
    responses: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Write `z = (y - p) / (p (1 - p))`, clipped, and the weight `p (1 - p)`, for one class."""
    first, y, priors = block_of(rows, block)
    scores, totals = rows.scores[label][first:], rows.log_totals[first:]
    own_complements, z, w = complements[first:], responses[first:], weights[first:]
    for row in range(len(y)):
        p, is_own = exp(scores[row] - totals[row]), y[row] == label
        rest = own_complements[row] if is_own else max(1 - p, 1e-16)
        z[row] = (1.0 if is_own else -1.0) / max(p if is_own else rest, 1 / limit)
        w[row] = max(priors[row] * p * rest, 1e-30)  # the grower's statistics are float32
