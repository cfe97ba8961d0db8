"""Reading new rows the way a model's training rows were read."""

import warnings
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from stagewise.data.categories import MISSING
from stagewise.data.cells import is_missing
from stagewise.data.encoding import encode_column
from stagewise.data.rows import read_row, read_short_frame, row_table
from stagewise.data.sources import (
    Source,
    check_unique,
    listing,
    numbered_names,
    open_source,
    open_unchecked,
    read_sparse,
)
from stagewise.data.texts import read_texts
from stagewise.data.vectors import Coded, as_cells, error_context
from stagewise.model.schema import CODED_KINDS, Schema
from stagewise.model.table import DenseTable, SparseTable, Table
from stagewise.runtime.threads import ThreadPool, thread_pool

__all__ = ["check_columns", "encode_source", "match_columns", "read_row", "read_table", "row_table"]

_FEW_NEW_ROWS, _FEW_SINGLETONS = 3, 0.2
_CELLS_WORTH_THREADS = 2**17  # in columns that need encoding


def read_table(
    X: Any,
    schema: Schema,
    *,
    owner: str = "Stagewise",
    used: Collection[int] = (),
    pool: ThreadPool | None = None,
) -> Table:
    """Match columns by name and categories by value. `owner` names the estimator in errors.

    Warns if a column in `used` holds mostly new categories, unless rare ones were common in it.
    """
    return read_short_frame(X, schema) or encode_source(
        open_source(X, "X"), schema, owner, used, pool
    )


def check_columns(X: Any, schema: Schema, owner: str) -> None:
    """X may have no rows."""
    match_columns(open_unchecked(X, "X"), schema, owner)


def encode_source(
    source: Source,
    schema: Schema,
    owner: str,
    used: Collection[int] = (),
    pool: ThreadPool | None = None,
) -> Table:
    positions = match_columns(source, schema, owner)
    kept = source.kept
    n_rows = source.n_rows if kept is None else len(kept)
    if source.sparse is not None:
        return _encode_sparse(source, schema)
    if source.is_numeric_matrix and schema.is_plain:
        cells = as_cells(source.columns)
        return DenseTable(cells if kept is None else cells.T[kept].T, n_rows)

    def encode(at: int) -> tuple[Any, np.ndarray]:
        column = schema.columns[at]
        try:
            vector = source.vector(positions[at])
            coded = vector.coded() if column.kind in CODED_KINDS else None
            return coded, encode_column(vector if coded is None else coded, column)
        except (TypeError, ValueError):  # entering the context costs more than a column of numbers
            with error_context(source.subject(positions[at])):
                raise

    if pool is None or n_rows * len(schema.encoded) < _CELLS_WORTH_THREADS:
        pool = thread_pool(1)
    encoded, texts = pool.map(encode, range(schema.n_features)), {}
    for at, column in sorted(schema.encoded.items()):
        coded, values = encoded[at]
        if column.is_text:  # whose new strings do not count as missing
            texts[at] = read_texts(coded)
        elif coded is not None and column.singleton_share < _FEW_SINGLETONS and at in used:
            _warn_if_mostly_new(coded, values, source.subject(positions[at]))
    return DenseTable([values for _, values in encoded], n_rows, texts)


def _encode_sparse(source: Source, schema: Schema) -> SparseTable:
    if names := [column.name for column in schema.encoded.values() if not column.keeps_numbers]:
        raise ValueError(
            f"{source.argument} is sparse, but the model needs a dense table for its columns "
            f"of categories, times or large integers: {listing(names)}."
        )
    matrix = read_sparse(source)
    if schema.encoded:  # these columns have a range of missing values
        matrix, ends = matrix.tocsr(copy=True), np.full((2, schema.n_features), np.nan)
        ends.T[list(schema.encoded)] = [column.missing_range for column in schema.encoded.values()]
        low, high = ends[:, matrix.indices]
        matrix.data = np.where((matrix.data >= low) & (matrix.data <= high), np.nan, matrix.data)
    return SparseTable(matrix, np.nan if schema.absent_is_missing else 0.0)


def _warn_if_mostly_new(coded: Coded, encoded: np.ndarray, subject: str) -> None:
    is_unknown = encoded == MISSING if encoded.dtype.kind == "i" else np.isnan(encoded)
    n_unknown = int(np.count_nonzero(is_unknown))
    if n_unknown < max(_FEW_NEW_ROWS, len(encoded) - n_unknown + 1):
        return
    cells, counts = coded.take(is_unknown).value_counts()
    new = [at for at, cell in enumerate(cells) if not is_missing(cell)]
    n_new, n_known = counts[new].sum(), len(encoded) - n_unknown
    if n_new >= max(_FEW_NEW_ROWS, n_known + 1):
        warnings.warn(
            f"{subject} has {n_new:,} of its {n_new + n_known:,} values in categories that no "
            f"training row had, such as {cells[new[0]]!r}. They count as missing.",
            stacklevel=2,
        )


def match_columns(source: Source, schema: Schema, owner: str) -> Sequence[int]:
    """Where the source keeps each of the schema's columns."""
    names = _names_to_match(source, schema)
    if names is None and source.is_mapping:
        raise ValueError(
            f"{owner} was fitted without column names, so {source.argument} must be an array, "
            "not a dict."
        )
    if names is None or source.names is None:
        if source.n_columns != schema.n_features:
            raise ValueError(
                f"{source.argument} has {source.n_columns} features, but {owner} is expecting "
                f"{schema.n_features} features as input."
            )
        return range(schema.n_features)
    given = list(map(schema.own_name, source.names)) if schema.underscores_spaces else source.names
    positions = {name: position for position, name in enumerate(given)}
    if len(positions) < source.n_columns:
        needed = set(names)
        check_unique([name for name in given if name in needed], source.argument)
    if absent := [name for name in names if name not in positions]:
        raise ValueError(
            f"{source.argument} lacks columns that {owner} was fitted on: {listing(absent)}."
        )
    return [positions[name] for name in names]


def _names_to_match(source: Source, schema: Schema) -> Sequence[str] | None:
    """None if columns go by position."""
    if source.names is None:
        return None
    if schema.names is None:
        numbers = numbered_names(schema.n_features)
        has_numbers = set(source.names).issuperset(numbers)
        return numbers if has_numbers and (schema.is_numbered or source.is_mapping) else None
    if not source.has_integer_labels or set(source.names).issuperset(schema.names):
        return schema.names
    were_integers = all(name.removeprefix("-").isdigit() for name in schema.names)
    return schema.names if were_integers and not source.is_numbered else None
