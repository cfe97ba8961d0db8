"""Reading the arguments of `fit`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stagewise.data.batched_sources import BatchedSource, encode_rows, open_rows
from stagewise.data.codes import count_codes, look_up
from stagewise.data.parameters import read_column_options
from stagewise.data.schema_inference import learn_table
from stagewise.data.sources import Source, listing
from stagewise.data.target_forms import TargetForm, read_censored_times, read_label_matrix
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
from stagewise.data.warm_start import extend_schema
from stagewise.model.batched import BatchedTable, FitTable, rows_where, shard_of
from stagewise.model.fitted import Model
from stagewise.model.schema import Schema
from stagewise.model.table import Table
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
    new_text: frozenset[int] = (
        frozenset()
    )  # on a warm start, columns whose text the model never saw
    form: TargetForm = TargetForm.PLAIN  # in the other forms, there are no `classes`

    @property
    def shard(self) -> Shard:
        """In a distributed fit, the arrays have only this worker's rows."""
        return shard_of(self.table)

    @property
    def n_rows(self) -> int:
        """In the whole table, on all workers."""
        return self.shard.n_rows

    @property
    def whole_table(self) -> Table:
        if isinstance(self.table, BatchedTable):
            raise TypeError("This needs a table that is in memory, not one in batches.")
        return self.table

    @property
    def target_columns(self) -> np.ndarray:
        return self.y[:, None] if self.y.ndim == 1 else self.y

    def where(self, is_kept: np.ndarray) -> "TrainingSet":
        """A copy of the flagged rows."""
        kept = np.arange(len(is_kept)) if self.kept is None else self.kept
        arrays = {"y": self.y, "weights": self.weights, "offsets": self.offsets, "kept": kept}
        arrays["groups"] = self.groups
        taken: Any = {name: each[is_kept] for name, each in arrays.items() if each is not None}
        return replace(self, table=rows_where(self.table, is_kept), **taken)

    def given_number(self, row: int) -> int:
        """The position in the user's table of one of these rows."""
        return int(self.given.numbers()[row if self.kept is None else self.kept[row]])


def read_training_set(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    classify: bool,
    categorical_features: Any = "from_dtype",
    text_features: Any = None,
    monotonic_cst: Any = None,
    class_weight: Any = None,
    multi_output: bool = False,
    form: TargetForm = TargetForm.PLAIN,
    owner: str = "Stagewise",
) -> TrainingSet:
    """Learn the schema and the classes. `owner` names the estimator in errors."""
    source = open_rows(X, "X")
    comm = _given_shard(source).comm
    weights = _read_nonzero_weights(sample_weight, source, "sample_weight")
    classes = None
    if classify and form is TargetForm.PLAIN:
        classes, target = read_labels(open_target(y, source.n_rows, "", owner), "y")
        classes, target = merge_labels(classes, target, comm)
        weights = _weigh_classes(weights, class_weight, classes, target, comm)
    else:
        target = _read_numeric_targets(y, source.n_rows, "", multi_output, form, owner)
    source, target, weights = _drop_zero_weights(source, target, weights)
    if classes is not None and comm.any(source.kept is not None):
        occurs = comm.any(count_codes(target, len(classes)) > 0)
        classes, target = classes[occurs], look_up(target, occurs.cumsum(dtype=np.int32) - 1)
    if classes is not None:
        check_class_count(len(classes), comm.sum(len(target)))
    options = read_column_options(
        categorical_features, monotonic_cst, source.blank_schema(), text_features
    )
    (schema, table), given = learn_table(source, options), _given_shard(source)
    return TrainingSet(schema, table, target, weights, classes, source.kept, given, form=form)


def read_further_set(
    X: Any,
    y: Any,
    sample_weight: Any,
    model: Model,
    *,
    max_bins: int,
    categorical_features: Any = "from_dtype",
    monotonic_cst: Any = None,
    class_weight: Any = None,
    multi_output: bool = False,
    form: TargetForm = TargetForm.PLAIN,
    owner: str = "Stagewise",
) -> tuple[Model, TrainingSet]:
    """The rows of a warm start, and the model with the categories that they add."""
    options = read_column_options(categorical_features, monotonic_cst, model.schema)
    source, target, weights = _open_labelled(
        X, y, sample_weight, model.classes, "", class_weight, multi_output, form, owner
    )
    model, new_text = extend_schema(model, source, options, max_bins, owner)
    schema, classes, given = model.schema, model.classes, _given_shard(source)
    table = encode_rows(source, schema, owner)
    rows = TrainingSet(schema, table, target, weights, classes, source.kept, given, form=form)
    return model, replace(rows, new_text=new_text)


