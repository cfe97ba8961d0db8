"""Reading what comes with each row: a target or a label, and a weight."""

import warnings
from collections.abc import Mapping
from typing import Any

import narwhals.dependencies as installed
import numpy as np

from stagewise.data.categories import category_code, learn_levels
from stagewise.data.cells import NUMBER_TYPES, is_missing, read_cell
from stagewise.data.codes import first_fraction, look_up
from stagewise.data.lazy import is_sparse
from stagewise.data.libraries import is_arrow_vector, is_pandas_vector, read_vector
from stagewise.data.sources import listing, open_source
from stagewise.data.vectors import Coded, Numbers, Vector, error_context
from stagewise.model.limits import MAX_CLASSES
from stagewise.model.schema import TIME_KINDS
from stagewise.runtime.communicator import LOCAL, Communicator
from stagewise.runtime.sums import class_totals

# Past this many classes, labels that mostly occur once are amounts or ids.
MANY_CLASSES = 100


def _as_column(values: Any, argument: str) -> tuple[Any, tuple[int, ...]]:
    """Something that `read_vector` takes if it is one column wide, and the shape it came in."""
    if is_pandas_vector(values) or installed.is_polars_series(values) or is_arrow_vector(values):
        return values, (len(values),)
    if is_sparse(values):
        raise ValueError(f"{argument} must be dense, not a sparse matrix.")
    if hasattr(values, "columns"):
        source = open_source(values, argument)
        return source.columns[0], (source.n_rows, source.n_columns)
    if isinstance(values, list | tuple):
        array = np.array(values, object)
    else:
        array = values if np.ma.is_masked(values) else np.asarray(values)
    return array.reshape(-1), array.shape


def open_target(y: Any, n_rows: int, suffix: str, owner: str) -> Vector:
    argument = f"y{suffix}"
    if y is None:
        raise ValueError(f"{owner} requires {argument} to be passed, but the target y is None.")
    column, shape = _as_column(y, argument)
    if shape[1:] == (1,):
        from sklearn.exceptions import DataConversionWarning

        warnings.warn(
            f"A column-vector {argument} was passed when a 1d array was expected; "
            "its one column is used.",
            DataConversionWarning,
            stacklevel=4,
        )
    elif len(shape) != 1:
        raise ValueError(f"{argument} should be a 1d array, got an array of shape {shape} instead.")
    if shape[0] != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X{suffix} has {n_rows:,} rows "
            f"and {argument} has {shape[0]:,}."
        )
    with error_context(argument):
        vector = read_vector(column)
    if isinstance(vector, Coded) and type(column) is np.ndarray and column.dtype.kind in "SU":
        # Sorted values in an array become the classes as they are, which keeps their type.
        values, ranks = np.unique(np.array(vector.values, column.dtype), return_inverse=True)
        return Coded(look_up(vector.codes, ranks.astype(np.int32)), values)
    return vector


def read_numbers(vector: Vector, argument: str) -> np.ndarray:
    """Finite float64 values, which may share memory with the user's."""
    if isinstance(vector, Coded):
        numbers = look_up(vector.codes, _number_table(vector, argument))
    elif vector.kind in TIME_KINDS:
        raise ValueError(f"{argument} must hold numbers, but holds {vector.kind}s from row 0 on.")
    else:
        numbers = np.ascontiguousarray(vector.values, np.float64)
        if vector.missing is not None:
            numbers = np.where(vector.missing, np.nan, numbers)
    _check_finite(numbers, argument)
    return numbers


def has_several_columns(values: Any, argument: str) -> bool:
    shape = _as_column(values, argument)[1]
    return len(shape) == 2 and shape[1] > 1


def read_matrix(values: Any, n_rows: int, argument: str) -> np.ndarray:
    """Finite numbers as rows by columns, from one column or several."""
    if not has_several_columns(values, argument):
        return read_numbers(_open_column(values, n_rows, argument), argument)[:, None]
    if not n_rows and not len(values):  # a worker of a distributed fit may have none
        return np.empty(np.shape(values))
    source = open_source(values, argument)
    if source.n_rows != n_rows:
        raise ValueError(f"{argument} has {source.n_rows:,} rows, but there are {n_rows:,}.")
    with error_context(argument):
        vectors = list(map(source.vector, range(source.n_columns)))
    return np.column_stack([read_numbers(vector, argument) for vector in vectors])


