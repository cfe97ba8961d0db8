import datetime as dt
import decimal
import math

import pyarrow as pa
import pytest
from pyarrow import parquet

from stagewise.io.files import TableFile
from stagewise.io.inference import match_categories, read_columns
from stagewise.io.table import read_file

pytestmark = pytest.mark.usefixtures("either_way")


@pytest.fixture
def column(read):
    def column(cells, delimiter=";", **options):
        rows = "".join(f'x{delimiter}"{cell}"\n' for cell in cells)
        return read(f"other{delimiter}a\n{rows}", **options)["a"]

    return column


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", " 2.5 ", "-3e2", "+.5", "inf"], [1, 2.5, -300, 0.5, math.inf]),
        (["1", "", "NA", "n/a", "NaN", "null", "?", "-", "#N/A"], [1] + [None] * 8),
        (["1,5", "-2", "3,25", "1,5e-3"], [1.5, -2, 3.25, 0.0015]),
        (["1,234.5", "12", "1,234,567", "12,34,567"], [1234.5, 12, 1234567, 1234567]),
        (["1.234,5", "12", "1.234.567"], [1234.5, 12, 1234567]),
        (["1\u00a0234,5", "1\u202f000", "12 000"], [1234.5, 1000, 12000]),
        (["1'234.5", "7"], [1234.5, 7]),
        (["\u22121.5", "(2.5)", "3.5-", "4", "\u22121e-2"], [-1.5, -2.5, -3.5, 4, -0.01]),
        (["$1,200.50", "-$3", "$-4", "($5)"], [1200.5, -3, -4, -5]),
        (["1,5 €", "2 €"], [1.5, 2]),
        (["US$32,370.00", "-US$5", "US$ 7", "(US$2.50)"], [32370, -5, 7, -2.5]),
        (["R$ 1.234,56", "R$ -3,5"], [1234.56, -3.5]),
        (["EUR 12", "EUR -3", "14 EUR", "EUR1.5"], [12, -3, 14, 1.5]),
        (["12 kr", "1 200,50 kr.", "kr. 7", "12,- kr", "9,-", "3kr"], [12, 1200.5, 7, 12, 9, 3]),
        (["Rs.500", "Rs. 1,20,000", "Rs 7"], [500, 120000, 7]),
        (["CHF 1'200.\u2013", "CHF 3.50"], [1200, 3.5]),
        (["12,5 zł", "3 zł"], [12.5, 3]),
        ([" $   1,234.00 ", " $-   ", " $ -", " $ (12.50)", "$(3)"], [1234, 0, 0, -12.5, -3]),
        (["1,5 €", " -   € ", "(2,5) €", "3- €"], [1.5, 0, -2.5, -3]),
        (["12.5%", "50%"], [0.125, 0.5]),
        (["0,125", "0,250"], [0.125, 0.25]),
        (["0.125", "1.250"], [0.125, 1.25]),
        (["007", "1.5", "2"], [7, 1.5, 2]),
        (["9007199254740993", "9007199254740992", ""], [2**53 + 1, 2**53, None]),
    ],
)
def test_numbers_are_read_as_numbers(column, cells, values):
    assert column(cells) == ("number", values)


@pytest.mark.parametrize("cell", ["about 5", "#DIV/0!", "kg", "1.2.3", "1,5", "\uff15", "1_0"])
@pytest.mark.parametrize("n_rows", [4, 3000])
def test_one_stray_cell_among_numbers_is_named(column, cell, n_rows):
    cells = [f"{i}.5" for i in range(n_rows)]
    cells[1] = cell
    with pytest.raises(ValueError, match="is not a number") as error:
        column(cells)
    assert f"column 'a', row 3: {cell!r}" in str(error.value)


def test_a_mostly_empty_column_is_typed_by_all_its_cells(column):
    cells = ["oops", "1.5", "2.5", "3.5"] + [""] * 3000
    with pytest.raises(ValueError, match="row 2: 'oops' is not a number"):
        column(cells)
    assert column(["", *cells[1:]])[0] == "number"


