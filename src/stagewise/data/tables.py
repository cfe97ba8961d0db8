"""Reading new rows the way a model's training rows were read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stagewise.data.encoding import encode_column
from stagewise.data.rows import read_row
from stagewise.data.sources import (
    Source,
    check_unique,
    listing,
    open_source,
    open_unchecked,
    read_sparse,
)
from stagewise.data.vectors import as_cells, blaming
from stagewise.model.schema import Schema
from stagewise.model.table import DenseTable, SparseTable, Table

__all__ = ["check_columns", "encode_source", "match_columns", "read_row", "read_table"]


def read_table(X: Any, schema: Schema, *, owner: str = "Stagewise") -> Table:
    """Match columns by name and categories by value. `owner` names the estimator in errors."""
    return encode_source(open_source(X, "X"), schema, owner)


def check_columns(X: Any, schema: Schema, owner: str) -> None:
    """X may have no rows."""
    match_columns(open_unchecked(X, "X"), schema, owner)


def encode_source(
    source: Source, schema: Schema, owner: str, kept: np.ndarray | None = None
) -> Table:
    positions = match_columns(source, schema, owner)
    n_rows = source.n_rows if kept is None else len(kept)
    if source.sparse is not None:
        if not schema.is_plain:
            names = [column.name for column in schema.encoded.values()]
            raise ValueError(
                f"{source.argument} is sparse, but the model needs a dense table for its columns "
                f"of categories, times or large integers: {listing(names)}."
            )
        matrix = read_sparse(source)
        return SparseTable(matrix if kept is None else matrix[kept])
    if source.is_numeric_matrix and schema.is_plain:
        cells = as_cells(source.columns)
        return DenseTable(cells if kept is None else cells.T[kept].T, n_rows)
    columns = []
    for position, column in zip(positions, schema.columns, strict=True):
        with blaming(source.subject(position)):
            vector = source.vector(position)
            columns.append(encode_column(vector if kept is None else vector.take(kept), column))
    return DenseTable(columns, n_rows)


def match_columns(source: Source, schema: Schema, owner: str) -> Sequence[int]:
    """Where the source keeps each of the schema's columns."""
    if schema.names is None and source.is_mapping:
        raise ValueError(
            f"{owner} was fitted without column names, so {source.argument} must be an array, "
            "not a dict."
        )
    if schema.names is None or source.names is None:
        if source.n_columns != schema.n_features:
            raise ValueError(
                f"{source.argument} has {source.n_columns} features, but {owner} is expecting "
                f"{schema.n_features} features as input."
            )
        return range(schema.n_features)
    positions = {name: position for position, name in enumerate(source.names)}
    if len(positions) < source.n_columns:
        needed = set(schema.names)
        check_unique([name for name in source.names if name in needed], source.argument)
    if absent := [name for name in schema.names if name not in positions]:
        raise ValueError(
            f"{source.argument} lacks columns that {owner} was fitted on: {listing(absent)}."
        )
    return [positions[name] for name in schema.names]
