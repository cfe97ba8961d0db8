"""The one DuckDB connection, and running SQL over cells held in Arrow arrays."""

from functools import cache
from typing import Any

import duckdb
import pyarrow as pa

BATCH_ROWS = 1 << 17  # DuckDB hands each batch of an Arrow table to one thread


@cache
def database() -> duckdb.DuckDBPyConnection:
    """An in-memory database that downloads nothing and reads times alike on every machine."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": "",
        }
    )
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def query(sql: str, *parameters: Any) -> pa.Table:
    return database().sql(sql, params=parameters).to_arrow_table(BATCH_ROWS)


def evaluate(cells: pa.Array | pa.ChunkedArray, *expressions: str) -> list[pa.ChunkedArray]:
    """The value of each SQL expression for every `cell`, in order."""
    relation = database().from_arrow(pa.table({"cell": cells}))
    named = (f"{expression} AS e{index}" for index, expression in enumerate(expressions))
    return relation.project(", ".join(named)).to_arrow_table(BATCH_ROWS).columns


def encode(cells: pa.ChunkedArray) -> pa.DictionaryArray:
    return cells.dictionary_encode(null_encoding="encode").combine_chunks()


def evaluate_distinct(cells: pa.ChunkedArray, *expressions: str) -> list[pa.ChunkedArray]:
    """As `evaluate`, but once for each distinct cell, which suits costly expressions."""
    encoded = encode(cells)
    return [values.take(encoded.indices) for values in evaluate(encoded.dictionary, *expressions)]


def limit_threads(threads: int | None) -> None:
    database().execute("RESET threads" if threads is None else f"SET threads = {threads:d}")
