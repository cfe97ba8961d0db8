"""Reading a single row, or a short frame of numbers, without the fixed cost of each column."""

import functools
import sys
from datetime import time
from typing import Any

import numpy as np

from stagewise.data.cells import NUMBER_TYPES, ZonedTime
from stagewise.data.encoding import encode_cell
from stagewise.data.lazy import is_sparse
from stagewise.data.libraries import read_vector
from stagewise.data.texts import cell_text
from stagewise.data.vectors import Numbers, as_cells
from stagewise.model.schema import Schema
from stagewise.model.table import CELL_TYPES, DenseTable, Texts

_SHORT_FRAME = 2048  # rows; copying a longer column costs more than looking at it in place
_WIDEST_SPARSE_ROW = 2**17


def read_row(X: Any, schema: Schema) -> np.ndarray | None:
    """A one-row frame or matrix, or a dict of scalars, as a float64 vector.

    Anything else gives None, and so does a faulty row: `read_table` says what is wrong with it.
    """
    try:
        cells = _cells(X, schema)
        return _matrix_row(X, schema) if cells is None else _encode(cells, schema)
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
        return None


def row_table(X: Any, row: np.ndarray, schema: Schema) -> DenseTable:
    """The table of a row that `read_row` gave, with its text."""
    cells, code = _cells(X, schema) if schema.text_columns else None, np.zeros(1, np.int32)
    texts = {at: Texts.of(code, [cell_text(cells[at])]) for at in schema.text_columns if cells}
    return DenseTable(row[:, None], 1, texts)


def read_short_frame(X: Any, schema: Schema) -> DenseTable | None:
    """A short frame that has only numbers, copied into one matrix. Anything else gives None."""
    names, cells = _frame_numbers(X) if schema.is_plain else ([], None)
    if cells is None or any(column.is_empty for column in schema.described.values()):
        return None
    try:
        order = _in_order(names, every := list(range(len(names))), schema)
    except KeyError:
        return None
    if order is None:
        return None
    return DenseTable(cells.T if order is every else cells.T[order], len(cells))


def _frame_numbers(X: Any) -> tuple[list[Any], np.ndarray | None]:
    pd, pl = sys.modules.get("pandas"), sys.modules.get("polars")
    if pd is not None and isinstance(X, pd.DataFrame) and 0 < len(X.index) <= _SHORT_FRAME:
        dtypes = {block.dtype for block in X._mgr.blocks}
        if dtypes and dtypes.issubset(CELL_TYPES):
            return _pandas_names(X), as_cells(X.to_numpy())
    elif pl is not None and isinstance(X, pl.DataFrame) and 0 < X.height <= _SHORT_FRAME:
        dtypes = set(map(type, X.dtypes))
        if dtypes and dtypes <= _polars_numbers(pl):
            return X.columns, as_cells(X.to_numpy())
    return [], None


@functools.cache
def _polars_numbers(pl: Any) -> frozenset[type]:
    """The types that, in any mixture, become a type that holds their values as float64 would."""
    integers = pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32
    return frozenset([pl.Float32, pl.Float64, *integers])


def _matrix_row(X: Any, schema: Schema) -> np.ndarray | None:
    is_dense = type(X) is np.ndarray
    if not (is_dense or is_sparse(X)) or X.shape != (1, schema.n_features):
        return None
    if not schema.is_plain or X.dtype.kind not in "fiub":
        return None
    if is_dense:
        return X[0].astype(np.float64)
    if X.format != "csr" or schema.n_features > _WIDEST_SPARSE_ROW:
        return None
    columns = X.indices
    if X.indptr.tolist() != [0, len(columns)] or not X.has_canonical_format:
        return None
    if len(columns) != len(X.data) or (len(columns) and columns[0] < 0):
        return None
    row = np.full(X.shape[1], np.nan) if schema.absent_is_missing else np.zeros(X.shape[1])
    row[columns] = X.data
    return row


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
    names = _pandas_names(frame)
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


def _pandas_names(frame: Any) -> list[Any]:
    labels = frame.columns._values
    arrow = getattr(labels, "_pa_array", None)
    return labels.tolist() if arrow is None else arrow.to_pylist()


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
