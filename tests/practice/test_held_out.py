"""Out-of-fold predictions, and the quantiles and intervals that a fit calibrates with them."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, roc_auc_score

from stagewise import GradientBoostingClassifier, GradientBoostingRanker, GradientBoostingRegressor
from stagewise.model.trees import assemble, take_apart
from stagewise.training.held_out import evenly_drawn

FOLDS = {"n_estimators": 15, "learning_rate": 0.3, "n_models": 5, "random_state": 0, "n_jobs": 1}
QUICK = {"learning_rate": 0.3, "derived_features": None, "random_state": 0, "n_jobs": 1}
LEVELS = [0.1, 0.5, 0.9]


def sample(n_rows, seed):
    """The noise grows tenfold along the second column."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 5))
    return X, 4 * X[:, 0] + (0.15 + 1.35 * X[:, 1]) * rng.normal(size=n_rows)


(X, Y), (NEW_X, NEW_Y) = sample(2000, 0), sample(8000, 1)


def regressor(**changes):
    return GradientBoostingRegressor(**QUICK | changes)


def coverage(ends, y):
    return ((ends[:, 0] <= y) & (y <= ends[:, -1])).mean()


def by_each_booster(model, X):
    forest, alone = model.model_.forest, GradientBoostingRegressor()
    trees = [replace(tree, values=5 * tree.values) for tree in take_apart(forest)]
    for number in range(5):
        own = assemble(trees[number::5], forest.baseline, 1)
        alone.model_ = replace(model.model_, forest=own)
        yield alone.predict(X)


@pytest.fixture(scope="module")
def default():
    return regressor().fit(X, Y)


def test_each_row_is_predicted_by_its_booster_at_the_best_round(default):
    found, history = default.oof_predictions_, default.history_["validation_loss"]
    assert default.n_estimators_ < len(history)
    matches = np.isclose(list(by_each_booster(default, X)), found, rtol=0, atol=1e-12)
    assert_array_equal(matches.sum(axis=1), 400)
    assert matches.any(axis=0).all()
    assert np.mean((Y - found) ** 2) / 2 == pytest.approx(history.min())


def test_nothing_that_remembers_a_target_reaches_its_prediction():
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefgh"), 8)) + " said so" for _ in range(600)]
    frame = pd.DataFrame({"x": X[:600, 0], "shop": rng.integers(200, size=600).astype(str)})
    frame["note"], noise = words, rng.normal(size=600)
    y = rng.normal(size=200)[frame["shop"].astype(int)] + noise
    features = {"derived_features": ["category_statistics"], "text_features": ["note"]}
    model = GradientBoostingRegressor(**FOLDS, **features, min_samples_leaf=1)
    assert model.fit(frame, y).model_.derived.n_looked_up
    assert abs(np.corrcoef(model.oof_predictions_, noise)[0, 1]) < 0.1


def test_a_group_is_predicted_as_a_new_one_would_be():
    rng, ids = np.random.default_rng(0), np.arange(100).repeat(8)
    frame = pd.DataFrame(rng.random((100, 3))[ids]).add_prefix("x").assign(id=ids)
    y = rng.normal(size=100)[ids] + rng.normal(0, 0.1, 800)
    model = regressor().fit(frame, y)
    assert model.chosen_parameters_["group_effects"]
    assert (
        np.std(y - model.predict(frame)) < 0.3 < 0.9 * y.std() < np.std(y - model.oof_predictions_)
    )
    assert np.median(np.diff(model.predict_interval(frame.assign(id=-1)))) > 2.5


