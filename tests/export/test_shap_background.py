import numpy as np
import pandas as pd
import pytest
import shap

from stagewise import GradientBoostingRegressor
from stagewise.export.shap import to_shap
from stagewise.export.shap_explainer import ExactTreeExplainer

_rng = np.random.default_rng(0)
STEPS, NOISE = _rng.integers(0, 30, 200), _rng.normal(size=200)
FINE = {
    "dates as numbers": 20240101.0 + STEPS,
    "seconds": 1.7e9 + STEPS,
    "latitudes": 40.7 + STEPS * 1e-6,
    "huge": STEPS * 1e300,
    "tiny": STEPS * 1e-300,
}


def fitted(values):
    X = pd.DataFrame({"fine": values, "noise": NOISE})
    model = GradientBoostingRegressor(n_estimators=15, learning_rate=0.5, min_samples_leaf=2)
    return model.fit(X, STEPS % 3 * (1 + NOISE)), X


def two_column_values(model, X, background):
    """Shapley values from their definition, with absent columns taken from the background."""

    def worth(*known):
        mixed = [background.assign(**row[list(known)]) for _, row in X.iterrows()]
        return np.array([model.predict(rows).mean() for rows in mixed])

    both, alone = worth(*X.columns) - worth(), worth("fine") - worth("noise")
    return np.column_stack([both + alone, both - alone]) / 2


@pytest.mark.parametrize("name", FINE)
def test_values_too_fine_for_float32_are_explained_or_refused(name):
    model, X = fitted(FINE[name])
    rows, background = X[:20], X[-30:]
    explanation = model.shap_explainer(background)(rows)
    expected = two_column_values(model, rows, background)
    np.testing.assert_allclose(explanation.values, expected, atol=1e-5)
    np.testing.assert_array_equal(explanation.data, rows)

    exported = model.to_shap()
    with pytest.raises(ValueError, match=r"too coarse for 'fine'\. .*shap_explainer"):
        shap.TreeExplainer(exported, background)
    found = shap.TreeExplainer(exported).shap_values(rows)
    np.testing.assert_allclose(found, model.predict_contributions(rows)[:, :-1], atol=1e-12)


def test_ordinary_values_take_background_data_and_leave_the_export_as_it_was():
    model, X = fitted(STEPS / 10)
    exported = model.to_shap()
    found = shap.TreeExplainer(exported, X[-30:]).shap_values(X[:20])
    np.testing.assert_allclose(found, two_column_values(model, X[:20], X[-30:]), atol=1e-5)
    found = shap.TreeExplainer(exported).shap_values(X)
    np.testing.assert_allclose(found, model.predict_contributions(X)[:, :-1], atol=1e-12)


def test_interactions_and_one_row():
    model, X = fitted(FINE["seconds"])
    explainer = model.shap_explainer(X[:100], feature_perturbation="tree_path_dependent")
    sums = explainer.shap_interaction_values(X[:9]).sum(axis=(1, 2)) + explainer.expected_value
    np.testing.assert_allclose(sums, model.predict(X[:9]), atol=1e-4)
    np.testing.assert_array_equal(explainer.shap_values(X.iloc[0]), explainer.shap_values(X)[0])
    with pytest.raises(ValueError, match="rows of 2 numbers"):
        explainer.shap_values(X[["fine"]])


@pytest.mark.parametrize("random_model", ["one score"], indirect=True)
def test_trees_too_large_for_background_data_are_refused(random_model):
    model, X, _ = random_model([0], n_trees=1, n_leaves=2**14 + 1)
    with pytest.raises(ValueError, match="up to 32,767 nodes"):
        shap.TreeExplainer(to_shap(model), X[:5])
    with pytest.raises(ValueError, match="up to 32,767 nodes"):
        ExactTreeExplainer(model, X[:5])
