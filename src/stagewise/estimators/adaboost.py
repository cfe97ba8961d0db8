"""`AdaBoostClassifier`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import softmax

from stagewise.algorithms.adaboost import DiscreteAdaBoost
from stagewise.algorithms.gentle import GentleAdaBoost
from stagewise.algorithms.real import RealAdaBoost
from stagewise.algorithms.voting import class_margins
from stagewise.algorithms.weak_learners import WeakLearner
from stagewise.backends.protocol import Dataset
from stagewise.data.training import TrainingSet, read_labelled_set
from stagewise.estimators import parameters as allowed
from stagewise.estimators.persistence import loadable
from stagewise.estimators.predicting import BoostedClassifier
from stagewise.estimators.state import on_one_model
from stagewise.estimators.weak import RULES, WeakLearnerBooster, for_every_row, one_type
from stagewise.estimators.weak_trees import CLASSIFICATION_TREE, REGRESSION_TREE
from stagewise.model.fitted import ESTIMATOR_ERROR, ESTIMATOR_WEIGHT, Model
from stagewise.model.link import Link
from stagewise.tree.growing import Criterion

_ALGORITHMS = {
    "discrete": DiscreteAdaBoost,
    "real": RealAdaBoost,
    "gentle": GentleAdaBoost,
    "SAMME": DiscreteAdaBoost,
}


class AdaBooster(WeakLearnerBooster):
    _recorded: tuple[str, ...] = (ESTIMATOR_ERROR, ESTIMATOR_WEIGHT)

    @property
    def estimator_weights_(self) -> np.ndarray:
        """Each round's say. For two classes that is alpha: twice the step in the score."""
        return self.model_.estimator_weights

    @property
    @on_one_model
    def estimator_errors_(self) -> np.ndarray:
        """Each round's weighted error."""
        return self.history_.get(ESTIMATOR_ERROR, np.empty(0))[: self.n_estimators_]

    def _has_its_history(self, model: Model) -> bool:
        return not model.n_rounds or all(name in model.history for name in self._recorded)


class ReweightingClassifier(BoostedClassifier, WeakLearnerBooster):
    @on_one_model
    def staged_sample_weights(
        self, X: Any, y: Any, sample_weight: Any = None
    ) -> Iterator[np.ndarray]:
        """Yield the weights that each round was fitted with, which add up to 1.

        They are worked out again from the model, so the rows need not be the training rows. Where
        a round fits a learner for each class, there is a column for each.
        """
        model, rows = self.model_, self._read_labelled(X, y, sample_weight)
        log_priors = 0.0 if rows.weights is None else np.log(rows.weights)
        scores = np.tile(model.forest.baseline, (len(rows.y), 1))
        for next_scores in self._predictor.staged_scores(rows.table, self._pool):
            weights = softmax(log_priors + self._log_weights(scores, rows), axis=1)
            yield for_every_row(weights[0] if len(weights) == 1 else weights.T, rows.kept, len(y))
            scores = next_scores

    def _log_weights(self, scores: np.ndarray, rows: TrainingSet) -> np.ndarray:
        """For each learner of a round, the logarithms of its row weights."""
        raise NotImplementedError


@loadable
class AdaBoostClassifier(ReweightingClassifier, AdaBooster):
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

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        algorithm: str = "discrete",
        criterion: str = "gini",
        class_weight: Any = None,
        max_depth: int | str | None = "auto",
        max_leaf_nodes: int | None = None,
        min_samples_leaf: int = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_bins: int | str = "auto",
        categorical_features: Any = "from_dtype",
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int | str = "auto",
        warm_start: bool = False,
        checkpoint: Any = None,
        checkpoint_seconds: float = 60.0,
        n_jobs: int | None = None,
        device: str = "cpu",
        random_state: Any = None,
        verbose: int | None = None,
    ) -> None:
        self._keep(locals())

    @on_one_model
    def margins(self, X: Any, y: Any) -> np.ndarray:
        """Each row's normalised margin, from -1 to 1. It is positive if the row is got right.

        For two classes it is `y f(x) / sum |beta|`. For more, it is the lead of the true class's
        score over the best of the others, as a share of the largest lead there could be.
        """
        model, owner = self.model_, type(self).__name__
        rows = read_labelled_set(
            self._flat(X), one_type(y), None, model.schema, model.classes, "", owner=owner
        )
        scores = self._predictor.scores(rows.table, self._pool)
        if model.link is Link.LOGISTIC:
            scores = np.hstack([-scores, scores])
        is_true = rows.y[:, None] == np.arange(scores.shape[1])
        leads = scores[is_true] - np.where(is_true, -np.inf, scores).max(axis=1)
        return np.clip(leads / (np.abs(model.estimator_weights).sum() or 1.0), -1.0, 1.0)

    def _algorithm(self, data: Dataset, learner: WeakLearner) -> Any:
        if self.estimator is not None and self.criterion != "gini":
            raise ValueError("criterion is for the built-in trees. Leave out estimator= to use it.")
        is_external = self._tree_size() is None
        if (
            self.algorithm == "real"
            and is_external
            and not hasattr(self.estimator, "predict_proba")
        ):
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

    def _check_ending(self, algorithm: Any, model: Model) -> None:
        if model.n_rounds:
            return
        if self._tree_size() is None:
            raise ValueError(
                f"The first {type(self.estimator).__name__} was no better, or worse than random "
                "guessing, so there is nothing to boost."
            )
        self._warn(
            "The first tree was no better than random guessing, so the model has no rounds and "
            "gives every class the same probability. Deeper trees may help."
        )

    def _log_weights(self, scores: np.ndarray, rows: TrainingSet) -> np.ndarray:
        return -class_margins(self.model_.link, scores, rows.y)

    def _suits(self, model: Model) -> bool:
        return super()._suits(model) and self._has_its_history(model)
