import gzip

import pyarrow as pa
import pytest
from pyarrow import parquet

from stagewise.io.database import connect
from stagewise.io.files import TableFile
from stagewise.io.table import read_table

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


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_another_encoding_is_named_and_can_be_set(read, encoding):
    with pytest.raises(ValueError, match="--encoding"):
        read(PLAIN.encode(encoding))
    assert read(PLAIN.encode(encoding), encoding=encoding) == EXPECTED


def test_an_encoding_that_needs_an_extension_is_refused(read):
    with pytest.raises(ValueError, match="--encoding must be"):
        read(PLAIN, encoding="shift_jis")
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
    table = read_table(TableFile(write("Price,a,A\n1,2,3\n")), [])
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
    table = read_table(TableFile(write("Report\n,a,b\n0,1,2\n")), ["b"])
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


def test_parquet_leaves_out_a_pandas_index(tmp_path):
    path = tmp_path / "t.PARQUET"
    parquet.write_table(pa.table({"a": [1, 2], "__index_level_0__": [5, 9]}), path)
    assert [column.name for column in read_table(TableFile(path), []).columns] == ["a"]
