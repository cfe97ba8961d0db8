import io
import subprocess
import sys
import warnings
from xml.etree import ElementTree

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from stagewise import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    plot,
)
from stagewise.plot import text

random = np.random.default_rng(0)
X = random.normal(size=(200, 2))
LINE, NUMBERS = X[:, :1].copy(), X[:, 0] ** 2 + random.normal(0, 0.3, 200)
TWO, THREE = np.hypot(*X.T) > 1, np.digitize(X.sum(axis=1), [-0.5, 0.5])


@pytest.fixture
def ax():
    return plot.panels(figure=Figure())[0]


def svg_texts(ax):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.BytesIO(), format="svg")
    root = ElementTree.fromstring(svg.getvalue())
    return [element.text for element in root.iter() if element.tag.endswith("}text")]


def row_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_learning_curves_mark_the_round_that_was_kept(ax):
    model = GradientBoostingRegressor(n_estimators=300, learning_rate=0.5, early_stopping=True)
    assert plot.learning_curves(model.fit(X, NUMBERS), ax=ax) is ax
    _, validation, stop = ax.lines
    rounds, losses = validation.get_data()
    assert stop.get_xdata()[0] == rounds[losses.argmin()] == model.n_estimators_ < rounds[-1]


def test_errors_and_says(ax):
    plot.errors_and_says(AdaBoostClassifier(n_estimators=10).fit(X, TWO), ax=ax)
    errors, weights = (
        ax.lines[0].get_ydata(),
        [b.get_height() for b in ax.figure.axes[1].patches],
    )
    np.testing.assert_allclose(weights, np.log((1 - errors) / errors))


@pytest.mark.parametrize("algorithm", ["discrete", "real"])
@pytest.mark.parametrize("y", [TWO, THREE])
def test_margins_are_those_of_the_shorter_model(ax, y, algorithm):
    long, short = (AdaBoostClassifier(n_estimators=n, algorithm=algorithm) for n in (20, 7))
    plot.margins(long.fit(X, y), X, y, [7], ax=ax)
    expected = np.sort(short.fit(X, y).margins(X, y))
    np.testing.assert_allclose(ax.lines[0].get_xdata()[1:], expected, atol=1e-12)


def test_dots_have_the_areas_of_the_weights(ax):
    model = AdaBoostClassifier(n_estimators=10).fit(X, TWO)
    plot.row_weights(model, X, TWO, 2, ax=ax)
    areas, wrong = ax.collections[-1].get_sizes(), model.estimators_[0].predict(X) != TWO
    assert areas[wrong].sum() == pytest.approx(areas[~wrong].sum())


def test_each_round_adds_its_curve_to_the_fit():
    model = GradientBoostingRegressor(n_estimators=5, learning_rate=0.1).fit(LINE, NUMBERS)
    first, second, fit = plot.panels(3, figure=Figure())
    added = [
        plot.residuals(model, LINE, NUMBERS, number, ax=ax).lines[-1].get_ydata()
        for number, ax in enumerate([first, second], 1)
    ]
    curve = plot.staged_fit(model, LINE, NUMBERS, 2, ax=fit).lines[0].get_ydata()
    np.testing.assert_allclose(NUMBERS.mean() + sum(added), curve, atol=1e-9)
    np.testing.assert_allclose(first.collections[0].get_offsets()[:, 1], NUMBERS - NUMBERS.mean())


def test_a_log_link_is_named_and_undone():
    counts = np.round(NUMBERS).clip(0)
    model = GradientBoostingRegressor("poisson", n_estimators=2, learning_rate=0.1).fit(
        LINE, counts
    )
    left, right = plot.panels(2, figure=Figure())
    assert plot.partial_dependence(model, LINE, 0, ax=left).get_ylabel() == "mean log prediction"
    dots = plot.residuals(model, LINE, counts, 1, ax=right).collections[0].get_offsets()
    np.testing.assert_allclose(dots[:, 1], counts - counts.mean(), atol=1e-6)


