"""`time_limit`, on a clock that moves by a second with each round and at no other time."""

import time
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.samples import as_classes, regression_sample
from sklearn.base import clone

from stagewise import (
    AdaBoostClassifier,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    load,
)
from stagewise.algorithms import loop
from stagewise.training.search import Search

X, Y = regression_sample(500)
MEMBERS = [
    {"n_estimators": 6, "weight": 3, "max_leaf_nodes": 3},
    {"n_estimators": 3, "weight": 1, "learning_rate": 0.5},
]


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock, derive_key = SimpleNamespace(now=0.0), loop.derive_key

    def tick(*arguments):
        clock.now += 1
        return derive_key(*arguments)

    monkeypatch.setattr(loop, "derive_key", tick)
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    return clock


@pytest.mark.parametrize("kind", [GradientBoostingClassifier, AdaBoostClassifier])
def test_a_plain_fit_stops_and_keeps_its_rounds(kind):
    model = kind(n_estimators=100, learning_rate=0.1, random_state=0, time_limit=7)
    short = clone(model).set_params(n_estimators=7, time_limit=None).fit(X, Y > 0)
    assert_array_equal(model.fit(X, Y > 0).predict_proba(X), short.predict_proba(X))


@pytest.mark.parametrize("limit", [40, 400, 3000])
@pytest.mark.parametrize("scheme", ["folds", "refit", "X_val"])
def test_an_automatic_fit_ends_in_time_and_can_be_repeated(clock, limit, scheme):
    options = {"X_val": X[:150] + 0.3, "y_val": Y[:150]} if scheme == "X_val" else {}
    parameters = {"n_models": 1} if scheme == "refit" else {}
    model = GradientBoostingRegressor(time_limit=limit, random_state=0, **parameters)
    model.fit(X, Y, **options)
    assert clock.now <= limit + 1
    assert model.score(X, Y) > 0.5
    again = GradientBoostingRegressor(random_state=0, **model.chosen_parameters_)
    assert_array_equal(again.fit(X, Y, **options).predict(X), model.predict(X))


def test_more_time_gives_a_better_blend_which_is_in_the_checkpoint(tmp_path):
    rows = np.random.default_rng(0).normal(size=(4600, 12))
    y = rows[:, 0] * rows[:, 1]  # the usual fit wastes splits on the other columns
    usual = GradientBoostingRegressor(random_state=0, learning_rate=0.2, derived_features=None)
    longer = clone(usual).set_params(time_limit=4000, checkpoint=tmp_path / "m")
    scores = [m.fit(rows[:600], y[:600]).score(rows[600:], y[600:]) for m in (usual, longer)]
    assert scores[1] > scores[0]
    blend = longer.chosen_parameters_["blend"]
    assert blend and not any("learning_rate" in member for member in blend)
    assert_array_equal(load(tmp_path / "m").predict(rows), longer.predict(rows))


def test_a_blend_is_the_weighted_mean_of_its_members():
    labels = as_classes(Y, 3)
    plain = {"n_estimators": 9, "learning_rate": 0.1, "n_models": 2, "random_state": 0}
    model = GradientBoostingClassifier(blend=MEMBERS, **plain).fit(X, labels)
    scores = [
        GradientBoostingClassifier(**plain | {n: v for n, v in member.items() if n != "weight"})
        .fit(X, labels)
        .decision_function(X)
        for member in MEMBERS
    ]
    assert_allclose(model.decision_function(X), 0.75 * scores[0] + 0.25 * scores[1], atol=1e-12)
    assert model.n_estimators_ == len(model.history_["train_loss"]) == 9


def test_a_blend_keeps_constraints():
    directions = [1] + [0] * (X.shape[1] - 1)
    model = GradientBoostingRegressor(time_limit=2000, monotonic_cst=directions, random_state=0)
    grid = np.tile(X[0], (50, 1))
    grid[:, 0] = np.linspace(X[:, 0].min(), X[:, 0].max(), 50)
    assert (np.diff(model.fit(X, Y).predict(grid)) >= 0).all()


@pytest.mark.parametrize(
    "parameters",
    [{"time_limit": 0}, {"blend": [{"weight": 1}]}, {"blend": [MEMBERS[0] | {"loss": "huber"}]}],
)
def test_bad_values_are_named(parameters):
    with pytest.raises(ValueError, match=f"The '{next(iter(parameters))}' parameter"):
        GradientBoostingRegressor(**parameters).fit(X, Y)


@pytest.mark.parametrize("loss", ["quantile", "huber", "absolute_error"])
def test_any_loss_can_be_blended(loss):
    model = GradientBoostingRegressor(loss, quantile=[0.2, 0.8], time_limit=2500, random_state=0)
    assert model.fit(X, Y).score(X, Y) > 0.5


def test_spare_time_tries_features_that_the_trials_did_not(monkeypatch):
    monkeypatch.setattr(Search, "run", lambda self: None)
    rows = np.random.default_rng(0).normal(size=(600, 4))
    model = GradientBoostingRegressor(time_limit=4000, learning_rate=0.3, random_state=0)
    model.fit(rows, rows[:, 0] * rows[:, 1])
    assert "arithmetic" in model.chosen_parameters_["derived_features"]
