"""A CSV or Parquet file as named columns of cells. DuckDB decodes it and splits it."""

import glob
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.cli.database import evaluate, query

MAX_TITLE_ROWS = 50
TOTALS = {"total", "totals", "grand total", "sum"}
PANDAS_INDEX = re.compile(r"__index_level_\d+__")

# Nothing may be skipped, as a comment or otherwise. Short rows are padded so that a title can
# stand above the header, and only that padding is NULL. Padding needs the serial reader.
CSV_OPTIONS = """
    quote = '"', escape = '"', all_varchar = true, header = false, comment = '',
    null_padding = true, nullstr = chr(10), allow_quoted_nulls = false, parallel = false,
    sample_size = 2048, hive_partitioning = false
"""


@dataclass(frozen=True)
class Source:
    """A file, and what the user said of how it is written."""

    path: Path
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    date_order: str | None = None


@dataclass(frozen=True)
class Column:
    name: str
    cells: pa.ChunkedArray
    rows: np.ndarray  # each cell's row number in the file

    def describe_first(self, flags: pa.ChunkedArray) -> str:
        """Where the first flagged cell is and what it holds, to begin an error message."""
        index = pc.index(flags, True).as_py()
        cell = self.cells[index].as_py() or ""
        return f"column {self.name!r}, row {self.rows[index]}: {str(cell)[:60]!r}"


@dataclass(frozen=True)
class Sheet:
    source: Source
    columns: list[Column]
    notes: list[str] = field(default_factory=list)  # what was left out, for the user to see

    def find(self, names: Sequence[str]) -> list[Column]:
        """The column of each name; failing that, the one that differs only in case or padding."""
        exact = {column.name: column for column in self.columns}
        counts = Counter(map(_fold, exact))
        loose = {_fold(name): column for name, column in exact.items() if counts[_fold(name)] == 1}
        for name in exact.keys() & set(names):
            loose.pop(_fold(name), None)  # one column cannot stand for both "a" and "A"
        found = []
        for name in names:
            column = exact.get(name) or loose.get(_fold(name))
            if column is None:
                listed = ", ".join(map(repr, list(exact)[:12])) + ", ..." * (len(exact) > 12)
                raise ValueError(f"{self.source.path} has no column {name!r}; it has {listed}")
            found.append(column)
        return found


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in {".parquet", ".pq"}


def read_sheet(source: Source, expected_names: Sequence[str]) -> Sheet:
    """Read a file whose header should hold `expected_names`."""
    if not source.path.is_file():
        raise ValueError(f"{source.path} is not a file")
    try:
        if is_parquet(source.path):
            sheet = _read_parquet(source)
        else:
            sheet = _read_csv(source, expected_names)
    except duckdb.Error as error:
        raise ValueError(f"cannot read {source.path}: {_cause(error)}") from error
    if not sheet.columns or not len(sheet.columns[0].rows):
        raise ValueError(f"{source.path} has no rows of data")
    name, count = Counter(column.name for column in sheet.columns).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{source.path} has {count} columns named {name!r}")
    return sheet


def delimiter_of(source: Source) -> str | None:
    if is_parquet(source.path):
        return None
    return _query_csv("SELECT Delimiter FROM sniff_csv", source)[0][0].as_py()


def _query_csv(opening: str, source: Source) -> pa.Table:
    delimiter = [source.delimiter] if source.delimiter else []
    sql = f"{opening}($1, encoding = $2, {'delim = $3,' if delimiter else ''} {CSV_OPTIONS})"
    return query(sql, _pattern(source), source.encoding, *delimiter)


def _pattern(source: Source) -> str:
    """DuckDB takes a path for a glob pattern or a URL; this one matches just the file."""
    return glob.escape(str(source.path.absolute()))


