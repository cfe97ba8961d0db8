import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from oracles.explaining import deriving_regressor, messy_frame
from sklearn.inspection import partial_dependence
from sklearn.linear_model import LogisticRegression

from stagewise import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    LogitBoostClassifier,
)
from stagewise.explain import dependence

FRAME, TARGET = messy_frame(200)
NUMBERS = np.random.default_rng(0).normal(size=(150, 3))


@pytest.fixture(scope="module")
def model():
    return deriving_regressor(FRAME, TARGET)


@pytest.mark.parametrize("name", FRAME.columns)
def test_it_is_the_mean_score_with_the_column_replaced(model, name, monkeypatch):
    monkeypatch.setattr(dependence, "_CELLS_AT_ONCE", 3 * FRAME.size)
    grid, values = model.partial_dependence(FRAME, name)
    assert set(pd.Series(grid)) <= set(FRAME[name].dropna())
    assert np.ptp(values) > 0
    expected = [model.predict(FRAME.assign(**{name: value})).mean() for value in grid[::3]]
    np.testing.assert_allclose(values[::3], expected, atol=1e-12)


@pytest.mark.parametrize("other", ["floor", "size", "sold"])
def test_two_columns(model, other):
    given = ["Lima", None, ""]
    (towns, others), values = model.partial_dependence(FRAME, ("town", other), (given, None))
    assert towns.tolist() == given
    assert values.shape == (3, len(others))
    expected = [model.predict(FRAME.assign(town=t, **{other: others[1]})).mean() for t in towns]
    np.testing.assert_allclose(values[:, 1], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("estimator", "n_classes"),
    [
        (GradientBoostingClassifier(n_estimators=5, learning_rate=0.1), 3),
        (AdaBoostClassifier(n_estimators=9, max_depth=2), 3),
        (AdaBoostClassifier(LogisticRegression(), n_estimators=3), 2),
        (LogitBoostClassifier(n_estimators=3), 3),
        (AdaBoostRegressor(n_estimators=5), None),
    ],
)
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_every_kind_of_model(estimator, n_classes, form):
    target = NUMBERS[:, 0] + NUMBERS[:, 1] ** 2
    estimator.fit(form(NUMBERS), target.clip(0, n_classes - 1).round() if n_classes else target)
    score = getattr(estimator, "decision_function", estimator.predict)
    grid = np.linspace(-2, 2, 70)
    _, values = estimator.partial_dependence(form(NUMBERS), 1, grid)
    expected = [score(np.where([0, 1, 0], value, NUMBERS)).mean(axis=0) for value in grid]
    np.testing.assert_allclose(values, expected, atol=1e-12)


def test_a_large_table_is_sampled_alike_each_time(model):
    sampled = [model.partial_dependence(FRAME, "floor", max_rows=n)[1] for n in (50, 50, None)]
    np.testing.assert_array_equal(sampled[0], sampled[1])
    assert not np.allclose(sampled[0], sampled[2])


def test_a_column_of_mostly_zeros_gets_a_full_grid():
    X = np.append(np.zeros(3000), np.arange(1.0, 80))[:, None]
    grid, _ = (
        GradientBoostingRegressor(n_estimators=2, learning_rate=0.1)
        .fit(X, X[:, 0])
        .partial_dependence(X, 0)
    )
    assert (len(grid), grid[0]) == (50, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["colour"], "no column 'colour'"),
        ([7], "position from 0 to 6"),
        ([("size", 0)], "two different ones"),
        ([(0, 1, 2)], "two different ones"),
        (["town", ["Olso"]], "knows no 'Olso'"),
        (["size", ["big"]], "grid for 'size'.*text"),
        (["size", []], "list of values"),
        (["size", 20], "list of values"),
        ([(0, 1), [[1]]], "for each of the columns"),
        ([(0, 1), 20], "for each of the columns"),
    ],
)
def test_bad_arguments_are_named(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.partial_dependence(FRAME, *arguments)


def test_scikit_learn_agrees():
    frame = FRAME[["size", "age", "town"]].dropna()
    target = TARGET[frame.index]
    regressor = GradientBoostingRegressor(n_estimators=5, learning_rate=0.1).fit(frame, target)
    for name in ("size", "town"):
        theirs = partial_dependence(
            regressor, frame, [name], categorical_features=["town"], grid_resolution=6
        )
        _, ours = regressor.partial_dependence(frame, name, theirs["grid_values"][0])
        np.testing.assert_allclose(ours, theirs["average"][0])
    classifier = GradientBoostingClassifier(n_estimators=5, learning_rate=0.1).fit(
        frame, target > 2
    )
    theirs = partial_dependence(
        classifier, frame, [0], response_method="decision_function", grid_resolution=6
    )
    _, ours = classifier.partial_dependence(frame, 0, theirs["grid_values"][0])
    np.testing.assert_allclose(ours, theirs["average"][0])
