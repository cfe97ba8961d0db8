"""Finding one column of a table, and its encoded and original values."""

from dataclasses import replace
from typing import Any

import numpy as np

from stagewise.data.sources import listing, open_source
from stagewise.data.tables import match_columns
from stagewise.model.literals import digest
from stagewise.model.schema import Column, Schema, find_columns
from stagewise.model.table import SparseTable, Table


def column_position(key: Any, schema: Schema) -> int:
    if isinstance(key, str):
        names = schema.names or [column.name for column in schema.columns]
        if (key := schema.own_name(key)) not in names:
            raise ValueError(f"The model has no column {key!r}. It has {listing(list(names))}.")
        return names.index(key)
    (position,) = find_columns([key], schema.names, schema.n_features)
    if type(key) is bool or position is None:
        raise ValueError(
            f"column must be a name, or a position from 0 to {schema.n_features - 1}, not {key!r}."
        )
    return position


def column_values(table: Table, position: int) -> np.ndarray:
    if isinstance(table, SparseTable):
        return replace(table, matrix=table.matrix[:, [position]]).dense()[:, 0]
    return table.columns[position]


def readable_column(X: Any, schema: Schema, position: int) -> Column:
    """The column to `decode` X's values with: it has X's own text in place of digests."""
    column = schema.column(position)
    if not column.has_digests:
        return column
    source = open_source(X, "X")
    cells = source.vector(match_columns(source, schema, "The model")[position]).coded().cells()
    texts: dict[Any, str] = {digest(cell): cell for cell in cells if isinstance(cell, str)}
    return replace(column, categories=tuple(texts.get(each, each) for each in column.categories))
