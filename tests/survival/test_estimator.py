import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.survival import as_records, concordance, weibull_sample
from scipy import stats
from sklearn.model_selection import cross_val_score

from stagewise import GradientBoostingSurvival, load
from stagewise.model.file import ModelFileError, read_model, write_model

X, Y, RISKS = weibull_sample(800)
NEW_X, NEW_Y, NEW_RISKS = weibull_sample(1000, seed=1)
EVENTS, TIMES = Y["event"], Y["time"]
GRID = np.array([0, 0.3, 0.7, 1.2])
PLAIN = {"n_estimators": 8, "learning_rate": 0.2, "max_leaf_nodes": 4, "random_state": 0}
UNSPLIT = PLAIN | {"n_estimators": 1, "min_samples_leaf": 10**6}
both_losses = pytest.mark.parametrize("loss", ["cox", "aft"])


def fit(y=Y, loss="cox", **parameters):
    return GradientBoostingSurvival(loss, **PLAIN | parameters).fit(X, y)


@both_losses
def test_the_defaults_find_the_true_risks_and_curves(loss):
    model = GradientBoostingSurvival(loss, aft_distribution="extreme", random_state=0).fit(X, Y)
    assert model.chosen_parameters_["l2_regularization"] == 3
    best = concordance(NEW_Y["event"], NEW_Y["time"], np.ones(len(NEW_Y)), NEW_RISKS)
    assert model.score(NEW_X, NEW_Y) > best - 0.02
    curves = model.predict_survival_function(NEW_X, GRID)
    assert np.abs(curves - np.exp(-np.outer(np.exp(NEW_RISKS), GRID**2))).mean() < 0.045
    assert (curves[:, 0] == 1).all() and (np.diff(curves) <= 0).all()


@pytest.mark.parametrize("early_stopping", [True, False])
def test_the_baseline_hazard_expects_as_many_events_as_there_were(early_stopping):
    """At the out-of-fold risks near the best round, and at the model's own far past it."""
    settings = {"n_estimators": 40, "max_leaf_nodes": 16, "n_models": 3, "n_iter_no_change": 3}
    model = fit(early_stopping=early_stopping, **settings)
    risks = model.oof_predictions_ if early_stopping else model.predict(X)
    hazards = -np.log(model.predict_survival_function(X[:1], TIMES)[0])
    expected = hazards @ np.exp(risks - model.predict(X[:1]))
    assert expected == pytest.approx(EVENTS.sum(), rel=1e-6)


def test_a_column_that_gives_the_event_away_is_named():
    with pytest.warns(UserWarning, match="'x3' alone predicts"):
        GradientBoostingSurvival(n_estimators=5, random_state=0).fit(np.c_[X, EVENTS], Y)


def test_without_splits_cox_follows_kaplan_meier_through_heavy_ties():
    times = np.ceil(TIMES * 2)
    curve = fit(as_records(EVENTS, times), **UNSPLIT).predict_survival_function(X[:1], [0, 1, 2, 3])
    observed = stats.ecdf(stats.CensoredData.right_censored(times, ~EVENTS)).sf
    assert_allclose(curve[0], observed.evaluate([0, 1, 2, 3]), atol=2e-3)


@pytest.mark.parametrize(
    ("name", "errors"),
    [("normal", stats.norm), ("logistic", stats.logistic), ("extreme", stats.gumbel_l)],
)
def test_without_splits_aft_is_the_likeliest_distribution(name, errors):
    model = fit(loss="aft", aft_distribution=name, **UNSPLIT)
    centre, scale = errors.fit(stats.CensoredData.right_censored(np.log(TIMES), ~EVENTS))
    assert model.predict(X[:1])[0] == pytest.approx(-centre, abs=2e-3)
    expected = errors.sf(np.log(GRID[1:]), centre, scale)
    assert_allclose(model.predict_survival_function(X[:1], GRID[1:])[0], expected, atol=2e-3)


