"""The step that minimises a convex loss, found for all the leaves of a tree at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stagewise.runtime.compiling import brief_kernel, subroutine

_MOST_ITERATIONS = 200
_FLAT = 1e-4  # the loss counts as flat once its slope is this fraction of what it was at first
_SEARCH = np.dtype(
    [(name, "f8") for name in ["step", "low", "high", "residual", "move", "old_move"]]
    + [(name, "f8") for name in ["first_residual", "flat_step"]]
)


def line_search(
    derivatives: Callable[[np.ndarray], Any],
    n_leaves: int,
    l2: float,
    first_move: float,
    limit: float,
    exact_curvature: bool,
) -> np.ndarray:
    """Find where each leaf's pseudo-residuals, less the penalty `l2 * step`, add up to zero.

    `derivatives(steps)` gives the leaves' sums of pseudo-residuals and of hessians, which are NaN
    where they are not known. The first move is at most `first_move`, and no step exceeds `limit`.
    With no limit, a loss that falls for ever gets the step at which it became flat.
    """
    searches, trials = np.zeros(n_leaves, _SEARCH), np.zeros(n_leaves)
    searches["low"], searches["high"] = -np.inf, np.inf
    # A Newton step's error is about the square of the move before it.
    tolerance = 1e-7 if exact_curvature else 1e-12
    for _ in range(_MOST_ITERATIONS):
        residuals, hessians = derivatives(trials)
        if not _advance(searches, trials, residuals, hessians, l2, first_move, limit, tolerance):
            break
    return searches["step"].copy()


@brief_kernel
def _advance(
    searches: np.ndarray,
    trials: np.ndarray,
    residuals: np.ndarray,
    hessians: np.ndarray,
    l2: float,
    first_move: float,
    limit: float,
    tolerance: float,
) -> int:
    """Set each leaf's next trial, NaN once it is done, and return how many are not."""
    unfinished = 0
    for leaf in range(len(searches)):
        search = searches[leaf]
        if np.isnan(trials[leaf]):
            continue
        residual = residuals[leaf] - l2 * search.step
        if np.isnan(residual):  # the loss overflowed, so the last move went too far
            residual = -search.move * np.inf if search.move else 0.0
        search.first_residual = search.first_residual or residual
        is_flat = abs(residual) <= _FLAT * abs(search.first_residual)
        if is_flat and not search.flat_step:
            search.flat_step = search.step
        is_open = search.high - search.low == np.inf and residual * search.first_residual >= 0
        if limit == np.inf and is_open and 0 < 3 * abs(search.flat_step) < abs(search.step):
            search.step, trials[leaf] = search.flat_step, np.nan
            continue
        curvature = hessians[leaf] + l2
        if np.isnan(curvature):  # use the secant
            curvature = (search.residual - residual) / search.move
            # A secant from a point far up an exponential wall is so steep that it hardly moves.
            if not is_flat and abs(residual) < 1e-6 * abs(curvature * search.move):
                curvature = np.nan
        step = min(max(_next_step(search, residual, curvature, first_move), -limit), limit)
        search.residual, search.old_move, search.move = residual, search.move, step - search.step
        is_done = abs(search.move) <= tolerance * abs(step) + 1e-15 * min(first_move, 1.0)
        search.step, trials[leaf] = step, np.nan if is_done else step
        unfinished += not is_done
    return unfinished


@subroutine
def _next_step(search: np.record, residual: float, curvature: float, first_move: float) -> float:
    """Newton's step if it is sound; else widen the search, or halve it if the root is enclosed."""
    if residual == 0:
        return search.step
    if residual > 0:
        search.low = search.step
    else:
        search.high = search.step
    newton = residual / curvature if 0 < curvature < np.inf else np.inf
    if search.high - search.low == np.inf:
        distance = min(abs(newton), max(4 * abs(search.step), first_move))
        if abs(residual) > abs(search.residual) / 4:  # the steps are not closing in
            distance = max(distance, 2 * abs(search.move))
        return search.step + (distance if residual > 0 else -distance)
    is_quick = search.old_move == 0 or abs(newton) <= abs(search.old_move) / 2
    if is_quick and search.low <= search.step + newton <= search.high:
        return search.step + newton
    return search.low / 2 + search.high / 2
