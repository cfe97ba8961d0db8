from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from inference.forests import random_rows, slow_leaves, slow_stages
from oracles.explaining import (
    LEAF_KINDS,
    adopting,
    deriving_regressor,
    messy_frame,
    slow_shapley,
    weighed_forest,
)
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

from stagewise import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    LogitBoostClassifier,
)
from stagewise.explain import masks
from stagewise.explain.shapley import Explainer
from stagewise.model.derived import Derived
from stagewise.model.table import DenseTable
from stagewise.runtime.threads import thread_pool


def explain(forest, X, n_jobs=2):
    credits = scipy.sparse.eye_array(X.shape[1], format="csr")
    return Explainer(forest, credits).explain(DenseTable(X.T, len(X)), thread_pool(n_jobs))


@pytest.mark.parametrize("weightless", [0.0, 0.4])
@pytest.mark.parametrize("kind", LEAF_KINDS)
def test_values_are_those_of_the_definition(kind, weightless):
    rng, counts = np.random.default_rng(0), [0, 11, 0, 3, 0]
    forest = weighed_forest(rng, counts, weightless, n_trees=4, n_leaves=16, **LEAF_KINDS[kind])
    X = random_rows(rng, forest, counts, 150)
    values = explain(forest, X)
    for row in (0, 17, 63, 64, 149):
        np.testing.assert_allclose(values[row], slow_shapley(forest, X[row]), atol=1e-13)
    scores = slow_stages(forest, slow_leaves(forest, X))[-1]
    np.testing.assert_allclose(values.sum(axis=2), scores, atol=1e-13)


def test_a_path_of_150_features_loses_no_accuracy():
    """The last leaf of this chain is a product of 150 like factors, so each gets the same."""
    rng, depth = np.random.default_rng(0), 150
    forest = weighed_forest(rng, [0] * depth, n_trees=1, n_leaves=depth + 1, chain=True)
    nodes = forest.nodes
    splits = np.flatnonzero(nodes["feature"] >= 0)
    nodes["feature"][splits], nodes["threshold"] = range(depth), 0.0
    nodes["weight"][1::2], nodes["weight"][2::2] = 0.01, 0.99
    values = np.zeros_like(forest.values)
    values[-1] = 1.0
    found = explain(replace(forest, values=values, baseline=np.zeros(1)), np.ones((1, depth)))
    base = 0.99**depth
    np.testing.assert_allclose(found[0, 0], [*[(1 - base) / depth] * depth, base], rtol=1e-11)


def test_threads_and_batches_change_nothing(monkeypatch):
    rng, counts = np.random.default_rng(0), [0, 5, 0]
    forest = weighed_forest(rng, counts)
    X = random_rows(rng, forest, counts, 1100)
    whole = explain(forest, X, 1)
    monkeypatch.setattr(masks, "_BATCH_CELLS", 1)
    np.testing.assert_array_equal(explain(forest, X, 2), whole)
    np.testing.assert_array_equal(explain(forest, X[700:701]), whole[700:701])


def test_a_forest_of_no_trees_is_all_base_value():
    forest = weighed_forest(np.random.default_rng(0), [0], n_trees=0)
    assert explain(forest, np.ones((1, 2))).tolist() == [[[0, 0, forest.baseline[0]]]]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "classifier",
    [
        GradientBoostingClassifier(n_estimators=5, learning_rate=0.1),
        LogitBoostClassifier(n_estimators=5),
        AdaBoostClassifier(n_estimators=8, max_depth=3),
        AdaBoostClassifier(n_estimators=5, max_depth=2, algorithm="real"),
    ],
)
def test_they_add_up_to_the_decision_function(classifier, n_classes):
    frame, target = messy_frame()
    values = classifier.fit(frame, target.astype(int) % n_classes).predict_contributions(frame)
    assert values.shape == ((400, 8) if n_classes == 2 else (400, 3, 8))
    np.testing.assert_allclose(values.sum(axis=-1), classifier.decision_function(frame), atol=1e-11)