def test_a_scale_that_is_set_is_the_scale_of_the_curves():
    model = fit(loss="aft", aft_scale=2.0)
    expected = stats.norm.sf(np.log(3), -model.predict(X), 2.0)
    assert_allclose(model.predict_survival_function(X, [3])[:, 0], expected)


@pytest.mark.parametrize("leaf_fit", ["newton", "exact"])
def test_cox_reaches_the_hazard_ratio_of_two_arms(leaf_fit):
    arm, trials = (X[:, :1] > 0) * 1.0, np.linspace(0.5, 2, 1501)
    settings = PLAIN | {"n_estimators": 30, "learning_rate": 1.0, "leaf_fit": leaf_fit}
    ratio = np.diff(GradientBoostingSurvival(**settings).fit(arm, Y).predict([[0.0], [1.0]]))[0]
    is_at_risk = TIMES[EVENTS, None] <= TIMES
    treated, others = is_at_risk @ arm[:, 0], is_at_risk @ (1 - arm[:, 0])
    likelihoods = [
        b * arm[EVENTS].sum() - np.log(others + treated * np.exp(b)).sum() for b in trials
    ]
    assert ratio == pytest.approx(trials[np.argmax(likelihoods)], abs=1e-3)


@both_losses
def test_threads_and_the_unit_of_time_change_nothing(loss):
    model = fit(loss=loss, n_jobs=1)
    assert_array_equal(fit(loss=loss, n_jobs=2).predict(X), model.predict(X))
    in_seconds = fit(as_records(EVENTS, TIMES * 1e9), loss)
    expected = model.predict_survival_function(X, GRID)
    assert_allclose(in_seconds.predict_survival_function(X, GRID * 1e9), expected, atol=1e-4)


@pytest.mark.parametrize(("loss", "tolerance"), [("cox", 0.01), ("aft", 1e-4)])
def test_weights_count_as_copies_do(loss, tolerance):
    """For Cox only nearly, since copies are ties."""
    counts, columns = np.where(X[:, 2] > 1, 3, 1) * (X[:, 2] > -1.5), X[:, :2].round()
    model = GradientBoostingSurvival(loss, min_samples_leaf=1, **PLAIN)
    weighted = model.fit(columns, Y, counts).predict_survival_function(columns, GRID)
    copies = columns.repeat(counts, axis=0), Y.repeat(counts)
    assert model.score(columns, Y, counts) == pytest.approx(model.score(*copies))
    copied = model.fit(*copies).predict_survival_function(columns, GRID)
    assert_allclose(weighted, copied, atol=tolerance)


@both_losses
def test_an_offset_is_part_of_the_risk(loss):
    model = GradientBoostingSurvival(loss, aft_distribution="extreme", **UNSPLIT)
    offset, new_offset = (risks / (1 + (loss == "aft")) + 1000 for risks in (RISKS, NEW_RISKS))
    curves = model.fit(X, Y, offset=offset).predict_survival_function(
        NEW_X, GRID, offset=new_offset
    )
    assert np.abs(curves - np.exp(-np.outer(np.exp(NEW_RISKS), GRID**2))).mean() < 0.02


@both_losses
def test_saving_pickling_and_explaining(loss, tmp_path):
    (model := fit(loss=loss)).save(tmp_path / "model")
    curves = model.predict_survival_function(X, GRID)
    for copy in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert type(copy) is GradientBoostingSurvival
        assert_array_equal(copy.predict_survival_function(X, GRID), curves)
    assert_allclose(model.predict_contributions(X).sum(axis=1), model.predict(X), atol=1e-6)
    header, arrays = read_model(tmp_path / "model")
    spoilt = {name: -values for name, values in arrays.items() if name.startswith("survival")}
    write_model(tmp_path / "model", header, arrays | spoilt)
    with pytest.raises(ModelFileError, match="survival curves"):
        load(tmp_path / "model")


