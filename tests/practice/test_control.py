"""Scorers, validation by group and by time, and routing."""

import inspect

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from oracles.backends import splitter_of
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stagewise import (
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
)
from stagewise.backends.target_encoding import TargetEncoder
from stagewise.data.row_metadata import RowMetadata
from stagewise.data.training import read_training_set

RNG = np.random.default_rng(0)
X = RNG.normal(size=(900, 4))
Y = X[:, 0] + X[:, 1] ** 2 + RNG.normal(size=len(X))
LABELS, GROUPS = np.where(Y > 1, "yes", "no"), RNG.integers(0, 90, len(X))


@pytest.mark.parametrize(
    ("kind", "y", "scoring"),
    [
        (GradientBoostingClassifier, LABELS, "roc_auc"),
        (GradientBoostingClassifier, Y > 1, "neg_brier_score"),
        (GradientBoostingClassifier, np.digitize(Y, [0, 2]), get_scorer("f1_macro")),
        (lambda **options: GradientBoostingRegressor("gamma", **options), np.exp(Y / 3), "r2"),
    ],
)
def test_stopping_follows_the_scorer(kind, y, scoring):
    validation, weights = (X[600:], y[600:]), RNG.uniform(1, 2, 300)
    model = kind(
        n_estimators=200,
        learning_rate=0.1,
        early_stopping=True,
        n_iter_no_change=4,
        scoring=scoring,
    )
    model.fit(X[:600], y[:600], X_val=validation[0], y_val=validation[1], sample_weight_val=weights)
    figures = model.history_["validation_score"]
    assert model.n_estimators_ == figures.argmax() + 1 == len(figures) - 4
    assert figures.max() == pytest.approx(
        get_scorer(scoring)(model, *validation, sample_weight=weights)
    )


@pytest.mark.parametrize(
    ("scoring", "decides", "recorded"),
    [
        (["accuracy", "loss", "roc_auc"], "accuracy", "roc_auc"),
        (("loss", get_scorer("roc_auc")), "loss", "scorer_1"),
        ({"hits": "accuracy", "auc": get_scorer("roc_auc")}, "accuracy", "auc"),
    ],
)
def test_several_scorers_are_recorded_and_the_first_decides(scoring, decides, recorded):
    def fit(scoring):
        model = GradientBoostingClassifier(
            n_estimators=40, learning_rate=0.2, n_iter_no_change=3, scoring=scoring
        )
        return model.fit(X[:600], LABELS[:600], X_val=X[600:], y_val=LABELS[600:])

    model = fit(scoring)
    assert_array_equal(model.predict_proba(X), fit(decides).predict_proba(X))
    assert model.history_[f"validation_{recorded}"][model.n_estimators_ - 1] == pytest.approx(
        get_scorer("roc_auc")(model, X[600:], LABELS[600:])
    )


@pytest.mark.parametrize("scoring", [[], [3], {"score": "r2"}, {"r2", "loss"}])
def test_a_bad_list_of_scorers_is_refused(scoring):
    with pytest.raises(ValueError, match="'scoring' parameter"):
        GradientBoostingRegressor(scoring=scoring).fit(X, Y)


def test_a_fold_ensemble_stops_on_the_scorer_too():
    model = GradientBoostingClassifier(scoring="accuracy", random_state=0).fit(X, LABELS)
    assert model.chosen_parameters_["n_models"] > 1
    assert model.n_estimators_ == model.history_["validation_score"].argmax() + 1


def rows_with(**row_metadata):
    return RowMetadata(**row_metadata).added_to(read_training_set(X, LABELS, classify=True))


def test_groups_stay_whole_and_time_runs_forward():
    grouped = rows_with(groups=GROUPS.astype(str))
    held_out, folds = splitter_of(grouped).hold_out(0.2, 0), splitter_of(grouped).folds(5, 0)
    assert not set(GROUPS[held_out]) & set(GROUPS[~held_out])
    assert held_out.mean() == pytest.approx(0.2, abs=0.02)
    assert (pd.Series(folds).groupby(GROUPS).nunique() == 1).all()
    assert_allclose(np.bincount(folds[folds >= 0]) / len(X), 0.2, atol=0.02)
    latest = splitter_of(rows_with(time=pd.to_datetime(GROUPS, unit="D", utc=True))).hold_out(
        0.2, 0
    )
    assert GROUPS[latest].min() > GROUPS[~latest].max()
    assert latest.mean() == pytest.approx(0.2, abs=0.02)
    with pytest.raises(ValueError, match="time must hold numbers or dates"):
        rows_with(time=GROUPS.astype(str))


