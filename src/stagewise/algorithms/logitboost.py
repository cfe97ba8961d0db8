"""LogitBoost (Friedman, Hastie and Tibshirani 2000): Newton steps on the log loss."""

from functools import partial

import numpy as np

from stagewise.algorithms.loop import ModelForm, Stage
from stagewise.algorithms.losses.classification import Multinomial
from stagewise.algorithms.weak_learners import WeakLearner, shrink
from stagewise.backends.protocol import Dataset
from stagewise.model.fitted import Model
from stagewise.model.link import Link

_LARGEST_STEP = 4.0  # in log odds, for one learner


class LogitBoost:
    """Each class has a score, and starts at zero. Of two classes, the first stays there."""

    def __init__(
        self, data: Dataset, learner: WeakLearner, learning_rate: float, max_response: float
    ) -> None:
        self.data, self.learner, self.max_response = data, learner, max_response
        self.loss, K = Multinomial(data), data.n_classes
        link, self.labels = (Link.LOGISTIC, range(1, 2)) if K == 2 else (Link.SOFTMAX, range(K))
        self.form = ModelForm(np.zeros(len(self.labels)), len(self.labels), link)
        self.rate = learning_rate if K == 2 else learning_rate * (K - 1) / K

    def next_stage(self, key: int) -> Stage:
        terms = []
        for output, label in enumerate(self.labels):
            # z = (y - p) / (p (1 - p)) and w = p (1 - p), with p as it was when the round began.
            z, w = self.loss.objective.working_responses(label, self.max_response)

            h = self.learner.regress(z, w, key ^ output)

            rule = partial(_clipped_step, rate=self.rate, output=output)
            self.data.add_leaf_values(self.loss.scores[label], h.leaves, rule(h.answers)[0])
            terms.append(h.term(rule))
        return Stage(terms, self.loss.evaluate())

    def start(self, model: Model) -> None:
        scores = self.data.scores(model.forest, model.external)
        if self.data.n_classes == 2:
            scores = np.vstack([np.zeros_like(scores), scores])
        self.loss.attach(scores, None, use_hessian=True)
        self.loss.evaluate()


def _clipped_step(means: np.ndarray, rate: float, output: int) -> tuple[np.ndarray, np.ndarray]:
    return shrink(np.clip(means, -_LARGEST_STEP, _LARGEST_STEP), rate, output)
