"""Seeded models of every kind, in each format's own runtime."""

import itertools
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import pandas as pd
import pytest
import shap
import treelite
from inference.forests import random_rows, slow_leaves, slow_stages
from oracles.explaining import LEAF_KINDS, messy_frame, messy_inputs, run_onnx, weighed_forest

from stagewise import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    LogitBoostClassifier,
)
from stagewise.export.onnx.model import to_onnx
from stagewise.export.shap_explainer import ExactTreeExplainer
from stagewise.export.treelite import to_treelite
from stagewise.model.fitted import Model
from stagewise.model.forest import LEAF
from stagewise.model.schema import Column, Schema

SEEDS = range(150)


@cache
def drawn(seed, most_categories=70):
    """Random trees with few distinct thresholds and leaves, so that subtrees look alike."""
    rng = np.random.default_rng(seed)
    counts = rng.choice([0, 0, 2, 5, 12, 31, 70], rng.integers(1, 4))
    counts = counts.clip(max=most_categories).tolist()
    shape = {"n_trees": rng.choice([1, 3, 40]), "n_leaves": rng.choice([1, 2, 3, 5, 9])}
    forest = weighed_forest(rng, counts, **shape, **rng.choice(list(LEAF_KINDS.values())))
    is_leaf = forest.nodes["feature"] == LEAF
    forest.values[is_leaf] = rng.choice([1.0, -1.0][: seed % 2 + 1], forest.values[is_leaf].shape)
    forest.nodes["threshold"] = np.where(seed % 3, 0.5, forest.nodes["threshold"])
    described = {
        at: Column(f"x{at}", "category", tuple(range(n))) for at, n in enumerate(counts) if n
    }
    X = random_rows(rng, forest, counts, 150)
    for at, column in described.items():
        X[~np.isin(X[:, at], column.categories), at] = np.nan
    scores = slow_stages(forest, slow_leaves(forest, X))[-1]
    return Model(Schema(len(counts), None, described), None, 0, forest), X, scores


def onnx_scores(model, X):
    inputs = {f"x{at}": column.copy() for at, column in enumerate(X.T)}
    return run_onnx(to_onnx(model), {"X": X} if model.schema.is_plain else inputs)["scores"]


def shap_sums(explainer, X):
    values = explainer.shap_values(X, check_additivity=False)
    return values.reshape(*X.shape, -1).sum(axis=1) + explainer.expected_value


@pytest.mark.parametrize(
    ("run", "most_categories", "tolerance"),
    [
        (onnx_scores, 70, 1e-12),
        (lambda model, X: treelite.gtil.predict(to_treelite(model), X, nthread=1), 70, 1e-12),
        (lambda model, X: shap_sums(ExactTreeExplainer(model, X[:5]), X), 6, 1e-5),
    ],
    ids=["onnx", "treelite", "shap"],
)
def test_trees_that_look_alike(run, most_categories, tolerance):
    for seed in SEEDS:
        model, X, scores = drawn(seed, most_categories)
        found = run(model, X).reshape(scores.shape)
        np.testing.assert_allclose(found, scores, 0, tolerance, err_msg=f"seed {seed}")


def test_onnx_has_no_shape_that_old_runtimes_misread():
    for seed in SEEDS:
        for node in to_onnx(drawn(seed)[0]).graph.node:
            if node.op_type == "TreeEnsemble":
                parts = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
                differ = np.not_equal(parts["nodes_truenodeids"], parts["nodes_falsenodeids"])
                assert differ[parts["tree_roots"]].all(), seed
                assert 0 in onnx.numpy_helper.to_array(parts["nodes_modes"]), seed  # not only sets