def test_numbers_with_units_are_not_fitted_as_categories(column):
    with pytest.raises(ValueError, match=r"row 2: '0\.5 kg' is a number with a unit"):
        column([f"{i}.5 kg" for i in range(30)])


@pytest.mark.parametrize(
    "cells",
    [
        ["01234", "90210", "10001"],
        ["90210", "01234", *["10001"] * 3000],
        ["01234", "90210", "SW1A 1AA"],
        ["1", "a", "b"],
        ["36 months", "60 months"],
        ["None", "-", "Brick"],
        ["true", "false", "unknown"],
        ["1.2.10", "1.3.11"],
        ["RM101", "RM102", "RM7"],
        ["CAD101", "CAD102", "CS101"],
        ["EUR-12", "EUR-13"],
        ["R1", "R2"],
        ["AB 12", "SKU 7", "CAD 101"],
        ["4711-01", "4712-02"],
        ["2009-10", "2010-11", "2011-12", "2012-13"],
        ["2024_01", "2024_02"],
        [f"{i} Main Street" for i in range(30)],
    ],
    ids=lambda cells: cells[0],
)
def test_text_stays_as_it_is(column, cells):
    assert column(cells) == ("category", cells)


def test_missing_text_and_booleans(column):
    assert column([" a\u00a0", "NA", "", "b"]) == ("category", ["a", None, None, "b"])
    assert column(["TRUE", "false", "NA"]) == ("boolean", [True, False, None])


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-01"],
        ["2024/1/31", "2024/2/1"],
        ["31/01/2024", "01/02/2024"],
        ["1/31/2024", "2/1/2024"],
        ["31-01-24", "01-02-24"],
        ["31.01.2024", "1.2.2024"],
        ["31 Jan 2024", "1 February 2024"],
        ["31-Jan-24", "01-FEB-24"],
        ["Jan 31, 2024", "February 1, 2024"],
    ],
    ids=lambda cells: cells[0],
)
@pytest.mark.parametrize(
    ("suffix", "time"),
    [("", (0, 0)), (" 13:05", (13, 5)), ("T13:05:00", (13, 5)), (" 1:05:00 PM", (13, 5))],
)
def test_date_formats(column, cells, suffix, time):
    expected = [dt.datetime(2024, 1, 31, *time), dt.datetime(2024, 2, 1, *time), None]
    assert column([cell + suffix for cell in cells] + ["NA"]) == ("datetime", expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["1964-01", "2024-10"],
        ["1964/1", "2024/10"],
        ["01/1964", "10/2024"],
        ["1964M01", "2024M10"],
        ["Jan 1964", "October 2024"],
        ["1964 Jan", "2024-Oct"],
        ["Jan-64", "Oct-24"],
        ["1964Q1", "2024-Q4"],
        ["Q1 1964", "Q4 2024"],
    ],
    ids=lambda cells: cells[0],
)
def test_a_month_or_quarter_is_its_first_day(column, cells):
    assert column(cells) == ("datetime", [dt.datetime(1964, 1, 1), dt.datetime(2024, 10, 1)])


def test_a_week_is_its_monday(column):
    assert column(["2025-W01"]) == ("datetime", [dt.datetime(2024, 12, 30)])


def test_two_currencies_are_not_one_scale(column):
    with pytest.raises(ValueError, match=r"row 4: 'JPY 900' is not in EUR .* --numeric"):
        column(["EUR 12", "EUR 3", "JPY 900"])


def test_times_keep_the_one_zone_that_they_share(column):
    (time,) = column(["2024-01-31T23:00:00+09:00"])[1]
    assert time.isoformat() == "2024-01-31T23:00:00+09:00"


def test_one_offset_is_one_zone_however_it_is_written(column):
    times = column(["2024-01-31T23:00:00+09:00", "2024-01-31T23:00:00+0900"])[1]
    assert [time.isoformat() for time in times] == ["2024-01-31T23:00:00+09:00"] * 2


def test_several_zones_are_converted_to_utc(column):
    cells = ["2024-01-31T12:00:00Z", "2024-01-31 14:00:00+02:00", "2024-01-31 12:00:00"]
    assert column(cells) == ("datetime", [dt.datetime(2024, 1, 31, 12, tzinfo=dt.UTC)] * 3)


