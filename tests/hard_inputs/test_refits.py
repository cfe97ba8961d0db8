"""A method that another thread's refit interrupts answers from one of the two models."""

import copy
import pickle
import sys
from collections.abc import Iterator
from itertools import count

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier

import stagewise
from stagewise import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    LogitBoostClassifier,
)

KINDS = [
    GradientBoostingRegressor,
    GradientBoostingClassifier,
    AdaBoostRegressor,
    AdaBoostClassifier,
    LogitBoostClassifier,
]
ROWS = pd.DataFrame({"shop": list("abc") * 4})
OF_ROWS = [
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "staged_predict",
    "staged_predict_proba",
    "staged_decision_function",
    "encode",
]
OF_LABELLED_ROWS = ["score", "staged_score", "suspect_rows", "margins", "staged_sample_weights"]


def fitted(kind, order, labels):
    """The order of the commonest shops decides their codes."""
    shops = pd.Series(np.repeat(list(order), [90, 60, 30]), name="shop")
    X, y = shops.to_frame(), shops.map(dict(zip("abc", labels, strict=True)))
    model = kind(n_estimators=2, learning_rate=0.5, random_state=0).fit(X, y)
    return model if is_classifier(model) else model.calibrate(X, y)


def calls_of(model, path):
    y = np.ones(len(ROWS), int)
    calls = dict.fromkeys([*OF_ROWS, "predict_interval"], (ROWS,))
    calls |= dict.fromkeys(OF_LABELLED_ROWS, (ROWS, y))
    calls |= {"partial_dependence": (ROWS, "shop"), "to_json": ()}
    if not isinstance(model, AdaBoostRegressor):
        calls["predict_contributions"] = (ROWS,)
    for name, arguments in calls.items():
        if hasattr(model, name):
            yield name, lambda m, name=name, arguments=arguments: getattr(m, name)(*arguments)
    yield "one row", lambda m: m.predict({"shop": "a"})
    yield "importances", lambda m: m.feature_importances_
    yield "pickle", lambda m: pickle.loads(pickle.dumps(m)).predict(ROWS)
    yield "save", lambda m: (m.save(path), stagewise.load(path).predict(ROWS))


def answer(call, model):
    result = call(model)
    return repr(list(result) if isinstance(result, Iterator) else result)


def interrupted(call, model, refitted, at):
    """The answer if the refit ends at that line of the estimator's code; None if there is none."""
    lines = count(1)

    def trace(frame, event, argument):
        if not frame.f_globals.get("__name__", "").startswith("stagewise.estimators"):
            return None
        if event == "line" and next(lines) == at:
            vars(model).update(vars(refitted))
        return trace

    tracer = sys.gettrace()
    sys.settrace(trace)
    try:
        found = answer(call, model)
    finally:
        sys.settrace(tracer)
    return found if next(lines) > at else None


def shallow_copy(model):
    twin = clone(model)
    vars(twin).update(vars(model))
    return twin


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_every_method_answers_from_one_model_wherever_the_refit_ends(kind, tmp_path):
    old, new = fitted(kind, "abc", [1, 2, 3]), fitted(kind, "cba", [7, 1, 0])
    for name, call in calls_of(old, tmp_path / "model"):
        expected = {answer(call, old), answer(call, new)}
        for at in range(1, 120):
            if (found := interrupted(call, shallow_copy(old), new, at)) is None:
                break
            assert found in expected, (name, at)


def test_a_generator_keeps_the_model_that_it_was_called_on():
    model = fitted(GradientBoostingRegressor, "abc", [1, 2, 3])
    expected, stages = model.predict(ROWS), model.staged_predict(ROWS)
    model.fit(ROWS, np.zeros(len(ROWS)))
    np.testing.assert_array_equal(list(stages)[-1], expected)


def test_a_calibration_does_not_undo_a_fit_that_ends_meanwhile():
    model = fitted(GradientBoostingRegressor, "abc", [1, 2, 3])
    X, y = pd.concat([ROWS] * 10), np.full(120, 9.0)

    class Refits:
        def __array__(self, dtype=None, copy=None):
            model.fit(X, y)
            return y

    assert model.calibrate(X, Refits()).predict(ROWS) == pytest.approx(9)


def test_a_copy_of_a_model_with_an_offset_is_its_own():
    X = np.arange(100.0)[:, None]
    model = GradientBoostingRegressor(n_estimators=2, learning_rate=0.1).fit(
        X, np.ones(100), offset=np.zeros(100)
    )
    twin = copy.copy(model)
    model.fit(X, np.zeros(100))
    assert twin.predict(X[:1], offset=[2.0]) == pytest.approx(3)
    with pytest.raises(ValueError, match="needs offset="):
        twin.predict(X[:1])
    with pytest.raises(ValueError, match="cannot take one"):
        model.predict(X[:1], offset=[2.0])
