"""A user's own loss for more than two classes."""

from typing import Any

import numpy as np

from stagewise.algorithms.losses.classification import Multinomial
from stagewise.algorithms.losses.custom import WRONG_SIGN, CustomLoss
from stagewise.backends.protocol import Array, Dataset, Leaves, Part
from stagewise.model.link import Link

_SMALL_STEP = 1e-3


class CustomMulticlassLoss(CustomLoss):
    """`y` is each row's class, from 0, and the scores are rows by classes, before the softmax.

    `value` gives a number for each row. `gradient` and `hessian` give one for each score.
    """

    prefers_newton = True  # a line search would call the methods many times for each class

    def __init__(self, data: Dataset, definition: Any) -> None:
        super().__init__(data, definition)
        self._y, self._log_loss = data.y.astype(np.int64), Multinomial(data)
        self.n_outputs, self.link = data.n_classes, Link.SOFTMAX

    def baseline(self) -> np.ndarray:
        """That of the log loss, since a loss may have no best constant."""
        baseline, rows = self._log_loss.baseline(), self.data.training.rows
        y, scores = self._y[rows], self.constant_scores(baseline)[:, rows].T
        gradients = self._finite("gradient", y, scores)
        if largest := self.backend.bounds(np.abs(gradients))[1]:
            moved = scores - _SMALL_STEP / largest * gradients
            rises = self._finite("value", y, moved) - self._finite("value", y, scores)
            if self.backend.sum(self._weights[rows] * rises) > 0:
                raise ValueError(WRONG_SIGN)
        return baseline

    def total(self, part: Part) -> float:
        y, scores, weights = self._y[part.rows], self.scores.T[part.rows], self._weights[part.rows]
        if part.is_training and self.statistics is not None:
            self._residuals = -weights * self._finite("gradient", y, scores).T
            hessians = np.ones(scores.shape)
            if self.use_hessian:
                hessians *= np.maximum(self._finite("hessian", y, scores), 0)
                hessians *= self._log_loss.hessian_factor
            self._hessians = weights * hessians.T
        return self.backend.sum(weights * self._finite("value", y, scores))

    def write_pseudo_residuals(self, output: int) -> None:
        assert self.statistics is not None
        self.statistics[:, 0] = self._residuals[output]
        self.statistics[:, 1] = self._hessians[output]

    def targets_and_scores(self, output: int) -> tuple[Array, Array]:
        """Rows' numbers stand for their targets, as the search needs their other scores too."""
        self._output = output
        return np.arange(len(self._y), dtype=np.float64), self.scores[output]

    def newton_sums(self, leaves: Leaves) -> Any:
        residuals, hessians = super().newton_sums(leaves)
        return residuals, hessians * self._log_loss.hessian_factor

    def _at_trial(self, method: str, y: np.ndarray, trial: np.ndarray) -> np.ndarray:
        rows = y.astype(np.int64)
        scores = self.scores.T[rows]
        scores[:, self._output] = trial
        derivatives = self._call(method, self._y[rows], scores)
        return derivatives[:, self._output] if derivatives.ndim else derivatives

    def _call(self, method: str, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        try:
            return super()._call(method, y, scores)
        except (IndexError, ValueError) as error:
            raise ValueError(
                f"{error}\nWith {self.n_outputs} classes, loss.{method} gets each row's class, "
                "from 0, and a matrix of scores with a column for each class."
            ) from error