def test_several_targets_are_told_apart():
    model = GradientBoostingRegressor(n_estimators=2, learning_rate=0.1).fit(X, X)
    effect, steps, tree = plot.panels(3, figure=Figure())
    names = plot.partial_dependence(model, X, 0, ax=effect).get_legend().get_texts()
    assert [name.get_text() for name in names] == ["output 0", "output 1"]
    title = plot.contributions(model, X[:1], "output 1", ax=steps).get_title()
    assert title.endswith(f"{model.predict(X[:1])[0, 1]:.5g}")
    assert any("for output" in box.get_text() for box in plot.tree(model, 0, 30, ax=tree).texts)


def test_losses():
    left, right = plot.panels(2, figure=Figure())
    at_zero = [np.interp(0, *line.get_data()) for line in plot.margin_losses(ax=left).lines[:3]]
    assert at_zero == pytest.approx([1, 1, 1])
    at_two = [np.interp(2, *line.get_data()) for line in plot.residual_losses(ax=right).lines]
    assert at_two == pytest.approx([2, 2, 1.5, 1.6])


def test_shape_functions_add_up_to_the_model():
    model = GradientBoostingRegressor(n_estimators=30, learning_rate=0.1, max_depth=1).fit(
        X, NUMBERS + X[:, 1]
    )
    axes = plot.shape_functions(model, X, [0, "x1"])
    total = sum(np.interp(x, *ax.lines[0].get_data()) for x, ax in zip(X.T, axes, strict=True))
    plt.close("all")
    assert np.ptp(total) > 1 and np.ptp(model.predict(X) - total) < 1e-9


@pytest.mark.parametrize("of_class", [None, 0])
def test_contributions_end_at_the_score(ax, of_class):
    wide = np.hstack([X, X**2])
    model = GradientBoostingClassifier(n_estimators=10, learning_rate=0.1).fit(wide, THREE)
    plot.contributions(model, wide[3:4], of_class, top=1, ax=ax)
    scores, last = model.decision_function(wide[3:4])[0], ax.patches[-1]
    expected = scores.max() if of_class is None else scores[0]
    assert last.get_x() + last.get_width() == pytest.approx(expected)
    assert row_names(ax)[-1] == "3 other columns"


def test_a_tree_puts_yes_above_no(ax):
    steps = np.repeat([[1.0], [2.0]], 50, axis=0)
    model = GradientBoostingRegressor(n_estimators=1, learning_rate=1.0)
    plot.tree(model.fit(steps, 10 * steps[:, 0]), ax=ax)
    boxes = sorted((t.get_position()[1], t.get_text()) for t in ax.texts if t.get_bbox_patch())
    yes, condition, no = (words for _, words in boxes)
    assert (yes, no) == ("-5\n50.0% of the weight", "+5\n50.0% of the weight")
    assert condition.startswith("x0 ≤ 1") and ax.yaxis_inverted()


@pytest.mark.parametrize("threshold", [0.125, 12345.5, 20240101.5])
def test_a_threshold_between_whole_numbers_is_not_rounded_onto_one(threshold):
    assert text.format_value(threshold) == str(threshold)


def test_equal_predictions_share_a_calibration_group(ax):
    flat, y = np.zeros((100, 1)), np.arange(100) < 30
    plot.calibration(
        GradientBoostingClassifier(n_estimators=2, learning_rate=0.1).fit(flat, y), flat, y, ax=ax
    )
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[0.3, 0.3]], atol=1e-6)


@pytest.mark.parametrize("name", [r"$\frac{ $", "<script>alert(1)</script>", "_a", "a\x00b"])
def test_names_and_values_stay_text(name):
    frame, labels = pd.DataFrame({name: np.where(THREE == 0, name, "b")}), ["a", name, "c"]
    y = np.array(labels, object)[THREE]
    model = GradientBoostingClassifier(n_estimators=3, learning_rate=0.1, max_depth=1).fit(frame, y)
    written = name.replace("\x00", r"\x00")
    for draw, arguments, times in [
        (plot.importances, [], 1),
        (plot.partial_dependence, [frame, name], 2),  # the title and the legend
        (plot.shape_functions, [frame], 2),
        (plot.contributions, [frame[:1], name], 2),
        (plot.tree, [0], 1),
    ]:
        ax = plot.panels(figure=Figure(), size=(9, 3))[0]
        assert draw(model, *arguments, ax=ax) is ax
        assert sum(written[:10] in words for words in svg_texts(ax)) >= times


