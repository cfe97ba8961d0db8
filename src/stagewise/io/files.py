"""A CSV or Parquet file as batches of cells. DuckDB decodes it and splits it."""

import glob
import re
import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from stagewise.io.database import connect, database, thread_limit
from stagewise.io.store import no_room

# A batch has at most this many rows, and fewer in a wide table.
BATCH_ROWS, BATCH_CELLS, MIN_BATCH_ROWS = 1 << 16, 1 << 23, 1 << 11

# DuckDB's serial reader keeps what it has read until it reaches the memory limit. Then it forgets
# that, or moves it to a temporary folder if the file is compressed. 2,048 rows must fit the limit.
CSV_MEGABYTES, MEGABYTES_PER_COLUMN = 512, 0.25

# Nothing may be skipped, as a comment or otherwise. Short rows are padded so that a title can
# stand above the header, and only that padding is NULL. Padding needs the serial reader.
CSV_OPTIONS = """
    quote = '"', escape = '"', all_varchar = true, header = false, comment = '',
    null_padding = true, nullstr = chr(10), allow_quoted_nulls = false, parallel = false,
    sample_size = 2048, hive_partitioning = false
"""


@dataclass(frozen=True)
class TableFile:
    """A file or a folder of Parquet parts, and what the user said of how it is written."""

    path: Path
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    date_order: str | None = None

    @property
    def is_parquet(self) -> bool:
        return self.path.is_dir() or is_parquet(self.path)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in {".parquet", ".pq"}


def parquet_batches(file: TableFile) -> Generator[pa.Table, None, None]:
    parts = _parts(file.path) if file.path.is_dir() else [file.path]
    with connect(threads=thread_limit()) as connection:
        expected: list[tuple[str, str]] = []
        for part in parts:
            with _blaming(part):
                path = _variable(connection, "path", _pattern(part))
                rows = connection.sql(f"FROM read_parquet({path}, hive_partitioning = false)")
                columns = list(zip(rows.columns, map(str, rows.types), strict=True))
                expected = expected or columns
                _refuse_other_columns(part, columns, parts[0], expected)
                yield from _batches(rows)


def csv_batches(file: TableFile) -> Generator[pa.Table, None, None]:
    """Every row as text, the header and what stands above it too."""
    with (
        tempfile.TemporaryDirectory(prefix="stagewise-") as folder,
        connect(threads=thread_limit(), temp_directory=folder) as connection,
        _blaming(file.path),
    ):
        # A reader that finds the layout for itself never lets go of a compressed file's contents.
        layout = _layout(connection, file)
        megabytes = CSV_MEGABYTES + MEGABYTES_PER_COLUMN * len(layout["columns"])
        connection.execute(f"SET memory_limit = '{megabytes:.0f}MiB'")
        yield from _batches(_query_csv(connection, "read_csv", file, auto_detect=False, **layout))


def delimiter_of(file: TableFile) -> str | None:
    return None if file.is_parquet else _layout(database(), file)["delim"]


def _layout(connection: duckdb.DuckDBPyConnection, file: TableFile) -> dict[str, Any]:
    """As options of DuckDB's reader."""
    stated = {"delim": file.delimiter} if file.delimiter else {}
    found = _query_csv(connection, "sniff_csv", file, **stated)
    wanted = found.project("Delimiter, NewLineDelimiter, SkipRows, len(Columns)")
    ((delimiter, line_end, n_skipped, n_columns),) = wanted.fetchall()
    columns = {f"c{position}": "VARCHAR" for position in range(n_columns)}
    return {"delim": delimiter, "new_line": line_end, "skip": n_skipped, "columns": columns}


def _parts(folder: Path) -> list[Path]:
    """In the order of their numbers. Names that start with _ or . are a writer's bookkeeping."""
    parts = [path for path in folder.iterdir() if not path.name.startswith(("_", "."))]
    parts.sort(key=lambda path: (re.sub(r"\d+", lambda n: n[0].zfill(20), path.name), path.name))
    for part in parts:
        if part.is_dir() or not is_parquet(part):
            raise ValueError(f"a folder must hold only Parquet files, but {part} is not one")
    return parts


def _refuse_other_columns(
    part: Path, columns: list[tuple[str, str]], first: Path, expected: list[tuple[str, str]]
) -> None:
    if columns != expected:
        pairs = zip([*columns, None], [*expected, None], strict=False)
        differing = next(pair for pair in pairs if pair[0] != pair[1])
        found, wanted = (f"{c[0]!r} of type {c[1]}" if c else "no column" for c in differing)
        raise ValueError(f"{part} has {found} where {first.name} has {wanted}")


def _batches(rows: duckdb.DuckDBPyRelation) -> Iterator[pa.Table]:
    size = min(BATCH_ROWS, max(MIN_BATCH_ROWS, BATCH_CELLS // len(rows.columns)))
    with rows.to_arrow_reader(size) as reader:
        for batch in reader:
            yield pa.Table.from_batches([batch])


def _query_csv(
    connection: duckdb.DuckDBPyConnection, function: str, file: TableFile, **options: Any
) -> duckdb.DuckDBPyRelation:
    options["encoding"] = file.encoding
    named = [f"{name} = {_variable(connection, name, value)}" for name, value in options.items()]
    path = _variable(connection, "path", _pattern(file.path))
    return connection.sql(f"FROM {function}({', '.join([path, *named, CSV_OPTIONS])})")


def _variable(connection: duckdb.DuckDBPyConnection, name: str, value: Any) -> str:
    """SQL for the value. A query with parameters of its own may be run whole, not streamed."""
    connection.execute(f'SET VARIABLE "{name}" = $1', [value])
    return f"getvariable('{name}')"


def _pattern(path: Path) -> str:
    """DuckDB takes a path for a glob pattern or a URL; this one matches just the file."""
    return glob.escape(str(path.absolute()))


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, OSError) as error:  # Arrow passes DuckDB's errors on as the latter
        if re.search("max_temp_directory_size|Could not write file", str(error)):
            raise no_room("the disk is full") from error
        raise ValueError(f"cannot read {path}: {_cause(str(error))}") from error


def _cause(text: str) -> str:
    """The cause from DuckDB's message, whose advice is about options that users cannot set."""
    if "does not support the encoding" in text:
        return "--encoding must be utf-8, utf-16 or latin-1"
    if "Invalid unicode" in text or re.search(r"not \S+ encoded", text):
        return "it is in another encoding; set --encoding to utf-8, utf-16 or latin-1"
    if "Out of Memory" in text:
        return "too much of it must be in memory at once; save it as Parquet with small row groups"
    if "Error when sniffing" in text or "state machine reached an invalid state" in text:
        return "look for mixed line ends or a stray quote, or set --delimiter or --encoding"
    lines = [line for line in text.splitlines() if not line.startswith("Original Line")]
    return "; ".join(line.strip() for line in lines[:2] if line.strip())
