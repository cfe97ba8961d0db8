"""Early stopping, stages, the progress bar, saving, and picking up where a fit left off."""

import io
import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import losses
from oracles.samples import as_classes, regression_sample, scores_of, weights_around_one
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stagewise import GradientBoostingClassifier, GradientBoostingRegressor, load
from stagewise.training import progress

X, Y = regression_sample(500, noise=1.0)
X_NEW, Y_NEW = regression_sample(300, seed=1, noise=1.0)
# With gaps, and a column of categories.
MIXED = np.column_stack([np.where(X > 1.8, np.nan, X), as_classes(X[:, 1], 9)])
CASES = {
    "squared": (GradientBoostingRegressor(), Y),
    "huber": (GradientBoostingRegressor("huber"), Y),
    "quantile": (GradientBoostingRegressor("quantile", quantile=0.8), Y),
    "binary": (GradientBoostingClassifier(), as_classes(Y)),
    "three classes": (GradientBoostingClassifier(), as_classes(Y, 3)),
}
RANDOM = {"subsample": 0.7, "max_features": 0.6, "random_state": 3, "categorical_features": [4]}
STOPPING = {
    "n_estimators": 400,
    "learning_rate": 0.1,
    "early_stopping": True,
    "n_iter_no_change": 7,
}
every_case = pytest.mark.parametrize("case", CASES)


def make(case, **parameters):
    rate = {"learning_rate": 0.1} if "n_estimators" in parameters else {}
    return clone(CASES[case][0]).set_params(**rate | parameters), CASES[case][1]


def assert_same_model(model, other):
    assert_array_equal(scores_of(model, MIXED), scores_of(other, MIXED))
    assert_array_equal(model.feature_importances_, other.feature_importances_)
    np.testing.assert_equal(model.history_, other.history_)


@every_case
def test_early_stopping_keeps_the_best_round(case):
    model, y = make(case, **STOPPING, random_state=0)
    losses = model.fit(X, y).history_["validation_loss"]
    assert model.n_estimators_ == losses.argmin() + 1 == len(losses) - 7


def test_validation_rows_are_scored_and_never_learned():
    weights = weights_around_one(len(Y_NEW))
    validation = {"X_val": X_NEW, "y_val": Y_NEW, "sample_weight_val": weights}
    stopped = GradientBoostingRegressor(**STOPPING).fit(X, Y, **validation)
    losses = stopped.history_["validation_loss"]
    stages = list(
        GradientBoostingRegressor(n_estimators=len(losses), learning_rate=0.1)
        .fit(X, Y)
        .staged_predict(X_NEW)
    )
    assert_allclose(losses, np.average((stages - Y_NEW) ** 2 / 2, axis=1, weights=weights))
    assert_allclose(stopped.predict(X_NEW), stages[losses.argmin()], atol=1e-12)


def test_without_early_stopping_the_rounds_run_to_the_end():
    model = GradientBoostingRegressor(
        n_estimators=150, learning_rate=0.1, early_stopping=False
    ).fit(X, Y, X_val=X_NEW, y_val=Y_NEW)
    assert model.n_estimators_ == len(model.history_["validation_loss"]) == 150


@pytest.mark.parametrize("loss", ["squared_error", "huber", "absolute_error", losses.LogCosh()])
def test_automatic_rounds_in_a_pipeline_do_not_fit_noise(loss):
    noise = np.random.default_rng(5).normal(size=len(X))
    pipeline = make_pipeline(StandardScaler(), GradientBoostingRegressor(loss, random_state=0))
    assert pipeline.fit(X, noise).predict(X_NEW).std() < 0.3
    assert pipeline.fit(X, Y).score(X_NEW, Y_NEW) > 0.5


@every_case
def test_each_stage_is_the_model_of_that_many_rounds(case):
    model, y = make(case, n_estimators=6, **RANDOM)
    shorter = clone(model).set_params(n_estimators=2).fit(MIXED, y)
    model.fit(MIXED, y)
    for method in ("predict", "predict_proba", "decision_function", "score"):
        if hasattr(model, method):
            arguments = (MIXED, y) if method == "score" else (MIXED,)
            stages = list(getattr(model, f"staged_{method}")(*arguments))
            assert len(stages) == 6
            assert_allclose(stages[1], getattr(shorter, method)(*arguments), atol=1e-12)
            assert_allclose(stages[5], getattr(model, method)(*arguments), atol=1e-12)


def test_importances_are_fractions_of_the_variance_explained():
    corners = np.tile(np.indices((2, 2, 2)).reshape(3, -1).T, (30, 1))
    model = GradientBoostingRegressor(n_estimators=20, learning_rate=0.1).fit(
        corners, corners @ [1, 0, 3]
    )
    assert_allclose(model.feature_importances_, [0.1, 0, 0.9], atol=1e-4)


@pytest.mark.parametrize(
    ("verbose", "is_terminal", "delay", "is_shown"),
    [
        (1, False, 1e6, True),
        (0, True, 0, False),
        (None, False, 0, False),
        (None, True, 0, True),
        (None, True, 1e6, False),
    ],
)
def test_when_the_progress_bar_is_shown(monkeypatch, verbose, is_terminal, delay, is_shown):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_BAR", delay)
    GradientBoostingRegressor(n_estimators=7, learning_rate=0.1, verbose=verbose).fit(X, Y)
    assert (" rounds" in stream.getvalue()) == is_shown
    assert not verbose or ("7/7" in stream.getvalue() and "train_loss" in stream.getvalue())


@every_case
def test_files_and_pickles_keep_the_model_and_its_parameters(case, tmp_path):
    model, y = make(case, **STOPPING, **RANDOM)
    model.fit(MIXED, y).save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_same_model(copy, model)
        assert copy.get_params() == model.get_params()


@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize("ending", [{"n_estimators": 25}, STOPPING], ids=["fixed", "stopping"])
@every_case
def test_a_warm_start_equals_one_fit(case, ending, from_file, tmp_path):
    whole, y = make(case, **ending, **RANDOM)
    model, weights = clone(whole).set_params(warm_start=True), weights_around_one(len(y))
    for n_estimators in (3, 20, ending["n_estimators"]):
        model.set_params(n_estimators=n_estimators).fit(MIXED, y, weights)
        if from_file:
            model.save(tmp_path / "model")
            model = load(tmp_path / "model")
    assert_same_model(model, whole.fit(MIXED, y, weights))


def test_a_warm_start_cannot_take_rounds_away():
    model = GradientBoostingRegressor(n_estimators=5, learning_rate=0.1, warm_start=True).fit(X, Y)
    with pytest.raises(ValueError, match="at least the 5 rounds"):
        model.set_params(n_estimators=4).fit(X, Y)
    assert model.n_estimators_ == 5


@pytest.mark.parametrize(
    "ending", [{"n_estimators": 25}, STOPPING, {}], ids=["fixed", "stopping", "defaults"]
)
@every_case
def test_a_killed_fit_resumes_from_its_checkpoint(case, ending, tmp_path, monkeypatch):
    whole, y = make(case, **ending, **RANDOM)
    save = type(whole).save

    def die_after_round_six(model, path):
        save(model, path)
        if model.n_estimators_ == 6:
            raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(type(whole), "save", die_after_round_six)
        clone(whole).set_params(checkpoint=tmp_path / "model", checkpoint_seconds=0).fit(MIXED, y)
    resumed = load(tmp_path / "model")
    assert resumed.n_estimators_ == 6
    assert_same_model(resumed.set_params(warm_start=True).fit(MIXED, y), whole.fit(MIXED, y))
