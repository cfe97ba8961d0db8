"""Log links, offsets and several targets."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_tweedie_deviance

from stagewise import GradientBoostingClassifier, GradientBoostingRegressor

RNG = np.random.default_rng(0)
X = RNG.integers(0, 40, (800, 3)) / 40
EXPOSURE, WEIGHTS = RNG.uniform(0.1, 3, len(X)), RNG.uniform(0.5, 1.5, len(X))
OFFSET, RATE = np.log(EXPOSURE), np.exp(X[:, 0] - X[:, 1] ** 2 + 1)
COUNTS, AMOUNTS = RNG.poisson(RATE * EXPOSURE), RNG.gamma(4, RATE / 4)
POWERS = {"poisson": 1, "tweedie": 1.3, "gamma": 2}


def regressor(loss="squared_error", **parameters):
    return GradientBoostingRegressor(
        loss, **{"n_estimators": 8, "learning_rate": 0.1, "tweedie_power": 1.3} | parameters
    )


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_log_links_agree_with_scikit_learn(loss):
    theirs = HistGradientBoostingRegressor(loss, max_iter=8).fit(X, AMOUNTS)
    assert_allclose(regressor(loss).fit(X, AMOUNTS).predict(X), theirs.predict(X), rtol=1e-4)


@pytest.mark.parametrize("loss", POWERS)
def test_the_history_is_half_the_deviance(loss):
    y = AMOUNTS if loss == "gamma" else COUNTS
    validation = {"X_val": X[:99], "y_val": y[:99], "offset_val": OFFSET[:99]}
    model = regressor(loss).fit(X, y, WEIGHTS, offset=OFFSET, **validation)
    predicted, power = model.predict(X, offset=OFFSET), POWERS[loss]
    trained = mean_tweedie_deviance(y, predicted, sample_weight=WEIGHTS, power=power)
    assert 2 * model.history_["train_loss"][-1] == pytest.approx(trained)
    validated = mean_tweedie_deviance(y[:99], predicted[:99], power=power)
    assert 2 * model.history_["validation_loss"][-1] == pytest.approx(validated)


@pytest.mark.parametrize("loss", POWERS)
def test_a_line_search_finds_each_leafs_mean(loss):
    model = regressor(loss, n_estimators=1, learning_rate=1, leaf_fit="exact").fit(X, AMOUNTS)
    predicted = model.predict(X)
    assert_allclose(predicted, pd.Series(AMOUNTS).groupby(predicted).transform("mean"), rtol=1e-6)


@pytest.mark.parametrize("loss", POWERS)
@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_predictions_scale_with_the_target(loss, scale):
    scaled = regressor(loss).fit(X, AMOUNTS * scale).predict(X) / scale
    assert_allclose(scaled, regressor(loss).fit(X, AMOUNTS).predict(X), rtol=1e-4)


@pytest.mark.parametrize(("loss", "bad"), [("poisson", -1), ("tweedie", -1), ("gamma", 0)])
def test_a_bad_target_is_named(loss, bad):
    rows = np.arange(len(X))
    y = np.where(rows == 7, bad, AMOUNTS)
    with pytest.raises(ValueError, match=f"{loss}.*row 7 of y is"):
        regressor(loss).fit(X, y, rows > 2)
    with pytest.raises(ValueError, match="row 7 of y_val is"):
        regressor(loss).fit(X, AMOUNTS, X_val=X, y_val=y)
    with pytest.raises(ValueError, match="above 0"):
        regressor(loss).fit(X, 0 * y)


def test_an_exposure_as_offset_is_a_weighted_rate():
    counted = regressor("poisson").fit(X, COUNTS, offset=OFFSET).predict(X, offset=OFFSET)
    rates = regressor("poisson").fit(X, COUNTS / EXPOSURE, EXPOSURE).predict(X)
    assert_allclose(counted, rates * EXPOSURE, rtol=1e-4)


def test_the_defaults_find_the_rate():
    model = GradientBoostingRegressor("poisson", random_state=0).fit(X, COUNTS, offset=OFFSET)
    assert np.abs(model.predict(X, offset=0 * OFFSET) / RATE - 1).mean() < 0.12


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber", "quantile"])
def test_an_additive_offset_is_a_shifted_target(loss):
    shifted = regressor(loss).fit(X, AMOUNTS - OFFSET).predict(X) + OFFSET
    model = regressor(loss).fit(X, AMOUNTS, offset=OFFSET)
    assert np.abs(model.predict(X, offset=OFFSET) - shifted).mean() < (
        1e-6 if loss[0] in "sh" else 0.02
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_another_models_score_as_offset_continues_it(n_classes):
    y = np.minimum(COUNTS // 3, n_classes - 1)
    first = GradientBoostingClassifier(n_estimators=5, learning_rate=0.1).fit(X, y)
    offset = first.decision_function(X)
    still = GradientBoostingClassifier(n_estimators=1, learning_rate=1e-12).fit(
        X, y, offset=offset + 3
    )
    assert_allclose(still.predict_proba(X, offset=offset + 3).mean(axis=0), np.bincount(y) / len(y))
    model = GradientBoostingClassifier(n_estimators=5, learning_rate=0.1).fit(X, y, offset=offset)
    probabilities = model.predict_proba(X, offset=offset)
    loss = -np.log(probabilities[np.arange(len(y)), y]).mean()
    assert loss == pytest.approx(model.history_["train_loss"][-1])
    assert loss < first.history_["train_loss"][-1]
    assert_allclose(list(model.staged_predict_proba(X, offset=offset))[-1], probabilities)
    assert_array_equal(model.predict(X, offset=offset), probabilities.argmax(axis=1))
    for method in model.predict, model.predict_proba, model.decision_function:
        with pytest.raises(ValueError, match="needs offset="):
            method(X[:1])


def test_an_offset_is_never_dropped_silently(copies_of):
    model = regressor("poisson").fit(X, COUNTS, offset=OFFSET)
    expected = model.predict(X, offset=OFFSET)
    for same in model, *copies_of(model):
        assert_array_equal(same.predict(X, offset=OFFSET), expected)
        assert_allclose(same.predict(X[:1], offset=OFFSET[:1]), expected[:1])
        for rows in X, X[:1]:
            with pytest.raises(ValueError, match="needs offset="):
                same.predict(rows)
    with pytest.raises(ValueError, match="offset_val"):
        model.fit(X, COUNTS, offset=OFFSET, X_val=X, y_val=COUNTS)
    with pytest.raises(ValueError, match="offset contains infinity, first in row 0"):
        model.fit(X, COUNTS, offset=np.full(len(X), -np.inf))
    with pytest.raises(ValueError, match="offset has 2 columns"):
        model.fit(X, COUNTS, offset=X[:, :2])
    with pytest.raises(ValueError, match="every fit or to none"):
        model.set_params(warm_start=True).fit(X, COUNTS)
    model.set_params(warm_start=False).fit(X, COUNTS)
    assert_allclose(model.predict(X[:1]), model.predict(X)[:1])
    with pytest.raises(ValueError, match="cannot take one"):
        model.predict(X[:1], offset=OFFSET[:1])


@pytest.mark.parametrize("loss", ["squared_error", "huber", "gamma"])
def test_several_targets_are_as_if_fitted_apart(loss, copies_of):
    y = pd.DataFrame({"amount": AMOUNTS, "count": COUNTS + 1})
    model = regressor(loss).fit(X, y, WEIGHTS)
    apart = np.column_stack([regressor(loss).fit(X, y[name], WEIGHTS).predict(X) for name in y])
    for same in model, *copies_of(model):
        assert_allclose(same.predict(X), apart)
        assert_allclose(same.predict(X[:1]), apart[:1])
    assert_allclose(list(model.staged_predict(X))[-1], apart)


@pytest.mark.parametrize("scale", [1e-60, 1e36])
def test_counts_beyond_the_growers_range_are_refused(scale):
    with pytest.raises(ValueError, match="Change its units"):
        regressor("poisson").fit(X, COUNTS * scale)


def test_many_categories_with_few_claims_each_are_not_split_on():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.random(20_000), "postcode": rng.integers(70, size=20_000)})
    y = rng.exponential(size=len(frame)) * (rng.random(len(frame)) < 0.2 * frame.age)
    options = {"categorical_features": ["postcode"], "derived_features": ["category_statistics"]}
    nodes = regressor("tweedie", **options).fit(frame, y).model_.forest.nodes
    assert 0 in nodes["feature"] and 1 not in nodes["feature"]
