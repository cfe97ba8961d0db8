"""A UTF-8 CSV file as batches of cells. DuckDB splits it."""

import glob
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from stagewise.io.database import connect, database, thread_limit
from stagewise.io.files import batch_rows
from stagewise.io.text import wrong_encoding

# DuckDB's serial reader caches what it has read up to the memory limit, so the limit is set low.
# 2,048 rows must fit in it.
CSV_MEGABYTES, MEGABYTES_PER_COLUMN = 512, 0.25

# Nothing may be skipped, as a comment or otherwise. Short rows are padded so that a title can
# stand above the header, and only that padding is NULL. Padding needs the serial reader.
CSV_OPTIONS = """
    quote = '"', escape = '"', all_varchar = true, header = false, comment = '',
    null_padding = true, nullstr = chr(10), allow_quoted_nulls = false, parallel = false,
    sample_size = 2048, hive_partitioning = false
"""


def sniff_layout(path: Path, delimiter: str | None) -> dict[str, Any]:
    """The delimiter, line end and columns, as options of DuckDB's reader."""
    with _plain_errors():
        found = _query(database(), "sniff_csv", path, **({"delim": delimiter} if delimiter else {}))
        wanted = found.project("Delimiter, NewLineDelimiter, SkipRows, len(Columns)")
        ((delimiter, line_end, n_skipped, n_columns),) = wanted.fetchall()
    columns = {f"c{position}": "VARCHAR" for position in range(n_columns)}
    return {"delim": delimiter, "new_line": line_end, "skip": n_skipped, "columns": columns}


def csv_batches(path: Path, layout: dict[str, Any]) -> Generator[pa.Table, None, None]:
    """Every row as text, the header and what stands above it too."""
    n_columns = len(layout["columns"])
    limit = f"{CSV_MEGABYTES + MEGABYTES_PER_COLUMN * n_columns:.0f}MiB"
    with connect(threads=thread_limit(), memory_limit=limit) as connection, _plain_errors():
        rows = _query(connection, "read_csv", path, auto_detect=False, **layout)
        with rows.to_arrow_reader(batch_rows(n_columns)) as reader:
            for batch in reader:
                yield pa.Table.from_batches([batch])


def _query(
    connection: duckdb.DuckDBPyConnection, function: str, path: Path, **options: Any
) -> duckdb.DuckDBPyRelation:
    named = [f"{name} = {_variable(connection, name, value)}" for name, value in options.items()]
    # DuckDB takes a path for a glob pattern or a URL; this one matches just the file.
    pattern = _variable(connection, "path", glob.escape(str(path.absolute())))
    return connection.sql(f"FROM {function}({', '.join([pattern, *named, CSV_OPTIONS])})")


def _variable(connection: duckdb.DuckDBPyConnection, name: str, value: Any) -> str:
    """SQL for the value. A query with parameters of its own may be run whole, not streamed."""
    connection.execute(f'SET VARIABLE "{name}" = $1', [value])
    return f"getvariable('{name}')"


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Keep the cause from DuckDB's message, whose advice is about options that users lack."""
    try:
        yield
    except (duckdb.Error, OSError) as error:  # Arrow passes DuckDB's errors on as the latter
        text = str(error)
        if "Invalid unicode" in text or re.search(r"not \S+ encoded", text):
            raise wrong_encoding("utf-8") from error
        if "Out of Memory" in text:
            text = "its rows are too long to read as text; save it as Parquet"
        elif "Error when sniffing" in text or "state machine reached an invalid state" in text:
            text = "look for a stray quote, or set --delimiter or --encoding"
        lines = [line for line in text.splitlines() if not line.startswith("Original Line")]
        raise ValueError("; ".join(line.strip() for line in lines[:2] if line.strip())) from error
