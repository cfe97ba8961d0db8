"""Tables that come by entity or in time order, with nothing said about it."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracles.backends import backend_of

from stagewise import GradientBoostingClassifier, GradientBoostingRegressor, load
from stagewise.data.training import read_training_set
from stagewise.training.structure import choose_key_columns

RNG = np.random.default_rng(0)
N_ROWS = 2000
ROWS, X = np.arange(N_ROWS), RNG.normal(size=N_ROWS)
NOISE = RNG.normal(size=N_ROWS) / 4
DAYS = pd.Series(pd.date_range("2018-01-01", periods=N_ROWS))
DATED = pd.DataFrame({"day": DAYS, "x": X})
PAST, FUTURE = ROWS < 1500, ROWS >= 1500


def fit(frame, y, *, time=None, groups=None, **parameters):
    model = GradientBoostingRegressor(random_state=0, **parameters)
    return model.fit(frame, y, time=time, groups=groups)


def rmse(model, frame, y):
    return np.sqrt(np.mean((model.predict(frame) - y) ** 2))


def splits_on(model, column):
    return column in model.model_.forest.nodes["feature"]


def days(numbers):
    return pd.to_datetime(numbers, unit="D")


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (ROWS // 8, "group_column"),
        (RNG.permutation(250).astype(str).repeat(8), "group_column"),
        (RNG.permutation(ROWS // 8), None),  # the ids come back
        (ROWS % 250, None),
        (ROWS // 200, None),  # sorted by a category
        (ROWS, None),
        (DAYS, "time_column"),
        (DAYS[::-1].to_numpy(), "time_column"),
        (days(ROWS // 20), "time_column"),
        (DAYS.where(ROWS % 9 > 0), "time_column"),
        (days(ROWS % 100), "time_column"),  # twenty series, end to end
        (RNG.permutation(DAYS), None),
        (days(RNG.integers(0, 10**4, 250).repeat(8) + ROWS % 8), None),  # each has its own dates
    ],
)
def test_what_the_order_of_the_rows_shows(key, expected):
    rows = read_training_set(pd.DataFrame({"x": X, "key": key}), X, classify=False)
    found = choose_key_columns(rows, backend_of(rows), {}, may_detect=True)
    assert found == ({expected: 1} if expected else {})


@pytest.mark.filterwarnings("error")  # new ids are expected
@pytest.mark.parametrize("kind", [int, str])
def test_an_id_that_never_returns_is_not_memorised(kind):
    people = ROWS // 10
    frame = pd.DataFrame({"person": people.astype(kind), "x": X})
    y = X + RNG.normal(size=200)[people] + NOISE
    model = fit(frame[PAST], y[PAST])
    chosen = model.chosen_parameters_
    assert (chosen["group_column"], chosen["excluded_features"]) == ("person", ("person",))
    assert model.feature_importances_[0] == 0
    assert model.history_["validation_loss"].min() > 0.3  # half the variance that is left
    assert rmse(model, frame[FUTURE], y[FUTURE]) < 1.1 * (y - X)[FUTURE].std()
    assert_array_equal(fit(frame[PAST], y[PAST], **chosen).predict(frame), model.predict(frame))


@pytest.mark.parametrize("kind", [int, float, str])
def test_entities_in_order_that_do_return_get_their_own_effects(kind, tmp_path):
    people = 3 * (ROWS // 20) + ROWS // 20 % 2
    frame = pd.DataFrame({"person": people.astype(kind), "x": X})
    y, is_new = X + RNG.normal(size=400)[people] + NOISE, ROWS % 4 == 0
    model = fit(frame[~is_new], y[~is_new])
    assert model.chosen_parameters_["group_effects"]
    assert rmse(model, frame[is_new], y[is_new]) < 0.4  # 1 without the id
    model.save(tmp_path / "m")
    assert_array_equal(load(tmp_path / "m").predict(frame), model.predict(frame))
    assert_allclose(model.predict_contributions(frame).sum(axis=1), model.predict(frame), atol=1e-9)

    strangers = pd.DataFrame({"person": [*np.array([-5, 2, 999]).astype(kind), None], "x": 0.5})
    *_, before, after = model.staged_predict(strangers)
    assert_array_equal(before, after)


def test_effects_vanish_if_entities_do_not_differ():
    frame = pd.DataFrame({"person": ROWS // 10, "x": X})
    *_, before, after = fit(frame, X + NOISE).staged_predict(frame)
    assert np.abs(after - before).max() < 0.03


def test_an_id_that_returns_is_learned():
    people = RNG.integers(0, 200, N_ROWS)
    frame = pd.DataFrame({"person": people.astype(str), "x": X})
    y = X + RNG.normal(size=200)[people] + NOISE
    assert rmse(fit(frame[PAST], y[PAST]), frame[FUTURE], y[FUTURE]) < 0.6  # 1 without the id


def test_a_sorted_column_that_matters_is_still_split_on():
    sizes = ROWS // 10
    model = fit(pd.DataFrame({"size": sizes, "x": X}), np.sin(sizes / 20) + NOISE)
    assert model.chosen_parameters_["excluded_features"] == ()
    assert splits_on(model, 0)


@pytest.mark.parametrize("is_told", [False, True])
def test_seasons_are_learned_from_the_calendar(is_told):
    y = np.sin(DAYS.dt.day_of_year.to_numpy() / 58) + X + NOISE
    model = fit(DATED[PAST], y[PAST], time=DAYS[PAST] if is_told else None)
    assert model.chosen_parameters_["n_models"] == 5
    assert not splits_on(model, 0)
    assert rmse(model, DATED[FUTURE], y[FUTURE]) < 0.3


def test_a_lasting_shift_is_kept_but_not_extended():
    y = 3.0 * (ROWS > 600) + X + NOISE
    model = fit(DATED[PAST], y[PAST])
    assert model.chosen_parameters_["trend_column"] is None
    assert rmse(model, DATED[FUTURE], y[FUTURE]) < 0.35


@pytest.fixture(scope="module")
def trending():
    y = ROWS / 100 + X + NOISE
    return fit(DATED[PAST], y[PAST]), y


def test_a_trend_goes_on_past_the_last_row(trending):
    model, y = trending
    assert model.chosen_parameters_["trend_column"] == "day"
    assert rmse(model, DATED[FUTURE], y[FUTURE]) < 0.4
    assert rmse(fit(DATED[PAST], y[PAST], trend_column=None), DATED[FUTURE], y[FUTURE]) > 2


def test_a_trend_levels_off_after_as_long_again(trending):
    dates = DAYS[0] + pd.to_timedelta([2990, 4000, 9000], "D")
    first_round = next(trending[0].staged_predict(pd.DataFrame({"day": dates, "x": 0.0})))
    assert_allclose(first_round, 30, rtol=0.03)


def test_a_trend_is_saved_explained_and_repeated(trending, tmp_path):
    model, y = trending
    frame = DATED.assign(day=DAYS.where(ROWS % 50 > 0))
    model.save(tmp_path / "m")
    assert_array_equal(load(tmp_path / "m").predict(frame), model.predict(frame))
    assert_allclose(model.predict_contributions(frame).sum(axis=1), model.predict(frame), atol=1e-9)
    assert model.feature_importances_[0] > 0.5
    again = fit(DATED[PAST], y[PAST], **model.chosen_parameters_)
    assert_array_equal(again.predict(frame), model.predict(frame))


def test_a_trend_obeys_weights_offsets_and_constraints():
    plain = {"n_estimators": 1, "learning_rate": 0.1, "trend_column": "day"}
    y, weights = np.where(ROWS % 2, ROWS / 100, -ROWS), np.where(ROWS % 2, 1, 1e-9)
    model = GradientBoostingRegressor(**plain).fit(DATED, y + 5 * X, weights, offset=5 * X)
    assert_allclose(model.predict(DATED, offset=0 * X), ROWS / 100, atol=0.15)
    falling = fit(DATED, ROWS / 100, monotonic_cst={"day": -1}, **plain)
    assert np.ptp(falling.predict(DATED)) == 0


def test_a_trend_in_the_odds():
    labels = RNG.random(N_ROWS) < 1 / (1 + np.exp(2 - ROWS / 500))
    model = GradientBoostingClassifier(n_estimators=1, learning_rate=0.1, trend_column="day")
    log_odds = model.fit(DATED, labels).decision_function(DATED)
    assert_allclose(log_odds, ROWS / 500 - 2, atol=0.6)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_excluded_features_are_never_split_on(form):
    model = fit(form(np.column_stack([X, NOISE, ROWS % 7])), X + NOISE, excluded_features=[0])
    assert model.feature_importances_[0] == 0 < model.feature_importances_[1]


def test_excluded_text_is_not_read():
    words = np.array(["good", "bad", "fine", "poor"])[ROWS % 4]
    frame = pd.DataFrame({"note": [f"{w} item number {n}" for n, w in enumerate(words)], "x": X})
    assert fit(frame, ROWS % 2 + X).feature_importances_[0] > 0
    assert fit(frame, ROWS % 2 + X, excluded_features=["note"]).feature_importances_[0] == 0


def test_an_excluded_category_gets_no_statistics():
    towns = RNG.integers(0, 100, N_ROWS)
    frame = pd.DataFrame({"town": towns.astype(str), "x": X})
    assert fit(frame, towns + X, excluded_features=["town"]).feature_importances_[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"time_column": "week"}, "time_column has 'week', which is neither"),
        ({"excluded_features": "day"}, "'excluded_features' parameter"),
        ({"group_column": "x", "time": DAYS}, "take the place of"),
        ({"group_effects": True}, "group_effects needs"),
        ({"trend_column": "day", "loss": "quantile"}, "loss with curvature"),
    ],
)
def test_bad_parameters_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(DATED, X, **arguments)


@pytest.mark.parametrize("key", [ROWS // 10, DAYS])
def test_a_resumed_checkpoint_gives_the_whole_fit(key, tmp_path):
    frame, y = pd.DataFrame({"key": key, "x": X}), X + ROWS / 100 + np.sin(ROWS // 10) + NOISE
    whole = fit(frame, y, checkpoint=tmp_path / "m", checkpoint_seconds=0, n_estimators=20)
    resumed = load(tmp_path / "m").set_params(warm_start=True).fit(frame, y)
    assert whole.n_estimators_ == 20
    assert_array_equal(resumed.predict(frame), whole.predict(frame))


def test_classes_that_come_one_era_after_another_are_learned():
    eras = ROWS * 3 // N_ROWS
    assert GradientBoostingClassifier(random_state=0).fit(DATED, eras).score(DATED, eras) > 0.98


@pytest.mark.parametrize("key", [ROWS // 10, days(ROWS // 10)])
def test_a_warm_start_may_bring_a_single_entity_or_date(key):
    frame, y = pd.DataFrame({"key": key, "x": X}), X + NOISE
    model = fit(frame[:-10], y[:-10], warm_start=True)
    n_rounds = model.n_estimators_
    assert model.fit(frame[-10:], y[-10:]).n_estimators_ > n_rounds
