import pyarrow as pa
import pytest
from pyarrow import parquet

from stagewise.io.writing import check_destination, write_batches


def test_text_that_a_spreadsheet_would_run_stays_text(tmp_path, rows_of):
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    safe = ["-1", "+2.5", "-1,5", "a=b", 'say "hi", twice', "007"]
    write_batches([pa.table({"=name": cells}) for cells in (risky, safe)], tmp_path / "out.csv")
    written = [row["'=name"] for row in rows_of(tmp_path / "out.csv")]
    assert written == ["'" + text for text in risky] + safe


def test_parquet_holds_the_values_unchanged(tmp_path):
    table = pa.table({"a": ["=1+1"], "A": [0.1]})
    write_batches([table], tmp_path / "out.parquet")
    assert parquet.read_table(tmp_path / "out.parquet") == table


def test_a_failed_write_leaves_the_old_file(write):
    path = write("old")
    with pytest.raises(ValueError, match="Unsupported"):
        write_batches([pa.table({"lists": [[1]]})], path)
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


def test_an_input_is_never_the_destination(write, tmp_path):
    path = write("old")
    (tmp_path / "link.csv").symlink_to(path)
    with pytest.raises(ValueError, match="is an input"):
        check_destination(tmp_path / "link.csv", [path])
