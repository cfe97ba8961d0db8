"""Losses for class labels."""

from typing import Any

import numpy as np

from stagewise.algorithms.losses.base import Leaves, Loss
from stagewise.backends.cpu import multinomial
from stagewise.backends.cpu.dataset import Problem
from stagewise.backends.cpu.derivatives import Sweep
from stagewise.backends.cpu.sums import average, class_totals, settle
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
        baseline = np.diff(_log_class_shares(self.problem)) / self.link_scale
        if self.problem.offsets is None:
            return baseline
        guess = baseline[0] - average(self.problem.offsets[: self.problem.n_train], None, self.comm)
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

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.n_outputs = problem.n_classes
        # Friedman's (K - 1) / K on Newton steps: all classes move at once, and would overshoot.
        self.hessian_factor = self.n_outputs / max(self.n_outputs - 1, 1)
        self.log_totals = np.empty(problem.n_rows)

    def baseline(self) -> np.ndarray:
        log_shares = _log_class_shares(self.problem)
        baseline = log_shares if self.problem.offsets is None else self._rescaled(log_shares)
        return baseline - baseline.mean()

    def _rescaled(self, log_shares: np.ndarray) -> np.ndarray:
        """Iterative scaling, until each class's mean probability is its share."""
        baseline, n_train = log_shares.copy(), self.problem.n_train
        for _ in range(_MOST_RESCALINGS):
            scores = self.problem.constant_scores(baseline)[:, :n_train]
            odds = np.exp(scores - scores.max(axis=0))
            means = list(map(self.problem.mean, odds / sum(odds)))
            baseline += (moves := log_shares - np.log(np.maximum(means, 1e-300)))
            if np.abs(moves).max() < 1e-8:
                break
        return baseline

    def total(self, sweep: Sweep) -> float:
        multinomial.normalise(self.pool, len(sweep.losses), sweep, self.log_totals)
        return settle(sweep.losses, self.comm).item()

    def write_pseudo_residuals(self, output: int) -> None:
        sweep, factor = self.training, self.hessian_factor * self.use_hessian
        multinomial.class_statistics(
            self.pool, len(sweep.losses), sweep, self.log_totals, output, factor, self.statistics
        )

    def targets_and_scores(self, output: int) -> tuple[np.ndarray, np.ndarray]:
        log_probability = np.minimum(self.scores[output] - self.log_totals, -1e-16)
        log_odds = log_probability - np.log(-np.expm1(log_probability))
        return (self.problem.y == output).astype(np.int32), log_odds

    def newton_sums(self, leaves: Leaves) -> Any:
        residuals, hessians = super().newton_sums(leaves)
        return residuals, hessians * self.hessian_factor


def _log_class_shares(problem: Problem) -> np.ndarray:
    y, weights = problem.y[: problem.n_train], problem.weights[: problem.n_train]
    totals = class_totals(
        y, weights if problem.is_weighted else None, problem.n_classes, problem.comm
    )
    return np.log(np.maximum(totals / totals.sum(), 1e-300))
