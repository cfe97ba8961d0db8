"""The same value gives the same numbers whatever type carries it, or an error names the column."""

import datetime as dt
import json
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from stagewise.data.batches import Batches
from stagewise.data.tables import read_row, read_table
from stagewise.data.training import read_training_set
from stagewise.model.schema import Schema
from stagewise.model.zone import SECOND, zone_of
from stagewise.runtime.shard import Shard

FORMS = {
    "pandas": lambda frame: frame,
    "objects": lambda frame: frame.astype(object),
    "arrow": pa.Table.from_pandas,
    "polars": pl.from_pandas,
    "records": lambda frame: frame.to_dict("records"),
    "columns": lambda frame: {name: frame[name] for name in frame},
}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def learn(X, n_rows, **options):
    schema = read_training_set(X, np.zeros(n_rows), classify=False, **options).schema
    assert Schema.from_state(json.loads(json.dumps(schema.to_state()))) == schema
    return schema


def in_batches(*frames):
    return Batches([frame.copy for frame in frames], Shard.whole(*map(len, frames)))


def encode(X, schema):
    return np.array(read_table(X, schema).columns, np.float64).T


def assert_encoded(frame, form, schema, expected):
    """As a table, and one row at a time."""
    assert_array_equal(encode(form(frame), schema), expected)
    for at, row in enumerate(expected):
        X = form(frame[at : at + 1].reset_index(drop=True))
        quick = read_row(X, schema)
        assert_array_equal(encode(X, schema)[0] if quick is None else quick, row)


def column(values, dtype=None):
    return pd.DataFrame({"c": pd.Series(values, dtype=dtype)})


FRACTIONS, DAYS = [1.2, 1 / 3, 7.0], ["2024-01-31", "2023-06-01", "1964-02-29"]
ZONED = pd.to_datetime(DAYS[:2]).tz_localize("Asia/Tokyo")
EQUAL = {
    "float32": (column(FRACTIONS), column(FRACTIONS, "f4")),
    "widened": (column(FRACTIONS, "f4").astype("f8"), column(FRACTIONS, "f4")),
    "decimals": (column([1.2, 0.07, 7], "f4"), column(map(Decimal, ["1.20", "0.07", "7"]))),
    "number text": (column([1.2, -3, 700]), column(["1.20", "-3", "7e2"])),
    "padded": (column([7, 10, 2**60 + 1]), column(["007", "10", str(2**60 + 1)])),
    "boolean text": (column([True, False]), column(["True", "false"])),
    "boolean numbers": (column([True, False]), column([1.0, 0.0])),
    "bytes": (column(["é", "b"]), column(["é".encode(), b"b"])),
    "date text": (column(DAYS), column(pd.to_datetime(DAYS))),
    "dates": (column(DAYS), column(map(dt.date.fromisoformat, DAYS))),
    "time text": (column(DAYS), column([f"{day} 00:00:00.000" for day in DAYS])),
    "months": (column(["2024-01", "1964-12"]), column(pd.to_datetime(["2024-01", "1964-12"]))),
    "zoned text": (column(ZONED.astype(str)), column(ZONED.tz_convert("America/Lima"))),
    "times of day": (column(["09:30", "17:00:05"]), column([dt.time(9, 30), dt.time(17, 0, 5)])),
}


@each_form
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("pair", EQUAL.values(), ids=EQUAL)
def test_equal_values_are_one_category(pair, order, form):
    first, second = pair[::order]
    schema = learn(first, len(first), categorical_features=["c"])
    codes = encode(first, schema)
    assert sorted(codes[:, 0]) == list(range(len(first)))
    assert_encoded(second, form, schema, codes)


@pytest.mark.parametrize(
    ("known", "new"),
    [(["1.1", "07"], "1.10"), (["1.1", "07"], "7"), (["1", "x"], 2), ([2**24, 1], 2**24 + 1)],
)
def test_values_that_only_look_alike_are_new(known, new):
    schema = learn(column(known), 2, categorical_features=["c"])
    assert encode({"c": new}, schema) == -1


