"""Reading a single row without building a column for each of its cells."""

from typing import Any

import narwhals.dependencies as installed
import numpy as np

from stagewise.data.cells import NUMBER_TYPES, encode_cell
from stagewise.data.sources import pandas_columns
from stagewise.model.schema import Schema


def read_row(X: Any, schema: Schema) -> np.ndarray | None:
    """A one-row frame or a dict of scalars as a float64 vector.

    Anything else gives None, and so does a faulty row: `read_table` says what is wrong with it.
    """
    try:
        cells = _cells(X, schema)
        return None if cells is None else _encode(cells, schema)
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


def _cells(X: Any, schema: Schema) -> list[Any] | None:
    if type(X) is dict:
        return None if schema.names is None else [X[name] for name in schema.names]
    if installed.is_pandas_dataframe(X) and len(X) == 1:
        return _in_order(X.columns.tolist(), [array[0] for array in pandas_columns(X)], schema)
    return None


def _in_order(names: list[Any], cells: list[Any], schema: Schema) -> list[Any] | None:
    if schema.names is None:
        return cells if len(cells) == schema.n_features else None
    if tuple(names) == schema.names:
        return cells
    by_name = dict(zip(names, cells, strict=True))
    return [by_name[name] for name in schema.names] if len(by_name) == len(names) else None


def _encode(cells: list[Any], schema: Schema) -> np.ndarray:
    for position, column in schema.encoded.items():
        cell = cells[position]
        code = column.codes.get(cell) if type(cell) is str else None
        cells[position] = encode_cell(cell, column) if code is None else code
    if not NUMBER_TYPES.issuperset(map(type, cells)):
        for position, cell in enumerate(cells):
            if type(cell) not in NUMBER_TYPES:
                cells[position] = encode_cell(cell, schema.columns[position])
    return np.array(cells, np.float64)
