"""scikit-learn's boosters. Their trees are arrays already, so there is nothing to parse."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.tree import BaseDecisionTree
from sklearn.utils.validation import check_is_fitted

from stagewise.algorithms.losses import LOG_LINKED
from stagewise.algorithms.r2 import DRAWS, LARGEST_RESIDUAL
from stagewise.estimators.adaboost import AdaBoostClassifier
from stagewise.estimators.r2 import AdaBoostRegressor
from stagewise.importing.columns import SourceColumns
from stagewise.importing.source import LOGISTIC, SOFTMAX, Objective, SourceModel, regression
from stagewise.importing.trees import SourceTree, rounding_limit
from stagewise.model.fitted import ESTIMATOR_ERROR, ESTIMATOR_WEIGHT
from stagewise.model.link import Aggregation, Link

_LIBRARY = "scikit-learn"


def read_object(model: Any) -> SourceModel:
    readers = {
        ensemble.GradientBoostingClassifier: _gradient_boosting,
        ensemble.GradientBoostingRegressor: _gradient_boosting,
        ensemble.HistGradientBoostingClassifier: _histogram_boosting,
        ensemble.HistGradientBoostingRegressor: _histogram_boosting,
        ensemble.AdaBoostClassifier: _adaboost_classifier,
        ensemble.AdaBoostRegressor: _adaboost_regressor,
    }
    for kind, read in readers.items():
        if isinstance(model, kind):
            check_is_fitted(model)
            classes = getattr(model, "classes_", None)
            if classes is not None and len(classes) < 2:
                raise ValueError("A classifier of one class cannot be imported.")
            return replace(read(model), classes=classes)
    kind = type(model)
    raise ValueError(
        f"A {kind.__name__} of {kind.__module__.partition('.')[0]} cannot be imported. Pass a "
        "booster of LightGBM or XGBoost, its file, or scikit-learn's GradientBoosting, "
        "HistGradientBoosting or AdaBoost. Of a pipeline or a search, pass the booster inside."
    )


def _columns(model: Any) -> SourceColumns:
    names = getattr(model, "feature_names_in_", None)
    return SourceColumns(model.n_features_in_, None if names is None else names.tolist())


def _objective(model: Any, quantile: str) -> Objective:
    """`quantile` names the model's parameter for the level."""
    loss = model.loss
    if not isinstance(loss, str):
        raise ValueError(f"The loss object {type(loss).__name__} cannot be imported; name a loss.")
    if loss == "exponential":
        return replace(LOGISTIC, parameters={"loss": loss}, link_scale=2.0)
    if is_classifier(model):
        return LOGISTIC if len(model.classes_) == 2 else SOFTMAX
    objective = regression(loss, Link.LOG if loss in LOG_LINKED else Link.IDENTITY)
    level = {"quantile": float(getattr(model, quantile))} if loss == "quantile" else {}
    return replace(objective, parameters=objective.parameters | level)


def _decision_tree(learner: Any, values: np.ndarray, output: np.ndarray | int = 0) -> SourceTree:
    tree = learner.tree_
    left, right, weight = tree.children_left, tree.children_right, tree.weighted_n_node_samples
    impurity = tree.impurity * weight
    return SourceTree(
        left=left,
        right=right,
        feature=tree.feature,
        threshold=rounding_limit(tree.threshold),
        missing_left=tree.missing_go_to_left,
        weight=weight,
        gain=(impurity - impurity[left] - impurity[right]).clip(0),
        values=values.reshape(-1, 1),
        output=output,
    )


def _gradient_boosting(model: Any) -> SourceModel:
    start = model.init_
    is_random = isinstance(start, DummyClassifier) and start.strategy == "stratified"
    if is_random or not isinstance(start, str | DummyClassifier | DummyRegressor):
        raise ValueError(
            f"init={start!r} cannot be imported: its scores are not the same for every row."
        )
    trees = [
        _decision_tree(learner, learner.tree_.value * model.learning_rate, output)
        for learners in model.estimators_
        for output, learner in enumerate(learners)
    ]
    baseline = model._raw_predict_init(np.zeros((1, model.n_features_in_)))[0]
    objective = _objective(model, "alpha")
    return SourceModel(_LIBRARY, objective, _columns(model), trees, baseline, len(baseline))


