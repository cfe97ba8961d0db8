"""The arguments other than X as collections, and each of their partitions as a checked array."""

from typing import Any

import dask.array as da
import numpy as np

from stagewise.dask.partitions import by_rows
from stagewise.data.lazy import is_dask
from stagewise.data.targets import (
    open_target,
    read_key_values,
    read_labels,
    read_matrix,
    read_weights,
)
from stagewise.data.vectors import error_context

_ROWS_PER_CHUNK = 2**20


def as_collection(values: Any, argument: str, has_labels: bool) -> Any:
    if is_dask(values):
        return by_rows(values, argument)
    if not hasattr(values, "shape"):
        values = np.array(values, object if isinstance(values, list | tuple) else None)
    if not values.shape:
        raise ValueError(f"{argument} must have an entry for each row, but it is {values}.")
    array = _checked(values, argument, has_labels)
    return da.from_array(array, (_ROWS_PER_CHUNK, -1)[: array.ndim], name=False)


def as_target(collection: Any, argument: str) -> Any:
    """Flatten a column vector here, so that the client warns once, rather than each worker."""
    if collection.shape[1:] != (1,):
        return collection
    open_target(np.zeros((1, 1)), 1, argument.removeprefix("y"), "")
    return getattr(collection, "iloc", collection)[:, 0]


def checked_partition(values: Any, number: int, argument: str, has_labels: bool) -> np.ndarray:
    with error_context(f"Partition {number} of {argument}"):
        return _checked(values, argument, has_labels)


def _checked(values: Any, argument: str, has_labels: bool) -> np.ndarray:
    """The checked values, in their original shape."""
    n_rows, shape = values.shape[0], values.shape
    if not n_rows:
        return np.empty(shape)
    if argument in ("groups", "time"):
        return read_key_values(values, n_rows, argument)
    if has_labels and argument.startswith("y"):
        if shape[1:] == (1,):
            values = values[values.columns[0]] if hasattr(values, "columns") else np.ravel(values)
        classes, codes = read_labels(
            open_target(values, n_rows, argument.removeprefix("y"), ""), argument
        )
        return classes[codes].reshape(shape)
    numbers = read_matrix(values, n_rows, argument).reshape(shape)
    # Other partitions may have all the weight.
    if argument.startswith("sample_weight") and numbers.any():
        read_weights(numbers, n_rows, argument)
    return numbers
