"""`LogitBoostClassifier`."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from stagewise.algorithms.logitboost import LogitBoost
from stagewise.algorithms.weak_learners import WeakLearner
from stagewise.backends.protocol import Dataset
from stagewise.estimators import parameters as allowed
from stagewise.estimators.base import BoostedClassifier
from stagewise.estimators.persistence import loadable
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

    def _algorithm(self, data: Dataset, learner: WeakLearner) -> LogitBoost:
        return LogitBoost(data, learner, float(self.learning_rate), float(self.max_response))

    def _log_weights(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        p = self._predictor.apply_link(scores)[:, -scores.shape[1] :]
        return np.log(np.maximum(p * (1 - p), 1e-300)).T