def _histogram_boosting(model: Any) -> SourceModel:
    columns, positions = _columns(model), np.arange(model.n_features_in_)
    if model.is_categorical_ is not None:  # its trees number the categorical columns first
        positions = np.argsort(~model.is_categorical_, kind="stable")
        found = model._preprocessor.named_transformers_["encoder"].categories_
        pairs = zip(np.flatnonzero(model.is_categorical_).tolist(), found, strict=True)
        columns = replace(columns, categories={at: own[own == own] for at, own in pairs})  # no NaN
    trees = [
        _histogram_tree(predictor, positions, output)
        for predictors in model._predictors
        for output, predictor in enumerate(predictors)
    ]
    baseline, objective = model._baseline_prediction.ravel(), _objective(model, "quantile")
    return SourceModel(_LIBRARY, objective, columns, trees, baseline, len(baseline))


def _histogram_tree(predictor: Any, positions: np.ndarray, output: int) -> SourceTree:
    nodes, words = predictor.nodes, predictor.raw_left_cat_bitsets.astype("<u4")
    bits = np.unpackbits(words.view(np.uint8), axis=1, bitorder="little")
    is_split = nodes["is_leaf"] == 0
    return SourceTree(
        left=np.where(is_split, nodes["left"].astype(np.int64), -1),
        right=nodes["right"],
        feature=positions[nodes["feature_idx"]],
        threshold=nodes["num_threshold"],
        missing_left=nodes["missing_go_to_left"],
        weight=nodes["count"],
        gain=nodes["gain"],
        values=nodes["value"][:, None],
        output=output,
        sets={
            node: (np.flatnonzero(bits[nodes["bitset_idx"][node]]), True)
            for node in np.flatnonzero(is_split & (nodes["is_categorical"] != 0)).tolist()
        },
    )


def _weak_trees(model: Any) -> list[Any]:
    if not isinstance(model.estimator_, BaseDecisionTree):
        raise ValueError(
            f"AdaBoost on {type(model.estimator_).__name__} cannot be imported: its learners "
            "must be decision trees."
        )
    return model.estimators_


def _adaboost_classifier(model: Any) -> SourceModel:
    """scikit-learn centres the votes and divides them by their total. Here the weights do that."""
    learners, K = _weak_trees(model), len(model.classes_)
    weights = model.estimator_weights_[: len(learners)] / model.estimator_weights_.sum()
    votes = [learner.tree_.value[:, 0].argmax(axis=1) for learner in learners]
    if K == 2:
        weights, baseline = 4 * weights, np.zeros(1)
        objective = Objective(AdaBoostClassifier, Link.LOGISTIC)
        leaves = [(weight * (own - 0.5), 0) for weight, own in zip(weights, votes, strict=True)]
    else:
        weights, baseline = K / (K - 1) * weights, np.full(K, -1 / (K - 1))
        objective = Objective(AdaBoostClassifier, Link.SOFTMAX, link_scale=1 / (K - 1))
        leaves = [(np.full(len(own), w), own) for w, own in zip(weights, votes, strict=True)]
    trees = [_decision_tree(learner, *own) for learner, own in zip(learners, leaves, strict=True)]
    history = {ESTIMATOR_WEIGHT: weights, ESTIMATOR_ERROR: model.estimator_errors_[: len(trees)]}
    return SourceModel(_LIBRARY, objective, _columns(model), trees, baseline, 1, history=history)


def _adaboost_regressor(model: Any) -> SourceModel:
    trees = [_decision_tree(learner, learner.tree_.value) for learner in _weak_trees(model)]
    count = len(trees)
    history = {
        # A first learner that is no better than chance is kept, alone, with a weight of zero.
        ESTIMATOR_WEIGHT: model.estimator_weights_[:count] if count > 1 else np.ones(1),
        ESTIMATOR_ERROR: model.estimator_errors_[:count],
        **dict.fromkeys([LARGEST_RESIDUAL, DRAWS], np.full(count, np.nan)),  # not recorded
    }
    median = Aggregation.WEIGHTED_MEDIAN
    objective = Objective(AdaBoostRegressor, parameters={"loss": model.loss}, aggregation=median)
    return SourceModel(_LIBRARY, objective, _columns(model), trees, np.zeros(1), 1, history=history)
