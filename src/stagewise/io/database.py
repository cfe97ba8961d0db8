"""DuckDB connections, and running SQL over cells held in Arrow arrays."""

from functools import cache
from typing import Any

import duckdb
import pyarrow as pa

TASK_ROWS = 1 << 15  # DuckDB hands each chunk of an Arrow table to one thread


def connect(**settings: Any) -> duckdb.DuckDBPyConnection:
    """An in-memory database that downloads nothing and reads times alike on every machine."""
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "enable_external_file_cache": False,
        "python_enable_replacements": False,
        "temp_directory": "",
    }
    connection = duckdb.connect(config=config | settings)
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


@cache
def database() -> duckdb.DuckDBPyConnection:
    return connect()


def relation_of(cells: pa.Array | pa.ChunkedArray) -> duckdb.DuckDBPyRelation:
    table = pa.table({"cell": cells})
    return database().from_arrow(pa.Table.from_batches(table.to_batches(TASK_ROWS), table.schema))


def evaluate(cells: pa.Array | pa.ChunkedArray, *expressions: str) -> list[pa.ChunkedArray]:
    """The value of each SQL expression for every `cell`, in order."""
    named = (f"{expression} AS e{index}" for index, expression in enumerate(expressions))
    return relation_of(cells).project(", ".join(named)).to_arrow_table(TASK_ROWS).columns


def encode(cells: pa.ChunkedArray) -> pa.DictionaryArray:
    return cells.dictionary_encode(null_encoding="encode").combine_chunks()


def evaluate_distinct(cells: pa.ChunkedArray, expression: str) -> pa.ChunkedArray:
    """As `evaluate`, but once for each distinct cell, which suits a costly expression."""
    encoded = encode(cells)
    return evaluate(encoded.dictionary, expression)[0].take(encoded.indices)


def limit_threads(threads: int | None) -> None:
    database().execute("RESET threads" if threads is None else f"SET threads = {threads:d}")


def thread_limit() -> int:
    return database().sql("SELECT current_setting('threads')").fetchall()[0][0]