def test_a_derived_feature_is_credited_to_its_sources():
    frame, target = messy_frame()
    model = deriving_regressor(frame, target)
    features = explain(model.model_.forest, model.encode(frame))[:, 0]
    own, calendar, (first, second), town, pair, base = np.split(features.T, [7, 11, 13, 15, 17])
    expected = np.vstack([own, base])
    expected[4] += calendar.sum(axis=0)
    expected[[0, 1, 6]] += np.outer([0.36, 0.64, 0], first)
    expected[[0, 1, 6]] += np.outer([0.2304, 0.36, 0.4096], second)
    expected[2] += town.sum(axis=0)
    expected[[2, 3]] += pair.sum(axis=0) / 2
    found = model.predict_contributions(frame)
    for group in ([0, 1, 6], [2, 3], [4], [5], [7]):  # credit moves only among a feature's sources
        np.testing.assert_allclose(found[:, group].sum(1), expected[group].sum(0), atol=1e-12)
    np.testing.assert_allclose(found.sum(axis=1), model.predict(frame), atol=1e-12)
    np.testing.assert_array_equal(model.predict_contributions(frame[7:9]), found[7:9])


def fitted_to_derived(X, y, derived):
    """A model whose trees split on nothing but its one derived feature."""
    model = adopting(
        GradientBoostingRegressor(n_estimators=1, learning_rate=0.1).fit(X, y), derived=derived
    )
    forest = (
        GradientBoostingRegressor(n_estimators=80, learning_rate=0.1)
        .fit(model.encode(X)[:, -1:], y)
        .model_.forest
    )
    forest.nodes["feature"][forest.nodes["feature"] == 0] = X.shape[1]
    return adopting(model, forest=forest)


@pytest.mark.parametrize(("power", "tolerance"), [(1, 0.05), (2, 0.25)])
def test_a_projection_is_divided_by_what_each_column_put_in(power, tolerance):
    X, weights = np.random.default_rng(0).normal(size=(3000, 2)), np.array([[0.6, -0.8]])
    terms, standards = X * weights, np.array([[-9.0, 9, 0, 1]] * 2)
    derived = Derived(projected=np.arange(2), standards=standards, directions=weights)
    model = fitted_to_derived(X, terms.sum(axis=1) ** power, derived)
    expected = terms * terms.sum(axis=1, keepdims=True) ** (power - 1)
    found = model.predict_contributions(X)
    assert np.abs(found[:, :2] - (expected - expected.mean(axis=0))).mean() < tolerance
    np.testing.assert_array_equal(model.predict_contributions(scipy.sparse.csr_array(X)), found)


def test_a_pair_statistic_goes_to_the_column_that_sets_it():
    first, second = np.divmod(np.arange(1000) % 100, 10)
    X = pd.DataFrame({"a": pd.Categorical(first), "b": pd.Categorical(second)})
    derived = Derived(
        grouped=np.array([[0, 1]]),
        key_counts=np.array([100]),
        keys=((first + 1) << 32 | second + 1)[:100],
        values=first[:100, None].astype(np.float32),
    )
    found = fitted_to_derived(X, first, derived).predict_contributions(X)
    assert np.abs(found[:, 1]).mean() < 0.1 * np.abs(found[:, 0]).mean()


def test_a_default_model_of_a_sum_credits_each_term():
    X = np.random.default_rng(0).normal(size=(4000, 5))
    terms = (X - X.mean(axis=0)) * [3, 2, 1, -1, 0]
    model = GradientBoostingRegressor(random_state=0).fit(X, terms.sum(axis=1))
    assert np.abs(model.predict_contributions(X[:200])[:, :-1] - terms[:200]).mean() < 0.1


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_sparse_rows_are_explained_like_dense_ones(layout):
    X = scipy.sparse.random_array((300, 9), density=0.4, format=layout, rng=0)
    model = GradientBoostingRegressor(n_estimators=5, learning_rate=0.1).fit(X, X @ np.arange(9.0))
    values = model.predict_contributions(X)
    np.testing.assert_array_equal(values, model.predict_contributions(X.toarray()))
    np.testing.assert_allclose(values.sum(axis=1), model.predict(X))


def test_models_that_are_no_sum_of_trees_say_so():
    X = np.random.default_rng(0).normal(size=(80, 2))
    with pytest.raises(ValueError, match=r"weighted median.*not a sum"):
        AdaBoostRegressor(n_estimators=2).fit(X, X[:, 0]).predict_contributions(X)
    external = AdaBoostClassifier(LogisticRegression(), n_estimators=2).fit(X, X[:, 0] > 0)
    with pytest.raises(ValueError, match="learners are LogisticRegression"):
        external.predict_contributions(X)
    with pytest.raises(NotFittedError):
        GradientBoostingRegressor().predict_contributions(X)
