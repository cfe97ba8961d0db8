import datetime as dt
import gzip
import io
import zipfile

import openpyxl
import pytest

from stagewise.io.database import connect
from stagewise.io.files import TableFile
from stagewise.io.table import read_file

pytestmark = pytest.mark.usefixtures("either_way")

PLAIN = "city,price,y\nZürich,1.5,a\nOslo,-20,b\nRome,3.25,a\n"
EXPECTED = {
    "city": ("category", ["Zürich", "Oslo", "Rome"]),
    "price": ("number", [1.5, -20, 3.25]),
    "y": ("category", ["a", "b", "a"]),
}
SAVED_AS = {
    "plain": PLAIN,
    "semicolons and decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "tabs": PLAIN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + PLAIN,
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "mixed line ends": "city,price,y\r\nZürich,1.5,a\nOslo,-20,b\rRome,3.25,a\r\n",
    "single spaces": PLAIN.replace(",", " "),
    "aligned": "".join("{:>8} {:<6} {}\n".format(*x.split(",")) for x in PLAIN.splitlines()),
    "ruled": PLAIN.replace(",", "   ").replace("y\n", "y\n----  -----  --\n"),
    "title": "Sales report\n\n" + PLAIN,
    "padded title": "Sales report,,\n,,\n" + PLAIN,
    "export details": "# Exported: 2024-01-31\n# TableFile: shop\n" + PLAIN,
    "group names": "Inputs,,Outcome\n" + PLAIN,
    "separator hint": "sep=,\n" + PLAIN,
    "empty rows": PLAIN.replace("a\nOslo", "a\n\n   \n,,\nOslo") + ",,\n , ,\n\n",
    "padding": PLAIN.replace(",", " , "),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "separate accents": PLAIN.replace("ü", "u\u0308"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in PLAIN.splitlines()),
    "pandas index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(PLAIN.splitlines())),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(read, way):
    assert read(SAVED_AS[way], ["y"]) == EXPECTED


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "cp1252", "mac_roman"])
def test_another_encoding_is_named_and_can_be_set(read, encoding):
    with pytest.raises(ValueError, match="--encoding"):
        read(PLAIN.encode(encoding))
    assert read(PLAIN.encode(encoding), encoding=encoding) == EXPECTED


def test_an_unknown_encoding_is_refused_and_nothing_is_downloaded(read):
    with pytest.raises(ValueError, match="--encoding klingon is not a known"):
        read(PLAIN, encoding="klingon")
    setting = connect().sql("SELECT current_setting('autoinstall_known_extensions')")
    assert setting.fetchall() == [(False,)]


def test_the_delimiter_can_be_set(read):
    assert read(PLAIN.replace(",", "~"), delimiter="~") == EXPECTED
    assert read(PLAIN.replace(",", "\t"), delimiter=r"\t") == EXPECTED


def test_a_compressed_file(read):
    assert read(gzip.compress(PLAIN.encode()), name="table.csv.gz") == EXPECTED


@pytest.mark.parametrize("name", ["it's.csv", "t[1].csv", "t*.csv", "t?.csv", "k=v/t.csv", "T.CSV"])
def test_a_path_is_just_a_path(read, write, name):
    write("other\n1\n", "t1.csv")
    assert read(PLAIN, name=name) == EXPECTED


def test_names_and_cells_are_kept_exactly(read):
    content = 'a b,"x""); DROP",名前,A B\n#1,"two\nlines",\'q,1\n#2,"c,d",r\',2\n'
    assert read(content) == {
        "a b": ("category", ["#1", "#2"]),
        'x"); DROP': ("category", ["two\nlines", "c,d"]),
        "名前": ("category", ["'q", "r'"]),
        "A B": ("number", [1, 2]),
    }


def test_names_match_exactly_before_they_match_loosely(write):
    table = read_file(TableFile(write("Price,a,A\n1,2,3\n")), [])
    assert [column.name for column in table.find([" price", "A", "a"])] == ["Price", "A", "a"]
    with pytest.raises(ValueError, match="no column 'cost'; it has 'Price', 'a', 'A'"):
        table.find(["cost"])
    with pytest.raises(ValueError, match="no column 'price'"):
        table.find(["Price", "price"])


def test_a_label_that_equals_its_columns_name_is_not_the_header(read):
    assert read(",x,spam\n0,1,spam\n1,2,ham\n", ["spam"])["x"] == ("number", [1, 2])


def test_a_label_given_for_a_name_does_not_move_the_header(read):
    assert read(PLAIN, ["Oslo"]) == EXPECTED


def test_what_is_left_out_is_noted(write):
    table = read_file(TableFile(write("Report\n,a,b\n0,1,2\n")), ["b"])
    assert "row 2 as the header" in table.notes[0]
    assert "column 1, which has no name" in table.notes[1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n,\n", "no rows of data"),
        ("a,b\n", "no rows of data"),
        ("a,b,a \n1,2,3\n", "2 columns named 'a'"),
        (PLAIN + "Bern,1", "row 5 ends before column 'y'"),
        (PLAIN + "Bern,1,5,a\n", "row 5 has more cells than the header"),
        (PLAIN + "Bern,1,a\n" * 5000 + "Bern,1,5,a\n", "Line: 5005"),
        (PLAIN + "Bern,1,a\n" * 5000 + 'Bern,1,"a\nOslo,2,b\n', "row 5005|Line: 5005"),
        (PLAIN + "Total,-15.25,\n", "row 5: 'Total' starts a row of totals"),
    ],
    ids=lambda text: text[-25:],
)
def test_a_broken_table_is_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content, ["y"])


