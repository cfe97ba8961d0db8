"""A value that the user sets fixes that value, and nothing else."""

import numpy as np
import pytest
import sklearn.ensemble
from oracles.samples import as_classes, regression_sample

import stagewise
from stagewise import GradientBoostingClassifier, GradientBoostingRegressor

X, Y = regression_sample(1500, seed=0)
NEW_X, NEW_Y = regression_sample(3000, seed=1)
LONG = {"n_estimators": 600, "learning_rate": 0.5, "max_depth": 4, "random_state": 0}
KINDS = ["GradientBoostingClassifier", "AdaBoostClassifier", "LogitBoostClassifier"]


def error_of(model):
    return np.mean((model.predict(NEW_X) - NEW_Y) ** 2)


@pytest.fixture(scope="module")
def default():
    return GradientBoostingRegressor(random_state=0).fit(X, Y)


@pytest.mark.parametrize("n_rounds", [40, 1500])
def test_rounds_alone_get_a_rate_to_suit_and_leave_the_rest_automatic(n_rounds, default):
    model = GradientBoostingRegressor(n_estimators=n_rounds, random_state=0).fit(X, Y)
    chosen, usual = model.chosen_parameters_, default.chosen_parameters_
    assert model.n_estimators_ == n_rounds
    differing = {name for name in usual if chosen[name] != usual[name]}
    assert differing <= {"n_estimators", "learning_rate", "n_iter_no_change"}
    assert error_of(model) < 1.15 * error_of(default)


def test_no_early_stopping_alone_leaves_the_rest_automatic(default):
    model = GradientBoostingRegressor(early_stopping=False, random_state=0).fit(X, Y)
    assert len(model.history_["train_loss"]) == model.n_estimators_
    assert error_of(model) < 1.1 * error_of(default)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("asks", ["X_val", "n_iter_no_change"])
def test_validation_rows_or_a_patience_stop_early_unless_that_is_off(kind, asks):
    model = getattr(stagewise, kind)(**LONG)
    arguments = {"X_val": NEW_X, "y_val": NEW_Y > 0} if asks == "X_val" else {}
    if not arguments:
        model.set_params(n_iter_no_change=10)
    assert model.fit(X, Y > 0, **arguments).n_estimators_ < 200
    model.set_params(early_stopping=False, n_estimators=250)
    assert model.fit(X, Y > 0, **arguments).n_estimators_ == 250


def test_a_textbook_example_of_ten_rows_is_scikit_learns():
    x, y = np.arange(10.0)[:, None], [2.1, 2.4, 3.3, 3.1, 5.9, 6.4, 6.0, 8.8, 9.1, 9.9]
    settings = {"n_estimators": 6, "learning_rate": 1, "max_depth": 1}
    expected = sklearn.ensemble.GradientBoostingRegressor(**settings).fit(x, y).predict(x)
    np.testing.assert_allclose(
        GradientBoostingRegressor(**settings).fit(x, y).predict(x), expected, 1e-6
    )


@pytest.mark.parametrize("schedule", [{}, {"n_estimators": 3, "learning_rate": 0.1}])
def test_a_depth_alone_lifts_the_cap_on_leaves(schedule):
    model = GradientBoostingRegressor(max_depth=8, random_state=0, **schedule).fit(NEW_X, NEW_Y)
    assert model.chosen_parameters_["max_leaf_nodes"] is None
    assert np.diff(model.model_.forest.tree_starts).max() > 2 * 40


@pytest.mark.parametrize("arguments", [{}, {"time": np.arange(len(Y))}, {"X_val": NEW_X}])
@pytest.mark.parametrize(
    "settings",
    [
        {"early_stopping": True},
        {"early_stopping": False},
        {"n_estimators": 30},
        {"n_estimators": 300, "n_iter_no_change": 3},
        {"n_estimators": 300, "learning_rate": 0.3, "early_stopping": True},
        {"n_estimators": 300, "learning_rate": 0.3, "early_stopping": True, "n_models": 3},
    ],
)
def test_the_chosen_parameters_repeat_any_fit(settings, arguments):
    y = as_classes(Y, 2)
    arguments = arguments | ({"y_val": as_classes(NEW_Y, 2)} if "X_val" in arguments else {})
    model = GradientBoostingClassifier(random_state=0, **settings).fit(X, y, **arguments)
    again = GradientBoostingClassifier(**model.get_params() | model.chosen_parameters_)
    np.testing.assert_array_equal(
        again.fit(X, y, **arguments).predict_proba(NEW_X), model.predict_proba(NEW_X)
    )
