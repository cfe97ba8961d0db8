"""Running scikit-learn's scorers on scores that the fit already has, with no tree walked again."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from stagewise.algorithms.loop import VALIDATION_SCORE, ModelForm
from stagewise.estimators.fitted_base import drop_lone_axis
from stagewise.estimators.parameters import NONE, Allowed
from stagewise.estimators.peer_names import our_spelling
from stagewise.inference.predictor import Predictor
from stagewise.model.link import Link
from stagewise.model.trees import assemble
from stagewise.training.scoring import Scorer


def _is_scorer(value: Any) -> bool:
    return isinstance(value, str) or callable(value)


def _are_scorers(value: Any) -> bool:
    if isinstance(value, dict):  # a name must not take the place of another entry in the history
        has_names = all(isinstance(name, str) and name not in ("loss", "score") for name in value)
        return has_names and _are_scorers(list(value.values()))
    return isinstance(value, list | tuple) and len(value) > 0 and all(map(_is_scorer, value))


SCORING = (
    Allowed("a scorer or its name", _is_scorer)
    | Allowed("a list of those, or a dict without the keys 'loss' and 'score',", _are_scorers)
    | NONE
)


def stopping_scorer(scoring: Any) -> Any:
    """The one that early stopping follows: the first."""
    return next(iter(_by_history_name(scoring).values()))


def _by_history_name(scoring: Any) -> dict[str, Any]:
    if isinstance(scoring, list | tuple):
        scoring = {
            each if isinstance(each, str) else f"scorer_{position}": each
            for position, each in enumerate(scoring)
        }
    if isinstance(scoring, dict):
        return {f"validation_{name}": each for name, each in scoring.items()}
    return {VALIDATION_SCORE: scoring or "loss"}


def make_scorer(scoring: Any, classes: np.ndarray | None) -> Scorer | None:
    given = _by_history_name(scoring)
    scorers = {name: _get_scorer(each) for name, each in given.items() if each != "loss"}
    if not scorers:
        return None
    first, reader = next(iter(given)), None

    def score(form: ModelForm, scores: np.ndarray, y: np.ndarray, weights: Any) -> dict[str, float]:
        nonlocal reader
        reader = reader or _reader_for(form, classes)
        options = {} if weights is None else {"sample_weight": weights}
        y = y if classes is None else classes[y]
        figures = {name: float(run(reader, scores, y, **options)) for name, run in scorers.items()}
        if first not in figures:
            return figures
        if np.isnan(figures[first]):
            raise ValueError(f"scoring={given[first]!r} gave NaN on the validation rows.")
        return figures | {VALIDATION_SCORE: figures[first]}

    return score


def _get_scorer(scoring: Any) -> Any:
    from sklearn.metrics import get_scorer, get_scorer_names

    if scoring not in get_scorer_names() and (spelling := our_spelling("scoring", scoring)):
        raise ValueError(f"{scoring!r} is not a scikit-learn scorer. For that, use {spelling}.")
    return get_scorer(scoring)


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


class _LabelReader(_ClassReader):
    def predict(self, X: np.ndarray) -> np.ndarray:
        return (X > 0).astype(np.int64)


def _reader_for(form: ModelForm, classes: np.ndarray | None) -> _Reader:
    n_scores = len(form.baseline)
    reader: _Reader
    if form.link is Link.MULTILABEL:
        reader = _LabelReader()
        reader.classes_ = [np.arange(2)] * n_scores
    else:
        reader = _ValueReader() if classes is None else _ClassReader()
        reader.classes_ = classes
    no_trees = assemble([], np.zeros(n_scores), 1)
    reader.predictor = Predictor(no_trees, np.zeros(1, np.int64), form.link, form.link_scale)
    return reader
