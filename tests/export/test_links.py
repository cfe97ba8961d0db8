"""Log links, offsets, quantiles, several targets and rankers, in every format."""

import numpy as np
import pytest
import shap
import treelite
from oracles.explaining import run_onnx

from stagewise import GradientBoostingClassifier, GradientBoostingRanker, GradientBoostingRegressor

_rng = np.random.default_rng(0)
X, NEW = _rng.normal(size=(2, 300, 3))
AMOUNTS = np.exp(X[:, 0] + _rng.normal(size=300) / 20)
OFFSETS = _rng.normal(size=(300, 3))


def regressor(y=AMOUNTS, offset=None, **parameters):
    return GradientBoostingRegressor(**{"n_estimators": 5, "learning_rate": 0.1} | parameters).fit(
        X, y, offset=offset
    )


@pytest.mark.parametrize(
    ("fit", "unlink"),
    [
        (lambda: regressor(loss="poisson"), np.log),
        (lambda: regressor(loss="gamma"), np.log),
        (lambda: regressor(loss="tweedie"), np.log),
        (lambda: regressor(X[:, :2]), np.array),
        (lambda: regressor(np.exp(X[:, :2]), loss="poisson"), np.log),
        (lambda: regressor().calibrate(NEW, np.exp(NEW[:, 0])), np.array),
        (
            lambda: GradientBoostingRanker(n_estimators=5, learning_rate=0.1).fit(
                X, AMOUNTS.round().clip(0, 3), qid=np.arange(300) // 10
            ),
            np.array,
        ),
    ],
    ids=["poisson", "gamma", "tweedie", "two targets", "two counts", "calibrated", "ranker"],
)
def test_every_format_agrees(fit, unlink):
    model = fit()
    expected, contributions = model.predict(NEW), model.predict_contributions(NEW)
    np.testing.assert_allclose(contributions.sum(axis=-1), unlink(expected), atol=1e-12)
    found = run_onnx(model.to_onnx(), {"X": NEW})["prediction"]
    np.testing.assert_allclose(found, expected, atol=1e-12)
    found = treelite.gtil.predict(model.to_treelite(), NEW, nthread=1)
    np.testing.assert_allclose(found.squeeze(), expected, atol=1e-12)
    found = shap.TreeExplainer(model.to_shap()).shap_values(NEW)
    np.testing.assert_allclose(np.moveaxis(found, 1, -1), contributions[..., :-1], atol=1e-12)


def test_quantiles_that_cross_are_sorted_or_refused():
    model = regressor(loss="quantile", quantile=[0.4, 0.5, 0.6], n_estimators=30)
    found = run_onnx(model.to_onnx(), {"X": NEW})
    assert (np.diff(found["scores"]) < 0).any()
    np.testing.assert_allclose(found["prediction"], model.predict(NEW), atol=1e-12)
    np.testing.assert_allclose(model.predict_contributions(NEW).sum(axis=2), found["scores"])
    with pytest.raises(ValueError, match="cannot express this model's 'sorted' link"):
        model.to_treelite()


def test_an_offset_is_an_input_or_refused():
    offset = OFFSETS[:, 0].copy()
    model = regressor(loss="poisson", offset=offset)
    found = run_onnx(model.to_onnx(), {"X": NEW, "offset": offset})
    np.testing.assert_allclose(found["prediction"], model.predict(NEW, offset=offset))
    sums = model.predict_contributions(NEW).sum(axis=1)
    np.testing.assert_allclose(sums + offset, found["scores"], atol=1e-12)
    with pytest.raises(ValueError, match="cannot add the offset"):
        model.to_treelite()


def test_an_offset_for_each_class():
    model = GradientBoostingClassifier(n_estimators=3, learning_rate=0.1).fit(
        X, X.argmax(axis=1), offset=OFFSETS
    )
    found = run_onnx(model.to_onnx(), {"X": NEW, "offset": OFFSETS})["probabilities"]
    np.testing.assert_allclose(found, model.predict_proba(NEW, offset=OFFSETS))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"y": np.column_stack([AMOUNTS, X[:, 1]])},
        {"loss": "gamma", "offset": OFFSETS[:, 0]},
        {"loss": "quantile", "quantile": [0.2, 0.5, 0.8]},
    ],
    ids=["plain", "two targets", "offset", "quantiles"],
)
def test_onnx_gives_intervals(options):
    model = regressor(n_models=3, **options)
    offset = {"offset": OFFSETS[:, 1]} if "offset" in options else {}
    found = run_onnx(model.to_onnx(coverage=0.8), {"X": NEW} | offset)
    ends = np.stack([found["lower"], found["upper"]], axis=-1)
    np.testing.assert_allclose(ends, model.predict_interval(NEW, 0.8, **offset), atol=1e-12)


def test_onnx_intervals_need_a_calibration():
    with pytest.raises(ValueError, match="Call 'calibrate' first"):
        regressor().to_onnx(coverage=0.9)
