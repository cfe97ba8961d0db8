import csv

import pytest

from stagewise.cli import main
from stagewise.cli.columns import read_columns
from stagewise.cli.sheet import Source, read_sheet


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
        source = Source(write(content, name), **options)
        columns = read_sheet(source, expected).columns
        readings, _ = read_columns(source, columns, [None] * len(columns))
        return {
            column.name: (reading.kind, reading.values.to_pylist())
            for column, reading in zip(columns, readings, strict=True)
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
