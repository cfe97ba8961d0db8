"""Running a scikit-learn scorer on scores that the fit already has, with no tree walked again."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from stagewise.algorithms.loop import ModelForm
from stagewise.inference.predictor import Predictor
from stagewise.model.trees import assemble
from stagewise.training.scoring import Scorer


def make_scorer(scoring: Any, classes: np.ndarray | None) -> Scorer | None:
    if scoring is None or scoring == "loss":
        return None
    from sklearn.metrics import get_scorer

    scorer, reader = get_scorer(scoring), _ValueReader() if classes is None else _ClassReader()
    reader.classes_ = classes

    def score(form: ModelForm, scores: np.ndarray, y: np.ndarray, weights: Any) -> float:
        if reader.predictor is None:
            no_trees = assemble([], np.zeros(scores.shape[1]), 1)
            reader.predictor = Predictor(
                no_trees, np.zeros(1, np.int64), form.link, form.link_scale
            )
        options = {} if weights is None else {"sample_weight": weights}
        figure = float(scorer(reader, scores, y if classes is None else classes[y], **options))
        if np.isnan(figure):
            raise ValueError(f"scoring={scoring!r} gave NaN on the validation rows.")
        return figure

    return score


def drop_lone_axis(scores: np.ndarray) -> np.ndarray:
    return scores[:, 0] if scores.shape[1] == 1 else scores


class _Reader(BaseEstimator):
    """An estimator whose X is the rows' scores."""

    predictor: Any = None
    classes_: Any = None


class _ValueReader(RegressorMixin, _Reader):
    def predict(self, X: np.ndarray) -> np.ndarray:
        return drop_lone_axis(self.predictor.apply_link(X))


class _ClassReader(ClassifierMixin, _Reader):
    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self.predictor.apply_link(X)

    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return drop_lone_axis(X)
