"""Treelite and shap, which take trees and a matrix of numbers."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
import pytest
import scipy.sparse
import shap
import treelite
from oracles.explaining import deriving_regressor, messy_frame
from sklearn.linear_model import LogisticRegression

from stagewise import AdaBoostClassifier, AdaBoostRegressor, GradientBoostingRegressor
from stagewise.explain.contributions import contributions
from stagewise.export.onnx.model import to_onnx
from stagewise.export.requirements import require_package
from stagewise.export.shap import to_shap
from stagewise.export.treelite import to_treelite
from stagewise.model.fitted import Model
from stagewise.model.table import DenseTable
from stagewise.runtime.threads import thread_pool

UNSEEN = messy_frame(100, seed=1)[0].replace({"town": {"Lima": "Rome"}})
NUMBERS = np.random.default_rng(0).normal(size=(100, 3))


def shap_values(exported, X):
    """In the layout of `predict_contributions`, with an axis of outputs."""
    explainer = shap.TreeExplainer(exported)
    values = explainer.shap_values(X).reshape(*X.shape, -1).swapaxes(1, 2)
    return np.dstack([values, np.tile(explainer.expected_value, (len(X), 1))])


@pytest.mark.parametrize("n_trees", [0, 12])
def test_treelite_runs_random_trees(random_model, n_trees):
    model, X, scores = random_model([0, 4, 0, 300], n_trees=n_trees)
    found = treelite.gtil.predict(to_treelite(model), X, nthread=1)
    np.testing.assert_allclose(found.reshape(scores.shape), scores, atol=1e-13)


def test_treelite_gives_the_probabilities(classifier):
    if classifier.model_.link == "normalised_logistic":
        with pytest.raises(ValueError, match="cannot express this model's 'normalised_logistic'"):
            classifier.to_treelite(encoded=True)
        return
    exported = classifier.to_treelite(encoded=True)
    found = treelite.gtil.predict(exported, classifier.encode(UNSEEN), nthread=1)[:, 0]
    expected = classifier.predict_proba(UNSEEN)[:, -found.shape[1] :]
    # Treelite works out a softmax in float32.
    np.testing.assert_allclose(found, expected, rtol=1e-6 if found.shape[1] > 1 else 1e-12)


@pytest.mark.parametrize("n_trees", [0, 6])
def test_shap_agrees_on_random_trees(random_model, n_trees):
    model, X, _ = random_model([0, 2, 0, 9], n_trees=n_trees, n_leaves=10)
    found = shap_values(to_shap(model), X)
    expected = contributions(model, DenseTable(X.T, len(X)), thread_pool(1))
    np.testing.assert_allclose(found, expected.reshape(found.shape), atol=1e-12)


def test_shap_agrees_on_classifiers(classifier):
    found = shap_values(classifier.to_shap(encoded=True), classifier.encode(UNSEEN))
    expected = classifier.predict_contributions(UNSEEN)
    np.testing.assert_allclose(found, expected.reshape(found.shape), atol=1e-11)


def test_shap_is_refused_a_tree_that_would_swell(random_model):
    with pytest.raises(ValueError, match="no splits on sets of categories"):
        to_shap(random_model([200], n_leaves=60)[0])


def test_a_matrix_of_numbers_needs_no_encoding():
    model = GradientBoostingRegressor(n_estimators=5, learning_rate=0.1).fit(NUMBERS, NUMBERS[:, 0])
    found = treelite.gtil.predict(model.to_treelite(), NUMBERS, nthread=1)
    np.testing.assert_allclose(found.ravel(), model.predict(NUMBERS), atol=1e-13)
    found = shap_values(model.to_shap(), NUMBERS)[:, 0]
    np.testing.assert_allclose(found, model.predict_contributions(NUMBERS), atol=1e-13)
    np.testing.assert_array_equal(model.encode(scipy.sparse.csc_array(NUMBERS)), NUMBERS)


def test_other_columns_are_refused_unless_they_will_come_encoded():
    model = deriving_regressor(*messy_frame())
    for export in (model.to_treelite, model.to_shap):
        with pytest.raises(ValueError, match=r"'town'.* derives .*encoded=True"):
            export()
    found = treelite.gtil.predict(model.to_treelite(encoded=True), model.encode(UNSEEN), nthread=1)
    np.testing.assert_allclose(found.ravel(), model.predict(UNSEEN), atol=1e-12)


def test_medians_and_external_estimators_are_refused():
    median = AdaBoostRegressor(n_estimators=2).fit(NUMBERS, NUMBERS[:, 0])
    for export in (median.to_treelite, median.to_shap):
        with pytest.raises(ValueError, match="weighted median"):
            export()
    external = AdaBoostClassifier(LogisticRegression(), n_estimators=1)
    external.fit(NUMBERS, NUMBERS[:, 0] > 0)
    for name in ("to_treelite", "to_shap", "to_onnx", "to_json", "trees_to_frame"):
        with pytest.raises(ValueError, match=f"{name} reads the built-in trees"):
            getattr(external, name)()


@pytest.mark.parametrize("export", [to_onnx, to_shap, to_treelite])
def test_an_unknown_link_or_step_is_refused(export):
    @dataclass(frozen=True, eq=False)
    class Clipped(Model):
        bounds: tuple | None = None

    estimator = GradientBoostingRegressor(n_estimators=1, learning_rate=0.1)
    model = estimator.fit(NUMBERS, NUMBERS[:, 0]).model_
    with pytest.raises(ValueError, match="cannot express this model's 'probit' link"):
        export(replace(model, link=StrEnum("Link", "PROBIT").PROBIT))
    with pytest.raises(ValueError, match="cannot express this model's bounds"):
        export(Clipped(model.schema, None, 0, model.forest, bounds=(1, 2)))


def test_a_missing_package_names_the_extra():
    with pytest.raises(ImportError, match=r"stagewise\[export\]"):
        require_package("no_such_exporter")
