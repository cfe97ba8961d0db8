"""Each loss, method and leaf rule against the NumPy booster."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import boosting, losses
from oracles.samples import as_classes, regression_sample, scores_of, weights_around_one
from scipy.special import expit, softmax

from stagewise import GradientBoostingClassifier, GradientBoostingRegressor

X, Y = regression_sample()
LABELS = 1.0 * as_classes(Y)
COUNTS = 1.0 * np.random.default_rng(0).poisson(1e6 * np.exp(Y))
WEIGHTS = weights_around_one(len(Y))
TREE = {"max_leaf_nodes": 5, "min_samples_leaf": 15}

# The estimator's `loss`, the textbook's, and the target.
CASES = {
    "squared": ("squared_error", losses.Squared(), Y),
    "absolute": ("absolute_error", losses.Absolute(), Y),
    "quantile": ("quantile", losses.Pinball(0.8), Y),
    "huber": ("huber", None, Y),
    "log": ("log_loss", losses.Logistic(), LABELS),
    "exponential": ("exponential", losses.Exponential(), LABELS),
}
for loss, target in [
    (losses.Squared(), Y),
    (losses.LogCosh(), Y),
    (losses.PseudoHuber(), Y),
    (losses.Poisson(), COUNTS),
    (losses.Logistic(), LABELS),
]:
    CASES[type(loss).__name__] = loss, loss, target
    CASES[f"{type(loss).__name__} without hessian"] = *[losses.WithoutHessian(loss)] * 2, target

every_case = pytest.mark.parametrize("case", CASES)
every_method = pytest.mark.parametrize("method", ["gradient", "newton"])
every_leaf_fit = pytest.mark.parametrize("leaf_fit", ["exact", "newton"])


def booster(case, **parameters):
    loss, _, y = CASES[case]
    if y is LABELS:
        return GradientBoostingClassifier(loss, **parameters)
    return GradientBoostingRegressor(loss, alpha=0.7, quantile=0.8, **parameters)


def textbook_loss(case, scores, weights=WEIGHTS):
    _, loss, y = CASES[case]
    return loss or losses.Huber(losses.weighted_quantile(np.abs(y - scores), weights, 0.7))


@pytest.mark.parametrize(("weights", "l2"), [(np.ones(len(Y)), 0.0), (WEIGHTS, 2.0)])
@every_leaf_fit
@every_method
@every_case
def test_scores_match_the_numpy_booster(case, method, leaf_fit, weights, l2):
    y, choices = CASES[case][2], {"method": method, "leaf_fit": leaf_fit}
    if case in ("absolute", "quantile"):  # equal weights would tie many splits
        weights = WEIGHTS
    limit = 5.0 if case == "exponential" else 10.0 if y is LABELS else 1e10
    model = booster(
        case, n_estimators=3, learning_rate=0.3, l2_regularization=l2, **choices, **TREE
    )
    options = choices | {"l2": l2, "limit": limit, "rules": TREE}
    expected = boosting.boost(
        X, y, weights, lambda scores: textbook_loss(case, scores, weights), 3, 0.3, **options
    )
    assert_allclose(scores_of(model.fit(X, y, weights), X), expected, atol=2e-6)


@pytest.mark.parametrize("l2", [0.0, 2.0])
@every_leaf_fit
@every_method
def test_several_classes_match_the_numpy_booster(method, leaf_fit, l2):
    y, choices = as_classes(Y, 4), {"method": method, "leaf_fit": leaf_fit}
    model = GradientBoostingClassifier(
        n_estimators=3, learning_rate=0.1, l2_regularization=l2, **choices, **TREE
    )
    expected = boosting.boost_classes(X, y, WEIGHTS, 3, 0.1, l2=l2, limit=10, rules=TREE, **choices)
    assert_allclose(model.fit(X, y, WEIGHTS).decision_function(X), expected, atol=2e-6)
    assert_allclose(model.predict_proba(X), softmax(expected, axis=1), atol=2e-6)
    log_loss = -np.log(model.predict_proba(X)[np.arange(len(y)), y])
    assert model.history_["train_loss"][-1] == pytest.approx(np.average(log_loss, weights=WEIGHTS))


@every_case
def test_the_baseline_and_each_exact_leaf_minimise_the_loss(case):
    y, settings = CASES[case][2], {"n_estimators": 1, "leaf_fit": "exact"}

    def assert_least(loss, scores, rows):
        totals = [WEIGHTS[rows] @ loss.value(y, scores + step)[rows] for step in (-1e-3, 0, 1e-3)]
        assert np.argmin(totals) == 1

    baseline = scores_of(booster(case, learning_rate=1e-30, **settings).fit(X, y, WEIGHTS), X)
    median = losses.weighted_quantile(y, WEIGHTS, 0.5)
    assert_least(textbook_loss(case, median), baseline, slice(None))
    model = booster(case, learning_rate=1.0, min_samples_leaf=80, **settings)
    scores = scores_of(model.fit(X, y, WEIGHTS), X)
    assert len(set(scores)) > 1
    for score in set(scores):
        if np.ptp(y[scores == score]):
            assert_least(textbook_loss(case, baseline), scores, scores == score)


@every_case
def test_the_history_holds_the_mean_loss_of_each_stage(case):
    y, model = CASES[case][2], booster(case, n_estimators=4, learning_rate=0.1)
    model.fit(X, y, WEIGHTS)
    stages = model.staged_decision_function(X) if y is LABELS else model.staged_predict(X)
    expected = [np.average(textbook_loss(case, s).value(y, s), weights=WEIGHTS) for s in stages]
    assert_allclose(model.history_["train_loss"], expected, rtol=1e-10)


@pytest.mark.parametrize(("case", "scale"), [("log", 1), ("exponential", 2), ("Logistic", 1)])
def test_probabilities_follow_the_loss(case, scale):
    model = booster(case, n_estimators=5).fit(X, LABELS)
    assert_allclose(model.predict_proba(X)[:, 1], expit(scale * model.decision_function(X)))


@every_leaf_fit
@pytest.mark.parametrize("case", ["log", "exponential", "Logistic without hessian"])
def test_pure_leaves_stay_finite(case, leaf_fit):
    y, model = X[:, 0] > 0, booster(case, n_estimators=300, learning_rate=1.0, leaf_fit=leaf_fit)
    assert np.isfinite(model.fit(X, y).decision_function(X)).all()
    assert (model.predict(X) == y).all()


@pytest.mark.parametrize("case", ["squared", "absolute", "Squared without hessian"])
def test_the_tree_and_its_line_search_use_the_same_bag(case):
    """Each leaf then holds one row of the bag, and fits it exactly."""
    column, y = np.arange(200.0)[:, None], np.random.default_rng(0).permutation(200) * 1.0
    y = np.sort(y) * (-1) ** np.arange(200) if case == "absolute" else y
    settings = {"max_leaf_nodes": None, "min_samples_leaf": 1, "learning_rate": 1.0}
    model = booster(case, n_estimators=1, subsample=0.7, random_state=0, **settings)
    is_fitted = np.isclose(model.fit(column, y).predict(column), y, atol=1e-4)
    assert (0.3 if case == "absolute" else 0.6) < is_fitted.mean() < 0.8


@pytest.mark.parametrize("case", ["squared", "absolute", "huber", "log", "PseudoHuber"])
def test_an_empty_bag_adds_nothing(case):
    y = CASES[case][2]
    model = booster(case, n_estimators=3, subsample=1e-9, random_state=0).fit(X, y)
    assert np.ptp(scores_of(model, X)) == 0


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber", losses.Squared()])
@pytest.mark.parametrize("scale", [2.0**-200, 2.0**200])
def test_targets_beyond_single_precision(loss, scale):
    plain, scaled = (
        GradientBoostingRegressor(loss, n_estimators=10, learning_rate=0.1).fit(X, y)
        for y in (Y, Y * scale)
    )
    assert_allclose(scaled.predict(X) / scale, plain.predict(X), atol=1e-6)
    assert_allclose(scaled.feature_importances_, plain.feature_importances_, atol=1e-6)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber", "quantile"])
def test_a_target_that_is_mostly_one_value_is_learned(loss):
    y = 5.0 * (X[:, 0] > 1.7)
    model = GradientBoostingRegressor(
        loss, n_estimators=150, learning_rate=0.1, min_samples_leaf=5
    ).fit(X, y)
    assert_allclose(model.predict(X), y, atol=0.05)
