"""Agreement with scikit-learn's boosters, and with its rules for estimators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles.samples import as_classes, regression_sample, scores_of, weights_around_one
from sklearn import ensemble
from sklearn.datasets import make_hastie_10_2
from sklearn.utils.estimator_checks import (
    check_sample_weight_equivalence_on_dense_data,
    parametrize_with_checks,
)

from stagewise import GradientBoostingClassifier, GradientBoostingRegressor

X, Y = regression_sample(601)
WEIGHTS = weights_around_one(len(Y))
SETTINGS = {"learning_rate": 0.2, "max_depth": 3, "max_leaf_nodes": 6, "min_samples_leaf": 25}


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    ("loss", "n_classes"),
    [("squared_error", 0), ("log_loss", 2), ("log_loss", 3), ("exponential", 2)],
)
def test_friedmans_algorithm(loss, n_classes, weights):
    y, settings = as_classes(Y, n_classes) if n_classes else Y, SETTINGS | {"n_estimators": 6}
    kind = GradientBoostingClassifier if n_classes else GradientBoostingRegressor
    ours = kind(loss, method="gradient", leaf_fit="newton", **settings).fit(X, y, weights)
    theirs = getattr(ensemble, kind.__name__)(loss=loss, **settings).fit(X, y, weights)
    assert_allclose(scores_of(ours, X), scores_of(theirs, X), atol=1e-5)


@pytest.mark.parametrize(("weights", "l2"), [(None, 0.0), (None, 3.0), (WEIGHTS, 3.0)])
@pytest.mark.parametrize("kind", [GradientBoostingRegressor, GradientBoostingClassifier])
def test_newton_boosting_with_missing_values(kind, weights, l2):
    y, settings = (
        Y if kind is GradientBoostingRegressor else as_classes(Y),
        SETTINGS | {"l2_regularization": l2},
    )
    gappy = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)
    ours = kind(n_estimators=6, **settings).fit(gappy, y, weights)
    theirs = getattr(ensemble, f"Hist{kind.__name__}")(max_iter=6, **settings).fit(
        gappy, y, weights
    )
    assert_allclose(scores_of(ours, gappy), scores_of(theirs, gappy), atol=1e-5)


@pytest.mark.parametrize("loss", ["absolute_error", "huber", "quantile"])
def test_robust_losses_predict_about_as_well(loss):
    """Only about: scikit-learn takes the lower median, and one step for a Huber leaf."""
    settings, (new_X, new_y) = SETTINGS | {"n_estimators": 60}, regression_sample(3_000, seed=1)
    ours = GradientBoostingRegressor(loss, quantile=0.9, **settings).fit(X, Y)
    theirs = ensemble.GradientBoostingRegressor(loss=loss, alpha=0.9, random_state=0, **settings)
    errors = [new_y - model.predict(new_X) for model in (ours, theirs.fit(X, Y))]
    assert np.abs(errors[0]).mean() == pytest.approx(np.abs(errors[1]).mean(), rel=0.06)
    assert (errors[0] < 0).mean() == pytest.approx((errors[1] < 0).mean(), abs=0.03)


def test_real_valued_stumps_on_the_nested_spheres():
    X, y = make_hastie_10_2(12_000, random_state=1)
    settings = {"n_estimators": 400, "max_depth": 1, "learning_rate": 1.0, "min_samples_leaf": 1}
    model = GradientBoostingClassifier(**settings).fit(X[:2_000], y[:2_000])
    errors = 1 - np.array(list(model.staged_score(X[2_000:], y[2_000:])))
    assert errors[0] > 0.44 and errors[-1] < 0.065


def expected_failures(estimator):
    reason = "rows are held out at random, so a weight is not a repeated row"
    kinds = ["dense", "sparse"] if estimator.n_estimators == "auto" else []
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in kinds}


def test_the_expected_failure_is_scikit_learns_too():
    theirs = ensemble.HistGradientBoostingRegressor(early_stopping=True)
    with pytest.raises(AssertionError, match="not equivalent"):
        check_sample_weight_equivalence_on_dense_data("theirs", theirs)


@parametrize_with_checks(
    [
        kind(**settings)
        for kind in (GradientBoostingRegressor, GradientBoostingClassifier)
        for settings in ({}, {"n_estimators": 30, "learning_rate": 0.1, "min_samples_leaf": 20})
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)
