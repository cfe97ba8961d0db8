"""Whatever was passed as X, opened as a matrix or as a list of columns, with no cell read yet."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import narwhals
import narwhals.dependencies as installed
import numpy as np

from stagewise.data.lazy import is_dask, is_sparse
from stagewise.data.libraries import read_vector
from stagewise.data.vectors import Vector, as_cells, error_context
from stagewise.model.integer_scale import EXACT_INTEGERS
from stagewise.model.limits import MAX_FEATURES, MAX_ROWS, check_limit
from stagewise.model.schema import Schema

ABSENT = object()


@dataclass(slots=True)
class Source:
    """A table in memory. `BatchedSource` is one that comes in batches."""

    argument: str  # what the user knows it as: "X" or "X_val"
    n_rows: int
    n_columns: int
    names: list[str] | None = None
    columns: Any = None  # one vector of its own library for each column, unless it is sparse
    sparse: Any = None
    is_mapping: bool = False  # the order of its columns means nothing
    has_integer_labels: bool = False  # which `names` has as text
    kept: np.ndarray | None = None  # the rows that are read, if not all

    def keeping(self, kept: np.ndarray | None) -> Self:
        return replace(self, kept=kept)

    @property
    def is_numbered(self) -> bool:
        """Whether its labels are only those that pandas gives to unnamed columns."""
        return self.has_integer_labels and self.names == numbered_names(self.n_columns)

    @property
    def is_numeric_matrix(self) -> bool:
        return type(self.columns) is np.ndarray and self.columns.dtype.kind in "fiub"

    def blank_schema(self) -> Schema:
        names = None if self.names is None or self.is_numbered else tuple(self.names)
        return Schema(self.n_columns, names, is_numbered=self.is_numbered)

    def subject(self, position: int) -> str:
        label = position if self.names is None else self.names[position]
        label = label if self.has_integer_labels else repr(label)
        return f"Column {label} of {self.argument}"

    def vector(self, position: int) -> Vector:
        column = self.columns[position]
        if self.is_mapping and isinstance(column, list):
            for row, cell in enumerate(column):
                if cell is ABSENT:
                    raise ValueError(f"Row {row} lacks it; give None for a missing value.")
        vector = read_vector(column)
        return vector if self.kept is None else vector.take(self.kept)


def open_source(X: Any, argument: str) -> Source:
    source = open_unchecked(X, argument)
    check_shape((source.n_rows, source.n_columns), argument)
    return source


def check_shape(shape: tuple[int, int], argument: str) -> None:
    for count, unit in zip(shape, ("sample(s)", "feature(s)"), strict=True):
        if count == 0:
            raise ValueError(
                f"{argument} has 0 {unit} (shape={shape}) while a minimum of 1 is required."
            )
    check_limit(shape[0], MAX_ROWS, argument, "rows")
    check_limit(shape[1], MAX_FEATURES, argument, "columns")


def open_unchecked(X: Any, argument: str) -> Source:
    if isinstance(X, np.ndarray):
        return _open_matrix(X, argument)
    if is_sparse(X):
        _check_two_dimensions(X.shape, argument)
        return Source(argument, X.shape[0], X.shape[1], sparse=X)
    if isinstance(X, Mapping):
        return _open_mapping(X, argument)
    if isinstance(X, list | tuple):
        is_records = len(X) > 0 and all(isinstance(row, Mapping) for row in X)
        return _open_records(X, argument) if is_records else _open_rows(X, argument)
    if installed.is_pandas_dataframe(X):
        return _open_pandas(X, argument)
    if installed.is_polars_dataframe(X):
        return Source(argument, X.height, X.width, X.columns, X.get_columns())
    pa = installed.get_pyarrow()
    if pa is not None and isinstance(X, pa.Table | pa.RecordBatch):
        return Source(argument, X.num_rows, X.num_columns, X.schema.names, X.columns)
    if is_dask(X):
        raise ValueError(
            f"{argument} is a Dask collection, but this method needs its rows in memory. Pass "
            f"{argument}.compute(), or a sample of it. See docs/dask.md."
        )
    frame = narwhals.from_native(X, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        return open_unchecked(frame.collect().to_native(), argument)
    if isinstance(frame, narwhals.DataFrame):
        return open_unchecked(frame.to_arrow(), argument)
    return _open_matrix(np.asarray(X), argument)


def _pandas_columns(frame: Any) -> list[Any]:
    # The public `items` builds a Series for each column, which takes ten times as long.
    if hasattr(type(frame), "_iter_column_arrays"):
        return list(frame._iter_column_arrays())
    return [series for _, series in frame.items()]


def _open_pandas(frame: Any, argument: str) -> Source:
    labels = frame.columns.tolist()
    source = Source(argument, len(frame), len(labels), columns=_pandas_columns(frame))
    are_integers = all(isinstance(label, int | np.integer) for label in labels)
    # Unnamed frames that were joined side by side repeat their labels, which then mean nothing.
    if not are_integers or len(set(labels)) == len(labels):
        source.names, source.has_integer_labels = list(map(str, labels)), are_integers
    return source


def numbered_names(count: int) -> list[str]:
    return list(map(str, range(count)))


def check_unique(names: Sequence[str], argument: str) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"{argument} has duplicate column names: {listing(repeated)}.")


def listing(values: Sequence[Any], shown: int = 10) -> str:
    rest = f" and {len(values) - shown:,} more" if len(values) > shown else ""
    return ", ".join(map(repr, values[:shown])) + rest


def _check_two_dimensions(shape: tuple[int, ...], argument: str) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"Expected a 2D array or a table for {argument}, got {len(shape)}D array of shape "
            f"{shape} instead. Reshape your data with reshape(-1, 1) if it is one column, "
            "or reshape(1, -1) if it is one row."
        )


def _open_matrix(matrix: np.ndarray, argument: str) -> Source:
    if matrix.dtype.names and matrix.ndim == 1:
        return _open_mapping({name: matrix[name] for name in matrix.dtype.names}, argument)
    if matrix.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, but {argument} holds complex numbers.")
    _check_two_dimensions(matrix.shape, argument)
    if type(matrix) is not np.ndarray and not np.ma.is_masked(matrix):
        matrix = np.asarray(matrix)
    return Source(argument, matrix.shape[0], matrix.shape[1], columns=matrix.T)


def _open_rows(rows: Sequence[Any], argument: str) -> Source:
    try:
        matrix = np.asarray(rows)
    except ValueError:
        widths = [np.size(np.array(row, object)) for row in rows]
        row = next((row for row, width in enumerate(widths) if width != widths[0]), None)
        if row is not None:
            raise ValueError(
                f"Row {row} of {argument} has {widths[row]} values, but row 0 has {widths[0]}."
            ) from None
        return _open_matrix(np.array(rows, object), argument)
    # NumPy turns numbers that stand beside text into text, and large integers into floats.
    letter = matrix.dtype.kind
    if letter in "US" or (letter == "f" and (np.abs(matrix) >= np.float64(EXACT_INTEGERS)).any()):
        matrix = np.array(rows, object)
    return _open_matrix(matrix, argument)


def _is_collection(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping)


def _open_mapping(mapping: Mapping[Any, Any], argument: str) -> Source:
    if not any(map(_is_collection, mapping.values())):
        return _open_records([mapping], argument)
    lengths = {
        name: len(column) if _is_collection(column) and getattr(column, "ndim", 1) == 1 else None
        for name, column in mapping.items()
    }
    n_rows = max(length or 0 for length in lengths.values())
    for name, length in lengths.items():
        if length != n_rows:
            raise ValueError(f"Column {name!r} of {argument} is not a list of {n_rows} values.")
    names = list(map(str, mapping))
    return Source(argument, n_rows, len(names), names, list(mapping.values()), is_mapping=True)


def _open_records(records: Sequence[Mapping[Any, Any]], argument: str) -> Source:
    keys = dict.fromkeys(key for record in records for key in record)
    columns = [[record.get(key, ABSENT) for record in records] for key in keys]
    return Source(argument, len(records), len(keys), list(map(str, keys)), columns, is_mapping=True)


def read_sparse(source: Source) -> Any:
    """The kept rows as CSR or CSC with sorted, unique, in-range indices. X is not changed."""
    import scipy.sparse

    matrix = source.sparse
    with error_context(source.argument):
        layout = scipy.sparse.csc_array if matrix.format == "csc" else scipy.sparse.csr_array
        matrix = layout(matrix)
        matrix.check_format(full_check=True)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        matrix.data = as_cells(matrix.data)
    return matrix if source.kept is None else matrix[source.kept]