def test_an_impossible_date_is_named(column):
    with pytest.raises(ValueError, match="row 4: '2024-02-30' is not a date"):
        column(["2024-01-01", "2024-01-02", "2024-02-30"])


def test_durations(column):
    hours = [dt.timedelta(hours=h) for h in (1.5, 49, -1)]
    assert column(["1:30", "2 days 01:00:00", "-1 days +23:00:00"]) == ("duration", hours)


@pytest.mark.parametrize(
    ("cell", "option", "meanings"),
    [
        ("1,234", "decimal", {"point": 1234, "comma": 1.234}),
        ("1.234", "decimal", {"point": 1.234, "comma": 1234}),
        (
            "01/02/2024",
            "date_order",
            {"day-first": dt.datetime(2024, 2, 1), "month-first": dt.datetime(2024, 1, 2)},
        ),
    ],
)
def test_an_ambiguous_cell_needs_an_option(column, cell, option, meanings):
    with pytest.raises(ValueError, match=f"row 2: '{cell}' could be .* --{option[:4]}"):
        column([cell])
    for convention, value in meanings.items():
        assert column([cell], **{option: convention})[1] == [value]


def test_a_point_is_decimal_between_commas(column):
    assert column(["1.234", "5.678"], delimiter=",") == ("number", [1.234, 5.678])


def test_other_columns_settle_an_ambiguous_one(read):
    table = read("a;b;c;d\n1.234;2,5;01/02/2024;31/01/2024\n")
    assert table["a"][1] == [1234]
    assert table["c"][1] == [dt.datetime(2024, 2, 1)]
    with pytest.raises(ValueError, match="could be"):
        read("a;b;c\n1.234;2,5;2.5\n")


def test_remembered_conventions_hold_only_for_a_like_file(write):
    def read(content, remembered=None):
        table = read_file(TableFile(write(content)), [])
        readings, conventions = read_columns(table, table.columns, ["number"] * 2, remembered)
        return readings[0].values.whole().to_pylist(), conventions

    _, german = read("a;b\n1.234,5;1\n")
    assert read("a;b\n1.234;1\n", german)[0] == [1234]
    assert read("a;b\n1.234;1.5\n", german)[0] == [1.234]
    assert read("a,b\n1.234,1\n", german)[0] == [1.234]


def test_a_given_kind_overrides_what_the_cells_show(write):
    table = read_file(TableFile(write("a,b,c\n01,1,x\n02,NA,y\n")), [])
    a, b, c = table.columns
    readings, _ = read_columns(table, [a, b], ["number", "category"])
    assert [parsed.values.whole().to_pylist() for parsed in readings] == [[1, 2], ["1", "NA"]]
    with pytest.raises(ValueError, match="column 'c', row 2: 'x' is not a date"):
        read_columns(table, [c], ["datetime"])


def test_categories_match_exactly_before_they_match_tidied(write):
    _, column = read_file(
        TableFile(write("x,a\n1,b\n1, b\n1,c \n1,new\n1,\n1,007\n1,1234\n1,5.0\n")), []
    ).columns
    matched = match_categories(column, ["b", " b", " c", "7", "007", "01234", "5"])
    assert matched.whole().to_pylist() == ["b", " b", " c", "new", None, "007", "01234", "5"]


def test_parquet_keeps_its_own_types(read):
    stored = {
        "code": ("category", ["1", "2"]),
        "count": ("number", [2**60 + 1, None]),
        "price": ("number", [decimal.Decimal("1.5"), decimal.Decimal("2.5")]),
        "flag": ("boolean", [True, None]),
        "when": ("datetime", [dt.datetime(2024, 1, 31, 12), None]),
    }
    file = pa.BufferOutputStream()
    table = {name: values for name, (_, values) in stored.items()}
    parquet.write_table(pa.table({**table, "day": [dt.date(2024, 1, 31), None]}), file)
    assert read(file.getvalue().to_pybytes(), name="t.parquet") == {
        **stored,
        "day": ("datetime", [dt.datetime(2024, 1, 31), None]),
    }