def test_with_groups_and_time_the_latest_groups_are_held_out_whole():
    time = -GROUPS + RNG.integers(0, 20, len(X))
    held_out = splitter_of(rows_with(time=time, groups=GROUPS)).hold_out(0.2, 0)
    assert not set(GROUPS[held_out]) & set(GROUPS[~held_out])
    first_times = pd.Series(time).groupby(GROUPS).transform("min")
    assert first_times[held_out].min() >= first_times[~held_out].max()


def test_folds_of_time_are_whole_periods_and_spare_the_newest():
    folds = pd.Series(splitter_of(rows_with(time=GROUPS)).folds(5, 0)).groupby(GROUPS)
    assert (folds.nunique() == 1).all()
    in_order = folds.first().to_numpy()
    periods = in_order[np.r_[True, np.diff(in_order) != 0]]
    assert periods.tolist() == [-1, *[0, 1, 2, 3, 4] * 4, -1]


@pytest.mark.parametrize("argument", ["groups", "time"])
def test_automatic_validation_is_not_fooled_by_a_group_that_recurs(argument):
    """Each group has its own random target, so nothing carries over to a new group."""
    frame, y = pd.DataFrame({"who": GROUPS.astype(str)}), RNG.normal(size=90)[GROUPS]
    fooled = GradientBoostingRegressor(random_state=0).fit(frame, y)
    honest = GradientBoostingRegressor(random_state=0).fit(frame, y, **{argument: GROUPS})
    assert fooled.history_["validation_loss"].min() < 0.1
    assert honest.history_["validation_loss"].min() > 0.15
    assert honest.n_estimators_ < fooled.n_estimators_ / 2


@pytest.mark.parametrize("argument", ["groups", "time"])
def test_category_statistics_hide_a_rows_group_and_its_future(argument):
    towns = RNG.integers(0, 70, len(X))
    rows = read_training_set(pd.DataFrame({"town": towns.astype(str)}), Y, classify=False)
    rows = RowMetadata(**{argument: GROUPS // 15}).added_to(rows)

    def encoded(residuals):
        statistics = np.column_stack([residuals, np.ones(len(X))]).astype(np.float32)[None]
        return TargetEncoder(
            rows.table, [(0, -1)], statistics, rows.groups, rows.groups_are_times
        ).encode(np.ones(len(X), bool), 0)[0]

    residuals, is_changed = towns % 2 - 0.5, GROUPS // 15 == 3
    moved = encoded(residuals) != encoded(residuals + 0.1 * is_changed)
    assert moved.any() and not moved[is_changed].any()
    assert moved[GROUPS // 15 < 3].any() == (argument == "groups")


def test_metadata_is_routed():
    offset = 5 * RNG.normal(size=len(X))
    with sklearn.config_context(enable_metadata_routing=True):
        model = GradientBoostingRegressor(
            n_estimators=20, learning_rate=0.1, early_stopping=True, random_state=0
        )
        model.set_fit_request(offset=True, groups=True).set_predict_request(offset=True)
        model.set_score_request(offset=True)
        params = {"offset": offset, "groups": GROUPS}
        scores = cross_validate(model, X, Y + offset, cv=GroupKFold(2), params=params)["test_score"]
        assert scores.min() > 0.9
        pipeline = make_pipeline(StandardScaler(), model).fit(X, Y + offset, **params)
        assert_array_equal(
            pipeline.predict(X, offset=offset),
            model.predict(pipeline[0].transform(X), offset=offset),
        )
        ranker = (
            GradientBoostingRanker(n_estimators=10, learning_rate=0.1)
            .set_fit_request(qid=True)
            .set_score_request(qid=True)
        )
        params = {"qid": GROUPS, "groups": GROUPS}
        assert (
            cross_validate(ranker, X, Y > 1, cv=GroupKFold(2), params=params)["test_score"].min()
            > 0.8
        )


@pytest.mark.parametrize(
    "kind", [GradientBoostingRegressor, GradientBoostingClassifier, GradientBoostingRanker]
)
def test_every_parameter_is_documented(kind):
    entries = {line.split(" : ")[0] for line in inspect.getdoc(kind).splitlines() if " : " in line}
    assert entries == set(kind().get_params())