@pytest.mark.parametrize(
    ("known", "value", "message"),
    [
        (["7", "007"], 7, "several categories"),
        ([0.1, 0.1 + 1e-12], np.float32(0.1), "several categories"),
        (["01/02/2024", "02/01/2024"], dt.date(2024, 2, 1), "held text .* dates"),
        (["yes", "no"], True, "held text .* booleans"),
        ([1, 2], "one", "held numbers .* text"),
    ],
)
def test_an_ambiguous_category_is_an_error(known, value, message):
    schema = learn(column(known), 2, categorical_features=["c"])
    with pytest.raises(ValueError, match=f"Column 'c' .*{message}"):
        encode({"c": value}, schema)


@each_form
@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([1.5, np.nan, -np.inf], ["1.5", None, "-inf"]),
        ([2**60, 2**60 + 1], [str(2**60), str(2**60 + 1)]),
        ([True, False], ["true", "FALSE"]),
        (np.array(["2024-01-31", "2024-01-31T09:30"], "M8[s]"), ["2024-01-31", "2024-01-31 09:30"]),
        (np.array([1, 20], "M8[ns]"), [f"1970-01-01T00:00:00.0000000{n}Z" for n in ("01", "2")]),
        (ZONED, ["2024-01-31T00:00:00", "2023-05-31T10:00:00-05:00"]),
        ([dt.time(9, 30), dt.time(0, 0, 1, 500)], ["09:30", "00:00:01.0005"]),
    ],
)
def test_text_is_read_as_the_kind_of_its_column(values, texts, form):
    schema = learn(column(values), len(values))
    assert_encoded(column(texts), form, schema, encode(column(values), schema))


@pytest.mark.parametrize("text", ["01/02/2024", "2024-13-01", "20240101", ""])
def test_text_that_is_no_iso_time_is_an_error(text):
    with pytest.raises(ValueError, match=r"Column 'c' .* held dates .* text"):
        encode({"c": text}, learn(column(ZONED), 2))


# Through both changes of the clocks, and the hour that comes twice.
TIMES = pd.DatetimeIndex(
    [*pd.date_range("2024-03-10 06:00Z", periods=4, freq="30min"), None]
).append(pd.date_range("2024-11-03 05:00Z", periods=5, freq="30min"))
LOCAL = TIMES.tz_convert("America/New_York")
CLOCK = column(LOCAL.tz_localize(None))


@each_form
@pytest.mark.parametrize("chosen", [None, ["c"]])
def test_times_are_read_on_the_clock_of_the_training_zone(form, chosen):
    schema = learn(form(column(LOCAL)), len(LOCAL), categorical_features=chosen)
    assert schema.columns[0].zone.name == "America/New_York"
    expected = encode(CLOCK, learn(CLOCK, len(CLOCK), categorical_features=chosen))
    for frame in (column(LOCAL), column(TIMES), column(TIMES.tz_convert("Asia/Tokyo")), CLOCK):
        assert_encoded(frame, form, schema, expected)


@each_form
def test_a_zone_on_times_that_had_none_is_an_error_unless_it_is_utc(form):
    schema = learn(CLOCK, len(CLOCK))
    assert_encoded(column(CLOCK["c"].dt.tz_localize("UTC")), form, schema, encode(CLOCK, schema))
    assert read_row(form(column(LOCAL[:1])), schema) is None
    with pytest.raises(ValueError, match=r"Column 'c' .* had no zone"):
        encode(form(column(LOCAL)), schema)


def test_times_from_several_zones_need_one():
    parts = column(LOCAL[:4]), column(TIMES[5:].tz_convert("Asia/Tokyo"))
    for X in (pd.concat(parts), in_batches(*parts)):
        schema = learn(X, 9)
        assert_array_equal(encode(parts[0], schema)[:, 0], TIMES[:4].as_unit("us").asi8)
        with pytest.raises(ValueError, match=r"Column 'c' .* several zones"):
            encode(CLOCK, schema)


