"""Plain functions and scikit-learn's objects as callbacks."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from stagewise import AdaBoostClassifier, GradientBoostingClassifier

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 4))
LABELS = X[:, 0] + X[:, 1] ** 2 + RNG.normal(size=len(X)) > 1
KINDS = GradientBoostingClassifier, AdaBoostClassifier


class Log(dict):
    def __call__(self, number, metrics):
        assert number not in self
        self[number] = metrics


def plain(kind=GradientBoostingClassifier, **parameters):
    return kind(n_estimators=8, learning_rate=0.3, random_state=0, **parameters)


@pytest.mark.parametrize("kind", KINDS)
def test_a_function_sees_the_history_and_can_stop(kind):
    log = Log()
    model = plain(kind).fit(X, LABELS, X_val=X, y_val=LABELS, callbacks=[lambda n, _: n == 3, log])
    assert list(log) == [1, 2, 3] and "validation_loss" in model.history_
    for name, values in model.history_.items():
        assert_array_equal([metrics[name] for metrics in log.values()], values)
    assert pickle.loads(pickle.dumps(model)).n_estimators_ == model.n_estimators_ <= 3


def test_only_true_stops_and_the_metrics_are_a_copy():
    model = plain().fit(X, LABELS, callbacks=[lambda n, metrics: metrics.clear() or n])
    assert len(model.history_["train_loss"]) == 8
    assert plain().fit(X, LABELS, callbacks=lambda n, _: np.int64(n) == 2).n_estimators_ == 2


def test_a_function_that_is_set_goes_to_clones_and_counts_on_in_a_warm_start():
    log = Log()
    model = clone(plain(warm_start=True).set_callbacks(log)).fit(X, LABELS)
    model.set_params(n_estimators=10).fit(X, LABELS)
    model.set_callbacks().set_params(n_estimators=12).fit(X, LABELS)
    assert list(log) == list(range(1, 11))


@pytest.mark.parametrize("parameters", [{}, {"n_models": 1}, {"n_models": 1, "time_limit": 600}])
def test_an_automatic_fit_reports_each_round_once_and_ends_when_told(parameters):
    log = Log()
    model = GradientBoostingClassifier(random_state=0, **parameters)
    model.fit(X, LABELS, callbacks=[log, lambda n, _: n == 5])
    assert [m["validation_loss"] for m in log.values()] == list(model.history_["validation_loss"])
    assert model.n_estimators_ == 5 and not model.chosen_parameters_["blend"]


def test_an_exception_leaves_the_earlier_model():
    model = plain().fit(X, LABELS)
    before = model.predict_proba(X)
    with pytest.raises(ZeroDivisionError):
        model.fit(X, ~LABELS, callbacks=[lambda n, _: 1 / (n - 2)])
    assert_array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize("callback", [lambda env: None, "log"])
def test_the_form_of_a_callback_is_checked(callback):
    with pytest.raises(TypeError, match=r"function of \(round, metrics\)"):
        plain().set_callbacks(callback)


def test_functions_need_no_sklearn_callback():
    program = """
import sys
sys.modules["sklearn.callback"] = None
from stagewise import GradientBoostingRegressor
model = GradientBoostingRegressor(n_estimators=5, learning_rate=0.1)
print(model.set_callbacks(lambda n, _: n == 2).fit([[0.0], [1.0]], [0, 1]).n_estimators_)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "2\n"


class StopAfter:
    def __init__(self, n_rounds):
        self.n_rounds, self.events, self.predictions = n_rounds, [], []

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(context.task_name)

    def on_fit_task_end(self, estimator, context, *, X=None, fitted_estimator=None):
        self.predictions.append(fitted_estimator.predict_proba(X))
        return len(self.predictions) == self.n_rounds


@pytest.mark.parametrize("kind", KINDS)
def test_a_callback_sees_each_round_and_can_stop(kind):
    pytest.importorskip("sklearn.callback")
    callback = StopAfter(3)
    model = kind(n_estimators=10).set_callbacks(callback).fit(X, LABELS)
    assert callback.events == ["setup", "fit", *["round"] * 3, "teardown"]
    assert_allclose(callback.predictions, [*model.staged_predict_proba(X), model.predict_proba(X)])


def test_both_kinds_go_together():
    pytest.importorskip("sklearn.callback")
    log = Log()
    assert plain().set_callbacks(log, StopAfter(3)).fit(X, LABELS).n_estimators_ == len(log) == 3
    with pytest.raises(TypeError, match="to set_callbacks"):
        plain().fit(X, LABELS, callbacks=[StopAfter(3)])