@pytest.mark.timeout(120, method="thread")
@pytest.mark.parametrize("counts", [[0, 0], [25] * 6], ids=str)
def test_onnx_loads_deep_trees(random_model, counts):
    for options in ({"n_leaves": 300}, {"n_leaves": 80, "chain": True}):
        model, X, scores = random_model(counts, n_trees=3, **options)
        np.testing.assert_allclose(onnx_scores(model, X).reshape(scores.shape), scores, atol=1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_onnx_votes_on_one_category_column(seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, 24, 500)
    X = pd.DataFrame({"shop": codes.astype(str)})
    model = AdaBoostClassifier(n_estimators=15, max_depth=3).fit(X, rng.integers(0, 4, 24)[codes])
    found = run_onnx(model.to_onnx(), {"shop": X["shop"].to_numpy(object)})
    np.testing.assert_array_equal(found["label"], model.predict(X))


def test_onnx_breaks_tied_votes_as_the_model_does():
    X = np.array(list(itertools.product([0.0, 1.0], repeat=7)))
    estimator = AdaBoostClassifier(n_estimators=100).fit(X, X.sum(axis=1) // 2 % 3)
    forest = estimator.model_.forest
    tenths = np.random.default_rng(0).integers(1, 3, forest.values.shape) / 10
    estimator.model_ = replace(estimator.model_, forest=replace(forest, values=tenths))
    found = run_onnx(estimator.to_onnx(), {"X": X}, n_threads=3)
    np.testing.assert_array_equal(found["scores"], estimator.decision_function(X))
    np.testing.assert_array_equal(found["label"], estimator.predict(X))


FRAME, TARGET = messy_frame(300)
NEW = pd.concat([FRAME[:40], messy_frame(40, seed=1)[0].replace({"town": {"Lima": "Rome"}})])
AMOUNTS = np.exp(TARGET / 3)
LABELS = {n: np.argsort(np.argsort(TARGET)) * n // len(TARGET) for n in (2, 4, 12)}
FITS = {
    **{
        loss: (GradientBoostingRegressor, {"loss": loss}, AMOUNTS)
        for loss in ("squared_error", "absolute_error", "huber", "poisson", "gamma", "tweedie")
    },
    "quantiles": (GradientBoostingRegressor, {"loss": "quantile", "quantile": [0.4, 0.5]}, TARGET),
    "targets": (GradientBoostingRegressor, {}, np.column_stack([TARGET, AMOUNTS])),
    "ranker": (GradientBoostingRanker, {}, LABELS[4]),
    "median": (AdaBoostRegressor, {}, TARGET),
    "exponential": (GradientBoostingClassifier, {"loss": "exponential"}, LABELS[2]),
    **{f"gradient {n}": (GradientBoostingClassifier, {}, y) for n, y in LABELS.items()},
    **{f"logit {n}": (LogitBoostClassifier, {}, LABELS[n]) for n in (2, 4)},
    **{
        f"{name} {n}": (AdaBoostClassifier, {"algorithm": name}, LABELS[n])
        for name in ("discrete", "real", "gentle")
        for n in (2, 4)
    },
}
SHAPES = {
    "three leaves": {"n_estimators": 35, "max_leaf_nodes": 3, "max_depth": 2},
    "deep": {"n_estimators": 3, "max_leaf_nodes": 40, "max_depth": 12, "min_samples_leaf": 2},
}
AUTOMATIC = ("squared_error", "targets", "gradient 4")
CASES = [*itertools.product(FITS, SHAPES), *((name, "default") for name in AUTOMATIC)]


@cache
def fitted(name, shape):
    kind, parameters, y = FITS[name]
    queries = {"qid": np.arange(len(y)) // 10} if kind is GradientBoostingRanker else {}
    return kind(**parameters, **SHAPES.get(shape, {}), random_state=0).fit(FRAME, y, **queries)


@pytest.mark.parametrize(("name", "shape"), CASES)
def test_onnx_predicts_as_the_estimator(name, shape):
    model = fitted(name, shape)
    graph = model.to_onnx()
    assert not len(run_onnx(graph, messy_inputs(NEW[:0]))["scores"])
    for rows in (NEW, NEW[:1]):
        found = run_onnx(graph, messy_inputs(rows), n_threads=2)
        if "label" in found:
            np.testing.assert_array_equal(found["label"], model.predict(rows))
            np.testing.assert_allclose(found["probabilities"], model.predict_proba(rows), 0, 1e-12)
        else:
            np.testing.assert_allclose(found["prediction"], model.predict(rows), 0, 1e-11)


@pytest.mark.parametrize(("name", "shape"), [case for case in CASES if case[0] != "median"])
def test_shap_and_treelite_score_as_the_estimator(name, shape):
    model = fitted(name, shape)
    X, scores = model.encode(NEW), model.predict_contributions(NEW).sum(axis=-1)
    for explainer, tolerance in (
        (shap.TreeExplainer(model.to_shap(encoded=True)), 1e-9),
        (model.shap_explainer(X[-4:], encoded=True), 1e-4),
    ):
        np.testing.assert_allclose(shap_sums(explainer, X).squeeze(), scores, 0, tolerance)
    if name not in ("quantiles", "real 4", "gentle 4"):
        found = treelite.gtil.predict(model.to_treelite(encoded=True), X, nthread=1).squeeze()
        expected = getattr(model, "predict_proba", model.predict)(NEW)
        expected = expected[:, 1] if found.ndim < expected.ndim else expected
        np.testing.assert_allclose(found, expected, 1e-5, 1e-11)