def test_aligned_cells_may_hold_spaces_and_commas(read):
    assert read("home town   price\nNew York    1,200.50\nOslo        7\n", ["price"]) == {
        "home town": ("category", ["New York", "Oslo"]),
        "price": ("number", [1200.5, 7]),
    }
    assert read('1.5   4\t"a b"\n2.5   6\t"c"\n', has_header=False)["x1"] == ("number", [4, 6])


def test_positions_tell_which_aligned_cell_is_empty(read):
    content = "       city size y\n0  New York    2 3\n1 Amsterdam      6\n"
    assert read(content, ["y"]) == {
        "city": ("category", ["New York", "Amsterdam"]),
        "size": ("number", [2, None]),
        "y": ("number", [3, 6]),
    }
    with pytest.raises(ValueError, match="'2 Rome 123456789012' is not aligned"):
        read(content + "1 Amsterdam    1 6\n" * 50 + "2 Rome 123456789012\n", ["y"])
    with pytest.raises(ValueError, match="row 3 ends before column 'c'"):
        read("a b c\n1 2 3\n4 6\n7 8 9\n", ["c"])


def test_one_column_of_phrases_is_not_aligned_columns(read):
    assert list(read("full name\nAnn Lee\nBo Ray\n", ["full name"])) == ["full name"]


def test_a_word_of_a_longer_name_does_not_make_a_csv_file_aligned(read):
    assert list(read("city,sale price\nNew York,1\nSan Jose,2\n", ["price"]))[1] == "sale price"


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def test_a_zip_of_one_table(read):
    content = zipped({"data/": "", "data/t.csv": PLAIN, "__MACOSX/data/._t.csv": "x"})
    assert read(content, name="t.zip") == EXPECTED
    with pytest.raises(ValueError, match="it holds 2 files; unzip it"):
        read(zipped({"train.csv": PLAIN, "test.csv": PLAIN}), name="t.zip")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.arff", "@attribute a numeric\n"),
        ("t.txt", "% weather\n@RELATION weather\n@attribute a numeric\n@data\n1\n"),
        ("a9a", "+1 3:1 11:0.5\n-1 2:1\n"),
        ("t.txt", "2 qid:1 1:0.5 # a\n0 qid:1 2:1e-3 # b\n"),
        ("t.txt", '{"a": 1, "y": 2}\n'),
        ("t.sav", b"\x80\x04\x95\x00"),
    ],
)
def test_another_format_is_told_which_are_read(read, name, content):
    with pytest.raises(ValueError, match=r"CSV .* Parquet, and \.xlsx"):
        read(content, ["y"], name=name)


@pytest.mark.parametrize("name", ["t.xlsx", "t.zip", "t.parquet", "t.csv.gz"])
def test_a_damaged_file_is_named(read, name):
    with pytest.raises(ValueError, match=f"cannot read .*{name}"):
        read(PLAIN, name=name)


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def test_a_workbook_keeps_its_values(read):
    noon, hours = dt.datetime(2024, 2, 1, 12), dt.timedelta(hours=30)
    rows = [
        ["Sales"],
        [],
        ["code", "size", "when", "wait", "paid", 2024],
        ["007", 1.234, dt.date(2024, 1, 2), hours, True, 1],
        ["010", "#DIV/0!", noon, dt.time(1, 30), False, 2],
    ]
    assert read(workbook(notes=[["Read me"]], data=rows), ["paid"], name="t.xlsx") == {
        "code": ("category", ["007", "010"]),
        "size": ("number", [1.234, None]),
        "when": ("datetime", [dt.datetime(2024, 1, 2), noon]),
        "wait": ("duration", [hours, dt.timedelta(minutes=90)]),
        "paid": ("boolean", [True, False]),
        "2024": ("number", [1, 2]),
    }


def test_like_sheets_need_a_choice(read):
    content = workbook(train=[["y"], [1]], test=[["y"], [2]])
    with pytest.raises(ValueError, match=r"--sheet with one of .*'train', 'test'"):
        read(content, ["y"], name="t.xlsx")
    assert read(content, ["y"], name="t.xlsx", sheet="test") == {"y": ("number", [2])}


@pytest.mark.parametrize(
    "content",
    [
        "5.1,3.5,a\n4.9,3.0,b\n",
        "1,1,0\n2,3,1\n",
        "red,round,yes\nred,flat,no\nblue,round,yes\n",
        "2024-01-01,?,7,Oslo\n2024-01-02,3,8,Rome\n",
        "5.1 3.5 a\n4.9 3.0 b\n",
    ],
)
def test_a_first_row_of_data_is_never_taken_for_names(read, content):
    with pytest.raises(ValueError, match=r"row 1 looks like data .* --no-header"):
        read(content, ["yes"])
    table = read(content, has_header=False)
    assert list(table)[:3] == ["x0", "x1", "x2"]
    assert len(table["x0"][1]) == content.count("\n")


def test_names_may_be_numbers(read):
    assert list(read("0,1,2\n5,3,1\n")) == ["0", "1", "2"]
    assert list(read("land,2021,2022\nPeru,3,1\n")) == ["land", "2021", "2022"]
    assert list(read("400,450,y\n5,3,1\n")) == ["400", "450", "y"]
    assert list(read("400,450\n5,3\n", has_header=True)) == ["400", "450"]
