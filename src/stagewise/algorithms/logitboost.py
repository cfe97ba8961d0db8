"""LogitBoost (Friedman, Hastie and Tibshirani 2000): Newton steps on the log loss."""

from functools import partial

import numpy as np

from stagewise.algorithms.loop import Stage
from stagewise.algorithms.losses.base import NO_STATISTICS
from stagewise.algorithms.losses.classification import Multinomial
from stagewise.algorithms.voting import scores_so_far
from stagewise.algorithms.weak_learners import WeakLearner, as_they_are
from stagewise.backends.cpu import responses
from stagewise.backends.cpu.dataset import Problem
from stagewise.backends.cpu.leaves import BLOCK, add_leaf_values
from stagewise.model.fitted import Model
from stagewise.model.forest import Forest
from stagewise.model.link import Link

_LARGEST_STEP = 4.0  # in log odds, for one learner


class LogitBoost:
    """Each class has a score, and starts at zero. Of two classes, the first stays there."""

    link_scale = 1.0

    def __init__(
        self, problem: Problem, learner: WeakLearner, rate: float, past: Model, max_response: float
    ) -> None:
        self.problem, self.learner, self.past = problem, learner, past
        self.loss, K = _Likelihood(problem, max_response), problem.n_classes
        self.link, self.labels = (
            (Link.LOGISTIC, range(1, 2)) if K == 2 else (Link.SOFTMAX, range(K))
        )
        self.trees_per_round, self.baseline = len(self.labels), np.zeros(len(self.labels))
        self.rate = rate if K == 2 else rate * (K - 1) / K

    def next_stage(self, key: int) -> Stage:
        terms = []
        self.loss.begin_round()
        for output, label in enumerate(self.labels):
            z, w = self.loss.working_responses(label)

            h = self.learner.regress(z, w, key ^ output)

            rule, scores = partial(_step, rate=self.rate, output=output), self.loss.scores[label]
            n_blocks = -(-len(scores) // BLOCK)
            add_leaf_values(self.problem.pool, n_blocks, scores, h.leaves, rule(h.answers)[0])
            terms.append(h.term(rule))
        return Stage(terms, self.loss.evaluate())

    def start(self, forest: Forest) -> None:
        scores = np.zeros((self.problem.n_classes, self.problem.n_rows))
        if self.past.n_rounds:
            scores[self.labels] = scores_so_far(self.past, self.problem)
        self.loss.attach(scores, NO_STATISTICS, use_hessian=True)
        self.loss.evaluate()


def _step(means: np.ndarray, rate: float, output: int) -> tuple[np.ndarray, np.ndarray]:
    return as_they_are(np.clip(means, -_LARGEST_STEP, _LARGEST_STEP), rate, output)


class _Likelihood(Multinomial):
    def __init__(self, problem: Problem, max_response: float) -> None:
        super().__init__(problem)
        self._limit = max_response
        self._misses, self._z, self._w = np.empty((3, problem.n_train))

    def begin_round(self) -> None:
        self._rows = self.pool, len(self.training.losses), self.training, self.log_totals
        responses.sum_wrong_classes(*self._rows, self._misses)

    def working_responses(self, label: int) -> tuple[np.ndarray, np.ndarray]:
        """`z` and `p (1 - p)` for one class, with `p` as it was when the round began."""
        responses.write_responses(*self._rows, self._misses, label, self._limit, self._z, self._w)
        return self._z, self._w
