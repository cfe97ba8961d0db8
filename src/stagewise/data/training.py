"""Reading the arguments of `fit`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stagewise.data.batched_sources import BatchedSource, open_rows
from stagewise.data.codes import count_codes, look_up
from stagewise.data.parameters import read_column_options
from stagewise.data.schema_inference import ColumnOptions, survey_columns
from stagewise.data.sources import Source, check_unique, listing, read_sparse
from stagewise.data.tables import encode_source
from stagewise.data.targets import (
    check_class_count,
    class_factors,
    has_several_columns,
    match_labels,
    merge_labels,
    open_target,
    read_labels,
    read_matrix,
    read_numbers,
    read_weights,
)
from stagewise.data.vectors import as_cells, error_context
from stagewise.data.warm_start import extend_schema
from stagewise.model.batched import BatchedTable, FitTable, shard_of
from stagewise.model.fitted import Model
from stagewise.model.integer_scale import is_exact
from stagewise.model.schema import Column, Schema, column_name
from stagewise.model.table import DenseTable, SparseTable, Table
from stagewise.runtime.communicator import Communicator
from stagewise.runtime.shard import Shard

_NO_ROWS = Shard.whole()


@dataclass(frozen=True, slots=True)
class TrainingSet:
    """The rows of positive weight. The arrays may be the user's own: never write to them."""

    schema: Schema
    table: FitTable
    y: np.ndarray  # float64 targets, perhaps several to a row, or int32 positions in `classes`
    weights: np.ndarray | None
    classes: np.ndarray | None
    kept: np.ndarray | None = None  # which of the given rows these are, unless they are all
    given: Shard = _NO_ROWS  # of the rows before any were left out
    offsets: np.ndarray | None = None  # row, score; one column may stand for all the scores
    groups: np.ndarray | None = None  # numbered from 0; validation keeps each group whole
    groups_are_times: bool = False

    @property
    def shard(self) -> Shard:
        """In a crew, the arrays have only this member's rows."""
        return shard_of(self.table)

    @property
    def whole_table(self) -> Table:
        if isinstance(self.table, BatchedTable):
            raise TypeError("This needs a table that is in memory, not one in batches.")
        return self.table

    @property
    def target_columns(self) -> np.ndarray:
        return self.y[:, None] if self.y.ndim == 1 else self.y

    def given_number(self, row: int) -> int:
        """Where the user's table has one of these rows."""
        return int(self.given.numbers()[row if self.kept is None else self.kept[row]])


def read_training_set(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    classify: bool,
    categorical_features: Any = "from_dtype",
    monotonic_cst: Any = None,
    class_weight: Any = None,
    multi_output: bool = False,
    owner: str = "Stagewise",
) -> TrainingSet:
    """Learn the schema and the classes. `owner` names the estimator in errors."""
    source = open_rows(X, "X")
    comm, weights = (
        _shard_of(source).comm,
        _read_some_weight(sample_weight, source, "sample_weight"),
    )
    classes = None
    if classify:
        classes, target = read_labels(open_target(y, source.n_rows, "", owner), "y")
        classes, target = merge_labels(classes, target, comm)
        weights = _weigh_classes(weights, class_weight, classes, target, comm)
    else:
        target = _read_amounts(y, source.n_rows, "", multi_output, owner)
    target, weights, kept = _drop_weightless(target, weights)
    if classes is not None and comm.any(kept is not None):
        occurs = comm.any(count_codes(target, len(classes)) > 0)
        classes, target = classes[occurs], look_up(target, occurs.cumsum(dtype=np.int32) - 1)
    if classes is not None:
        check_class_count(len(classes), comm.sum(len(target)))
    blank = source.blank_schema()
    column_options = read_column_options(categorical_features, monotonic_cst, blank)
    schema, table = _learn_table(source, blank, column_options, kept)
    return TrainingSet(schema, table, target, weights, classes, kept, _shard_of(source))


def read_further_set(
    X: Any,
    y: Any,
    sample_weight: Any,
    model: Model,
    *,
    max_bins: int,
    categorical_features: Any = "from_dtype",
    monotonic_cst: Any = None,
    owner: str = "Stagewise",
    **options: Any,
) -> tuple[Model, TrainingSet]:
    """The rows of a warm start, and the model with the categories that they add."""
    column_options = read_column_options(categorical_features, monotonic_cst, model.schema)

    def schema_for(source: Source, kept: np.ndarray | None) -> Schema:
        nonlocal model
        model = extend_schema(model, source, kept, column_options, max_bins, owner)
        return model.schema

    rows = read_labelled_set(
        X, y, sample_weight, schema_for, model.classes, "", owner=owner, **options
    )
    return model, rows


