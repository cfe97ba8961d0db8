"""A table as named columns of cells, without the title and the empty rows of its file."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.io.chunked import ChunkedColumn, flagged
from stagewise.io.database import evaluate
from stagewise.io.files import TableFile, csv_batches, parquet_batches
from stagewise.io.store import ChunkStore

MAX_TITLE_ROWS = 50
TOTALS = {"total", "totals", "grand total", "sum"}
PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")

Row = tuple[str | None, ...]


@dataclass(frozen=True)
class RawColumn:
    name: str
    cells: ChunkedColumn
    rows: ChunkedColumn  # each cell's row number in the file

    def describe(self, index: int) -> str:
        """Where a cell is and what it holds, to begin an error message."""
        cell = self.cells[index] or ""
        return f"column {self.name!r}, row {self.rows[index]}: {str(cell)[:60]!r}"


@dataclass(frozen=True)
class RawTable:
    file: TableFile
    columns: list[RawColumn]
    notes: list[str] = field(default_factory=list)  # what was left out, for the user to see

    def find(self, names: Sequence[str]) -> list[RawColumn]:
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
                raise ValueError(f"{self.file.path} has no column {name!r}; it has {listed}")
            found.append(column)
        return found


def read_table(file: TableFile, expected_names: Sequence[str]) -> RawTable:
    """Read a file whose header should hold `expected_names`."""
    if not (file.path.is_file() or file.path.is_dir()):
        raise ValueError(f"{file.path} is not a file")
    table = _read_parquet(file) if file.is_parquet else _read_csv(file, expected_names)
    if not table.columns:
        raise ValueError(f"{file.path} has no rows of data")
    name, count = Counter(column.name for column in table.columns).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{file.path} has {count} columns named {name!r}")
    return table


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


def _fold(name: str) -> str:
    return _tidy(name).casefold()


def _read_parquet(file: TableFile) -> RawTable:
    with closing(parquet_batches(file)) as batches:
        columns = _stored_columns(_numbered(batches), ChunkStore())
    table = RawTable(file, [])
    for column in columns:
        if PANDAS_INDEX.fullmatch(column.name):
            table.notes.append(f"Left out {column.name}, a pandas index.")
        else:
            table.columns.append(column)
    return table


def _read_csv(file: TableFile, expected_names: Sequence[str]) -> RawTable:
    with closing(csv_batches(file)) as batches:
        top, again = _top_rows(batches)
        if not top:
            raise ValueError(f"{file.path} is empty")
        header = _header_index(top, expected_names)
        data = (_data_rows(*batch, header + 1) for batch in _numbered(again))
        body = _stored_columns(data, ChunkStore(is_for_text=True))

    table = RawTable(file, [])
    if header:
        table.notes.append(f"Took row {header + 1} as the header, and those above it as a title.")
    for position, (title, untitled) in enumerate(zip(top[header], body, strict=False), 1):
        column = RawColumn(_tidy(title or ""), untitled.cells, untitled.rows)
        if column.name:
            _refuse_short_rows(column)
            table.columns.append(column)
        elif (filled := flagged(~_is_blank(cells) for cells in column.cells)).n_rows:
            if title is None:
                raise ValueError(f"row {column.rows[filled.first]} has more cells than the header")
            table.notes.append(f"Left out column {position}, which has no name.")
    if table.columns:
        _refuse_totals(table.columns[0])
    return table


def _numbered(batches: Iterable[pa.Table]) -> Iterator[tuple[pa.Table, np.ndarray]]:
    first = 1
    for batch in batches:
        yield batch, np.arange(first, first + len(batch))
        first += len(batch)


def _stored_columns(
    batches: Iterable[tuple[pa.Table, np.ndarray]], store: ChunkStore
) -> list[RawColumn]:
    """The columns of batches that come with their rows' numbers; none if there are no rows."""
    names, stored = [], []
    for batch, rows in batches:
        if len(rows):
            names = batch.column_names
            stored.append(list(map(store.put, [pa.chunked_array([rows]), *batch.columns])))
    columns = list(map(ChunkedColumn, zip(*stored, strict=True)))
    return [
        RawColumn(name, cells, columns[0]) for name, cells in zip(names, columns[1:], strict=True)
    ]


def _top_rows(batches: Iterator[pa.Table]) -> tuple[list[Row], Iterator[pa.Table]]:
    """The rows that could be the header, and all the batches once more."""
    top: list[Row] = []
    seen = []
    while len(top) < MAX_TITLE_ROWS and (batch := next(batches, None)) is not None:
        seen.append(batch)
        columns = batch.slice(0, MAX_TITLE_ROWS - len(top)).columns
        top += zip(*(cells.to_pylist() for cells in columns), strict=True)
    return top, chain(iter(seen), batches)


def _header_index(top: list[Row], expected_names: Sequence[str]) -> int:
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


def _data_rows(batch: pa.Table, rows: np.ndarray, header_row: int) -> tuple[pa.Table, np.ndarray]:
    """The rows below the header that hold something, and their numbers."""
    start = np.searchsorted(rows, header_row, side="right")
    batch, rows = batch.slice(start), rows[start:]
    everything = empty = np.arange(len(rows))
    for cells in batch.columns:
        if not empty.size:
            return batch, rows
        empty = empty[_is_blank(cells if empty is everything else cells.take(empty))]
    kept = np.delete(everything, empty)
    return batch.take(kept), rows[kept]


def _refuse_short_rows(column: RawColumn) -> None:
    if column.cells.null_count:
        row = column.rows[flagged(cells.is_null() for cells in column.cells).first]
        raise ValueError(
            f"row {row} ends before column {column.name!r}; "
            "look for a missing separator, an unclosed quote or a footnote"
        )


def _refuse_totals(first: RawColumn) -> None:
    last = first.cells[len(first.cells) - 1]
    if _fold(last).rstrip(":") in TOTALS:
        same = flagged(pc.equal(cells, last) for cells in first.cells)
        if same.n_rows == 1:
            raise ValueError(f"{first.describe(same.first)} starts a row of totals; remove it")
