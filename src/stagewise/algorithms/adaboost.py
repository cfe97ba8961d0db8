"""Discrete AdaBoost: AdaBoost.M1 (Freund and Schapire 1997), and SAMME (Zhu et al. 2009)."""

from functools import partial
from math import copysign, isclose, log, log1p

import numpy as np

from stagewise.algorithms.loop import Stage
from stagewise.algorithms.voting import Voting
from stagewise.formulas.adaboost import mistake
from stagewise.model.fitted import ESTIMATOR_ERROR, Model

_DECISIVE_LOG_ODDS = 10.0


class DiscreteAdaBoost(Voting):
    is_one_against_all = False
    is_decided: bool  # a learner has outvoted all the others, so no round can follow

    def next_stage(self, key: int) -> Stage | None:
        if self.is_decided:
            return None
        y, w, K = self.labels[0], self.weights[0], self.data.n_classes

        h = self.learner.vote(y, w, key)
        wrong = self.data.compare(mistake, y, h.leaves, h.answers)
        error = w.mean(wrong)

        if error == 0 or (K == 2 and error >= 1):  # never wrong, or never right: it outvotes all
            alpha = copysign(self.total_alpha + _DECISIVE_LOG_ODDS, 0.5 - error)
            self.is_decided = True
        elif isclose(error, 1 - 1 / K) or (K > 2 and error > 1 - 1 / K):  # no better than chance
            return None
        else:
            alpha = self.learning_rate * (log1p(-error) - log(error) + log(K - 1))

        # Raise the weights of the mistakes. `credit` scales all rows alike, so that a weight
        # stays exp(-margin).
        w.multiply(wrong, alpha, credit=alpha / 2 if K == 2 else alpha)

        term = self.add(h, partial(_signed_vote if K == 2 else _class_vote, alpha=alpha))
        self.total_alpha += abs(alpha)
        loss = w.exponential_loss(offset=0 if K == 2 else self.total_alpha / K)
        return Stage([term], self.record(error, alpha, loss))

    def start(self, model: Model) -> None:
        super().start(model)
        # Added one by one, as the rounds do, so that a warm start repeats an unbroken fit.
        self.total_alpha = float(np.abs([0.0, *model.estimator_weights]).cumsum()[-1])
        errors = model.history.get(ESTIMATOR_ERROR, np.empty(0))[: model.n_rounds]
        self.is_decided = bool(((errors == 0) | (errors >= 1)).any())


def _signed_vote(classes: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """Add `beta * h(x)` to the one score, where `beta = alpha / 2` and `h(x)` is -1 or +1."""
    return alpha * (classes - 0.5), np.zeros(len(classes), np.int64)


def _class_vote(classes: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """Add `alpha` to the score of the class that was voted for."""
    return np.full(len(classes), alpha), classes