def read_labelled_set(
    X: Any,
    y: Any,
    sample_weight: Any,
    schema: Schema | Callable[[Source, np.ndarray | None], Schema],
    classes: np.ndarray | None,
    suffix: str = "_val",
    *,
    class_weight: Any = None,
    multi_output: bool = False,
    owner: str = "Stagewise",
) -> TrainingSet:
    """Read rows under an existing schema, or one that is made for the rows that are kept.

    Errors name the arguments with `suffix` added.
    """
    source = open_rows(X, f"X{suffix}")
    comm = _shard_of(source).comm
    weights = _read_some_weight(sample_weight, source, f"sample_weight{suffix}")
    if classes is None:
        target = _read_amounts(y, source.n_rows, suffix, multi_output, owner)
    else:
        found, codes = read_labels(open_target(y, source.n_rows, suffix, owner), f"y{suffix}")
        places = match_labels(found, classes)
        target = look_up(codes, places)
        if isinstance(class_weight, Mapping):  # a class that it weighs at zero was never learned
            labels = np.array([*classes.tolist(), *found[places < 0].tolist()], object)
            places = np.where(places < 0, len(classes) + (places < 0).cumsum() - 1, places)
            factors = {label: class_weight.get(label, 1) for label in labels.tolist()}
            weights = _weigh_classes(weights, factors, labels, places[codes], comm)
        unseen = target < 0 if weights is None else (target < 0) & (weights > 0)
        if unseen.any():
            row = int(unseen.argmax())
            number = _shard_of(source).numbers()[row]
            raise ValueError(
                f"Row {number} of y{suffix} is {found.tolist()[codes[row]]!r}, which is not among "
                f"the classes of the training rows: {listing(classes.tolist())}."
            )
        if not isinstance(class_weight, Mapping):
            weights = _weigh_classes(weights, class_weight, classes, np.maximum(target, 0), comm)
    target, weights, kept = _drop_weightless(target, weights)
    rows = source.keeping(kept) if isinstance(source, BatchedSource) else source
    schema = schema if isinstance(schema, Schema) else schema(rows, kept)
    table: FitTable
    if isinstance(rows, BatchedSource):
        table = rows.encoded(schema, owner)
    else:
        table = encode_source(source, schema, owner, kept)
    return TrainingSet(schema, table, target, weights, classes, kept, _shard_of(source))


def _shard_of(source: Source) -> Shard:
    return source.shard if isinstance(source, BatchedSource) else Shard.whole(source.n_rows)


def _read_some_weight(sample_weight: Any, source: Source, argument: str) -> np.ndarray | None:
    weights = read_weights(sample_weight, source.n_rows, argument)
    if weights is not None and not _shard_of(source).comm.any(weights.any()):
        raise ValueError(f"{argument} is zero in every row; some weight must be non-zero.")
    return weights


def _read_amounts(y: Any, n_rows: int, suffix: str, multi_output: bool, owner: str) -> np.ndarray:
    if multi_output and has_several_columns(y, f"y{suffix}"):
        return read_matrix(y, n_rows, f"y{suffix}")
    return read_numbers(open_target(y, n_rows, suffix, owner), f"y{suffix}")


def _weigh_classes(
    weights: np.ndarray | None,
    class_weight: Any,
    classes: np.ndarray,
    codes: np.ndarray,
    comm: Communicator,
) -> np.ndarray | None:
    if class_weight is None:
        return weights
    with np.errstate(over="ignore", invalid="ignore"):
        combined = look_up(codes, class_factors(class_weight, classes, codes, weights, comm))
        if weights is not None:
            combined *= weights
    if not 0 < comm.bounds(combined)[1] < np.inf:
        raise ValueError("With class_weight, the weights must be finite and not all zero.")
    return combined


def _drop_weightless(
    target: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    if weights is None or weights.all():
        return target, weights, None
    kept = np.flatnonzero(weights)
    return target[kept], weights[kept], kept


def _learn_table(
    source: Source, blank: Schema, column_options: ColumnOptions, kept: np.ndarray | None
) -> tuple[Schema, FitTable]:
    check_unique(blank.names or (), "X")
    chosen = column_options.chosen
    n_rows = source.n_rows if kept is None else len(kept)
    if isinstance(source, BatchedSource):
        source = source.keeping(kept)
        positions = {at: at for at in range(source.n_columns)}
        schema = _schema_of(
            [*survey_columns(source, kept, positions, blank, column_options).values()], blank
        )
        return schema, source.encoded(schema, "Stagewise")
    if source.sparse is not None:
        if chosen:
            raise ValueError("categorical_features needs a dense table, but X is sparse.")
        matrix = read_sparse(source, is_training=True)
        return Schema(source.n_columns), SparseTable(matrix if kept is None else matrix[kept])
    if source.is_numeric_matrix and not chosen:
        cells = as_cells(source.columns)
        if cells.dtype.kind == "f" or is_exact(cells):
            table = DenseTable(cells if kept is None else cells.T[kept].T, n_rows)
            return Schema(source.n_columns, described=_empty_columns(table)), table
    columns, encoded = [], []
    for position in range(source.n_columns):
        with error_context(source.subject(position)):
            vector = source.vector(position)
            vector = vector if kept is None else vector.take(kept)
            column, values = column_options.learn(position, blank, vector)
        columns.append(column)
        encoded.append(values)
    return _schema_of(columns, blank), DenseTable(encoded, n_rows)


def _schema_of(columns: list[Column], blank: Schema) -> Schema:
    return replace(blank, described={at: c for at, c in enumerate(columns) if not c.is_ordinary})


def _empty_columns(table: DenseTable) -> dict[int, Column]:
    """Of a table that is one matrix."""
    suspects = np.flatnonzero(np.isnan(np.asarray(table.columns)[:, [0, -1]]).all(axis=1)).tolist()
    empty = (at for at in suspects if np.isnan(table.columns[at]).all())
    return {at: Column(column_name(None, at), is_empty=True) for at in empty}