@both_losses
def test_a_checkpoint_gets_its_curves_when_the_fit_is_finished(loss, tmp_path):
    fit(loss=loss, n_estimators=4, checkpoint=tmp_path / "model", checkpoint_seconds=0)
    resumed = load(tmp_path / "model")
    with pytest.raises(ValueError, match="middle of a fit"):
        resumed.predict_survival_function(X, GRID)
    resumed.set_params(n_estimators=8, warm_start=True).fit(X, Y)
    expected = fit(loss=loss).predict_survival_function(X, GRID)
    assert_allclose(resumed.predict_survival_function(X, GRID), expected, atol=1e-6)


def test_every_form_of_y_gives_one_model():
    frame = pd.DataFrame({"died": EVENTS, "days": TIMES})
    for y in frame, frame.to_numpy(float), Y.tolist(), frame.astype({"died": int}):
        assert_array_equal(fit(y).predict(X), fit().predict(X))


def test_validation_rows_and_cross_validation():
    model = GradientBoostingSurvival(**PLAIN).fit(X, Y, X_val=NEW_X, y_val=NEW_Y)
    assert (np.diff(model.history_["validation_loss"]) < 0).all()
    assert cross_val_score(model, X, Y, cv=2).min() > 0.68


@both_losses
@pytest.mark.parametrize(
    "y",
    [
        as_records(np.arange(60) == 7, TIMES[:60]),
        as_records(np.ones(60), np.ones(60)),
        as_records(EVENTS[:60], TIMES[:60] * EVENTS[:60]),
    ],
    ids=["one event", "one time", "censored at 0"],
)
def test_scant_outcomes_still_give_curves(loss, y):
    model = GradientBoostingSurvival(loss, n_estimators=20, random_state=0).fit(X[:60], y)
    curves = model.predict_survival_function(NEW_X, [0, 0.5, 2])
    assert (curves[:, 0] == 1).all() and (np.diff(curves) <= 0).all() and (curves[:, 2] < 1).all()


def with_time(value):
    return as_records(
        EVENTS | (np.arange(len(Y)) == 5), np.where(np.arange(len(Y)) == 5, value, TIMES)
    )


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (with_time(-2), "cannot be negative, but in row 5 of y it is -2"),
        (with_time(np.nan), "time contains NaN or a missing value, first in row 5"),
        (with_time(np.inf), "time contains infinity, first in row 5"),
        (with_time(0), "in row 5 of y it is 0"),
        (as_records(np.zeros(len(Y)), TIMES), "y has no events"),
        (np.column_stack([TIMES, EVENTS]), "The event comes first"),
        (TIMES, "an event and a time for each row"),
        (None, "an event and a time for each row"),
        (Y[:-1], r"expected \(800,\)"),
    ],
)
def test_bad_outcomes_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        fit(y, "aft")


def test_bad_questions_are_named():
    model = fit(with_time(0))
    for times, message in ([-1], "negative"), ([np.nan], "NaN"), ([], "one or more"):
        with pytest.raises(ValueError, match=message):
            model.predict_survival_function(X, times)
    with pytest.raises(ValueError, match="No two rows can be compared"):
        model.score(X, as_records(np.zeros(len(Y)), TIMES))
    with pytest.raises(ValueError, match="censored"):
        model.suspect_rows(X, Y)


def test_dask_predicts_but_does_not_fit():
    lazy_X, model = pytest.importorskip("dask.array").from_array(X, (500, 3)), fit()
    curves = model.predict_survival_function(lazy_X, GRID).compute(scheduler="synchronous")
    assert_array_equal(curves, model.predict_survival_function(X, GRID))
    with pytest.raises(ValueError, match="GradientBoostingSurvival does not work with Dask"):
        model.fit(lazy_X, Y)
    with pytest.raises(ValueError, match="Concordance does not work with Dask"):
        model.score(lazy_X, Y)


def test_onnx_gives_the_risks():
    model = fit()
    session = pytest.importorskip("onnxruntime").InferenceSession(
        model.to_onnx().SerializeToString()
    )
    assert_allclose(session.run(["prediction"], {"X": X})[0], model.predict(X), atol=1e-6)
