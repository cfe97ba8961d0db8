"""Telling apart the kinds of model that scikit-learn has no names for."""

from typing import Any

from stagewise.data.target_forms import TargetForm, is_label_matrix
from stagewise.estimators.predicting import PredictsClasses, PredictsNumbers, PredictsSurvival
from stagewise.model.fitted import Model


def is_survival(estimator: Any) -> bool:
    return isinstance(estimator, PredictsSurvival)


def is_ranker(estimator: Any) -> bool:
    return not isinstance(estimator, PredictsClasses | PredictsNumbers | PredictsSurvival)


def target_form(estimator: Any, y: Any, fitted: Model | None) -> TargetForm:
    """How to read y: for a model that is there, or else for a new one."""
    if is_survival(estimator):
        return TargetForm.CENSORED
    if fitted is not None:
        return TargetForm.LABELS if fitted.is_multilabel else TargetForm.PLAIN
    has_labels = takes_several_labels(estimator) and is_label_matrix(y)
    return TargetForm.LABELS if has_labels else TargetForm.PLAIN


def takes_several_labels(estimator: Any) -> bool:
    tags = estimator.__sklearn_tags__().classifier_tags
    return tags is not None and tags.multi_label
