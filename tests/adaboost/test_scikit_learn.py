"""scikit-learn's checks for any estimator, and its own AdaBoost tests, run on our classes."""

import importlib.util
import runpy
from unittest import mock

import numpy as np
import pytest
import sklearn.ensemble
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.utils.estimator_checks import parametrize_with_checks

from stagewise import AdaBoostClassifier, AdaBoostRegressor, LogitBoostClassifier

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

# docs/from-scikit-learn.md explains each of these.
DIFFERENCES = {
    "test_adaboost_decision_function": "scores are sums of votes, and are not normalised",
    "test_adaboostclassifier_without_sample_weight": "such a learner is given resamples",
    "test_sample_weights_infinite": "weights in the log domain cannot overflow",
}


def _adopt_their_tests():
    ours = {"AdaBoostClassifier": AdaBoostClassifier, "AdaBoostRegressor": AdaBoostRegressor}
    their_file = importlib.util.find_spec("sklearn.ensemble.tests.test_weight_boosting").origin
    with mock.patch.multiple(sklearn.ensemble, **ours):
        theirs = runpy.run_path(their_file)
    assert theirs["AdaBoostClassifier"] is AdaBoostClassifier
    for name, reason in DIFFERENCES.items():
        theirs[name] = pytest.mark.xfail(reason=reason, strict=True)(theirs[name])
    globals().update({name: test for name, test in theirs.items() if name.startswith("test_")})


_adopt_their_tests()


@pytest.fixture
def global_random_seed():
    return 42


@parametrize_with_checks([AdaBoostClassifier(), AdaBoostRegressor(), LogitBoostClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_extreme_class_weights_act_as_the_same_row_weights_do_in_scikit_learn():
    X, y = make_blobs(centers=3, cluster_std=20, random_state=0)
    weights = np.array([1000, 1e-4, 1e-4])
    ours = AdaBoostClassifier(class_weight=dict(enumerate(weights))).fit(X[:50], y[:50])
    theirs = sklearn.ensemble.AdaBoostClassifier().fit(X[:50], y[:50], weights[y[:50]])
    assert_array_equal(ours.predict(X), theirs.predict(X))
