"""The predicting half of a regressor and of a classifier."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from stagewise.estimators.base import Booster

_ndarray = np.ndarray


class BoostedRegressor(RegressorMixin, Booster):
    def predict(self, X: Any) -> np.ndarray:
        """The predicted value of each row."""
        if type(X) is _ndarray and X.shape == self._row_shape and X.dtype.char in "fd":
            return self._predictor.row_responses(X)
        return self._respond(X)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """Yield `predict(X)` as it stood after each round."""
        table = self._read(X)
        for scores in self._predictor.staged_scores(table, self._team):
            yield self._predictor.apply_link(scores)[:, 0]

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """Yield R² after each round."""
        from sklearn.metrics import r2_score

        for predicted in self.staged_predict(X):
            yield r2_score(y, predicted, sample_weight=sample_weight)


class BoostedClassifier(ClassifierMixin, Booster):
    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of the columns of `predict_proba`."""
        assert self._model.classes is not None
        return self._model.classes

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label of each row."""
        return self._likeliest(self.predict_proba(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, for each row."""
        if type(X) is _ndarray and X.shape == self._row_shape and X.dtype.char in "fd":
            return self._predictor.row_responses(X)
        return self._respond(X)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def decision_function(self, X: Any) -> np.ndarray:
        """The additive score: one for each row with two classes, else one for each class."""
        table = self._read(X)
        return _drop_lone_axis(self._predictor.scores(table, self._team))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """Yield `decision_function(X)` as it stood after each round."""
        yield from map(_drop_lone_axis, self._staged_scores(X))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """Yield `predict_proba(X)` as it stood after each round."""
        for scores in self._staged_scores(X):
            yield self._predictor.apply_link(scores)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """Yield `predict(X)` as it stood after each round."""
        yield from map(self._likeliest, self.staged_predict_proba(X))

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """Yield the accuracy after each round."""
        from sklearn.metrics import accuracy_score

        for predicted in self.staged_predict(X):
            yield accuracy_score(y, predicted, sample_weight=sample_weight)

    def _staged_scores(self, X: Any) -> Iterator[np.ndarray]:
        table = self._read(X)
        return self._predictor.staged_scores(table, self._team)

    def _likeliest(self, probabilities: np.ndarray) -> np.ndarray:
        return self.classes_[probabilities.argmax(axis=1)]


def _drop_lone_axis(scores: np.ndarray) -> np.ndarray:
    return scores[:, 0] if scores.shape[1] == 1 else scores
