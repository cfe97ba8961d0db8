"""One row, or a short frame, must be read just as the general reader would read it."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from stagewise.data import tables
from stagewise.data.rows import read_row, read_short_frame
from stagewise.data.sources import open_source
from stagewise.data.tables import encode_source, read_table
from stagewise.model.schema import Column, Schema
from stagewise.model.table import CELL_TYPES
from stagewise.runtime.threads import thread_pool

SCHEMA = Schema(2, ("a", "b"))


def cells(table):
    return np.array(table.columns, np.float64)


def by_columns(X, schema):
    return cells(encode_source(open_source(X, "X"), schema, "The model"))


def extremes(dtype):
    if dtype.kind == "f":
        return np.array([0.1, -np.inf, np.nan], dtype)
    return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 1], dtype)


@pytest.mark.parametrize("form", ["pandas", "polars", "polars with nulls"])
def test_no_mixture_of_number_types_rounds_a_value(form):
    for first, second in itertools.product(CELL_TYPES, repeat=2):
        columns = {"b": extremes(first), "a": extremes(second)}
        X = pd.DataFrame(columns) if form == "pandas" else pl.DataFrame(columns)
        X = X.shift(1) if form == "polars with nulls" else X
        assert read_short_frame(X, SCHEMA) or np.uint64 in (first, second)
        assert_array_equal(cells(read_table(X, SCHEMA)), by_columns(X, SCHEMA))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_short_frames_keep_the_general_readers_checks(frame):
    with pytest.raises(ValueError, match="lacks columns"):
        read_table(frame({"a": [1.0, 2], "c": [1.0, 2]}), SCHEMA)
    with pytest.raises(ValueError, match="Column 'b'"):
        read_table(frame({"a": [1, 2], "b": np.array([1, 2], "M8[ms]")}), SCHEMA)
    with pytest.raises(ValueError, match="0 sample"):
        read_table(frame({"a": np.zeros(0), "b": np.zeros(0)}), SCHEMA)
    with_empty = Schema(2, ("a", "b"), {1: Column("b", is_empty=True)})
    assert np.isnan(read_table(frame({"a": [1.0, 2], "b": [1.0, 2]}), with_empty).columns[1]).all()


@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("row", [[0, 1, 0, 1], [0, 0, 0, 0]])
def test_one_row_of_a_matrix(row, form, dtype):
    assert_array_equal(read_row(form(np.array([row], dtype)), Schema(4)), row)


def test_a_sparse_rows_absent_cells_may_be_missing():
    X = scipy.sparse.csr_array(([0.0, 2.0], [0, 2], [0, 2]), (1, 3))
    assert_array_equal(read_row(X, Schema(3, absent_is_missing=True)), [0, np.nan, 2])


@pytest.mark.parametrize("columns", [[1, 1], [2, 0], [-1, 2], [0, 3]])
def test_a_sparse_row_with_unusual_indices_is_left_to_the_general_reader(columns):
    X = scipy.sparse.csr_array(([1.0, 2.0], columns, [0, 2]), (1, 3))
    assert read_row(X, Schema(3)) is None


def test_columns_read_on_threads_give_the_same_cells_and_the_first_error(monkeypatch):
    monkeypatch.setattr(tables, "_CELLS_WORTH_THREADS", 0)
    schema = Schema(3, ("a", "b", "c"), {1: Column("b", "category", ("y", "x"))})
    X = pl.DataFrame({"a": [1.0, None, 3], "b": ["x", None, "y"], "c": [4, 5, 6]})
    found = read_table(X, schema, pool=thread_pool(2))
    assert_array_equal(cells(found), [[1, np.nan, 3], [1, -1, 0], [4, 5, 6]])
    with pytest.raises(ValueError, match="Column 'a'"):
        read_table(X.with_columns(a="b", c="b"), schema, pool=thread_pool(2))
