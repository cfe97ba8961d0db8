"""A file of any format as named columns of cells, without its title and its empty rows."""

import errno
import re
import shutil
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path, PurePath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.data.batches import cannot_spill
from stagewise.io import workbook
from stagewise.io.chunked import ChunkedColumn, flagged
from stagewise.io.database import evaluate
from stagewise.io.delimited import csv_batches, sniff_layout
from stagewise.io.files import TableFile, is_parquet, other_format
from stagewise.io.header import MAX_TITLE_ROWS, Row, fold, header_index, starts_with_data, tidy
from stagewise.io.parquet import ParquetParts
from stagewise.io.store import ChunkStore
from stagewise.io.text import plain_csv

TOTALS = {"total", "totals", "grand total", "sum"}
PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
OTHER_SUFFIXES = re.compile(r"\.(arff|(lib)?svm(light)?|jsonl?|tar|tgz|xz|7z|rar)(\.\w+)?$")


@dataclass(frozen=True)
class RawColumn:
    name: str
    cells: ChunkedColumn
    rows: ChunkedColumn  # each cell's row number in the file
    is_typed: bool = False  # the file says what it holds, so its text is not numbers
    period: str | None = None  # the frequency, if its cells are the ordinals of pandas periods

    def describe(self, index: int) -> str:
        """Where a cell is and what it holds, to begin an error message."""
        cell = "" if (value := self.cells[index]) is None else str(value)
        return f"column {self.name!r}, row {self.rows[index]}: {cell[:60]!r}"


@dataclass(frozen=True)
class RawTable:
    file: TableFile
    columns: list[RawColumn]
    notes: list[str] = field(default_factory=list)  # what was left out, for the user to see
    delimiter: str | None = None

    def find(self, names: Sequence[str]) -> list[RawColumn]:
        """The column of each name; failing that, the one that differs only in case or padding."""
        exact = {column.name: column for column in self.columns}
        counts = Counter(map(fold, exact))
        loose = {fold(name): column for name, column in exact.items() if counts[fold(name)] == 1}
        for name in exact.keys() & set(names):
            loose.pop(fold(name), None)  # one column cannot stand for both "a" and "A"
        found = []
        for name in names:
            column = exact.get(name) or loose.get(fold(name))
            if column is None:
                listed = ", ".join(map(repr, list(exact)[:12])) + ", ..." * (len(exact) > 12)
                if self.delimiter and self.file.has_header is None:
                    listed += "; if those are data, pass --no-header"
                raise ValueError(f"{self.file.path} has no column {name!r}; it has {listed}")
            found.append(column)
        return found

    def renamed(self, names: Sequence[str]) -> "RawTable":
        pairs = zip(self.columns, names, strict=True)
        return replace(self, columns=[replace(column, name=name) for column, name in pairs])


def read_file(file: TableFile, expected: Sequence[str], *, trusted: bool = False) -> RawTable:
    """Read a file whose header should hold the `expected` names.

    If they are `trusted`, as a model's are, a row that holds them all is the header for certain.
    """
    if not (file.path.is_file() or file.path.is_dir()):
        raise ValueError(f"{file.path} is not a file")
    try:
        with tempfile.TemporaryDirectory(prefix="stagewise-") as folder:
            table = _read(file, expected, trusted, Path(folder))
    except (ValueError, OSError, zipfile.BadZipFile, zlib.error) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise cannot_spill(error, None) from error
        raise ValueError(f"cannot read {file.path}: {error}") from error
    if not table.columns:
        raise ValueError(f"{file.path} has no rows of data")
    name, count = Counter(column.name for column in table.columns).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{file.path} has {count} columns named {name!r}")
    return replace(table, file=replace(table.file, path=file.path))


def _read(file: TableFile, expected: Sequence[str], trusted: bool, folder: Path) -> RawTable:
    if file.path.suffix.lower() == ".zip" and file.path.is_file():
        file = replace(file, path=_unzipped(file.path, folder))
    if file.path.is_dir() or is_parquet(file.path):
        return _read_parquet(file)
    if other := OTHER_SUFFIXES.search(file.path.name.lower()):
        raise other_format(other[1].upper())
    copy = folder / "plain.csv"
    if file.path.suffix.lower() in workbook.SUFFIXES:
        workbook.write_csv(file, expected, copy)
        stated = replace(file, decimal=file.decimal or "point")
        return _read_csv(stated, copy, ",", expected, trusted)
    return _read_csv(file, *plain_csv(file, expected, copy), expected, trusted)


