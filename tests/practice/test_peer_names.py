"""Another library's name or value gets an error that gives ours."""

import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import get_scorer_names

from stagewise import (
    AdaBoostClassifier,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    GradientBoostingSurvival,
)
from stagewise.estimators.peer_names import _SCORERS, OUR_NAMES

X = np.random.default_rng(0).normal(size=(60, 2))
Y = X[:, 0] > 0


def test_another_librarys_name_gets_ours():
    with pytest.raises(TypeError, match="no parameter 'num_leaves'; use 'max_leaf_nodes'"):
        GradientBoostingRegressor(num_leaves=31)
    with pytest.raises(ValueError, match="no parameter 'reg_lambda'; use 'l2_regularization'"):
        GradientBoostingRanker().set_params(reg_lambda=1)
    kinds = (
        GradientBoostingRegressor,
        GradientBoostingClassifier,
        GradientBoostingRanker,
        GradientBoostingSurvival,
        AdaBoostClassifier,
    )
    ours = {name for kind in kinds for name in kind().get_params()}
    assert set(OUR_NAMES.values()) <= ours and not ours & set(OUR_NAMES)
    page = (Path(__file__).parents[2] / "docs/from-other-libraries.md").read_text(encoding="utf-8")
    assert all(f"`{name}`" in page for name in OUR_NAMES.values())


@pytest.mark.parametrize(
    ("parameters", "advice"),
    [
        ({"objective": "binary:logistic"}, "use 'loss', as in loss='log_loss'"),
        ({"eval_metric": "auc", "tree_method": "hist"}, "'roc_auc'.*'tree_method'; leave it out"),
        ({"max_depth": -1}, "use max_depth=None"),
        ({"max_leaf_nodes": 0}, "use max_leaf_nodes=None"),
        ({"verbose": -1}, "use verbose=0"),
        ({"loss": "Logloss"}, "use loss='log_loss'"),
        ({"loss": "Quantile:alpha=0.9"}, "use loss='quantile', with quantile="),
        ({"loss": "rank:ndcg"}, "use GradientBoostingRanker"),
        ({"loss": "survival:aft"}, "use loss='aft' in GradientBoostingSurvival"),
        ({"scoring": "AUC"}, "use scoring='roc_auc'"),
        ({"scoring": ["accuracy", "binary_logloss"]}, "use scoring='neg_log_loss'"),
        ({"categorical_features": "auto"}, "must be 'from_dtype'"),
    ],
)
def test_another_librarys_value_gets_ours(parameters, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        GradientBoostingClassifier(**parameters).fit(X, Y)


def test_the_scorers_that_are_advised_exist():
    advised = re.findall(r"scoring='(\w+)'", " ".join(_SCORERS.values()))
    assert set(advised) - set(get_scorer_names()) == {"loss"}


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"eval_set": [(X, Y)]}, "'eval_set'; use X_val= and y_val="),
        ({"eval_metric": "auc"}, "set 'scoring' in the constructor, as in scoring='roc_auc'"),
        ({"early_stopping_rounds": 5}, "set 'n_iter_no_change' in the constructor"),
        ({"cat_features": [0], "verbose": False}, "'categorical_features' in.*'verbose' in"),
        ({"base_margin": Y}, "use offset="),
        ({"init_model": None}, "warm_start=True"),
        ({"anything": 1}, "its arguments are X, y, sample_weight"),
    ],
)
def test_another_librarys_argument_to_fit_gets_ours(arguments, advice):
    with pytest.raises(TypeError, match=advice):
        GradientBoostingClassifier().fit(X, Y, **arguments)


def test_what_an_estimator_lacks_is_not_advised():
    with pytest.raises(TypeError, match="'init_score'; its arguments are"):
        AdaBoostClassifier().fit(X, Y, init_score=Y)
    with pytest.raises(TypeError, match="'reg_lambda'; it has none like it"):
        AdaBoostClassifier(reg_lambda=1)


def test_another_librarys_callback_gets_our_parameter():
    callback = type("EarlyStopping", (), {"__module__": "xgboost.callback"})()
    with pytest.raises(TypeError, match="Set n_iter_no_change"):
        GradientBoostingClassifier().fit(X, Y, callbacks=[callback])
