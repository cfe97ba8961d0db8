"""Learning the schema of training rows, whether they are in memory or in batches."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from stagewise.data.batched_sources import BatchedSource, encode_rows
from stagewise.data.encoding import learn_column
from stagewise.data.parameters import ColumnOptions
from stagewise.data.sources import Source, check_unique
from stagewise.data.summaries import summarize
from stagewise.data.vectors import Coded, as_cells, error_context
from stagewise.model.batched import FitTable
from stagewise.model.integer_scale import is_exact
from stagewise.model.schema import Schema, column_name
from stagewise.model.table import DenseTable, SparseTable


def learn_table(source: Source, options: ColumnOptions) -> tuple[Schema, FitTable]:
    blank = source.blank_schema()
    check_unique(blank.names or (), "X")
    positions = {at: at for at in _columns_to_learn(source, options)}
    schema, encoded = learn_columns(source, positions, blank, options)
    is_used_in_place = source.is_numeric_matrix and schema.is_plain
    if encoded and not is_used_in_place and not isinstance(source, BatchedSource):
        # The summaries were the columns themselves, so they are encoded already.
        return schema, DenseTable(list(encoded.values()), len(encoded[0]))
    table = encode_rows(source, schema, "Stagewise")
    if isinstance(table, SparseTable) and not is_exact(table.matrix.data):
        raise ValueError(
            "X cannot be used. Integers past 2**53 need a dense table, or a cast to float64."
        )
    return schema, table


def learn_columns(
    source: Source, positions: dict[int, int], schema: Schema, options: ColumnOptions
) -> tuple[Schema, dict[int, np.ndarray]]:
    """The schema with these columns described, and the encoded summary of each."""
    described, encoded = dict(schema.described), {}
    for at, summary in summarize(source, positions, options):
        is_declared = options.from_dtype and isinstance(summary, Coded) and summary.is_declared
        is_category = is_declared or at in options.categorical
        with error_context(source.subject(positions[at])):
            column, encoded[at] = learn_column(
                column_name(schema.names, at), summary, is_category, at in options.monotonic
            )
        if not column.is_ordinary:
            described[at] = column
    return replace(schema, described=dict(sorted(described.items()))), encoded


def _columns_to_learn(source: Source, options: ColumnOptions) -> Iterable[int]:
    """Skip the columns of a matrix that are sure to be ordinary numbers: there may be millions."""
    if source.sparse is not None:
        if options.categorical:
            raise ValueError("categorical_features needs a dense table, but X is sparse.")
        return ()
    if source.is_numeric_matrix and not options.categorical and is_exact(source.columns):
        ends = [0, -1] if source.kept is None else source.kept[[0, -1]]
        may_be_empty = np.isnan(as_cells(source.columns[:, ends])).all(axis=1)
        return np.flatnonzero(may_be_empty).tolist()
    return range(source.n_columns)
