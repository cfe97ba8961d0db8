"""`LogitBoostClassifier`."""

from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from stagewise.algorithms.logitboost import LogitBoost
from stagewise.algorithms.weak_learners import WeakLearner
from stagewise.backends.protocol import Dataset
from stagewise.estimators import parameters as allowed
from stagewise.estimators import weak
from stagewise.estimators.persistence import loadable
from stagewise.estimators.predicting import BoostedClassifier
from stagewise.estimators.state import on_one_model
from stagewise.estimators.weak import RULES, WeakLearnerBooster


@loadable(lambda model: not model.is_median)
@allowed.with_constructor
class LogitBoostClassifier(BoostedClassifier, WeakLearnerBooster):
    """LogitBoost, for two or more classes. See docs/adaboost.md.

    Parameters
    ----------
    estimator : a regressor with `fit`, `predict` and `get_params`, optional
        By default, the built-in trees.
    max_response : positive number
        Where the working response `z` is clipped. The original paper has 2 to 4, which drives the
        probability of a class toward 0 wherever it is rarer than `1 / (1 + max_response)`.
    max_depth : whole number, None or "auto"
        "auto" gives stumps, unless `max_leaf_nodes` is set.
    max_bins : whole number or "auto"
        "auto" tries every threshold on small tables, and 255 bins on large ones.
    """

    _rules = RULES | {"max_response": allowed.POSITIVE}
    _centres_scores = True  # centring each round's learners comes to centring their sum

    estimator: Any = None
    _: KW_ONLY
    max_response: float = 1e4
    class_weight: Any = None

    @on_one_model
    def staged_sample_weights(
        self, X: Any, y: Any, sample_weight: Any = None
    ) -> Iterator[np.ndarray]:
        """Yield the weights that each round was fitted with, which add up to 1.

        They are worked out again from the model, so the rows need not be the training rows. Where
        a round fits a learner for each class, there is a column for each.
        """
        model, rows = (
            self.model_,
            self._read_labelled(X, weak.one_type(y), sample_weight, class_weight=self.class_weight),
        )
        stages = self._predictor.staged_scores(rows.table, self._pool)
        return weak.replay_weights(model, stages, rows, len(y), self._log_weights)

    def _algorithm(self, data: Dataset, learner: WeakLearner) -> LogitBoost:
        return LogitBoost(data, learner, float(self.learning_rate), float(self.max_response))

    def _log_weights(self, scores: np.ndarray) -> np.ndarray:
        p = self._predictor.apply_link(scores)[:, -scores.shape[1] :]
        return np.log(np.maximum(p * (1 - p), 1e-300)).T