def _unzipped(path: Path, folder: Path) -> Path:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not re.search(r"/$|(^|/)(\.\w|__MACOSX)", n)]
        if len(names) != 1:
            raise ValueError(f"it holds {len(names)} files; unzip it and name the table")
        copy = folder / ("unzipped" + "".join(PurePath(names[0]).suffixes))
        try:
            member = archive.open(names[0])
        except RuntimeError as error:  # a password, or a rare kind of compression
            raise ValueError(f"{error}; unzip it first") from error
        with member, copy.open("wb") as target:
            shutil.copyfileobj(member, target)
    return copy


def _read_parquet(file: TableFile) -> RawTable:
    parts, table = ParquetParts(file.path), RawTable(file, [])
    for column in _stored_columns(_numbered(parts), ChunkStore()):
        if PANDAS_INDEX.fullmatch(column.name):
            table.notes.append(f"Left out {column.name}, a pandas index.")
        else:
            is_typed = column.name not in parts.partition_names
            period = parts.periods.get(column.name)
            table.columns.append(replace(column, is_typed=is_typed, period=period))
    return table


def _read_csv(
    file: TableFile, path: Path, delimiter: str | None, expected: Sequence[str], trusted: bool
) -> RawTable:
    layout = sniff_layout(path, delimiter)
    with closing(csv_batches(path, layout)) as batches:
        top, again = _top_rows(batches)
        if not top:
            raise ValueError("it is empty")
        header_row, names = _header(top, file.has_header, expected, trusted)
        data = (_data_rows(*batch, header_row) for batch in _numbered(again))
        body = _stored_columns(data, ChunkStore(is_for_text=True))

    table = RawTable(file, [], delimiter=layout["delim"])
    if header_row > 1:
        table.notes.append(f"Took row {header_row} as the header, and those above it as a title.")
    for position, (name, unnamed) in enumerate(zip(names, body, strict=False), 1):
        column = replace(unnamed, name=tidy(name or ""))
        if column.name:
            _refuse_short_rows(column)
            table.columns.append(column)
        elif (filled := flagged(~_is_blank(cells) for cells in column.cells)).n_rows:
            if name is None:
                raise ValueError(f"row {column.rows[filled.first]} has more cells than the header")
            table.notes.append(f"Left out column {position}, which has no name.")
    if table.columns:
        _refuse_totals(table.columns[0])
    return table


def _header(
    top: list[Row], has_header: bool | None, expected: Sequence[str], trusted: bool
) -> tuple[int, Row]:
    """The header's row number, which is 0 if there is none, and the columns' names."""
    if has_header is False:
        first = next((row for row in top if any(row)), top[0])
        return 0, tuple(None if cell is None else f"x{at}" for at, cell in enumerate(first))
    at = header_index(top, expected)
    names = [cell for cell in top[at] if cell]
    is_certain = has_header or (trusted and set(map(fold, expected)) <= set(map(fold, names)))
    if not is_certain and starts_with_data(top[at:]):
        raise ValueError(
            f"row {at + 1} looks like data ({', '.join(map(repr, names[:5]))}); pass --no-header "
            "to call the columns x0, x1 and so on, or --header if those are their names"
        )
    return at + 1, top[at]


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
    if not stored:
        return []
    numbers, *columns = map(ChunkedColumn, zip(*stored, strict=True))
    return [RawColumn(name, cells, numbers) for name, cells in zip(names, columns, strict=True)]


def _top_rows(batches: Iterator[pa.Table]) -> tuple[list[Row], Iterator[pa.Table]]:
    """The rows that could be the header, and all the batches once more."""
    top: list[Row] = []
    seen = []
    while len(top) < MAX_TITLE_ROWS and (batch := next(batches, None)) is not None:
        seen.append(batch)
        columns = batch.slice(0, MAX_TITLE_ROWS - len(top)).columns
        top += zip(*(cells.to_pylist() for cells in columns), strict=True)
    return top, chain(iter(seen), batches)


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
    if fold(last).rstrip(":") in TOTALS:
        same = flagged(pc.equal(cells, last) for cells in first.cells)
        if same.n_rows == 1:
            raise ValueError(f"{first.describe(same.first)} starts a row of totals; remove it")
