"""What discrete, Real and Gentle AdaBoost share: row weights, and the validation error."""

from typing import Any

import numpy as np

from stagewise.algorithms.loop import ModelForm
from stagewise.algorithms.weak_learners import Hypothesis, Rule, WeakLearner
from stagewise.backends.protocol import Array, Dataset
from stagewise.model.fitted import ESTIMATOR_ERROR, ESTIMATOR_WEIGHT, Model
from stagewise.model.link import Link


class Voting:
    """Two classes share one signed score, half the log odds. More have a score each."""

    is_one_against_all: bool  # with a learner for each class in every round

    def __init__(self, data: Dataset, learner: WeakLearner, learning_rate: float) -> None:
        self.data, self.learner, self.learning_rate = data, learner, learning_rate
        K = data.n_classes
        if K == 2:
            self.form = ModelForm(np.zeros(1), 1, Link.LOGISTIC, 2.0)
        elif self.is_one_against_all:
            self.form = ModelForm(np.zeros(K), K, Link.NORMALISED_LOGISTIC, 2.0)
        else:
            self.form = ModelForm(np.zeros(K), 1, Link.SOFTMAX)

    def start(self, model: Model) -> None:
        """Set `labels` and `weights`, which have an entry for each learner of a round."""
        data, n_learners = self.data, self.form.trees_per_round
        y = data.y[data.training.rows]
        self.labels = _labels_by_learner(y, n_learners)
        margins: Any = [None] * n_learners
        if model.n_rounds or data.validation:
            scores = data.scores(model.forest, model.external)
        if model.n_rounds:
            margins = class_margins(self.form.link, scores[:, data.training.rows].T, y)
        self.weights = [data.row_weights(data.training, own) for own in margins]
        if data.validation:
            self._validation_scores = scores[:, data.validation.rows].copy()
            self._validation_weights = data.row_weights(data.validation)

    def add(self, h: Hypothesis, rule: Rule) -> Any:
        """Bring the validation rows up to date, and return the model's new term."""
        if part := self.data.validation:
            scores, leaves = self._validation_scores, h.leaves[part.rows]
            self.data.add_leaf_values(scores, leaves, *rule(h.answers))
        return h.term(rule)

    def record(self, error: float, alpha: float, exponential_loss: float) -> dict[str, float]:
        record = {ESTIMATOR_ERROR: error, ESTIMATOR_WEIGHT: alpha, "train_loss": exponential_loss}
        # The exponential loss of new rows soon rises even while they are classified ever better.
        if part := self.data.validation:
            wrong = self.data.misclassified(self.data.y[part.rows], self._validation_scores)
            record["validation_loss"] = self._validation_weights.mean(wrong)
        return record


def class_margins(link: Link, scores: Array, y: Array) -> Array:
    """For each learner of a round, the margins `m` such that its row weights go as `exp(-m)`."""
    if link is Link.SOFTMAX:
        return np.take_along_axis(scores, y[:, None], axis=1).T
    return (2 * _labels_by_learner(y, scores.shape[1]) - 1) * scores.T


def _labels_by_learner(y: Array, n_learners: int) -> Array:
    """A lone learner gets the classes. Several get one class each, against all the others."""
    if n_learners == 1:
        return y[None]
    return np.stack([y == label for label in range(n_learners)]).astype(np.int32)