def read_keys(
    values: Any, n_rows: int, argument: str, comm: Communicator, needs_order: bool = False
) -> np.ndarray:
    """A number for each row that is equal, and ordered, as the rows' values are on all workers."""
    vector = _open_column(values, n_rows, argument)
    if comm.any(isinstance(vector, Coded) and n_rows > 0):
        distinct, ranks = merge_labels(*read_labels(vector, argument), comm)
        if needs_order and isinstance(distinct[0], str | bytes):
            raise ValueError(f"{argument} must hold numbers or dates, but holds text.")
        return ranks
    if not isinstance(vector, Numbers):  # a worker with no rows
        return np.empty(0, np.int64)
    if (gaps := vector.gaps()) is not None:
        raise _missing_value(argument, int(gaps.argmax()))
    return vector.values


def read_key_values(values: Any, n_rows: int, argument: str) -> np.ndarray:
    """Groups or times as a plain array, which can be joined to those of other partitions."""
    vector = _open_column(values, n_rows, argument)
    if isinstance(vector, Numbers):
        return vector.restore(read_keys(values, n_rows, argument, LOCAL))
    distinct, ranks = read_labels(vector, argument)
    return distinct[ranks]


def _open_column(values: Any, n_rows: int, argument: str) -> Vector:
    column, shape = _as_column(values, argument)
    if shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"{argument}.shape == {shape}, expected {(n_rows,)}: one for each row.")
    with error_context(argument):
        return read_vector(column)


def _number_table(coded: Coded, argument: str) -> np.ndarray:
    table = np.full(len(coded.values) + 1, np.nan)
    non_numbers = []
    for code in np.flatnonzero(coded.counts()).tolist():
        with error_context(argument):
            kind, content = read_cell(coded.values[code])
        if kind in ("number", "boolean"):
            table[code] = content
        elif kind is not None:
            non_numbers.append(code)
    if non_numbers:
        raise ValueError(f"{argument} must hold numbers, but {coded.describe_first(non_numbers)}.")
    return table


def _check_finite(numbers: np.ndarray, argument: str) -> None:
    if not (np.isfinite(numbers.min(initial=0)) and np.isfinite(numbers.max(initial=0))):
        row = int(np.isfinite(numbers).argmin())
        if np.isnan(numbers[row]):
            raise _missing_value(argument, row)
        raise ValueError(f"Input {argument} contains infinity, first in row {row}.")


def _missing_value(argument: str, row: int) -> ValueError:
    return ValueError(f"Input {argument} contains NaN or a missing value, first in row {row}.")


def read_weights(sample_weight: Any, n_rows: int, argument: str) -> np.ndarray | None:
    if sample_weight is None:
        return None
    if type(sample_weight) in NUMBER_TYPES:
        sample_weight = np.full(n_rows, sample_weight)
    column, shape = _as_column(sample_weight, argument)
    if shape != (n_rows,):
        raise ValueError(f"{argument}.shape == {shape}, expected {(n_rows,)}: one weight per row.")
    with error_context(argument):
        vector = read_vector(column)
    weights = read_numbers(vector, argument)
    if weights.min(initial=0) < 0:
        row = int((weights < 0).argmax())
        raise ValueError(f"Negative values in data passed to `{argument}`, first in row {row}.")
    return weights


def read_labels(vector: Vector, argument: str) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's int32 position among them."""
    if isinstance(vector, Numbers):
        if vector.missing is not None and vector.missing.any():
            raise _missing_value(argument, int(vector.missing.argmax()))
        _check_discrete(vector.values, argument)
    coded = vector.coded()
    counts = coded.counts()
    used = np.flatnonzero(counts)
    if isinstance(coded.values, np.ndarray):
        classes, positions = coded.values[used], np.arange(len(used))
    else:
        absent = [code for code in used.tolist() if is_missing(coded.values[code])]
        if absent or counts.sum() < len(coded):
            raise _missing_value(argument, coded.first_row([-1, *absent]))
        classes, positions = _sort_labels(list(coded.cells(used.tolist())), argument)
    table = np.zeros(len(coded.values) + 1, np.int32)
    table[used] = positions
    is_unchanged = np.array_equal(used, positions)
    codes = coded.codes.astype(np.int32) if is_unchanged else look_up(coded.codes, table)
    if isinstance(vector, Coded) and classes.dtype.kind == "f":
        _check_discrete(classes[codes], argument)
    return classes, codes


