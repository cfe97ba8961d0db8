"""Fixtures that the tests of `io` and `cli` share."""

import csv
from pathlib import Path

import pytest

from stagewise.cli import main
from stagewise.io import files, store
from stagewise.io.files import TableFile
from stagewise.io.inference import read_columns
from stagewise.io.table import read_file


@pytest.fixture
def in_batches(monkeypatch):
    """From the call on, treat every table as a large one, with batches of so many rows."""

    def in_batches(n_rows):
        monkeypatch.setattr(files, "BATCH_ROWS", n_rows)
        monkeypatch.setattr(store, "HELD_BYTES", 0)

    return in_batches


@pytest.fixture(params=["whole", "batched"])
def either_way(request, monkeypatch, in_batches):
    """Run a test twice: as it is, and with each file that it writes read in several batches."""
    write_bytes = Path.write_bytes

    def write_for_batches(path, content):
        in_batches(max(1, content.count(b"\n") // 3))
        return write_bytes(path, content)

    if request.param == "batched":
        in_batches(1)
        monkeypatch.setattr(Path, "write_bytes", write_for_batches)


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(write):
    """Each column's kind and values, as `fit` would find them in a file with this content."""

    def read(content, expected=(), name="table.csv", **options):
        table = read_file(TableFile(write(content, name), **options), expected)
        columns = table.columns
        readings, _ = read_columns(table, columns, [None] * len(columns))
        return {
            column.name: (parsed.kind, parsed.values.whole().to_pylist())
            for column, parsed in zip(columns, readings, strict=True)
        }

    return read


@pytest.fixture
def run(capsys):
    """What a command that must succeed prints."""

    def run(*arguments):
        status = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return printed.out

    return run


@pytest.fixture
def fail(capsys):
    """The one line with which a command fails."""

    def fail(*arguments):
        assert main(list(map(str, arguments))) != 0
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return fail


@pytest.fixture
def rows_of():
    def rows_of(path):
        with path.open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return rows_of
