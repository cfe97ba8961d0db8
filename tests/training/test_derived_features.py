"""Derived features against plain versions, and in the model file."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from stagewise import GradientBoostingRegressor, load
from stagewise.backends.target_encoding import TargetEncoder
from stagewise.data.tables import read_table
from stagewise.inference.derived import derive
from stagewise.model.calendar import CALENDAR_PARTS
from stagewise.model.derived import Derived
from stagewise.model.file import ModelFileError
from stagewise.model.schema import Column, Schema
from stagewise.model.table import DenseTable
from stagewise.runtime.threads import thread_pool

N_ROWS = 1_500
RNG = np.random.default_rng(0)
SHOP, ITEM = RNG.integers(0, 70, (2, N_ROWS))
FRAME = pd.DataFrame(
    {
        "a": np.where(RNG.random(N_ROWS) < 0.05, np.nan, RNG.normal(size=N_ROWS)),
        "b": RNG.lognormal(size=N_ROWS),
        "when": pd.to_datetime(RNG.integers(-(10**9), 2 * 10**9, N_ROWS), unit="s"),
        "shop": [f"s{number}" for number in SHOP],
        "item": [f"i{number}" for number in ITEM],
    }
).assign(when=lambda frame: frame["when"].mask(frame.index == 3))
Y = np.sin(SHOP) + np.cos(ITEM) + FRAME["a"].fillna(0) + (FRAME["when"].dt.day_of_week >= 5)
EVERY_KIND = ["calendar", "category_statistics", "components", "pairs"]


def fit(X=FRAME, y=Y, kinds=EVERY_KIND, **parameters):
    settings = {
        "n_estimators": 20,
        "learning_rate": 0.1,
        "random_state": 0,
        "derived_features": kinds,
    } | parameters
    return GradientBoostingRegressor(**settings).fit(X, y)


def features_of(estimator, X):
    model = estimator.model_
    return derive(read_table(X, model.schema), model.derived, model.schema, thread_pool(2))


@pytest.mark.parametrize("nanoseconds", [0, 1])
def test_calendar_parts_are_those_of_pandas(nanoseconds):
    when = FRAME["when"].dt.as_unit("ns").dt.floor("min") + pd.Timedelta(
        seconds=30, nanoseconds=nanoseconds
    )
    frame, times = FRAME.assign(when=when), when.dt
    expected = {"month": times.month, "day": times.day, "weekday": times.day_of_week}
    expected["hour"] = times.hour + times.minute / 60
    expected["day_of_year"] = times.day_of_year + ((times.month > 2) & ~times.is_leap_year)
    found = features_of(fit(frame, kinds=["calendar"]), frame)
    assert_allclose(found, [expected[part] for part in CALENDAR_PARTS], rtol=1e-6)


def test_calendar_parts_hold_through_a_whole_cycle_of_leap_years():
    days = np.arange("1690-01-01", "2110-01-01", dtype="M8[D]")
    when = pd.DatetimeIndex(days + np.timedelta64(86_399, "s"))
    calendar = np.array([[0, part] for part in range(len(CALENDAR_PARTS))])
    schema = Schema(1, described={0: Column("when", "datetime")})
    table = DenseTable([np.append(when.as_unit("us").asi8, [np.nan, 1e300])], len(when) + 2)
    found = derive(table, Derived(calendar=calendar), schema, thread_pool(1))
    in_leap_year = when.day_of_year + ((when.month > 2) & ~when.is_leap_year)
    expected = when.month, when.day, when.day_of_week, np.full(len(when), 1439 / 60), in_leap_year
    assert_allclose(found[:, :-2], expected, rtol=1e-7)
    assert np.isnan(found[:, -2:]).all()


def test_a_weekly_pattern_carries_into_the_future():
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=500)})
    y = 1.0 * (days["day"].dt.day_of_week >= 5)
    assert (
        GradientBoostingRegressor(random_state=0)
        .fit(days[:300], y[:300])
        .score(days[300:], y[300:])
        > 0.99
    )


def test_projections_are_sums_of_clipped_standardised_columns():
    X = RNG.normal(size=(N_ROWS, 6)) @ RNG.normal(size=(6, 6))
    model = fit(X, X.sum(axis=1), ["components", "pairs"])
    derived, new = model.model_.derived, 3 * X
    new[::7, 1], new[::11, 2] = np.nan, np.inf
    low, high, centre, spread = derived.standards.T
    standardised = np.nan_to_num((new[:, derived.projected].clip(low, high) - centre) / spread)
    assert len(derived.directions) == 6 + 20
    assert_allclose(features_of(model, new), derived.directions @ standardised.T, atol=1e-5)
    assert_allclose(np.corrcoef(features_of(model, X)[:6]), np.eye(6), atol=1e-3)


def test_sparse_tables_get_the_same_projections():
    X = RNG.normal(size=(N_ROWS, 5)) * (RNG.random((N_ROWS, 5)) < 0.3)
    sparse, y = scipy.sparse.csr_array(X), X.sum(axis=1)
    assert_array_equal(fit(sparse, y).predict(sparse), fit(X, y).predict(X))


def test_lookups_are_shrunken_mean_residuals_and_counts():
    model = fit(kinds=["category_statistics"])
    residuals = (Y - Y.mean()).groupby(FRAME["shop"])
    new = pd.concat([FRAME, FRAME[:1].assign(shop="unseen")])
    means, counts = features_of(model, new)[:2]
    expected = residuals.transform("sum") / (residuals.transform("size") + 2)
    assert_allclose(means, [*expected, 0], atol=1e-5)
    assert_array_equal(counts, [*residuals.transform("size"), 0])


def test_no_row_sees_its_own_target_or_a_validation_rows():
    table, is_training = DenseTable([SHOP], N_ROWS), np.arange(N_ROWS) % 5 > 0

    def encode(residuals):
        statistics = np.column_stack([residuals, np.ones(N_ROWS)]).astype(np.float32)[None]
        return TargetEncoder(table, [(0, -1)], statistics).encode(is_training, 0)

    plain = encode(np.sin(SHOP))
    assert np.corrcoef(plain[0], np.sin(SHOP))[0, 1] > 0.9
    assert_array_equal(encode(np.sin(SHOP) + ~is_training), plain)
    changed = encode(np.sin(SHOP) + (np.arange(N_ROWS) == 1))
    assert_array_equal(changed[:, 1], plain[:, 1])
    assert (changed != plain).any()


def test_importances_are_given_to_the_users_columns():
    model = fit(FRAME.assign(constant=1.0), kinds=["calendar", "category_statistics"])
    importances = dict(zip(model.feature_names_in_, model.feature_importances_, strict=True))
    assert sum(importances.values()) == pytest.approx(1)
    assert importances["constant"] == 0
    assert min(importances[name] for name in ["a", "when", "shop", "item"]) > 5 * importances["b"]


def test_saved_models_and_single_rows_agree_with_the_batch(tmp_path):
    model = fit()
    model.save(tmp_path / "model")
    batch = model.predict(FRAME)
    assert_array_equal(load(tmp_path / "model").predict(FRAME), batch)
    assert_array_equal([model.predict(FRAME[row : row + 1])[0] for row in range(5)], batch[:5])


@pytest.mark.parametrize(
    "damage",
    [
        lambda d: {"calendar": np.add(d.calendar, [1, 0])},
        lambda d: {"calendar": np.add(d.calendar, [0, 4])},
        lambda d: {"projected": d.projected + 4},
        lambda d: {"standards": d.standards[1:]},
        lambda d: {"directions": d.directions * np.nan},
        lambda d: {"directions": d.directions[:, 1:]},
        lambda d: {"grouped": d.grouped - 3},
        lambda d: {"key_counts": d.key_counts + 1},
        lambda d: {"keys": d.keys[1:]},
        lambda d: {"values": d.values.astype(np.float64)},
    ],
)
def test_damaged_derived_features_are_refused(damage):
    model = fit(n_estimators=1).model_
    arrays = replace(model.derived, **damage(model.derived)).to_arrays()
    with pytest.raises(ModelFileError):
        Derived.from_arrays(arrays, model.schema)


def test_one_row_in_any_form_gets_the_batchs_predictions_and_contributions():
    X = np.random.default_rng(0).normal(size=(N_ROWS, 4)).clip(0)
    model = fit(X, X.sum(axis=1), ["components", "pairs"])
    predictions, contributions = model.predict(X), model.predict_contributions(X[:70])
    for form in np.array, pd.DataFrame, scipy.sparse.csr_array:
        assert_array_equal(model.predict(form(X[3:4])), predictions[3:4])
        assert_array_equal(model.predict_contributions(form(X[3:4])), contributions[3:4])
