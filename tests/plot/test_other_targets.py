"""Plots of rankers, offsets, several targets, labels and quantiles, and survival."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from oracles.survival import weibull_sample

import stagewise
from stagewise import GradientBoostingClassifier, GradientBoostingRegressor, plot

X, OUTCOMES, RISKS = weibull_sample(1500)
LINE, NUMBERS = X[:, :1], RISKS + X[:, 2] / 2
PLAIN = {"n_estimators": 20, "learning_rate": 0.3, "max_leaf_nodes": 4}


@pytest.fixture
def ax():
    return plot.panels(figure=Figure())[0]


@pytest.fixture(scope="module")
def survival():
    return stagewise.GradientBoostingSurvival(**PLAIN).fit(X, OUTCOMES)


def test_survival_curves(survival, ax):
    lines = plot.survival_curves(survival, X[:2], [1, 0.5], ax=ax).lines
    expected = survival.predict_survival_function(X[:2], [0.5, 1])
    assert_allclose([line.get_ydata() for line in lines], expected)
    with pytest.raises(ValueError, match="up to 8 rows"):
        plot.survival_curves(survival, X, [1])


def test_risk_groups_follow_their_predictions(survival, ax):
    lines = plot.risk_groups(survival, X, OUTCOMES, 2, ax=ax).lines
    low, low_predicted, high, high_predicted = (np.interp(0.7, *line.get_data()) for line in lines)
    assert low > high + 0.3
    assert_allclose([low, high], [low_predicted, high_predicted], atol=0.04)


def test_survival_is_calibrated_at_a_time(survival, ax):
    predicted, observed = (
        plot.calibration(survival, X, OUTCOMES, 1, time=0.7, ax=ax).lines[1].get_data()
    )
    assert_allclose(predicted, 1 - survival.predict_survival_function(X, [0.7]).mean())
    assert_allclose(observed, 1 - np.exp(-0.49 * np.exp(RISKS)).mean(), atol=0.03)


def test_grades_by_place(ax):
    grades, queries = np.digitize(NUMBERS, [0, 1]), np.arange(len(X)) % 150
    model = stagewise.GradientBoostingRanker(**PLAIN).fit(X, grades, qid=queries)
    best, ours, chance = plot.grades_by_place(model, X, grades, queries, 3, ax=ax).lines
    by_query, firsts = grades.reshape(-1, 150), model.predict(X).reshape(-1, 150).argmax(axis=0)
    assert best.get_ydata()[0] == pytest.approx(by_query.max(axis=0).mean())
    assert ours.get_ydata()[0] == pytest.approx(by_query[firsts, range(150)].mean(), abs=0.02)
    assert_allclose(chance.get_ydata(), [grades.mean()] * 3)
    with pytest.raises(ValueError, match="grades_by_place"):
        plot.calibration(model, X, grades)


def test_an_offset_is_in_the_calibration_and_out_of_the_fitted_curve():
    offset, counts = X[:, 2], np.exp(X[:, 2] + (X[:, 0] > 0))
    model = GradientBoostingRegressor("poisson", **PLAIN).fit(LINE, counts, offset=offset)
    left, right = plot.panels(2, figure=Figure())
    line = plot.calibration(model, LINE, counts, offset=offset, ax=left).lines[1]
    assert_allclose(*line.get_data(), rtol=0.03)
    dots = plot.staged_fit(model, LINE, counts, offset=offset, ax=right).collections[1]
    assert_allclose(dots.get_offsets()[:, 1], np.exp(1.0 * (X[:, 0] > 0)))
    with pytest.raises(ValueError, match="needs offset="):
        plot.residuals(model, LINE, counts)


def test_one_of_several_targets():
    y = np.column_stack([NUMBERS, 100 + NUMBERS])
    model = GradientBoostingRegressor(**PLAIN).fit(LINE, y)
    left, right = plot.panels(2, figure=Figure())
    line = plot.calibration(model, LINE, y, 1, output=1, ax=left).lines[1]
    assert_allclose(line.get_xydata(), [[y[:, 1].mean()] * 2])
    dots = plot.residuals(model, LINE, y, 1, output="output 1", ax=right).collections[0]
    assert_allclose(dots.get_offsets()[:, 1], NUMBERS - NUMBERS.mean(), atol=1e-9)


def test_quantiles_are_set_against_their_coverage(ax):
    model = GradientBoostingRegressor("quantile", quantile=[0.2, 0.9], **PLAIN).fit(X, NUMBERS)
    levels, shares = plot.calibration(model, X, NUMBERS, ax=ax).lines[1].get_data()
    assert_allclose(levels, [0.2, 0.9])
    assert_allclose(shares, (NUMBERS[:, None] <= model.predict(X)).mean(axis=0))


def test_each_label_has_a_line_and_a_margin():
    y, (left, right) = X > [0, 1, -1], plot.panels(2, figure=Figure())
    model = GradientBoostingClassifier(**PLAIN).fit(LINE, y)
    lines = plot.calibration(model, LINE, y, 1, ax=left).lines[1:]
    assert_allclose([line.get_ydata()[0] for line in lines], y.mean(axis=0))
    margins = plot.margins(model, LINE, y, [20], ax=right).lines[0].get_xdata()[1:]
    assert_allclose(margins, np.sort((2 * y - 1) * model.decision_function(LINE), axis=None))