def _check_discrete(labels: np.ndarray, argument: str) -> None:
    if labels.dtype.kind != "f":
        return
    _check_finite(labels, argument)
    if (row := first_fraction(labels)) is not None:
        raise ValueError(
            f"Unknown label type: continuous. Row {row} of {argument} is {labels[row]}, "
            "but a classifier needs classes. Use a regressor to predict amounts."
        )


def _sort_labels(labels: list[Any], argument: str) -> tuple[np.ndarray, np.ndarray]:
    array = np.fromiter(labels, object, len(labels))
    are_numbers = NUMBER_TYPES.issuperset(map(type, labels))
    if are_numbers and (typed := np.array(labels)).tolist() == labels:
        array = typed
    try:
        return np.unique(array, return_inverse=True)
    except TypeError:
        types = sorted({type(label).__name__ for label in labels})
        raise ValueError(
            f"Unknown label type: the labels in {argument} cannot be sorted. "
            f"They are of type {listing(types)}."
        ) from None


def merge_labels(
    classes: np.ndarray, codes: np.ndarray, comm: Communicator
) -> tuple[np.ndarray, np.ndarray]:
    """The classes that any worker has, and each local row's position among them."""
    if comm.size == 1:
        return classes, codes
    found = [theirs for theirs in comm.all_gather(classes) if len(theirs)]
    if len({np.issubdtype(theirs.dtype, np.number) for theirs in found}) > 1:
        merged = _sort_labels([label for theirs in found for label in theirs.tolist()], "y")[0]
    else:
        merged = np.unique(np.concatenate(found))
    return merged, look_up(codes, np.append(match_labels(classes, merged), np.int32(0)))


def check_class_count(n_classes: int, n_rows: int) -> None:
    if n_classes > min(MAX_CLASSES, max(MANY_CLASSES, n_rows // 2)):
        raise ValueError(
            f"y has {n_classes:,} classes in {n_rows:,} rows, which looks continuous. The limit is "
            f"{MAX_CLASSES:,} classes, and past {MANY_CLASSES} one for every two rows. "
            "Use a regressor to predict amounts."
        )


def match_labels(found: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The position of each found label among the classes, or -1."""
    positions = {label: position for position, label in enumerate(_keys(classes))}
    return np.array([positions.get(label, -1) for label in _keys(found)], np.int32)


def accuracy(y: Any, predicted: np.ndarray, sample_weight: Any) -> float:
    """A label is right if it has the predicted value, whatever its type."""
    found, codes = read_labels(_open_column(y, len(predicted), "y"), "y")
    classes, predicted_codes = read_labels(read_vector(predicted), "the prediction")
    places = match_labels(found, classes)
    if (places < 0).all():  # so they may be of another type
        with error_context("y"):
            known = learn_levels("y", list(classes))
            places = np.array([category_code(label, known) for label in found])
    weights = read_weights(sample_weight, len(predicted_codes), "sample_weight")
    return float(np.average(places[codes] == predicted_codes, weights=weights))


def _keys(labels: np.ndarray) -> list[Any]:
    if labels.dtype.kind in "Mm":
        return list(map(read_cell, labels))
    return list(labels.tolist())


def class_factors(
    class_weight: Any,
    classes: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray | None,
    comm: Communicator,
) -> np.ndarray:
    """What each class's weights are multiplied by."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = class_totals(codes, weights, len(classes), comm)
        mean_total = totals.sum() / np.count_nonzero(totals)
        return np.divide(mean_total, totals, out=np.zeros(len(classes)), where=totals > 0)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")
    for label, factor in class_weight.items():
        if type(factor) not in NUMBER_TYPES or not 0 <= factor < np.inf:
            raise ValueError(
                f"class_weight[{label!r}] must be a finite number, zero or more, not {factor!r}."
            )
    labels = classes.tolist()
    unweighted = [label for label in labels if label not in class_weight]
    # A fold may lack a class, so a spare key is a mistake only beside a class that has no key.
    if unweighted and len(labels) - len(unweighted) < len(class_weight):
        raise ValueError(
            f"The classes {listing(unweighted)} are not in class_weight, "
            "and it names others that are not in y."
        )
    return np.array([class_weight.get(label, 1) for label in labels], np.float64)