@pytest.mark.parametrize("name", ["Europe/London", "Australia/Lord_Howe", "Africa/Casablanca"])
def test_a_zones_table_agrees_with_the_database(name):
    zone = zone_of(ZoneInfo(name))
    around = np.add.outer(zone.changes, [-1, 0]).ravel()
    seconds = np.append(around, np.random.default_rng(0).integers(-2e9, 4e9, 5000)).tolist()
    times = [dt.datetime.fromtimestamp(second, ZoneInfo(name)) for second in seconds]
    offsets = [time.utcoffset().total_seconds() for time in times]
    assert [zone.offset_at(second * SECOND) for second in seconds] == offsets
    assert_array_equal(zone.clock_times(np.array(seconds), SECOND) - seconds, offsets)


@each_form
@pytest.mark.parametrize("dtype", ["f8", "Int64", "boolean", "M8[s]", "m8[s]", "str", object])
def test_a_column_with_no_values_then_takes_any(dtype, form):
    schema = learn(form(column([None, None], dtype)), 2)
    missing = encode(column([None, None], dtype), schema)
    for values in (["a", "b"], ZONED, pd.to_timedelta([1, 2])):
        assert_encoded(column(values), form, schema, missing)


def test_a_matrix_column_with_no_values_then_takes_text():
    schema = learn(np.array([[np.nan, np.nan], [np.nan, 1], [np.nan, np.nan]]), 3)
    assert_array_equal(encode([["a", 2]], schema), [[np.nan, 2]])
    with pytest.raises(ValueError, match="Column 1 of X"):
        encode([[2, "a"]], schema)


@pytest.mark.parametrize("labels", [[2021, 2022, 2023], [0, 1, 2], [2, 0, 1], [1, 2, 3]])
def test_integer_labels_are_matched_like_names(labels):
    frame = pd.DataFrame([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], columns=labels)
    for X in (frame, in_batches(frame[:1], frame[labels[::-1]][1:])):
        schema = learn(X, 2)
        assert (schema.names is None) == (labels == [0, 1, 2])
        for form in FORMS.values():
            for order in (labels[::-1], sorted(labels)):
                assert_encoded(frame[order], form, schema, frame.to_numpy())
        assert_array_equal(encode(frame.to_numpy(), schema), frame)


def test_integer_labels_that_differ_are_an_error_unless_they_are_no_names():
    schema = learn({2021: [1.0], 2022: [2.0]}, 1)
    assert_array_equal(encode(pd.DataFrame([[1, 2]]), schema), [[1, 2]])
    with pytest.raises(ValueError, match=r"lacks columns .* '2021'"):
        encode(pd.DataFrame([[1, 2]], columns=[2022, 2023]), schema)


@pytest.mark.parametrize("chosen", [[2022], ["2022"], [1]])
def test_categorical_features_takes_integer_labels(chosen):
    frame = pd.DataFrame({2021: [1, 2], 2022: [3, 4]})
    assert_array_equal(learn(frame, 2, categorical_features=chosen).category_counts, [0, 2])


def test_batches_learn_what_the_whole_table_does():
    sizes = pd.Categorical(list("SLSLSLSLSL"), list("SML"), ordered=True)
    frame = pd.DataFrame(
        {
            "zoned": LOCAL,
            "zoned category": LOCAL,
            "blank": np.nan,
            "late": [np.nan] * 9 + [1.0],
            "size": sizes,
            "note": [f"please ring back about order {number}" for number in range(10)],
        }
    )
    options = {"categorical_features": ["zoned category"], "monotonic_cst": {"size": 1}}
    schema = learn(in_batches(frame[:3], frame[3:]), 10, **options)
    assert schema == learn(frame, 10, **options)
    assert schema.columns[4].categories == tuple("SML")
    turned = frame.assign(size=sizes.reorder_categories(list("LMS")))
    with pytest.raises(ValueError, match=r"Column 'size' .* same ordered categories"):
        learn(in_batches(frame[:3], turned[3:]), 10, **options)
