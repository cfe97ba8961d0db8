"""`sampling="gradient"` through the estimators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.samples import scores_of
from sklearn.base import clone

from stagewise import GradientBoostingClassifier, GradientBoostingRanker, GradientBoostingRegressor

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 4))
Y = np.sin(2 * X[:, 0]) + X[:, 1] + RNG.normal(0, 0.3, len(X))
CLASSES, WEIGHTS = np.digitize(Y, [-0.6, 0.6]), RNG.uniform(0.5, 2, len(Y))
PLAIN = {"n_estimators": 20, "learning_rate": 0.2, "max_leaf_nodes": 8, "random_state": 0}
SAMPLED = {"subsample": 0.3, "sampling": "gradient"}
Regressor, Classifier = GradientBoostingRegressor, GradientBoostingClassifier
CASES = {
    **{name: (Regressor(name), Y) for name in ("squared_error", "absolute_error", "huber")},
    **{name: (Regressor(name), np.exp(Y)) for name in ("poisson", "gamma", "tweedie")},
    "quantiles": (Regressor("quantile", quantile=[0.2, 0.8]), Y),
    "targets": (Regressor(), np.column_stack([Y, -Y])),
    "log_loss": (Classifier(), Y > 0),
    "exponential": (Classifier("exponential"), Y > 0),
    "classes": (Classifier(), CLASSES),
    "vector_leaves": (Classifier(vector_leaves=True), CLASSES),
    "ranking": (GradientBoostingRanker(), CLASSES),
}


def fit(case, **parameters):
    model, y = CASES[case]
    queries = {"qid": np.arange(len(y)) // 20} if case == "ranking" else {}
    return clone(model).set_params(**PLAIN | parameters).fit(X, y, WEIGHTS, **queries)


@pytest.mark.parametrize("case", CASES)
def test_a_sample_learns_nearly_as_much_as_all_the_rows(case):
    plain, sampled = (fit(case, **rule).history_["train_loss"] for rule in ({}, SAMPLED))
    assert sampled[-1] != plain[-1]
    assert abs(sampled[-1] - plain[-1]) < 0.15 * (plain[0] - plain[-1])


@pytest.mark.parametrize("case", ["squared_error", "absolute_error", "vector_leaves"])
def test_the_model_does_not_depend_on_threads_or_on_a_warm_start(case):
    whole = fit(case, n_jobs=1, **SAMPLED)
    resumed = fit(case, n_jobs=3, n_estimators=7, warm_start=True, **SAMPLED)
    resumed.set_params(n_estimators=20).fit(X, CASES[case][1], WEIGHTS)
    assert_array_equal(scores_of(resumed, X), scores_of(whole, X))


@pytest.mark.parametrize(
    ("loss", "best"), [("squared_error", np.mean), ("absolute_error", np.median)]
)
def test_leaf_values_come_from_all_the_rows(loss, best):
    one_tree = PLAIN | SAMPLED | {"n_estimators": 1, "learning_rate": 1.0}
    predictions = Regressor(loss, **one_tree).fit(X, Y).predict(X)
    values = np.unique(predictions)
    assert len(values) == 8
    assert_allclose(values, [best(Y[predictions == value]) for value in values], atol=1e-6)


def test_a_subsample_alone_is_uniform():
    alone, uniform = (fit("log_loss", subsample=0.3, **r) for r in ({}, {"sampling": "uniform"}))
    assert_array_equal(scores_of(alone, X), scores_of(uniform, X))
    assert alone.chosen_parameters_["sampling"] == "uniform"


@pytest.mark.parametrize(("fraction", "y"), [(1e-9, Y), (0.3, np.ones(len(Y)))])
def test_nothing_to_learn_from_adds_nothing(fraction, y):
    model = Regressor(**PLAIN | SAMPLED | {"subsample": fraction}).fit(X, y)
    assert_allclose(model.predict(X), y.mean())


@pytest.mark.parametrize("max_depth", [np.int64(70), 10**18])
def test_a_depth_too_great_to_reach_sets_no_limit(max_depth):
    deep = SAMPLED | {"n_estimators": 2, "max_leaf_nodes": None, "min_samples_leaf": 1}
    found, expected = (fit("squared_error", **deep, max_depth=n) for n in (max_depth, None))
    assert_array_equal(found.predict(X), expected.predict(X))
