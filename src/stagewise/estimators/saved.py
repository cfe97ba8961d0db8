"""A model file, opened to predict. That needs no estimator class, and so no scikit-learn."""

import os
from typing import Any, NamedTuple

from stagewise.estimators.fitted_base import Predicts
from stagewise.estimators.predicting import PredictsClasses, PredictsNumbers, PredictsSurvival
from stagewise.model.file import damaged, read_model
from stagewise.model.fitted import Model
from stagewise.model.values import decode_value

# The estimators that a file may name: the module of each, and the class of its predicting methods.
KINDS: dict[str, tuple[str, type[Predicts]]] = {
    "AdaBoostClassifier": ("adaboost", PredictsClasses),
    "AdaBoostRegressor": ("r2", PredictsNumbers),
    "GradientBoostingClassifier": ("gradient", PredictsClasses),
    "GradientBoostingRanker": ("ranker", Predicts),
    "GradientBoostingRegressor": ("gradient", PredictsNumbers),
    "GradientBoostingSurvival": ("survival", PredictsSurvival),
    "LogitBoostClassifier": ("logitboost", PredictsClasses),
}


class Saved(NamedTuple):
    name: str  # of the estimator's class
    model: Model
    parameters: dict[str, Any]
    metadata: dict[str, Any]
    binding: dict[str, Any] | None  # without one, the parameters are the fit's


def read_saved(path: str | os.PathLike[str]) -> Saved:
    header, arrays = read_model(path)
    model = Model.from_state(header, arrays)
    name, parameters = str(header.get("estimator")), header.get("parameters")
    metadata = decode_value(header.get("metadata"))
    if name not in KINDS or type(parameters) is not dict or type(metadata) is not dict:
        raise damaged("it does not describe an estimator")
    binding = decode_value(header.get("binding"))
    if binding is not None and type(binding) is not dict:
        raise damaged("it does not say what it was fitted with")
    is_other_task = issubclass(KINDS[name][1], PredictsClasses) != model.is_classifier
    if is_other_task or (model.is_multilabel and name != "GradientBoostingClassifier"):
        raise damaged(f"it does not describe a {name}")
    parameters = {parameter: decode_value(value) for parameter, value in parameters.items()}
    return Saved(name, model, parameters, metadata, binding)


class _SavedModel(Predicts):
    """It has the estimator's parameters as attributes, but cannot be fitted."""

    def __init__(self, saved: Saved, n_jobs: int | None) -> None:
        self._parameters, self.n_jobs = saved.parameters, n_jobs
        self._adopt(saved.model, saved.metadata, saved.binding)

    def __getattr__(self, name: str) -> Any:
        if name not in self._parameters:
            raise AttributeError(name)
        return self._parameters[name]


def load_to_predict(path: str | os.PathLike[str], n_jobs: int | None = None) -> Any:
    """An object that predicts by the estimator's own methods, and has its name in errors."""
    saved = read_saved(path)
    return type(saved.name, (_SavedModel, KINDS[saved.name][1]), {})(saved, n_jobs)
