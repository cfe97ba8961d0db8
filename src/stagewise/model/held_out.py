"""The scores that a fit gave the rows that it held out. They are never saved."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class HeldOutScores:
    """The same on every worker. Scores include any offset."""

    rows: np.ndarray  # rising numbers among the rows of positive weight
    given_rows: np.ndarray  # the same rows, as positions in the user's table
    n_given: int  # the rows of that table
    is_of_training_rows: bool  # and not of `X_val`
    # Booster, row, output. The first booster is the one that held the row out. A regression
    # with folds also has two that trained on it, whose disagreement shows what averaging gains.
    scores: np.ndarray