def test_japanese_is_drawn_with_an_installed_font(ax):
    if not text._families_with(frozenset(map(ord, "年齢"))):
        pytest.skip("no Japanese font is installed")
    model = GradientBoostingRegressor(n_estimators=2, learning_rate=0.1).fit(
        {"年齢": X[:, 0]}, NUMBERS
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        plot.importances(model, ax=ax).figure.savefig(io.BytesIO())
    assert row_names(ax) == ["年齢"] and not [w for w in caught if "Glyph" in str(w.message)]


@pytest.mark.parametrize(
    ("cells", "cell", "tick"),
    [
        (np.datetime64("2021-01-01") + np.arange(200) * 9, "c = 2021-01-01", "2023"),
        (np.arange(1, 201).astype("m8[h]").astype("m8[s]"), "c = 1 hours", "days"),
        (np.arange(200) < 90, "c = True", "False"),
        (np.append(np.nan, np.arange(199)), "c is missing", "100"),
    ],
)
def test_columns_are_shown_in_their_own_units(cells, cell, tick):
    frame = pd.DataFrame({"c": cells})
    model = GradientBoostingRegressor(n_estimators=3, learning_rate=0.1, max_depth=1).fit(
        frame, np.arange(200.0)
    )
    axes = plot.panels(4, figure=Figure())
    assert row_names(plot.contributions(model, frame[:1], ax=axes[0])) == [cell]
    plot.partial_dependence(model, frame, "c", ax=axes[1])
    plot.shape_functions(model, frame, ax=axes[2])
    plot.tree(model, ax=axes[3])
    assert svg_texts(axes[0]).count(tick) >= 2


@pytest.mark.parametrize(
    ("draw", "reason"),
    [
        (lambda gradient, r2: plot.errors_and_says(gradient), "belong to AdaBoost"),
        (lambda gradient, r2: plot.row_weights(gradient, X, NUMBERS), "no row weights"),
        (lambda gradient, r2: plot.margins(gradient, X, NUMBERS), "belong to classifiers"),
        (lambda gradient, r2: plot.staged_fit(gradient, X, NUMBERS), "one column"),
        (lambda gradient, r2: plot.shape_functions(gradient, X), "max_depth=1"),
        (lambda gradient, r2: plot.shape_functions(r2, LINE), "weighted median"),
        (lambda gradient, r2: plot.contributions(gradient, X), "one row"),
        (lambda gradient, r2: plot.tree(gradient, 3), "no tree 3"),
        (lambda gradient, r2: plot.importances(gradient, 0), "top must be"),
        (lambda gradient, r2: plot.row_weights(r2, LINE, NUMBERS, 0), "not round 0"),
        (lambda gradient, r2: plot.contributions(r2, LINE[:1]), "not a sum"),
        (lambda gradient, r2: plot.learning_curves(r2), "no losses"),
    ],
)
def test_a_plot_that_does_not_apply_says_why_and_opens_no_figure(draw, reason):
    gradient = GradientBoostingRegressor(n_estimators=3, learning_rate=0.1).fit(X, NUMBERS)
    r2, before = AdaBoostRegressor(n_estimators=2).fit(LINE, NUMBERS), plt.get_fignums()
    with pytest.raises(ValueError, match=reason):
        draw(gradient, r2)
    assert plt.get_fignums() == before


def test_the_extra_is_named_when_matplotlib_is_absent():
    code = "import sys; sys.modules['matplotlib'] = None; from stagewise.report import html_report"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "stagewise[plot]" in done.stderr.splitlines()[-1]
