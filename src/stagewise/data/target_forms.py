"""Targets that are more than a number or a class: several labels, and censored times."""

from enum import Enum, auto
from typing import Any

import numpy as np

from stagewise.data.lazy import is_sparse
from stagewise.data.sources import open_source
from stagewise.data.targets import has_several_columns, read_matrix, read_weights


class TargetForm(Enum):
    PLAIN = auto()  # numbers, or a class
    LABELS = auto()  # an int32 matrix of 0 and 1
    CENSORED = auto()  # the time of an event, or minus the time of a censoring, even of -0.0


def is_label_matrix(y: Any) -> bool:
    return y.shape[1:] > (1,) if is_sparse(y) else has_several_columns(y, "y")


def read_label_matrix(y: Any, n_rows: int, argument: str) -> np.ndarray:
    if not is_label_matrix(y):
        raise ValueError(f"The model has several labels, so {argument} needs a column for each.")
    advice = "For several labels, each column must hold 0 and 1; fit other targets one by one."
    try:
        matrix = read_matrix(y.toarray() if is_sparse(y) else y, n_rows, argument)
    except ValueError as error:
        raise ValueError(f"{error} {advice}") from None
    if (is_bad := (matrix != 0) & (matrix != 1)).any():
        row, column = np.argwhere(is_bad)[0]
        raise ValueError(
            f"Row {row}, column {column} of {argument} is {matrix[row, column]:g}. {advice}"
        )
    return matrix.astype(np.int32)


def subset_accuracy(y: Any, predicted: np.ndarray, sample_weight: Any) -> float:
    """The share of the rows that have every label right."""
    labels = read_label_matrix(y, len(predicted), "y")
    if labels.shape != predicted.shape:
        raise ValueError(
            f"y has {labels.shape[1]} columns, but the model has {predicted.shape[1]} labels."
        )
    weights = read_weights(sample_weight, len(labels), "sample_weight")
    return float(np.average((labels == predicted).all(axis=1), weights=weights))


def read_censored_times(y: Any, n_rows: int, argument: str) -> np.ndarray:
    """From a structured array, a table or a matrix of events and then times."""
    events, times = _two_columns(y, argument)
    events = read_matrix(events, n_rows, f"{argument}'s event")[:, 0]
    times = read_matrix(times, n_rows, f"{argument}'s time")[:, 0]
    if (is_bad := (events != 0) & (events != 1)).any():
        raise ValueError(
            f"The event comes first in {argument}, and is 1 or True if it happened and 0 or False "
            f"if the time is censored. But in row {is_bad.argmax()} it is {events[is_bad][0]:g}."
        )
    if (is_bad := times < 0).any():
        raise ValueError(
            f"A time cannot be negative, but in row {is_bad.argmax()} of {argument} it is "
            f"{times[is_bad][0]:g}."
        )
    return signed_times(events, times)


def read_times(times: Any) -> np.ndarray:
    """The times that survival curves are asked for."""
    column = [times] if np.ndim(times) == 0 else times
    if np.ndim(column) != 1 or not len(column):
        raise ValueError("times must be a list of one or more numbers.")
    numbers = read_matrix(column, len(column), "times")[:, 0]
    if numbers.min() < 0:
        raise ValueError(f"times cannot be negative, but one is {numbers.min():g}.")
    return numbers


def signed_times(events: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.copysign(times, events - 0.5)


def events_and_times(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return ~np.signbit(y), np.abs(y)


def has_comparable_pair(y: np.ndarray) -> bool:
    """Whether any row is known to outlast another's event."""
    is_event, times = events_and_times(y)
    first = times[is_event].min(initial=np.inf)
    return bool(np.where(is_event, times > first, times >= first).any())


def _two_columns(y: Any, argument: str) -> list[Any]:
    columns = []
    if names := getattr(getattr(y, "dtype", None), "names", None):
        columns = [y[name] for name in names]
    elif y is not None and has_several_columns(y, argument):
        columns = list(open_source(y, argument).columns)
    if len(columns) != 2:
        raise ValueError(
            f"{argument} must hold an event and a time for each row: as a structured array of "
            "those two fields, like scikit-survival's, or as a table of those two columns."
        )
    return columns
