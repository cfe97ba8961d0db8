"""The trees that no grower made: a trend, and the effects of entities."""

import numpy as np
import pandas as pd
import pytest
import shap
from numpy.testing import assert_allclose

from stagewise import GradientBoostingRegressor

RNG = np.random.default_rng(0)
IDS, X = np.arange(900) // 6, RNG.normal(size=900)
Y = X + RNG.normal(size=150)[IDS] + IDS / 50


@pytest.mark.parametrize(
    ("ids", "parameters"),
    [
        (IDS.astype(str), {"group_column": "id", "group_effects": True}),
        (2 * IDS, {"group_column": "id", "group_effects": True}),
        (IDS, {"trend_column": "id"}),
    ],
)
def test_shap_agrees_with_our_contributions(ids, parameters):
    frame = pd.DataFrame({"id": ids, "x": X})
    model = GradientBoostingRegressor(
        n_estimators=4, learning_rate=0.5, excluded_features=["id"], **parameters
    ).fit(frame, Y)
    rows = frame[::40].assign(id=frame.id[::40].where(frame.index[::40] > 0))
    values = shap.TreeExplainer(model.to_shap(encoded=True)).shap_values(model.encode(rows))
    assert np.abs(values[:, 0]).max() > 1
    assert_allclose(values, model.predict_contributions(rows)[:, :-1], atol=1e-9)


def test_a_model_that_warned_of_a_leak_is_exported():
    with pytest.warns(UserWarning, match="alone predicts"):
        model = GradientBoostingRegressor(n_estimators=4, derived_features=None).fit(X[:, None], X)
    explainer = shap.TreeExplainer(model.to_shap())
    predictions = explainer.expected_value + explainer.shap_values(X[:9, None]).sum(axis=1)
    assert_allclose(predictions, model.predict(X[:9, None]), atol=1e-6)
