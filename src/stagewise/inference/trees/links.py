"""From scores to probabilities."""

import numpy as np

from stagewise.formulas.elementary import exp
from stagewise.inference.trees.blocks import BLOCK_ROWS
from stagewise.runtime.compiling import subroutine
from stagewise.runtime.threads import parallel

LINKS = ("identity", "logistic", "softmax", "normalised_logistic")
IDENTITY, LOGISTIC, SOFTMAX, NORMALISED_LOGISTIC = range(len(LINKS))

# Below this the logistic function equals exp, so adding to all scores alike keeps their ratios.
_LOGISTIC_TAIL = -40.0


@parallel
def link_blocks(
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
