"""Reading a single row without building a column for each of its cells."""

import sys
from datetime import time
from typing import Any

import numpy as np

from stagewise.data.cells import NUMBER_TYPES, ZonedTime
from stagewise.data.encoding import encode_cell
from stagewise.data.libraries import read_vector
from stagewise.data.texts import cell_text
from stagewise.data.vectors import Numbers
from stagewise.model.schema import Schema
from stagewise.model.table import DenseTable, Texts


def read_row(X: Any, schema: Schema) -> np.ndarray | None:
    """A one-row frame or a dict of scalars as a float64 vector.

    Anything else gives None, and so does a faulty row: `read_table` says what is wrong with it.
    """
    try:
        cells = _cells(X, schema)
        return None if cells is None else _encode(cells, schema)
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        return None


def row_table(X: Any, row: np.ndarray, schema: Schema) -> DenseTable:
    """The table of a row that `read_row` gave, with its text."""
    cells, code = _cells(X, schema) if schema.text_columns else None, np.zeros(1, np.int32)
    texts = {at: Texts.of(code, [cell_text(cells[at])]) for at in schema.text_columns if cells}
    return DenseTable(row[:, None], 1, texts)


def _cells(X: Any, schema: Schema) -> list[Any] | None:
    if type(X) is dict:
        return None if schema.names is None else [X[name] for name in schema.names]
    if type(X) is list:
        return _cells(X[0], schema) if len(X) == 1 and type(X[0]) is dict else None
    pd = sys.modules.get("pandas")
    if pd is not None and isinstance(X, pd.DataFrame):
        return _pandas_cells(X, schema, pd) if len(X.index) == 1 else None
    pl, pa = sys.modules.get("polars"), sys.modules.get("pyarrow")
    if pl is not None and isinstance(X, pl.DataFrame):
        return _in_order(X.columns, _polars_cells(X), schema) if X.height == 1 else None
    if pa is not None and isinstance(X, pa.Table | pa.RecordBatch) and X.num_rows == 1:
        return _in_order(X.schema.names, [_arrow_cell(column, 0) for column in X.columns], schema)
    return None


def _pandas_cells(frame: Any, schema: Schema, pd: Any) -> list[Any] | None:
    """Read the frame's blocks: every public way to get a mixed row is slower than the trees."""
    labels = frame.columns._values
    arrow = getattr(labels, "_pa_array", None)
    names = labels.tolist() if arrow is None else arrow.to_pylist()
    cells: list[Any] = [None] * len(names)
    for block in frame._mgr.blocks:
        values, positions = block.values, block.mgr_locs.indexer
        if type(values) is np.ndarray:
            found = values.ravel().tolist()
        elif type(values) is pd.Categorical:
            code = values._ndarray.item()
            found = [None if code < 0 else _pandas_cell(values.dtype.categories._values, code)]
        else:
            found = [_pandas_cell(values, 0)] if values.ndim == 1 else list(values.ravel())
        if type(positions) is slice:
            cells[positions] = found
        else:
            for position, cell in zip(positions.tolist(), found, strict=True):
                cells[position] = cell
    return _in_order(names, cells, schema)


def _pandas_cell(array: Any, position: int) -> Any:
    arrow = getattr(array, "_pa_array", None)
    return array[position] if arrow is None else _arrow_cell(arrow, position)


def _polars_cells(frame: Any) -> list[Any]:
    if not any(dtype.is_temporal() for dtype in frame.dtypes):
        return list(frame.row(0))
    return [
        _exact_time(series) if series.dtype.is_temporal() else series[0]
        for series in frame.get_columns()
    ]


def _arrow_cell(array: Any, position: int) -> Any:
    cell = array[position].as_py()
    return _exact_time(array.slice(position, 1)) if type(cell) is time else cell


def _exact_time(column: Any) -> Any:
    """The only time in a column, with the range and the nanoseconds that Python's times lack."""
    times = read_vector(column)
    assert isinstance(times, Numbers)
    if times.missing is not None:
        return None
    moment = times.restore(times.values)[0]
    return moment if times.zone is None else ZonedTime(moment, times.zone)


def _in_order(names: list[Any], cells: list[Any], schema: Schema) -> list[Any] | None:
    if schema.names is None:
        if schema.is_numbered and names != list(range(len(names))):
            return None
        return cells if len(cells) == schema.n_features else None
    if tuple(names) == schema.names:
        return cells
    by_name = dict(zip(map(str, names), cells, strict=True))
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
