"""`AdaBoostClassifier`."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from stagewise.algorithms.adaboost import DiscreteAdaBoost
from stagewise.algorithms.gentle import GentleAdaBoost
from stagewise.algorithms.real import RealAdaBoost
from stagewise.algorithms.voting import class_margins
from stagewise.algorithms.weak_learners import WeakLearner
from stagewise.backends.protocol import Dataset
from stagewise.estimators import parameters as allowed
from stagewise.estimators import weak
from stagewise.estimators.base import BoostedClassifier
from stagewise.estimators.persistence import loadable
from stagewise.estimators.state import on_one_model
from stagewise.estimators.weak import RULES, WeakLearnerBooster
from stagewise.estimators.weak_trees import CLASSIFICATION_TREE, REGRESSION_TREE
from stagewise.model.fitted import Model
from stagewise.model.link import Link
from stagewise.tree.growing import Criterion

_ALGORITHMS = {
    "discrete": DiscreteAdaBoost,
    "real": RealAdaBoost,
    "gentle": GentleAdaBoost,
    "SAMME": DiscreteAdaBoost,
}


@loadable(lambda model: not model.is_median and weak.has_history(model))
@allowed.with_constructor
class AdaBoostClassifier(BoostedClassifier, WeakLearnerBooster):
    """Discrete, Real or Gentle AdaBoost, for two or more classes. See docs/adaboost.md.

    Parameters
    ----------
    estimator : a weak learner with `fit`, `predict` and `get_params`, optional
        By default, the built-in trees.
    algorithm : "discrete" (AdaBoost.M1 and SAMME), "real" or "gentle"
    criterion : "gini" or "error"
        What the built-in trees minimise. The textbook's stump has the least weighted error.
    max_depth : whole number, None or "auto"
        "auto" gives stumps, unless `max_leaf_nodes` is set.
    max_bins : whole number or "auto"
        "auto" tries every threshold on small tables, and 255 bins on large ones.
    """

    _rules = RULES | {
        "algorithm": allowed.one_of(*_ALGORITHMS),
        "criterion": allowed.one_of("gini", "error"),
    }

    estimator: Any = None
    _: KW_ONLY
    algorithm: str = "discrete"
    criterion: str = "gini"
    class_weight: Any = None

    estimator_weights_ = property(weak.estimator_weights)
    estimator_errors_ = property(weak.estimator_errors)

    @on_one_model
    def margins(self, X: Any, y: Any) -> np.ndarray:
        """Each row's normalised margin, from -1 to 1. It is positive if the row is got right.

        For two classes it is `y f(x) / sum |beta|`. For more, it is the lead of the true class's
        score over the best of the others, as a fraction of the largest lead there could be.
        """
        model, rows = self.model_, self._read_labelled(X, weak.one_type(y))
        scores = self._predictor.scores(rows.table, self._pool)
        if model.link is Link.LOGISTIC:
            scores = np.hstack([-scores, scores])
        is_true = rows.y[:, None] == np.arange(scores.shape[1])
        leads = scores[is_true] - np.where(is_true, -np.inf, scores).max(axis=1)
        return np.clip(leads / (np.abs(model.estimator_weights).sum() or 1.0), -1.0, 1.0)

    def _log_weights(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -class_margins(self.model_.link, scores, y)

    def _algorithm(self, data: Dataset, learner: WeakLearner) -> Any:
        if self.estimator is not None and self.criterion != "gini":
            raise ValueError("criterion is for the built-in trees. Leave out estimator= to use it.")
        needs_probabilities = self.algorithm == "real" and self._has_external_learner()
        if needs_probabilities and not hasattr(self.estimator, "predict_proba"):
            raise ValueError(
                f"algorithm='real' needs probabilities, but {type(self.estimator).__name__} "
                "has no predict_proba. Use algorithm='discrete' or 'gentle'."
            )
        return _ALGORITHMS[self.algorithm](data, learner, float(self.learning_rate))

    def _binding(self) -> dict[str, Any]:
        algorithm = "discrete" if self.algorithm == "SAMME" else self.algorithm
        return super()._binding() | {"algorithm": algorithm}

    def _has_voting_trees(self) -> bool:
        return _ALGORITHMS[self.algorithm] is DiscreteAdaBoost

    def _tree_kinds(self) -> tuple[str, ...]:
        return (CLASSIFICATION_TREE, *[REGRESSION_TREE] * (self.algorithm == "gentle"))

    def _tree_criterion(self, n_classes: int) -> tuple[Criterion, int]:
        return Criterion[self.criterion.upper()], n_classes if self._has_voting_trees() else 2

    def _check_ending(self, algorithm: Any, model: Model) -> str | None:
        if model.n_rounds:
            return None
        if self._has_external_learner():
            raise ValueError(
                f"The first {type(self.estimator).__name__} was no better, or worse than random "
                "guessing, so there is nothing to boost."
            )
        return (
            "The first tree was no better than random guessing, so the model has no rounds and "
            "gives every class the same probability. Deeper trees may help."
        )
