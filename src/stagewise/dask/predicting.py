"""Running a fitted estimator's method on each partition, when Dask comes to compute it."""

import uuid
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import cloudpickle
import dask
import dask.array as da
import numpy as np

from stagewise.dask.alignment import refuse_separate_shuffles
from stagewise.dask.partitions import by_rows, is_frame, partitions_of
from stagewise.data.lazy import is_dask
from stagewise.data.tables import check_columns


class Prediction:
    """`axes` has the labels along each axis of one row's result, which is a float or a class."""

    def __init__(
        self,
        estimator: Any,
        method: Callable[..., np.ndarray],
        axes: Sequence[Sequence[Any]],
        classes: np.ndarray | None,
    ) -> None:
        self.estimator, self.method, self.axes = estimator, method, axes
        self.example = np.zeros((1, *map(len, axes))) if classes is None else classes

    def lazily(self, X: Any, offset: Any) -> Any:
        """A collection like X, from the estimator as it is now."""
        X = by_rows(X, "X")
        if is_frame(X):
            check_columns(X._meta, self.estimator.schema_, type(self.estimator).__name__)
        offsets = [] if offset is None else [_aligned_offset(X, offset)]
        # One task holds the model, so that it reaches each worker once.
        key = f"stagewise-model-{uuid.uuid4().hex}"
        task = dask.delayed(cloudpickle.loads)(cloudpickle.dumps(self), dask_key_name=key)
        if is_frame(X):
            meta = _predict_frame(X._meta, self)
            return X.map_partitions(
                _predict_frame, task, *offsets, meta=meta, enforce_metadata=False
            )
        new_axes = dict(zip("ab", map(len, self.axes), strict=False))
        return da.blockwise(
            _predict,
            "r" + "".join(new_axes),
            *(X, "rc", task, None),
            *(entry for values in offsets for entry in (values, "ro"[: values.ndim])),
            new_axes=new_axes,
            concatenate=True,
            align_arrays=False,
            meta=self.example[:0],
        )


def _predict(X: Any, prediction: Prediction, offset: Any = None) -> np.ndarray:
    if offset is not None and len(offset) != X.shape[0]:
        raise ValueError(
            f"A partition of X has {X.shape[0]:,} rows, but that of offset has {len(offset):,}."
        )
    if not X.shape[0]:
        return prediction.example[:0]
    options = {} if offset is None else {"offset": offset}
    return prediction.method(prediction.estimator, X, **options)


def _predict_frame(X: Any, prediction: Prediction, offset: Any = None) -> Any:
    import pandas as pd

    values = _predict(X, prediction, offset)
    if not prediction.axes:
        return pd.Series(values, X.index, pd.Series(prediction.example).dtype)
    # Parquet needs the names to be text.
    columns = ["_".join(map(str, labels)) for labels in product(*prediction.axes)]
    return pd.DataFrame(values.reshape(len(X), len(columns)), X.index, columns)


def _aligned_offset(X: Any, offset: Any) -> Any:
    """The offset as a collection of X's kind and partitions. Nothing is computed to find those."""
    offset = by_rows(offset if is_dask(offset) else da.asarray(np.asarray(offset)), "offset")
    refuse_separate_shuffles(partitions_of({"X": X, "offset": offset}))
    if is_frame(offset) and not is_frame(X):
        offset = offset.to_dask_array()
    if not is_frame(X) and not np.isnan(X.shape[0] + offset.shape[0]):
        if len(offset) != len(X):
            raise ValueError(f"offset has {len(offset):,} rows, but X has {len(X):,}.")
        return offset.rechunk({0: X.chunks[0]})
    if offset.npartitions != X.npartitions:
        raise ValueError(
            f"offset has {offset.npartitions} partition(s) and X has {X.npartitions}, of lengths "
            "that are not known yet. Pass a column of the same Dask frame as X, or use "
            "arrays and their compute_chunk_sizes()."
        )
    if is_frame(X) and not is_frame(offset):
        import dask.dataframe as dd

        return dd.from_dask_array(offset)
    return offset
