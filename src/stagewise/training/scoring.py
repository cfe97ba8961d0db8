"""Scoring each round by metrics other than the loss."""

from collections.abc import Callable, Sequence

import numpy as np

from stagewise.algorithms.gradient import GradientBoosting
from stagewise.algorithms.loop import Algorithm, ModelForm, Stage
from stagewise.model.fitted import Model

# From the model's form and rows of scores, targets and weights to entries in the history.
Scorer = Callable[[ModelForm, np.ndarray, np.ndarray, np.ndarray | None], dict[str, float]]


class WithScore:
    """Adds to each round's record the scores of all the boosters' validation rows together."""

    def __init__(
        self, algorithm: Algorithm, boosters: Sequence[GradientBoosting], scorer: Scorer
    ) -> None:
        self.algorithm, self.scorer = algorithm, scorer
        self.form = algorithm.form
        self.validated = [(b, b.data.validation.rows) for b in boosters if b.data.validation]

    def start(self, model: Model) -> None:
        self.algorithm.start(model)

    def next_stage(self, key: int) -> Stage | None:
        stage = self.algorithm.next_stage(key)
        if stage and self.validated:
            scores = np.hstack([booster.scores[:, rows] for booster, rows in self.validated]).T
            y = np.concatenate([booster.data.y[rows] for booster, rows in self.validated])
            weights = None
            if self.validated[0][0].data.weights is not None:
                weights = np.concatenate([b.loss.weights_of(rows) for b, rows in self.validated])
            stage.record |= self.scorer(self.form, scores, y, weights)
        return stage
