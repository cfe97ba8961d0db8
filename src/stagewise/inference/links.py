"""From scores to predictions."""

import numpy as np

from stagewise.formulas.elementary import exp
from stagewise.inference.trees.blocks import BLOCK_ROWS, count_blocks
from stagewise.model.link import Link
from stagewise.runtime.compiling import subroutine
from stagewise.runtime.threads import ThreadPool, parallel

# Kernels take a link as a number. They apply those that give probabilities, and NumPy the others.
IDENTITY, LOGISTIC, SOFTMAX, NORMALISED_LOGISTIC = range(4)
LINK_CODES = {
    Link.LOGISTIC: LOGISTIC,
    Link.SOFTMAX: SOFTMAX,
    Link.NORMALISED_LOGISTIC: NORMALISED_LOGISTIC,
}

# Below this the logistic function equals exp, so adding to all scores alike keeps their ratios.
_LOGISTIC_TAIL = -40.0


def apply_link(
    link: Link, scale: float, scores: np.ndarray, pool: ThreadPool, overwrite: bool = False
) -> np.ndarray:
    """Predictions for scores that are rows by outputs, and are used up if `overwrite` is set."""
    if link is Link.LOG:
        return np.exp(scores)
    if link is Link.SORTED:
        # Sorting quantiles that cross never raises their pinball loss (Chernozhukov et al. 2010).
        return np.sort(scores)
    if link is Link.MULTILABEL:
        return 1 / (1 + np.exp(np.minimum(-scale * scores, 700.0)))
    if link is Link.IDENTITY:
        return scores
    scores = np.require(scores, np.float64, ["C", "A", "W"])
    n_rows, n_outputs = scores.shape
    shape = n_rows, 2 if link is Link.LOGISTIC else n_outputs
    responses = scores if overwrite and scores.shape == shape else np.empty(shape)
    settings = LINK_CODES[link], float(scale), n_outputs
    _link_block(pool, count_blocks(n_rows), *settings, scores.ravel(), responses.ravel())
    return responses


@parallel
def _link_block(
    block: int,
    thread: int,
    link: int,
    scale: float,
    n_outputs: int,
    scores: np.ndarray,
    responses: np.ndarray,
) -> None:
    start, width = block * BLOCK_ROWS, 2 if link == LOGISTIC else n_outputs
    own = responses[start * width : (start + BLOCK_ROWS) * width]
    respond(link, scale, n_outputs, scores[start * n_outputs :], own)


@subroutine
def respond(
    link: int, scale: float, n_outputs: int, scores: np.ndarray, responses: np.ndarray
) -> None:
    """Fill `responses`. Both arrays are flat, and may be the same if they are equally long."""
    if link == LOGISTIC:
        for row in range(len(responses) >> 1):
            odds_against = exp(-scale * scores[row])
            responses[2 * row] = odds_against / (1.0 + odds_against)
            responses[2 * row + 1] = 1.0 / (1.0 + odds_against)
        return
    width = np.uint64(n_outputs)
    for first in range(np.uint64(0), np.uint64(len(responses)), width):
        top = -np.inf
        for cell in range(first, first + width):
            top = max(top, scale * scores[cell])
        is_moved = link == SOFTMAX or top < _LOGISTIC_TAIL
        old_top = top if is_moved else 0.0
        new_top = _LOGISTIC_TAIL if is_moved and link != SOFTMAX else 0.0
        for cell in range(first, first + width):
            responses[cell] = scale * scores[cell] - old_top + new_top
    for place in range(len(responses)):
        odds = exp(responses[place])
        responses[place] = odds if link == SOFTMAX else odds / (1.0 + odds)
    for first in range(np.uint64(0), np.uint64(len(responses)), width):
        total = 0.0
        for cell in range(first, first + width):
            total += responses[cell]
        for cell in range(first, first + width):
            responses[cell] /= total
