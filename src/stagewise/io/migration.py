"""Reading a table as version 0.1 did, for the models that its command line fitted.

That version read Parquet without its Arrow schema, and took 12,- for -12.
"""

import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stagewise.io.table import RawColumn, RawTable


def is_first_version(conventions: Mapping[str, Any] | None) -> bool:
    return conventions is not None and "version" not in conventions


def migrate_table(table: RawTable, kinds: Mapping[str, str]) -> RawTable:
    """`kinds` has the kind of each of the model's columns, by name."""
    seen: Counter[str] = Counter()
    columns = []
    for column in table.columns:
        name = column.name
        while column.is_typed and (count := seen[name.lower()]):  # Age and age were Age and age_1
            seen[name.lower()] += 1
            name = f"{name}_{count}"
        seen[name.lower()] += 1
        column = replace(column, name=name) if name in kinds else column
        columns.append(_migrate_column(column, kinds.get(column.name)))
    return replace(table, columns=columns)


def _migrate_column(column: RawColumn, kind: str | None) -> RawColumn:
    cells = column.cells
    if pa.types.is_duration(cells.type) and kind in ("number", "category"):
        warnings.warn(
            f"The model knows {column.name!r} only as counts of its training file's unit of time, "
            f"and this file's unit is {cells.type.unit}. Fit it again to read durations.",
            stacklevel=1,
        )
        cells = cells.map(lambda durations: durations.cast(pa.int64()))
    elif pa.types.is_string(cells.type) and kind == "number" and any(map(_has_dash, cells)):
        cells = cells.map(lambda c: pc.replace_substring_regex(c, r"(\d[.,])-\s*$", r"\10-"))
    return replace(column, cells=cells)


def _has_dash(cells: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.ends_with(pc.ascii_rtrim_whitespace(cells), "-")).as_py())