def _cause(error: duckdb.Error) -> str:
    """The cause from DuckDB's message, whose advice is about options that users cannot set."""
    text = str(error)
    if "does not support the encoding" in text:
        return "--encoding must be utf-8, utf-16 or latin-1"
    if "Invalid unicode" in text or re.search(r"not \S+ encoded", text):
        return "it is in another encoding; set --encoding to utf-8, utf-16 or latin-1"
    if "Error when sniffing" in text or "state machine reached an invalid state" in text:
        return "look for mixed line ends or a stray quote, or set --delimiter or --encoding"
    lines = [line for line in text.splitlines() if not line.startswith("Original Line")]
    return "; ".join(line.strip() for line in lines[:2] if line.strip())


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


def _fold(name: str) -> str:
    return _tidy(name).casefold()


def _read_parquet(source: Source) -> Sheet:
    table = query("FROM read_parquet($1, hive_partitioning = false)", _pattern(source))
    rows = np.arange(1, len(table) + 1)
    sheet = Sheet(source, [])
    for name, cells in zip(table.column_names, table.columns, strict=True):
        if PANDAS_INDEX.fullmatch(name):
            sheet.notes.append(f"Left out {name}, a pandas index.")
        else:
            sheet.columns.append(Column(name, cells, rows))
    return sheet


def _read_csv(source: Source, expected_names: Sequence[str]) -> Sheet:
    table = _query_csv("FROM read_csv", source)
    if not len(table):
        raise ValueError(f"{source.path} is empty")
    top = list(zip(*(cells[:MAX_TITLE_ROWS].to_pylist() for cells in table.columns), strict=True))
    header = _header_index(top, expected_names)
    body, rows = _without_empty_rows(table.slice(header + 1), first_row=header + 2)

    sheet = Sheet(source, [])
    if header:
        sheet.notes.append(f"Took row {header + 1} as the header, and those above it as a title.")
    for position, (title, cells) in enumerate(zip(top[header], body.columns, strict=True), 1):
        column = Column(_tidy(title or ""), cells, rows)
        if column.name:
            _refuse_short_rows(column)
            sheet.columns.append(column)
        elif (filled := np.flatnonzero(~_is_blank(cells))).size:
            if title is None:
                raise ValueError(f"row {rows[filled[0]]} has more cells than the header")
            sheet.notes.append(f"Left out column {position}, which has no name.")
    if sheet.columns and len(rows):
        _refuse_totals(sheet.columns[0])
    return sheet


def _header_index(top: list[tuple[str | None, ...]], expected_names: Sequence[str]) -> int:
    """The first row with the most expected names. Among equals, titles are the emptier rows."""
    expected = set(map(_fold, expected_names))
    filled = [[_fold(cell) for cell in row if cell and cell.strip()] for row in top]
    widest = max(map(len, filled))
    ranks = []
    for row in filled:
        ranks.append((len(expected.intersection(row)), 2 * len(row) > widest))
        if len(row) == widest or len(row) == widest - 1 > 2:
            break  # too full for a title, so what follows is data
    return ranks.index(max(ranks))


def _is_blank(cells: pa.ChunkedArray) -> np.ndarray:
    (blank,) = evaluate(cells, r"coalesce(regexp_full_match(cell, '[\s\pZ]*'), true)")
    return blank.to_numpy()


def _without_empty_rows(table: pa.Table, first_row: int) -> tuple[pa.Table, np.ndarray]:
    """The rows that hold something, and their numbers."""
    everything = np.arange(len(table))
    empty = everything
    for cells in table.columns:
        if not empty.size:
            return table, everything + first_row
        empty = empty[_is_blank(cells if empty is everything else cells.take(empty))]
    kept = np.delete(everything, empty)
    return table.take(kept), kept + first_row


def _refuse_short_rows(column: Column) -> None:
    if column.cells.null_count:
        row = column.rows[pc.index(column.cells.is_null(), True).as_py()]
        raise ValueError(
            f"row {row} ends before column {column.name!r}; "
            "look for a missing separator, an unclosed quote or a footnote"
        )


def _refuse_totals(first: Column) -> None:
    last = first.cells[-1]
    if _fold(last.as_py()).rstrip(":") in TOTALS:
        same = pc.equal(first.cells, last)
        if pc.sum(same).as_py() == 1:
            raise ValueError(f"{first.describe_first(same)} starts a row of totals; remove it")