def read_labelled_set(
    X: Any,
    y: Any,
    sample_weight: Any,
    schema: Schema,
    classes: np.ndarray | None,
    suffix: str = "_val",
    *,
    class_weight: Any = None,
    multi_output: bool = False,
    form: TargetForm = TargetForm.PLAIN,
    owner: str = "Stagewise",
) -> TrainingSet:
    """Read rows under an existing schema. Errors name the arguments with `suffix` added."""
    source, target, weights = _open_labelled(
        X, y, sample_weight, classes, suffix, class_weight, multi_output, form, owner
    )
    table, given = encode_rows(source, schema, owner), _given_shard(source)
    return TrainingSet(schema, table, target, weights, classes, source.kept, given, form=form)


def _open_labelled(
    X: Any,
    y: Any,
    sample_weight: Any,
    classes: np.ndarray | None,
    suffix: str,
    class_weight: Any,
    multi_output: bool,
    form: TargetForm,
    owner: str,
) -> tuple[Source, np.ndarray, np.ndarray | None]:
    """The rows of positive weight, with their labels matched to known classes."""
    source = open_rows(X, f"X{suffix}")
    comm = _given_shard(source).comm
    weights = _read_nonzero_weights(sample_weight, source, f"sample_weight{suffix}")
    if classes is None:
        target = _read_numeric_targets(y, source.n_rows, suffix, multi_output, form, owner)
    else:
        found, codes = read_labels(open_target(y, source.n_rows, suffix, owner), f"y{suffix}")
        places = match_labels(found, classes)
        target = look_up(codes, places)
        if isinstance(class_weight, Mapping):  # a class of weight zero is not among `classes`
            labels = np.array([*classes.tolist(), *found[places < 0].tolist()], object)
            places = np.where(places < 0, len(classes) + (places < 0).cumsum() - 1, places)
            factors = {label: class_weight.get(label, 1) for label in labels.tolist()}
            weights = _weigh_classes(weights, factors, labels, places[codes], comm)
        unseen = target < 0 if weights is None else (target < 0) & (weights > 0)
        if unseen.any():
            row = int(unseen.argmax())
            number = _given_shard(source).numbers()[row]
            raise ValueError(
                f"Row {number} of y{suffix} is {found.tolist()[codes[row]]!r}, which is not among "
                f"the classes of the training rows: {listing(classes.tolist())}."
            )
        if not isinstance(class_weight, Mapping):
            weights = _weigh_classes(weights, class_weight, classes, np.maximum(target, 0), comm)
    return _drop_zero_weights(source, target, weights)


def _given_shard(source: Source) -> Shard:
    return source.batches.shard if isinstance(source, BatchedSource) else Shard.whole(source.n_rows)


def _read_nonzero_weights(sample_weight: Any, source: Source, argument: str) -> np.ndarray | None:
    weights = read_weights(sample_weight, source.n_rows, argument)
    if weights is not None and not _given_shard(source).comm.any(weights.any()):
        raise ValueError(f"{argument} is zero in every row; some weight must be non-zero.")
    return weights


def _read_numeric_targets(
    y: Any, n_rows: int, suffix: str, multi_output: bool, form: TargetForm, owner: str
) -> np.ndarray:
    if form is TargetForm.CENSORED:
        return read_censored_times(y, n_rows, f"y{suffix}")
    if form is TargetForm.LABELS:
        return read_label_matrix(y, n_rows, f"y{suffix}")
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


def _drop_zero_weights(
    source: Source, target: np.ndarray, weights: np.ndarray | None
) -> tuple[Source, np.ndarray, np.ndarray | None]:
    if weights is None or weights.all():
        return source.keeping(None), target, weights
    kept = np.flatnonzero(weights)
    return source.keeping(kept), target[kept], weights[kept]
