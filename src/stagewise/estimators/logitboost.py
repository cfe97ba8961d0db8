"""`LogitBoostClassifier`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stagewise.algorithms.logitboost import LogitBoost
from stagewise.algorithms.weak_learners import WeakLearner
from stagewise.backends.protocol import Dataset
from stagewise.data.lazy import is_dask
from stagewise.data.training import TrainingSet
from stagewise.estimators import lazy
from stagewise.estimators import parameters as allowed
from stagewise.estimators.adaboost import ReweightingClassifier
from stagewise.estimators.persistence import loadable
from stagewise.estimators.state import on_one_model
from stagewise.estimators.weak import RULES


@loadable
class LogitBoostClassifier(ReweightingClassifier):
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
    _centres_scores = True

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        max_response: float = 1e4,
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
    def decision_function(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The log odds of the second class; or a score for each class, and they add up to 0."""
        if is_dask(X):
            return self._lazily(LogitBoostClassifier.decision_function, X, lazy.scores, offset)
        return _centred(super().decision_function(X, offset=offset))

    @on_one_model
    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """Yield `decision_function(X)` as it stood after each round."""
        yield from map(_centred, super().staged_decision_function(X, offset=offset))

    def _algorithm(self, data: Dataset, learner: WeakLearner) -> LogitBoost:
        return LogitBoost(data, learner, float(self.learning_rate), float(self.max_response))

    def _log_weights(self, scores: np.ndarray, rows: TrainingSet) -> np.ndarray:
        p = self._predictor.apply_link(scores)[:, -scores.shape[1] :]
        return np.log(np.maximum(p * (1 - p), 1e-300)).T


def _centred(scores: np.ndarray) -> np.ndarray:
    """Centring each round's learners, as the algorithm does, comes to centring their sum."""
    return scores if scores.ndim == 1 else scores - scores.mean(axis=1, keepdims=True)
