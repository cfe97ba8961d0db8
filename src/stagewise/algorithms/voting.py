"""What discrete, Real and Gentle AdaBoost share: margins, mistakes and the validation error."""

from typing import Any

import numpy as np

from stagewise.algorithms.weak_learners import Hypothesis, Rule, WeakLearner
from stagewise.backends.cpu import votes
from stagewise.backends.cpu.dataset import Problem
from stagewise.backends.cpu.reweighting import count_blocks
from stagewise.backends.cpu.row_weights import RowWeights
from stagewise.inference.predictor import Predictor
from stagewise.model.fitted import ESTIMATOR_ERROR, ESTIMATOR_WEIGHT, Model
from stagewise.model.forest import Forest
from stagewise.model.link import Link


class Voting:
    """Two classes share one signed score, half the log odds. More have a score each."""

    is_one_against_all: bool  # with a learner for each class in every round

    def __init__(self, problem: Problem, learner: WeakLearner, rate: float, past: Model) -> None:
        self.problem, self.learner, self.rate, self.past = problem, learner, rate, past
        self.is_signed = problem.n_classes == 2
        self.baseline = np.zeros(1 if self.is_signed else problem.n_classes)
        self.trees_per_round = len(self.baseline) if self.is_one_against_all else 1
        self.link = Link.NORMALISED_LOGISTIC if self.is_one_against_all else Link.SOFTMAX
        self.link_scale = 2.0 if self.is_signed or self.is_one_against_all else 1.0
        if self.is_signed:
            self.link = Link.LOGISTIC
        self._per_row = np.empty(problem.n_train)

    def start(self, forest: Forest) -> None:
        problem, n_train, pool = self.problem, self.problem.n_train, self.problem.pool
        y, priors = problem.y[:n_train], problem.weights[:n_train]
        if self.past.n_rounds:
            scores = scores_so_far(self.past, problem).T
            margins = class_margins(self.link, scores[:n_train], y)
            self._held_scores = np.ascontiguousarray(scores[n_train:])
        else:
            margins = np.zeros((self.trees_per_round, n_train))
            self._held_scores = np.zeros((problem.n_rows - n_train, len(self.baseline)))
        self.labels = _against_all(y, len(margins)) if len(margins) > 1 else y[None]
        self.weights = [RowWeights(priors, np.array(own), pool, problem.comm) for own in margins]
        if problem.n_validation:
            unmoved = np.zeros(len(self._held_scores))
            self._held_weights = RowWeights(problem.weights[n_train:], unmoved, pool, problem.comm)

    def mistakes(self, labels: np.ndarray, leaves: np.ndarray, voted: np.ndarray) -> np.ndarray:
        """1 on each training row whose leaf voted for another class, else 0."""
        return self._over_rows(votes.mark_mistakes, labels, leaves, voted)

    def signed(self, labels: np.ndarray, leaves: np.ndarray, values: np.ndarray) -> np.ndarray:
        """`y * f(x)` on each training row."""
        return self._over_rows(votes.sign_values, labels, leaves, values)

    def add(self, h: Hypothesis, rule: Rule) -> Any:
        """Bring the validation rows up to date, and return the model's new term."""
        if len(scores := self._held_scores):
            leaves, n_blocks = h.leaves[self.problem.n_train :], count_blocks(scores)
            votes.add_votes(self.problem.pool, n_blocks, leaves, *rule(h.answers), scores)
        return h.term(rule)

    def record(self, error: float, say: float, exponential_loss: float) -> dict[str, float]:
        record = {ESTIMATOR_ERROR: error, ESTIMATOR_WEIGHT: say, "train_loss": exponential_loss}
        # The exponential loss of new rows soon rises even while they are classified ever better.
        if self.problem.n_validation:
            scores = self._held_scores
            y, wrong = self.problem.y[self.problem.n_train :], np.empty(len(scores))
            votes.mark_outvoted(
                self.problem.pool, count_blocks(y), y, scores, self.is_signed, wrong
            )
            record["validation_loss"] = self._held_weights.mean(wrong)
        return record

    def _over_rows(self, kernel: Any, *arguments: np.ndarray) -> np.ndarray:
        kernel(self.problem.pool, count_blocks(self._per_row), *arguments, self._per_row)
        return self._per_row


def scores_so_far(model: Model, problem: Problem) -> np.ndarray:
    """Every row's scores, output by output, under trees or foreign learners."""
    predictor = Predictor.of(model)
    return problem.for_each_row(lambda table: predictor.scores(table, problem.pool))


def class_margins(link: Link, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each learner of a round, the margins `m` such that its row weights go as `exp(-m)`."""
    if link is Link.SOFTMAX:
        return scores[np.arange(len(y)), y][None]
    labels = _against_all(y, scores.shape[1]) if scores.shape[1] > 1 else y[None]
    return (2 * labels - 1) * scores.T


def _against_all(y: np.ndarray, n_classes: int) -> np.ndarray:
    return (y == np.arange(n_classes)[:, None]).astype(np.int32)
