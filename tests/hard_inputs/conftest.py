"""Every estimator, as a fixture. A new one joins the list and faces every hard input."""

from dataclasses import dataclass

import numpy as np
import pytest
from oracles.samples import scores_of
from sklearn.base import clone, is_classifier, is_regressor

import stagewise

ESTIMATORS = {
    "regressor": stagewise.GradientBoostingRegressor(),
    "huber": stagewise.GradientBoostingRegressor("huber"),
    "absolute": stagewise.GradientBoostingRegressor("absolute_error"),
    "classifier": stagewise.GradientBoostingClassifier(),
    "exponential": stagewise.GradientBoostingClassifier("exponential"),
    "discrete": stagewise.AdaBoostClassifier(algorithm="discrete"),
    "real": stagewise.AdaBoostClassifier(algorithm="real"),
    "gentle": stagewise.AdaBoostClassifier(algorithm="gentle"),
    "logitboost": stagewise.LogitBoostClassifier(),
    "r2": stagewise.AdaBoostRegressor(),
}
# A whole number of rounds, and whatever the estimator does when it is told nothing.
SETTINGS = {"fixed": {"n_estimators": 30}, "defaults": {}}


@dataclass
class Subject:
    """An estimator that is given numbers as its target: a classifier learns which are positive."""

    estimator: object

    def new(self, **parameters):
        return clone(self.estimator).set_params(**parameters)

    def target(self, y):
        return np.asarray(y) > 0 if is_classifier(self.estimator) else np.asarray(y, float)

    def fit(self, X, y, weights=None, **parameters):
        return self.new(**parameters).fit(X, self.target(y), weights)

    def scores(self, X, y, weights=None, **parameters):
        return scores_of(self.fit(X, y, weights, **parameters), X)

    @staticmethod
    def accuracy(model, X, y):
        return np.mean((model.predict(X) > 0) == (np.asarray(y) > 0))


def configured(estimator, setting):
    """With a learning rate too, fixed rounds of gradient boosting are the plain algorithm."""
    is_plain = setting == "fixed" and estimator.learning_rate == "auto"
    rate = {"learning_rate": 0.1} if is_plain else {}
    return clone(estimator).set_params(random_state=0, **SETTINGS[setting], **rate)


def subjects(accepts=lambda estimator: True, settings=tuple(SETTINGS)):
    chosen = {
        f"{name}-{setting}": configured(estimator, setting)
        for name, estimator in ESTIMATORS.items()
        for setting in settings
        if accepts(estimator)
    }

    @pytest.fixture(params=chosen, scope="session")
    def fixture(request):
        return Subject(chosen[request.param])

    return fixture


subject = subjects()
fixed = subjects(settings=["fixed"])
regressor = subjects(is_regressor)
fixed_regressor = subjects(is_regressor, ["fixed"])
default_regressor = subjects(is_regressor, ["defaults"])
classifier = subjects(is_classifier)
multiclass = subjects(lambda e: is_classifier(e) and getattr(e, "loss", None) != "exponential")
fixed_classifier = subjects(is_classifier, ["fixed"])
draws_no_rows = subjects(lambda e: not isinstance(e, stagewise.AdaBoostRegressor), ["fixed"])
