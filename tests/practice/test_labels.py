"""Several labels for each row."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracles import losses
from oracles.samples import weights_around_one
from sklearn import metrics
from sklearn.model_selection import cross_val_predict, cross_val_score

from stagewise import AdaBoostClassifier, GradientBoostingClassifier, load

X = np.random.default_rng(0).normal(size=(300, 3))
Y = (X + np.random.default_rng(1).normal(size=X.shape) / 2 > [0, 0.5, -1]).astype(int)
WEIGHTS = weights_around_one(len(Y))
PLAIN = {"n_estimators": 6, "learning_rate": 0.3, "max_leaf_nodes": 4, "random_state": 0}


def fit(y=Y, weights=None, **parameters):
    return GradientBoostingClassifier(**PLAIN | parameters).fit(X, y, weights)


@pytest.mark.parametrize("loss", ["log_loss", "exponential", losses.Logistic()])
def test_each_label_gets_the_model_that_it_would_alone(loss):
    model, alone = fit(Y, WEIGHTS, loss=loss), [fit(y, WEIGHTS, loss=loss) for y in Y.T]
    probabilities = np.transpose([own.predict_proba(X)[:, 1] for own in alone])
    assert_allclose(model.predict_proba(X), probabilities)
    assert_allclose(model.predict_proba(X[:1]), probabilities[:1])
    assert_array_equal(model.predict(X), np.transpose([own.predict(X) for own in alone]))
    assert_allclose(model.decision_function(X)[:, 2], alone[2].decision_function(X))
    assert_allclose(model.predict_contributions(X)[:, 2], alone[2].predict_contributions(X))


def test_the_score_is_the_share_of_rows_with_every_label_right():
    model = fit()
    expected = metrics.accuracy_score(Y, model.predict(X), sample_weight=WEIGHTS)
    assert model.score(X, Y, WEIGHTS) == pytest.approx(expected)
    assert list(model.staged_score(X, Y, WEIGHTS))[-1] == pytest.approx(expected)
    with pytest.raises(ValueError, match="2 columns"):
        model.score(X, Y[:, :2])


def test_every_form_of_y_gives_one_model_at_any_thread_count():
    for y in Y == 1, Y.tolist(), pd.DataFrame(Y * 1.0), scipy.sparse.csr_array(Y):
        assert_array_equal(fit(y, n_jobs=2).predict_proba(X), fit(n_jobs=1).predict_proba(X))


def test_the_defaults_cope_with_labels_that_are_rare_absent_or_constant():
    y = np.column_stack([Y, np.arange(len(Y)) == 0, np.zeros(len(Y)), np.ones(len(Y))])
    model = GradientBoostingClassifier(random_state=0).fit(X, y)
    new_X = np.random.default_rng(2).normal(size=(500, 3))
    assert (model.predict(new_X)[:, :3] == (new_X > [0, 0.5, -1])).mean() > 0.93
    rare, absent, constant = model.predict_proba(new_X)[:, 3:].mean(axis=0)
    assert 1e-5 < rare < 0.02 and absent < 0.01 and constant > 0.99


@pytest.mark.parametrize("n_labels", [2, 3])
def test_scikit_learns_scorers_and_cross_validation(n_labels):
    model, y = GradientBoostingClassifier(**PLAIN), Y[:, :n_labels]
    for scoring in "roc_auc", "f1_macro", "average_precision":
        assert cross_val_score(model, X, y, scoring=scoring, cv=2, error_score="raise").min() > 0.6
    assert cross_val_predict(model, X, y, cv=2, method="predict_proba").shape == y.shape
    model.set_params(scoring="f1_micro").fit(X, y, X_val=X, y_val=y)
    expected = metrics.f1_score(y, model.predict(X), average="micro")
    assert model.history_["validation_score"].max() == pytest.approx(expected)


def test_saving_pickling_and_a_warm_start(tmp_path):
    (model := fit(n_estimators=3)).save(tmp_path / "model")
    for copy in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict(X), model.predict(X))
        copy.set_params(n_estimators=6, warm_start=True).fit(X, Y)
        assert_allclose(copy.predict_proba(X), fit().predict_proba(X), atol=1e-6)
    with pytest.raises(ValueError, match="needs a column for each"):
        copy.fit(X, Y[:, 0])


def test_a_flipped_label_is_the_first_suspect():
    y, row = (X > 0).astype(int), X[:, 1].argmax()
    y[row, 1] = 0
    assert fit(y).suspect_rows(X, y)[0] == row


@pytest.mark.parametrize("loss", ["log_loss", "exponential"])
def test_exports(loss):
    runtime, treelite = pytest.importorskip("onnxruntime"), pytest.importorskip("treelite")
    model = fit(loss=loss)
    session = runtime.InferenceSession(model.to_onnx().SerializeToString())
    labels, probabilities = session.run(["label", "probabilities"], {"X": X})
    assert_array_equal(labels, model.predict(X))
    assert_allclose(probabilities, model.predict_proba(X), atol=1e-6)
    theirs = treelite.gtil.predict(model.to_treelite(), X)
    assert_allclose(theirs.reshape(Y.shape), model.predict_proba(X), atol=1e-6)


def test_dask_predicts_but_does_not_fit():
    lazy_X, model = pytest.importorskip("dask.array").from_array(X, (200, 3)), fit()
    for method in model.predict, model.predict_proba:
        assert method(lazy_X).dtype == method(X).dtype
        assert_array_equal(method(lazy_X).compute(scheduler="synchronous"), method(X))
    for method in model.fit, model.score:
        with pytest.raises(ValueError, match="several labels does not work with Dask"):
            method(lazy_X, Y)


def test_what_does_not_apply_is_named():
    with pytest.raises(ValueError, match=r"column 1 of y is 2\. For several labels"):
        fit(Y * [1, 2, 1])
    with pytest.raises(ValueError, match="each column must hold 0 and 1"):
        fit(np.array(["a", "b"])[Y])
    with pytest.raises(ValueError, match="class_weight needs one class for each row"):
        fit(class_weight="balanced")
    with pytest.raises(ValueError, match="should be a 1d array"):
        AdaBoostClassifier().fit(X, Y)