@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities_are_in_the_order_given_with_gaps_for_weights_of_zero(n_classes):
    labels = np.digitize(Y, np.quantile(Y, np.arange(1, n_classes) / n_classes))
    weights = np.arange(len(Y)) % 7 > 0
    model = GradientBoostingClassifier(**FOLDS, early_stopping=True)
    found = model.fit(X, labels, weights, groups=np.arange(len(Y)) // 2).oof_predictions_
    assert found.shape == (len(Y), n_classes)
    assert_array_equal(np.isnan(found).any(axis=1), ~weights)
    best = model.history_["validation_loss"].min()
    assert log_loss(labels[weights], found[weights]) == pytest.approx(best, rel=0.005)


def test_a_class_of_one_group_is_never_held_out():
    groups = np.arange(200) // 4
    labels = np.where(groups == 9, 2, groups % 2)
    found = GradientBoostingClassifier(**FOLDS).fit(X[:200], labels, groups=groups).oof_predictions_
    assert_array_equal(np.isnan(found[:, 0]), groups == 9)


def test_offsets_links_and_rankers():
    rng = np.random.default_rng(0)
    offset = rng.normal(3, 1, len(Y))
    means = np.exp(offset + X[:, 0])
    model = GradientBoostingRegressor("poisson", **FOLDS).fit(X, rng.poisson(means), offset=offset)
    assert np.abs(model.oof_predictions_ / means - 1).mean() < 0.1
    ranker = GradientBoostingRanker(**FOLDS).fit(X, Y > 3, qid=np.arange(len(Y)) % 100)
    assert roc_auc_score(Y > 3, ranker.oof_predictions_) > 0.8


def test_a_blend_averages_its_members():
    members = [{"n_estimators": 5, "weight": 3}, {"n_estimators": 9, "weight": 1}]
    apart = [
        GradientBoostingRegressor(**FOLDS | {"n_estimators": n}).fit(X, Y).oof_predictions_
        for n in (5, 9)
    ]
    blend = GradientBoostingRegressor(**FOLDS, blend=members).fit(X, Y)
    assert_allclose(blend.oof_predictions_, np.average(apart, 0, [3, 1]))


def test_a_lone_booster_has_only_its_validation_rows():
    model = regressor(n_models=1, validation_fraction=0.3).fit(X, Y)
    assert np.isfinite(model.oof_predictions_).sum() == 600
    assert np.nanmean((Y - model.oof_predictions_) ** 2) / 2 == pytest.approx(
        model.history_["validation_loss"].min()
    )
    assert coverage(model.predict_interval(NEW_X), NEW_Y) == pytest.approx(0.9, abs=0.03)


def test_a_validation_set_gives_intervals_but_no_predictions():
    model = regressor().fit(X, Y, X_val=NEW_X[:2000], y_val=NEW_Y[:2000])
    assert coverage(model.predict_interval(NEW_X), NEW_Y) == pytest.approx(0.9, abs=0.025)
    with pytest.raises(AttributeError, match="without X_val"):
        model.oof_predictions_  # noqa: B018


def test_a_warm_start_keeps_them_only_while_no_round_has_seen_the_rows():
    model = GradientBoostingRegressor(**FOLDS | {"n_estimators": 5}, warm_start=True).fit(X, Y)
    at_once = GradientBoostingRegressor(**FOLDS).fit(X, Y)
    model.set_params(n_estimators=15).fit(X, Y)
    assert_allclose(model.oof_predictions_, at_once.oof_predictions_)
    model.set_params(n_estimators=16).fit(X[::-1], Y[::-1])
    assert not hasattr(model, "oof_predictions_") and model.model_.calibration is None

    model = regressor(n_estimators=5, warm_start=True).fit(X, Y)
    model.set_params(n_estimators=9, early_stopping=True).fit(X, Y)
    assert not hasattr(model, "oof_predictions_")


def test_default_intervals_cover_and_follow_the_noise(default, copies_of):
    for level in 0.5, 0.9:
        ends = default.predict_interval(NEW_X, level)
        assert coverage(ends, NEW_Y) == pytest.approx(level, abs=0.025)
    is_noisy, is_calm = NEW_X[:, 1] > 0.8, NEW_X[:, 1] < 0.2
    assert np.diff(ends)[is_noisy].mean() > 2.5 * np.diff(ends)[is_calm].mean()
    assert ends.min() < 0
    for same in copies_of(default):
        assert_array_equal(same.predict_interval(NEW_X), ends)
    again = GradientBoostingRegressor(**default.chosen_parameters_, random_state=0).fit(X, Y)
    assert_array_equal(again.predict_interval(NEW_X), ends)


def test_no_row_is_saved(default):
    assert not hasattr(pickle.loads(pickle.dumps(default)), "oof_predictions_")
    arrays = default.model_.to_state()[1]
    saved = b"".join(array.tobytes() for array in arrays.values())
    private = np.concatenate([Y, default.oof_predictions_, Y - default.oof_predictions_])
    assert not any(value.tobytes() in saved for value in private[::10])


def test_ends_are_not_negative_for_a_target_that_never_was():
    targets = np.column_stack([Y.clip(0), Y])
    model = GradientBoostingRegressor(**FOLDS).fit(scipy.sparse.csr_array(X), targets)
    lowest = model.predict_interval(scipy.sparse.csr_array(NEW_X))[..., 0].min(axis=0)
    assert lowest[0] == 0 > lowest[1]
    model.calibrate(NEW_X, np.column_stack([NEW_Y.clip(0)] * 2))
    lowest = model.predict_interval(NEW_X, 0.99)[..., 0].min(axis=0)
    assert lowest[0] == 0 > lowest[1]


def test_weights_choose_the_rows_that_intervals_cover():
    is_wild = np.arange(len(Y)) % 2 > 0
    y = np.where(is_wild, 20 * np.random.default_rng(0).normal(size=len(Y)), Y)
    model = GradientBoostingRegressor(**FOLDS).fit(X, y, np.where(is_wild, 1e-4, 1))
    assert coverage(model.predict_interval(NEW_X), NEW_Y) == pytest.approx(0.9, abs=0.03)


def test_intervals_in_time_allow_for_the_drift_that_folds_hide():
    time = np.arange(len(Y))
    drift = np.random.default_rng(0).normal(0, 0.15, len(Y)).cumsum()
    table, plain = np.column_stack([X, time]), GradientBoostingRegressor(**FOLDS)
    for y, low, high in (Y, 0.8, 1), (Y + drift + time / 100, 2, np.inf):
        model = plain.fit(table, y, time=time)
        is_held = np.isfinite(model.oof_predictions_)
        assert is_held[100:1900].all() and not is_held[-50:].any()
        usual = np.diff(np.quantile((y - model.oof_predictions_)[is_held], [0.05, 0.95]))[0]
        assert low < np.diff(model.predict_interval(table)).mean() / usual < high


def test_default_quantiles_are_calibrated_ordered_monotone_and_repeatable():
    settings = {"loss": "quantile", "quantile": LEVELS, "monotonic_cst": {0: 1}}
    model = regressor(**settings).fit(X, Y)
    predicted, chosen = model.predict(NEW_X), model.chosen_parameters_
    assert_allclose((NEW_Y[:, None] < predicted).mean(axis=0), LEVELS, atol=0.02)
    assert_allclose((Y[:, None] < model.oof_predictions_).mean(axis=0), LEVELS, atol=0.012)
    assert (np.diff(predicted) >= 0).all()
    assert (model.predict(NEW_X + np.eye(5)[0] / 10) >= predicted).all()
    assert coverage(model.predict_interval(NEW_X), NEW_Y) == pytest.approx(0.9, abs=0.025)

    again = GradientBoostingRegressor(**settings, **chosen, random_state=0)
    assert_array_equal(again.fit(X, Y).predict(NEW_X), predicted)
    raw = again.set_params(quantile_shifts=None).fit(X, Y).predict(NEW_X)
    assert coverage(raw, NEW_Y) < coverage(predicted, NEW_Y)
    assert_allclose(model.set_params(warm_start=True).fit(X, Y).predict(NEW_X), predicted)


def test_a_quantile_among_tied_targets_stays_there():
    y = np.where(X[:, 2] < 0.6, 0, np.abs(Y)) * (np.arange(len(Y)) % 2)
    assert_array_equal(regressor(loss="quantile", quantile=0.1).fit(X, y).predict(NEW_X), 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quantile_shifts": [1]}, "needs loss='quantile'"),
        ({"quantile_shifts": [1, 2], "loss": "quantile"}, "has 2 numbers"),
        ({"quantile_shifts": [np.nan], "loss": "quantile"}, "list of numbers"),
    ],
)
def test_bad_shifts_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        regressor(**settings).fit(X, Y)


def test_a_small_draw_is_the_same_from_a_larger_one():
    numbers = np.arange(0, 30_000, 3)
    larger = numbers[evenly_drawn(numbers, 5000)]
    smaller = numbers[evenly_drawn(numbers, 100)]
    assert 80 <= len(smaller) <= 100
    assert_array_equal(larger[evenly_drawn(larger, 100)], smaller)
