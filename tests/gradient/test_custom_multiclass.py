from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles.samples import as_classes, regression_sample, weights_around_one
from scipy.special import log_softmax, softmax
from sklearn.metrics import log_loss

from stagewise import GradientBoostingClassifier, load

X, Y = regression_sample()
LABELS = np.array(["a", "b", "c"])[as_classes(Y, 3)]
PLAIN = {"n_estimators": 5, "learning_rate": 0.2, "max_leaf_nodes": 6}
SOFTMAX = {
    "value": lambda y, scores: -log_softmax(scores, axis=1)[np.arange(len(y)), y],
    "gradient": lambda y, scores: softmax(scores, axis=1) - np.eye(3)[y],
    "hessian": lambda y, scores: softmax(scores, axis=1) * (1 - softmax(scores, axis=1)),
}


def loss(**changes):
    return SimpleNamespace(**SOFTMAX | changes)


@pytest.mark.parametrize("weights", [None, weights_around_one(len(Y))], ids=["plain", "weighted"])
def test_a_custom_softmax_gives_the_built_in_model(weights, tmp_path):
    GradientBoostingClassifier(loss(), **PLAIN).fit(X, LABELS, weights).save(tmp_path / "model")
    custom = load(tmp_path / "model")
    built_in = GradientBoostingClassifier(**PLAIN).fit(X, LABELS, weights)
    assert_allclose(custom.predict_proba(X), built_in.predict_proba(X), atol=1e-5)
    assert_allclose(custom.history_["train_loss"], built_in.history_["train_loss"], atol=1e-5)


def test_without_a_hessian_each_leaf_takes_its_best_step():
    settings = {"n_estimators": 1, "learning_rate": 1.0, "max_leaf_nodes": 2}
    model = GradientBoostingClassifier(loss(hessian=None), **settings).fit(X, LABELS)
    # The last class moves last, so its pseudo-residuals add up to 0 in each of its leaves.
    residuals = (LABELS == "c") - model.predict_proba(X)[:, 2]
    leaves = np.unique(model.decision_function(X)[:, 2], return_inverse=True)[1]
    assert leaves.max() == 1
    assert_allclose(np.bincount(leaves, residuals), 0, atol=1e-6)


def test_the_defaults_grow_a_tree_for_each_class():
    model = GradientBoostingClassifier(loss(), n_models=1, random_state=0).fit(X, LABELS)
    assert model.chosen_parameters_["vector_leaves"] is False
    assert log_loss(LABELS, model.predict_proba(X)) < 0.7 * np.log(3)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"loss": loss(gradient=lambda y, s: s[:, 0])}, r"loss\.gradient .* rows and 3 classes"),
        ({"loss": loss(gradient=lambda y, s: s - y)}, "a column for each class"),
        ({"loss": loss(value=lambda y, s: s)}, r"loss\.value must return a number for each"),
        ({"loss": loss(hessian=lambda y, s: s * np.nan)}, r"loss\.hessian is not finite"),
        ({"loss": loss(gradient=lambda y, s: -SOFTMAX["gradient"](y, s))}, "Check its sign"),
        ({"loss": loss(), "vector_leaves": True}, "vector_leaves=True needs"),
    ],
)
def test_a_faulty_loss_is_named(parameters, message):
    offset = np.random.default_rng(0).normal(size=(len(X), 3))
    with pytest.raises(ValueError, match=message):
        GradientBoostingClassifier(**PLAIN, **parameters).fit(X, LABELS, offset=offset)
