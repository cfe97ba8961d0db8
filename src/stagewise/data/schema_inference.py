"""Learning the schema of training rows, whether they are in memory or in batches."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from stagewise.data.batched_sources import BatchedSource, encode_rows
from stagewise.data.dates import date_formats, read_dates
from stagewise.data.encoding import learn_column
from stagewise.data.parameters import ColumnOptions
from stagewise.data.sources import Source, check_unique
from stagewise.data.summaries import summarize
from stagewise.data.texts import as_text, may_be_text, read_texts
from stagewise.data.vectors import Coded, Vector, as_cells, error_context
from stagewise.model.batched import FitTable
from stagewise.model.integer_scale import is_exact
from stagewise.model.schema import Column, Schema, column_name
from stagewise.model.table import DenseTable, SparseTable
from stagewise.runtime.user_warnings import warn_user


def learn_table(source: Source, options: ColumnOptions) -> tuple[Schema, FitTable]:
    blank = source.blank_schema()
    check_unique(blank.names or (), "X")
    positions = {at: at for at in _columns_to_learn(source, options)}
    schema, encoded, summaries = learn_columns(source, positions, blank, options)
    is_used_in_place = source.is_numeric_matrix and schema.is_plain
    if encoded and not is_used_in_place and not isinstance(source, BatchedSource):
        # The summaries were the columns themselves, so they are encoded already.
        texts = {at: read_texts(summaries[at].coded()) for at in schema.text_columns}
        return schema, DenseTable(list(encoded.values()), len(encoded[0]), texts)
    table = encode_rows(source, schema, "Stagewise")
    if isinstance(table, SparseTable) and not is_exact(table.matrix.data):
        raise ValueError(
            "X cannot be used. Integers past 2**53 need a dense table, or a cast to float64."
        )
    return schema, table


def learn_columns(
    source: Source, positions: dict[int, int], schema: Schema, options: ColumnOptions
) -> tuple[Schema, dict[int, np.ndarray], dict[int, Vector]]:
    """The schema with these columns described, each one's encoded summary, and those of text."""
    described, encoded, of_texts = dict(schema.described), {}, {}
    for at, summary in summarize(source, positions, options):
        name, subject = column_name(schema.names, at), source.subject(positions[at])
        with error_context(subject):
            column, encoded[at] = _learn(name, at, summary, options, subject)
        if column.is_text:
            of_texts[at] = summary
        if not column.is_ordinary:
            described[at] = column
    return replace(schema, described=dict(sorted(described.items()))), encoded, of_texts


def _learn(
    name: str, at: int, summary: Vector, options: ColumnOptions, subject: str
) -> tuple[Column, np.ndarray]:
    is_coded, needs_order = isinstance(summary, Coded), at in options.monotonic
    if at in options.text:
        column, values = learn_column(name, summary, is_coded, needs_order)
        return as_text(column), values
    is_declared = options.from_dtype and isinstance(summary, Coded) and summary.is_declared
    is_category = is_declared or at in options.categorical
    formats = [] if is_category or not is_coded else date_formats(summary.coded())
    if len(formats) == 1:
        column, values = learn_column(name, read_dates(summary.coded(), formats[0]), False)
        return replace(column, date_format=formats[0]), values
    if formats:
        warn_user(
            UserWarning(
                f"{subject} holds dates that could be {' or '.join(formats)}, so they are read as "
                "categories. Convert them to dates, or name the column in categorical_features."
            )
        )
    column, values = learn_column(name, summary, is_category, needs_order)
    if options.finds_text and at not in options.categorical and may_be_text(column, summary):
        column = as_text(column)
    return column, values


def _columns_to_learn(source: Source, options: ColumnOptions) -> Iterable[int]:
    """Skip the columns of a matrix that are sure to be ordinary numbers: there may be millions."""
    if source.sparse is not None:
        if options.categorical:
            raise ValueError("categorical_features needs a dense table, but X is sparse.")
        if options.text:
            raise ValueError("text_features needs a dense table, but X is sparse.")
        return ()
    if (
        source.is_numeric_matrix
        and not (options.categorical or options.text)
        and is_exact(source.columns)
    ):
        ends = [0, -1] if source.kept is None else source.kept[[0, -1]]
        may_be_empty = np.isnan(as_cells(source.columns[:, ends])).all(axis=1)
        return np.flatnonzero(may_be_empty).tolist()
    return range(source.n_columns)
