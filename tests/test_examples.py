"""Each example runs, and shows what it says that it shows."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def example(request, monkeypatch):
    """The variables of the example that the test is named after."""
    name = request.node.name.removeprefix("test_")
    plt.switch_backend("agg")
    shown = []
    monkeypatch.setattr(plt, "show", lambda: shown.append(plt.get_fignums()))
    variables = runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert len(shown) == 1 and shown[0]
    yield SimpleNamespace(**variables)
    plt.close("all")


def test_every_picture_has_a_test_and_a_place_in_the_docs():
    pages = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    names = [picture.stem for picture in (ROOT / "docs" / "images").glob("*.png")]
    assert names
    for name in names:
        assert f"test_{name}" in globals() and f"images/{name}.png" in pages


def test_adaboost_stages(example):
    assert example.errors[0] > 0.3 and example.errors[-1] < 0.01
    assert example.weight_near_boundary[-1] > 2.5 * example.weight_near_boundary[0]


def test_gradient_boosting_residuals(example):
    assert (np.diff(example.gaps[:10]) < 0).all()
    assert example.gaps[-1] < example.gaps[0] / 4


def test_adaboost_r2_weights(example):
    assert min(example.scores.values()) > 0.85
    assert min(example.correlations.values()) > 0.4
    linear, square, exponential = example.draws.values()
    assert square.std() > max(linear.std(), exponential.std())
    assert np.corrcoef([linear, square, exponential])[np.triu_indices(3, 1)].max() < 0.9


def test_nested_spheres(example):
    errors = example.errors
    assert 0.44 < errors["discrete"][0] < 0.48
    assert 0.105 < errors["discrete"][-1] < 0.125
    assert 0.05 < errors["real"][-1] < 0.063 and 0.05 < errors["gentle"][-1] < 0.063


def test_after_zero_error(example):
    at = example.perfect - 1
    assert 0 < at < 100 and example.train_error[at] == example.train_error[-1] == 0
    assert (np.diff(example.loss) < 0).all() and example.loss[-1] < example.loss[at] / 1000
    assert example.test_error[-1] < example.test_error[at] - 0.01
    assert example.model.margins(example.X, example.y).min() > 0.08


def test_weights_are_residuals(example):
    assert example.weights.max() > 100 * example.weights.min()
    np.testing.assert_allclose(example.weights, example.sizes, rtol=1e-6)
    *_, used = example.model.staged_sample_weights(example.X, example.y)
    np.testing.assert_allclose(used, example.sizes, rtol=1e-6)


def test_label_noise(example):
    exponential, logistic = (np.array(errors) for errors in example.errors.values())
    assert (exponential - exponential[0])[1:].mean() > (logistic - logistic[0])[1:].mean() > 0
    assert exponential[1:].mean() > logistic[1:].mean()
    assert (np.array(example.pull_of_flipped["exponential"]) > 2 * np.array(example.fractions))[
        1:
    ].all()


def test_outliers(example):
    gaps = example.gaps
    assert gaps["squared_error"][-1] > 4 * gaps["squared_error"][0]
    assert gaps["huber"][-1] < 1.5 * gaps["huber"][0]
    assert gaps["absolute_error"][-1] < 1.5 * gaps["absolute_error"][0]


def test_learning_rate(example):
    large, medium, small, sampled = example.errors.values()
    assert large.argmin() < medium.argmin() < small.argmin()
    assert large.min() > medium.min() > small.min() > sampled.min()
    assert large[-1] > 1.2 * large.min()
    assert medium[example.stopped.n_estimators_ - 1] < 1.05 * medium.min() < medium[-1]


def test_interaction_depth(example):
    for order, name in enumerate(example.targets, 1):
        for depth in 1, 2, 3:
            score = example.scores[name, depth]
            assert score > 0.95 if depth >= order else score < 0.35


def test_boosting_and_bagging(example):
    bias, variance = example.bias, example.variance
    assert bias["boosted"][0] > 10 * variance["boosted"][0] and bias["boosted"][-1] < 0.02
    assert bias["bagged"].max() < 0.03 and variance["bagged"][-1] < 0.6 * variance["bagged"][0]
    boosted, bagged = (bias[name] + variance[name] for name in ("boosted", "bagged"))
    assert boosted[-1] > 2 * boosted.min() and bagged[-1] < 1.05 * bagged.min()


def test_explain_a_model(example):
    assert example.model.feature_importances_[3] < 0.01  # the door number
    ages, effects = example.axes[1].lines[0].get_data()
    assert 40 < ages[effects.argmin()] < 70
    assert f"{example.model.predict(example.flat)[0]:.5g}" in example.axes[4].get_title()
