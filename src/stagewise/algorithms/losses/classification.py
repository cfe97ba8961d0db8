"""Losses for class labels."""

from typing import Any

import numpy as np

from stagewise.algorithms.losses.base import Loss
from stagewise.backends.protocol import Array, Dataset, Leaves, Part
from stagewise.formulas import losses
from stagewise.formulas.losses import Formula
from stagewise.model.link import Link

# A pure leaf's best step is infinite, and a Newton step from a confident mistake is enormous.
LOG_ODDS_LIMIT = 10.0
_MOST_RESCALINGS = 100


class LogLoss(Loss):
    formula: Formula = staticmethod(losses.log_loss)
    link = Link.LOGISTIC
    step_limit = LOG_ODDS_LIMIT

    def baseline(self) -> np.ndarray:
        baseline = np.diff(_log_priors(self.data)) / self.link_scale
        if self.data.offsets is None:
            return baseline
        guess = baseline[0] - self.backend.mean(self.data.offsets[self.data.training.rows])
        return guess + self.exact_steps(self.one_leaf(guess), 0.0)


class Exponential(LogLoss):
    formula: Formula = staticmethod(losses.exponential)
    link_scale = 2.0
    step_limit = LOG_ODDS_LIMIT / 2


class Multinomial(Loss):
    """A tree for each class. With the others held still, a class's loss is a binary log loss."""

    formula: Formula = staticmethod(losses.log_loss)
    link = Link.SOFTMAX
    step_limit = LOG_ODDS_LIMIT

    def __init__(self, data: Dataset) -> None:
        super().__init__(data)
        self.n_outputs = data.n_classes
        # Friedman's (K - 1) / K on Newton steps: all classes move at once, and would overshoot.
        self.hessian_factor = self.n_outputs / max(self.n_outputs - 1, 1)

    def baseline(self) -> np.ndarray:
        log_priors = _log_priors(self.data)
        baseline = log_priors if self.data.offsets is None else self._rescaled(log_priors)
        return baseline - baseline.mean()

    def _rescaled(self, log_priors: np.ndarray) -> np.ndarray:
        """Iterative scaling, until each class's mean probability is its prior."""
        baseline = log_priors.copy()
        for _ in range(_MOST_RESCALINGS):
            scores = self.constant_scores(baseline)[:, self.data.training.rows]
            odds = np.exp(scores - scores.max(axis=0))
            means = list(map(self.training_mean, odds / sum(odds)))
            baseline += (moves := log_priors - np.log(np.maximum(means, 1e-300)))
            if np.abs(moves).max() < 1e-8:
                break
        return baseline

    def total(self, part: Part) -> float:
        return self.objective.softmax_loss(part)

    def write_pseudo_residuals(self, output: int) -> None:
        self.objective.write_class_statistics(output, self.hessian_factor * self.use_hessian)

    def targets_and_scores(self, output: int) -> tuple[Array, Array]:
        log_probability = np.minimum(self.scores[output] - self.objective.log_totals, -1e-16)
        log_odds = log_probability - np.log(-np.expm1(log_probability))
        return (self.data.y == output).astype(np.int32), log_odds

    def newton_sums(self, leaves: Leaves) -> Any:
        residuals, hessians = super().newton_sums(leaves)
        return residuals, hessians * self.hessian_factor


def _log_priors(data: Dataset) -> np.ndarray:
    rows = data.training.rows
    weights = None if data.weights is None else data.weights[rows]
    totals = data.backend.sum_by(data.y[rows], weights, data.n_classes)
    return np.log(np.maximum(totals / totals.sum(), 1e-300))
