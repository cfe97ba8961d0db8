from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import losses
from oracles.samples import as_classes, regression_sample

from stagewise import GradientBoostingClassifier, GradientBoostingRegressor, load
from stagewise.algorithms.losses import custom

X, Y = regression_sample()
SQUARED = losses.Squared()


def fit(loss, y=Y, **parameters):
    return GradientBoostingRegressor(
        loss, **{"n_estimators": 30, "learning_rate": 0.1} | parameters
    ).fit(X, y)


@pytest.mark.parametrize("loss", [SQUARED, losses.WithoutHessian(SQUARED)])
def test_a_custom_squared_error_gives_the_built_in_model(loss):
    own, built_in = fit(loss), fit("squared_error")
    assert_allclose(own.predict(X), built_in.predict(X), atol=1e-6)
    assert_allclose(own.feature_importances_, built_in.feature_importances_, atol=1e-4)


@pytest.mark.parametrize("loss", [losses.Poisson(), losses.WithoutHessian(losses.Poisson())])
@pytest.mark.parametrize("level", [0.3, 1e9])
def test_poisson_rates_are_learned_from_small_and_large_counts(loss, level):
    X, signal = regression_sample(3_000, noise=0)
    counts = np.random.default_rng(0).poisson(level * np.exp(signal))
    model = GradientBoostingRegressor(loss, random_state=0).fit(X, counts)
    true_scores = np.log(level) + signal

    def regret(scores):
        return np.mean(
            loss.value(np.exp(true_scores), scores) - loss.value(np.exp(true_scores), true_scores)
        )

    assert regret(model.predict(X)) < 0.2 * regret(np.log(counts.mean()))


@pytest.mark.parametrize("method", ["gradient", "newton"])
def test_passing_the_rows_in_runs_changes_nothing(method, monkeypatch):
    settings = {"n_estimators": 5, "method": method, "leaf_fit": "exact"}
    whole = fit(losses.PseudoHuber(), **settings)
    monkeypatch.setattr(custom, "_RUN_ROWS", 37)
    in_runs = fit(losses.PseudoHuber(), **settings)
    assert_array_equal(in_runs.predict(X), whole.predict(X))
    assert_array_equal(in_runs.history_["train_loss"], whole.history_["train_loss"])


def test_a_loss_that_works_in_place_cannot_spoil_the_fit():
    in_place = SimpleNamespace(value=SQUARED.value, gradient=lambda y, s: np.subtract(s, y, out=y))
    assert_array_equal(fit(in_place).predict(X), fit(losses.WithoutHessian(SQUARED)).predict(X))


def test_a_hessian_may_be_one_number():
    loss = SimpleNamespace(value=SQUARED.value, gradient=SQUARED.gradient, hessian=lambda y, s: 1)
    assert_array_equal(fit(loss, method="newton").predict(X), fit(SQUARED).predict(X))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gradient": None}, "'loss' parameter"),
        ({"gradient": lambda y, s: (s - y).sum()}, r"loss\.gradient must return a number for each"),
        ({"gradient": lambda y, s: (s - y)[:, None]}, r"loss\.gradient must return a number"),
        ({"gradient": lambda y, s: s * np.nan}, r"loss\.gradient is not finite"),
        ({"value": lambda y, s: s * np.nan}, r"loss\.value is not finite"),
        (
            {"value": lambda y, s: np.sum((s - y) ** 2)},
            r"loss\.value must return a number for each",
        ),
        ({"gradient": lambda y, s: y - s}, r"loss\.gradient .* sign"),
    ],
)
def test_a_faulty_loss_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        fit(SimpleNamespace(**{"value": SQUARED.value, "gradient": SQUARED.gradient} | change))


@pytest.mark.parametrize(
    ("loss", "message"),
    [("exponential", "needs two classes, but y has 3"), (losses.Logistic(), "With 3 classes")],
)
def test_binary_losses_refuse_three_classes(loss, message):
    with pytest.raises(ValueError, match=message):
        GradientBoostingClassifier(loss, n_estimators=1, learning_rate=0.1).fit(X, as_classes(Y, 3))


def test_a_model_is_saved_without_its_loss(tmp_path):
    model = fit(losses.LogCosh())
    model.save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))
    with pytest.raises(ValueError, match="was not saved"):
        load(tmp_path / "model").fit(X, Y)
