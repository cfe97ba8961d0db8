"""Columns of pandas, Polars and Arrow as vectors.

Each library is asked for its own buffers, codes and string hashing, and is imported only once one
of its objects has arrived.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any
from zoneinfo import ZoneInfo

import narwhals.dependencies as installed
import numpy as np

from stagewise.data.cells import NANOSECONDS
from stagewise.data.codes import code_type
from stagewise.data.vectors import Coded, Numbers, Vector, from_array, from_objects
from stagewise.model.zone import MIXED, UNKNOWN_OFFSET, zone_of


def read_vector(column: Any) -> Vector:
    """Any one-dimensional collection of cells."""
    if isinstance(column, np.ndarray):
        return from_array(column)
    if isinstance(column, list | tuple | range):
        return from_objects(column)
    if is_pandas_vector(column):
        return _from_pandas(getattr(column, "array", column))
    if (pl := installed.get_polars()) and isinstance(column, pl.Series):
        return _from_polars(column)
    if is_arrow_vector(column):
        return _from_arrow(column)
    return from_array(np.asarray(column))


def is_pandas_vector(column: Any) -> bool:
    pd = installed.get_pandas()
    return pd is not None and isinstance(
        column, (pd.Series, pd.Index, pd.api.extensions.ExtensionArray)
    )


def is_arrow_vector(column: Any) -> bool:
    pa = installed.get_pyarrow()
    return pa is not None and isinstance(column, pa.Array | pa.ChunkedArray)


def _from_pandas(array: Any) -> Vector:
    pd = installed.get_pandas()
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        if len(dtype.categories) > len(array) and not dtype.ordered:
            array = array.remove_unused_categories()
        return Coded(array.codes, array.categories.tolist(), True, bool(dtype.ordered))
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return _from_arrow(array.__arrow_array__())
    if isinstance(array, pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray):
        missing = array.isna()
        values = array.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return from_array(values, missing if missing.any() else None)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return replace(from_array(np.asarray(array.tz_convert(None))), zone=zone_of(dtype.tz))
    return from_array(np.asarray(array))


def _from_polars(series: Any) -> Vector:
    pl = installed.get_polars()
    dtype = series.dtype
    if dtype.is_float():  # Arrow fills gaps in half the time
        return (
            _from_arrow(series.to_arrow()) if series.has_nulls() else from_array(series.to_numpy())
        )
    if dtype == pl.String:  # Arrow is quicker to find the distinct values, and reads them in place
        return _from_arrow(series.to_arrow(compat_level=pl.CompatLevel.newest()))
    if dtype in (pl.Categorical, pl.Enum):
        return _polars_categories(series)
    if dtype.is_decimal() or dtype == pl.Int128 or dtype == getattr(pl, "UInt128", pl.Int128):
        # Through text, because only parsing rounds a decimal to the nearest float.
        text = series.cast(pl.String)
        whole = text.cast(pl.Int64, strict=False)
        is_whole = whole.null_count() == text.null_count()
        return _from_polars(whole if is_whole else text.cast(pl.Float64))
    missing = series.is_null().to_numpy() if series.null_count() else None
    if dtype.is_temporal():
        unit = "D" if dtype == pl.Date else getattr(dtype, "time_unit", "ns")
        ticks = series.to_physical().cast(pl.Int64).fill_null(0).to_numpy()
        if dtype not in (pl.Date, pl.Datetime):
            return Numbers(ticks, "duration", missing, NANOSECONDS[unit])
        name = getattr(dtype, "time_zone", None)
        zone = None if name is None else zone_of(ZoneInfo(name))
        return Numbers(ticks, "datetime", missing, NANOSECONDS[unit], zone)
    if dtype.is_integer() or dtype == pl.Boolean:
        filled = series if missing is None else series.fill_null(strategy="zero")
        return from_array(filled.to_numpy(), missing)
    return from_objects(series.to_list())


def _polars_categories(series: Any) -> Coded:
    pl = installed.get_polars()
    is_ordered = series.dtype == pl.Enum
    # A category type's codes may be shared with other columns, and so be far more than the rows.
    if not is_ordered and (series.to_physical().max() or 0) > 64 + len(series) // 16:
        series = series.cast(pl.String).cast(pl.Categorical(pl.Categories.random()))
    if is_ordered:
        values = series.dtype.categories.to_list()
    else:
        highest = series.to_physical().max()
        values = list(islice(series.dtype.categories, 0 if highest is None else highest + 1))
    signed = {1: pl.Int8, 2: pl.Int16, 4: pl.Int32}[code_type(len(values)).itemsize]
    return Coded(
        series.to_physical().cast(signed).fill_null(-1).to_numpy(), values, True, is_ordered
    )


def _from_arrow(array: Any) -> Vector:
    import pyarrow as pa

    types, dtype = pa.types, array.type
    if types.is_dictionary(dtype):
        return _arrow_dictionary(array, is_declared=True)
    if types.is_string(dtype) or types.is_large_string(dtype) or types.is_string_view(dtype):
        return _arrow_dictionary(array.dictionary_encode(), is_declared=False)
    if types.is_decimal(dtype):
        with suppress(pa.ArrowInvalid):
            return _from_arrow(array.cast(pa.int64()))
        return _from_arrow(array.cast(pa.string()).cast(pa.float64()))
    if types.is_time(dtype):
        return _from_arrow(array.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns")))
    if (types.is_integer(dtype) or types.is_boolean(dtype)) and array.null_count:
        filled = array.fill_null(pa.scalar(0).cast(dtype))
        return from_array(np.asarray(filled), np.asarray(array.is_null()))
    if types.is_timestamp(dtype) and dtype.tz:
        zone = MIXED if dtype.tz == UNKNOWN_OFFSET else zone_of(pa.scalar(0, dtype).as_py().tzinfo)
        return replace(from_array(array.to_numpy(zero_copy_only=False)), zone=zone)
    if types.is_primitive(dtype) and not types.is_null(dtype):
        return from_array(array.to_numpy(zero_copy_only=False))
    return from_objects(array.to_pylist())


def _arrow_dictionary(array: Any, *, is_declared: bool) -> Coded:
    if hasattr(array, "combine_chunks"):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if len(array.dictionary) > len(array) and not array.type.ordered:
        array = array.dictionary_decode().dictionary_encode()
    indices, dtype = array.indices, code_type(len(array.dictionary))
    filled = indices.cast(dtype.name).fill_null(-1) if indices.null_count else indices
    codes = filled.to_numpy().astype(dtype, copy=False)
    return Coded(codes, array.dictionary.to_pylist(), is_declared, array.type.ordered)
