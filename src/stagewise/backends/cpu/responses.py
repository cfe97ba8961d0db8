"""LogitBoost's working responses and their weights."""

import numpy as np

from stagewise.backends.cpu.derivatives import Sweep, block_of
from stagewise.formulas.elementary import exp
from stagewise.runtime.threads import parallel


@parallel
def sum_wrong_classes(
    block: int, thread: int, sweep: Sweep, log_totals: np.ndarray, misses: np.ndarray
) -> None:
    """Write `1 - p` of each row's own class, which a subtraction would lose as `p` nears 1."""
    first, y, _ = block_of(sweep, block)
    totals, own = log_totals[first:], misses[first:]
    for row in range(len(y)):
        own[row] = 0.0
    for label in range(len(sweep.scores)):
        scores = sweep.scores[label][first:]
        for row in range(len(y)):
            own[row] += exp(scores[row] - totals[row]) * (y[row] != label)


@parallel
def write_responses(
    block: int,
    thread: int,
    sweep: Sweep,
    log_totals: np.ndarray,
    misses: np.ndarray,
    label: int,
    limit: float,
    responses: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Write `z = (y - p) / (p (1 - p))`, clipped, and the weight `p (1 - p)`, for one class."""
    first, y, priors = block_of(sweep, block)
    scores, totals, own_misses = sweep.scores[label][first:], log_totals[first:], misses[first:]
    z, w = responses[first:], weights[first:]
    for row in range(len(y)):
        p, is_own = exp(scores[row] - totals[row]), y[row] == label
        rest = own_misses[row] if is_own else max(1 - p, 1e-16)
        z[row] = (1.0 if is_own else -1.0) / max(p if is_own else rest, 1 / limit)
        w[row] = max(priors[row] * p * rest, 1e-30)  # the grower's statistics are float32
