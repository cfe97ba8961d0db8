import datetime as dt
import decimal
import uuid

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from stagewise.io.files import TableFile
from stagewise.io.inference import read_columns
from stagewise.io.parquet import _period_frequency
from stagewise.io.table import read_file

HOUR, DAY = dt.timedelta(hours=1), dt.datetime(2024, 1, 31)


def parsed_columns(path):
    table = read_file(TableFile(path), [])
    parsed, _ = read_columns(table, table.columns, [None] * len(table.columns))
    return {column.name: each for column, each in zip(table.columns, parsed, strict=True)}


def contents(path):
    return {n: (p.kind, p.values.whole().to_pylist()) for n, p in parsed_columns(path).items()}


@pytest.fixture(params=["in memory", "spilled"])
def path(request, tmp_path, in_batches):
    if request.param == "spilled":
        in_batches(1)
    return tmp_path / "t.PARQUET"


@pytest.mark.parametrize(
    ("cells", "kind", "value"),
    [
        *[(pa.array([HOUR], pa.duration(u)), "duration", HOUR) for u in ("s", "ms", "us", "ns")],
        (pa.array([dt.time(1)], pa.time32("s")), "duration", HOUR),
        (pa.array([dt.time(1)], pa.time64("ns")), "duration", HOUR),
        (pa.array([DAY.date()], pa.date64()), "datetime", DAY),
        (pa.array(["2024-01-31"]), "datetime", DAY),
        (pa.array(["US$1,200.50"]), "number", 1200.5),
        (pa.array(["12"]), "category", "12"),
        (pa.array([1.5]).cast(pa.float16()), "number", 1.5),
        (pa.array([decimal.Decimal("1.5")], pa.decimal256(50, 1)), "number", 1.5),
        (pa.array(["a"], pa.large_string()), "category", "a"),
        (pa.array(["a"]).dictionary_encode(), "category", "a"),
        (pa.array([b"a"]), "category", "a"),
        (pa.array([bytes(16)], pa.uuid()), "category", str(uuid.UUID(int=0))),
        (pa.nulls(1), "category", None),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_stored_types(path, cells, kind, value):
    parquet.write_table(pa.table({"a": pa.chunked_array([cells, pa.nulls(1, cells.type)])}), path)
    assert contents(path) == {"a": (kind, [value, None])}


@pytest.mark.parametrize(
    ("frequency", "start"),
    [("M", "2024-01-01"), ("Q-FEB", "2023-12-01"), ("W", "2024-01-29"), ("h", "2024-01-31")],
)
def test_a_period_is_its_first_moment(path, frequency, start):
    pd.DataFrame({"a": pd.PeriodIndex([DAY, None], freq=frequency)}).to_parquet(path)
    assert contents(path) == {"a": ("datetime", [dt.datetime.fromisoformat(start), None])}


def test_periods_are_found_before_pandas_has_registered_their_type():
    metadata = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq":"M"}'}
    assert _period_frequency(pa.field("a", pa.int64(), metadata=metadata)) == "M"


def test_parts_must_have_periods_of_one_frequency(tmp_path):
    for frequency in "DM":
        frame = pd.DataFrame({"a": pd.PeriodIndex([DAY], freq=frequency)})
        frame.to_parquet(tmp_path / f"{frequency}.parquet")
    with pytest.raises(ValueError, match="differ in the periods of 'a'"):
        contents(tmp_path)


def test_an_interval_is_a_duration(path):
    rows = duckdb.sql("SELECT unnest([INTERVAL '1 day 1 hour', NULL]) AS a")
    rows.write_parquet(str(path))
    assert contents(path) == {"a": ("duration", [25 * HOUR, None])}


def test_names_zones_and_orders_are_kept(path):
    sizes = pa.DictionaryArray.from_arrays([1, 0], ["small", "large"], ordered=True)
    times = pa.array([0, 1], pa.timestamp("ns", "Asia/Tokyo"))
    parquet.write_table(pa.table({"Age": sizes, "age": times, "__index_level_0__": [5, 9]}), path)
    found = {name: parsed.values.whole() for name, parsed in parsed_columns(path).items()}
    assert list(found) == ["Age", "age"]
    assert found["age"].combine_chunks() == times
    assert found["Age"].type.ordered
    assert found["Age"].combine_chunks().dictionary == sizes.dictionary


def test_partition_folders_give_columns(path):
    table = pa.table({"x": [1, 2, 3], "year": [9, 10, 10], "city": ["a/b c", "Oslo", None]})
    parquet.write_to_dataset(table, path, partition_cols=["year", "city"])
    assert contents(path) == {
        "x": ("number", [1, 2, 3]),
        "year": ("number", [9, 10, 10]),
        "city": ("category", ["a/b c", "Oslo", None]),
    }


def test_parts_may_differ_in_order_and_by_their_gaps(path):
    path.mkdir()
    parquet.write_table(pa.table({"x": [1], "city": [None]}), path / "0.parquet")
    parquet.write_table(pa.table({"city": ["Oslo"], "x": [0.5]}), path / "1.parquet")
    assert contents(path) == {"x": ("number", [1, 0.5]), "city": ("category", [None, "Oslo"])}
