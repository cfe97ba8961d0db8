"""Dates that are written as strings."""

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import stagewise
from stagewise import GradientBoostingRegressor

DAYS = pd.Series(pd.date_range("2019-12-13", periods=300, freq="D"))
TIMES = pd.Series(pd.date_range("2019-12-13", periods=300, freq="1507min"))
Y = np.arange(300) / 100 + (DAYS.dt.day_of_week > 4)
PLAIN = {"n_estimators": 10, "learning_rate": 0.5, "derived_features": ["calendar"]}


def fit(X, **parameters):
    return GradientBoostingRegressor(**PLAIN, **parameters).fit(X, Y[: len(X["at"])])


@pytest.mark.parametrize(
    ("times", "written"),
    [
        *((DAYS, f) for f in ["%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y"]),
        *((DAYS, f) for f in ["%d-%b-%Y", "%B %d, %Y", " %d %b %Y"]),
        *((TIMES, f) for f in ["%Y-%m-%dT%H:%M:%S.%f", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p"]),
        (TIMES.dt.tz_localize("UTC"), "%Y-%m-%dT%H:%MZ"),
        (TIMES.dt.tz_localize("+05:30"), "%Y-%m-%d %H:%M%z"),
        (pd.Series(pd.date_range("1990-01", periods=300, freq="MS")), "%Y-%m"),
    ],
)
def test_strings_give_the_model_that_dates_do(times, written, tmp_path):
    dates = pd.DataFrame({"at": times.where(times.index % 17 > 0)})
    strings = pd.DataFrame({"at": dates["at"].dt.strftime(written)})
    expected = fit(dates).predict(dates)
    fit(strings).save(tmp_path / "model")
    model = stagewise.load(tmp_path / "model")
    assert model.schema_.columns[0].kind == "datetime"
    tables = [pl.from_pandas(strings), pa.table(strings), strings.fillna("")]
    for table in [strings, dates, strings.to_dict("records"), strings.to_numpy(), *tables]:
        np.testing.assert_array_equal(model.predict(table), expected)
        assert [model.predict(table[at : at + 1])[0] for at in (0, 25)] == list(expected[[0, 25]])
    for table in [*tables, strings.to_dict("list")]:
        np.testing.assert_array_equal(fit(table).predict(dates), expected)


def test_times_in_several_zones_are_instants():
    zoned = TIMES.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")
    strings = {"at": [time.isoformat() for time in zoned]}
    model = fit(strings)
    np.testing.assert_array_equal(model.predict(strings), model.predict({"at": zoned}))


def test_the_order_of_day_and_month_is_remembered():
    model = fit({"at": DAYS.dt.strftime("%d/%m/%Y")})
    assert model.predict({"at": "01/09/2020"}) == model.predict({"at": "2020-09-01"})
    with pytest.raises(ValueError, match=r"'at'.*held dates.*'09/13/2020'"):
        model.predict({"at": "09/13/2020"})


def test_an_order_that_cannot_be_told_is_not_guessed():
    with pytest.warns(UserWarning, match="'at' of X holds dates that could be %d/%m/%Y or %m/%d"):
        model = fit({"at": ["01/02/2020", "03/04/2020"]})
    assert model.schema_.columns[0].kind == "category"


@pytest.mark.parametrize(
    "cells",
    [
        ["2011-12", "2010-11"],
        ["20200101", "20200102"],
        ["1.2.3", "1.2.14"],
        ["13/01/20", "14/01/20"],
        ["2020-01-01", "soon"],
        ["2020-01-01", 3.5, "x"],
        ["13/01/2020", "01/13/2020"],
        ["30/02/2020", "13/01/2020"],
        pd.Categorical(["2020-01-01", "2020-01-02"]),
    ],
)
def test_other_strings_stay_categories(cells):
    assert fit({"at": cells}).schema_.columns[0].kind == "category"


def test_named_categories_stay_categories():
    model = fit({"at": DAYS.astype(str)}, categorical_features=["at"])
    assert model.schema_.columns[0].kind == "category"


def test_onnx_takes_them_as_it_takes_dates():
    model = fit(strings := {"at": DAYS.dt.strftime("%m/%d/%Y")})
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    (found,) = session.run(["prediction"], {"at_us": DAYS.to_numpy("M8[us]").view(np.int64)})
    np.testing.assert_allclose(found.ravel(), model.predict(strings), rtol=1e-6)
