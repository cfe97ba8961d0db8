"""Columns of every type, from every library, become the same numbers."""

import datetime as dt
import json
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from stagewise.data.codes import BLOCK, count_codes, factorize, look_up
from stagewise.data.tables import read_row, read_table
from stagewise.data.training import read_training_set
from stagewise.model.limits import MAX_FEATURES, MAX_ROWS
from stagewise.model.schema import Schema
from stagewise.model.table import CELL_TYPES

NAN = np.nan
DAY = 86_400e6


def learn(X, n_rows=None, **options):
    n_rows = n_rows or (X.shape[0] if hasattr(X, "shape") else len(X))
    return read_training_set(X, np.zeros(n_rows), classify=False, **options)


def cells(table):
    assert all(column.dtype in CELL_TYPES for column in table.columns)
    return np.array([np.asarray(column, np.float64) for column in table.columns]).T


def encode(X, schema):
    return cells(read_table(X, schema))


# A column in Arrow, its kind, and the numbers it must become.
COLUMNS = {
    "float": (pa.array([1.5, None, -np.inf, np.inf]), "number", [1.5, NAN, -np.inf, np.inf]),
    "float32": (pa.array([0.5, None, 2, 3], "float32"), "number", [0.5, NAN, 2, 3]),
    "int": (
        pa.array([20240101, None, 20240102, 0], "int32"),
        "number",
        [20240101, NAN, 20240102, 0],
    ),
    "byte": (pa.array([255, 0, 1, 2], "uint8"), "number", [255, 0, 1, 2]),
    "id": (pa.array([2**60 + 1, None, 2**60, 2**60 + 2]), "number", [1, NAN, 0, 2]),
    "unsigned id": (
        pa.array([2**64 - 1, None, 2**64 - 2, 2**64 - 4], "uint64"),
        "number",
        [3, NAN, 2, 0],
    ),
    "flag": (pa.array([True, False, True, True]), "boolean", [1, 0, 1, 1]),
    "flag with gaps": (pa.array([True, None, False, True]), "boolean", [1, NAN, 0, 1]),
    "text": (pa.array(["日本", None, "b", "日本"]), "category", [0, -1, 1, 0]),
    "dictionary": (
        pa.array(["z", None, "a", ""]).dictionary_encode(),
        "category",
        [2, -1, 1, 0],
    ),
    "bytes": (pa.array([b"b", None, b"a", b"b"]), "category", [0, -1, 1, 0]),
    "decimal": (
        pa.array([Decimal("0.07"), None, Decimal("1234567.89"), Decimal("-3")]),
        "number",
        [0.07, NAN, 1234567.89, -3],
    ),
    "decimal id": (
        pa.array([Decimal(2**60 + 1), None, Decimal(2**60), Decimal(2**60)]),
        "number",
        [1, NAN, 0, 0],
    ),
    "date": (pa.array([1, None, -1, 0], pa.date32()), "datetime", [DAY, NAN, -DAY, 0]),
    "seconds": (pa.array([1, None, -1, 0], pa.timestamp("s")), "datetime", [1e6, NAN, -1e6, 0]),
    "zoned": (
        pa.array([1000, None, -1000, 0], pa.timestamp("ns", "Asia/Tokyo")),
        "datetime",
        np.array([1, NAN, -1, 0]) + DAY * 9 / 24,
    ),
    "nanoseconds": (
        pa.array([17 * 10**17 + 1, None, 17 * 10**17, 17 * 10**17 + 2], pa.timestamp("ns")),
        "datetime",
        [1, NAN, 0, 2],
    ),
    "duration": (pa.array([5, None, -5, 0], pa.duration("ms")), "duration", [5e3, NAN, -5e3, 0]),
    "time": (pa.array([1, None, 60, 0], pa.time32("s")), "duration", [1e6, NAN, 6e7, 0]),
    "empty": (pa.nulls(4), "category", [-1] * 4),
}
NULLABLE = {
    pa.int32(): pd.Int32Dtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.uint64(): pd.UInt64Dtype(),
    pa.float32(): pd.Float32Dtype(),
    pa.bool_(): pd.BooleanDtype(),
    pa.string(): pd.StringDtype("python"),
}
FORMS = {
    "arrow": lambda table: table,
    "batch": lambda table: table.combine_chunks().to_batches()[0],
    "chunked": lambda table: pa.concat_tables([table[:1], table[1:]]),
    "polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas(integer_object_nulls=True),
    "nullable": lambda table: table.to_pandas(types_mapper=NULLABLE.get),
    "arrow-backed": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "records": lambda table: table.to_pylist(),
}
TABLE = pa.table({name: entry[0] for name, entry in COLUMNS.items()})
EXPECTED = np.array([entry[2] for entry in COLUMNS.values()]).T


@pytest.mark.parametrize("form", FORMS)
def test_every_library_gives_the_same_schema_and_numbers(form):
    X = FORMS[form](TABLE)
    training, reference = learn(X), learn(TABLE).schema
    assert training.schema == reference
    assert [column.kind for column in reference.columns] == [each[1] for each in COLUMNS.values()]
    assert_array_equal(cells(training.table), EXPECTED)
    restored = Schema.from_state(json.loads(json.dumps(reference.to_state())))
    assert restored == reference
    assert_array_equal(encode(X, restored), EXPECTED)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("form", FORMS)
def test_one_row_agrees_with_the_table(form, order):
    schema = learn(TABLE).schema
    for row, expected in enumerate(EXPECTED):
        X = FORMS[form](TABLE.select(TABLE.column_names[::order]).slice(row, 1))
        assert_array_equal(read_row(X, schema), expected)
        assert_array_equal(encode(X, schema), [expected])


def test_dicts_of_scalars_and_of_columns_and_lazy_frames():
    schema = learn(TABLE).schema
    record = TABLE.to_pylist()[2]
    assert_array_equal(read_row(record, schema), EXPECTED[2])
    assert_array_equal(encode(record, schema), EXPECTED[2:3])
    assert_array_equal(encode(TABLE.to_pydict(), schema), EXPECTED)
    assert_array_equal(encode(pl.from_arrow(TABLE).lazy(), schema), EXPECTED)


@pytest.mark.parametrize(
    "X",
    [
        np.ones((1, 2)),
        {"n": 1.0},
        {"n": "1,5", "c": "a"},
        {"n": np.str_("1,5"), "c": "a"},
        {"n": np.datetime64(1, "ns"), "c": "a"},
        {"n": [1.0], "c": ["a"]},
        {"n": 1.0, "c": pl.Series(["a"])},
        pd.DataFrame({"n": [1, 2], "c": ["a", "b"]}),
        pd.DataFrame([[1, 2, "a"]], columns=["n", "n", "c"]),
    ],
)
def test_read_row_leaves_everything_else_to_read_table(X):
    assert read_row(X, learn([{"n": 1.0, "c": "a"}]).schema) is None


def test_times_that_python_cannot_hold_are_ordered_in_one_row_too():
    schema = learn(pl.DataFrame({"t": [dt.datetime(2020, 1, 1)]})).schema
    X = pl.DataFrame({"t": pl.Series([10**18]).cast(pl.Datetime("ms"))})
    assert read_row(X, schema)[0] == encode(X, schema)[0, 0] == 2.0**63


@pytest.mark.parametrize("dtype", [*CELL_TYPES, np.dtype(bool)])
def test_numeric_data_is_not_copied(dtype):
    matrix = np.ones((6, 4), dtype)[::2, ::-1]
    matrix.flags.writeable = False
    training = learn(matrix)
    assert training.schema.is_plain
    assert training.schema.names is None
    for table in (training.table, read_table(matrix, training.schema)):
        assert np.shares_memory(table.columns, matrix)
    vector = np.ones(3, dtype)
    for frame in (pd.DataFrame({"a": vector}, copy=False), pl.DataFrame({"a": vector})):
        if dtype.kind != "b" or isinstance(frame, pd.DataFrame):
            assert np.shares_memory(learn(frame).table.columns[0], vector)


@pytest.mark.parametrize("dtype", ["f2", "g", ">f4", ">f8", ">i4", ">u8", "O"])
def test_other_numeric_types_are_converted(dtype):
    values = [[1, 2], [3, 400]]
    training = learn(np.array(values, dtype))
    assert_array_equal(cells(training.table), values)
    assert_array_equal(encode(np.array(values, dtype), training.schema), values)


def test_lists_string_arrays_masks_and_record_arrays():
    training = learn([[1.5, "b", None], [2, "a", 3], [NAN, "b", 4]])
    assert_array_equal(cells(training.table), [[1.5, 0, NAN], [2, 1, 3], [NAN, 0, 4]])
    assert_array_equal(training.schema.category_counts, [0, 2, 0])
    assert_array_equal(cells(learn(np.array([["b"], ["a"], ["b"]])).table), [[0], [1], [0]])
    assert_array_equal(cells(learn(np.ma.array([[1], [9]], mask=[[0], [1]])).table), [[1], [NAN]])
    assert learn(np.zeros(2, [("a", "f4"), ("b", "U1")])).schema.names == ("a", "b")
    assert_array_equal(cells(learn([[2**60, 0.5], [2**60 + 1, 1]]).table), [[0, 0.5], [1, 1]])


def clustered(low, high):
    centres = st.sampled_from([low, high, 0, 2**53, 2**62]) | st.integers(low, high)
    return st.builds(
        lambda centre, step: min(high, max(low, centre + step)), centres, st.integers(-4, 4)
    )


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_distinct_integers_stay_distinct_and_ordered(dtype, data):
    integers = st.lists(
        clustered(np.iinfo(dtype).min, np.iinfo(dtype).max), min_size=1, unique=True
    )
    seen = sorted(data.draw(integers))
    training = learn({"id": np.array(seen, dtype)}, len(seen))
    schema = Schema.from_state(json.loads(json.dumps(training.schema.to_state())))
    assert (np.diff(cells(training.table)[:, 0]) > 0).all()
    assert_array_equal(encode(np.array(seen, dtype)[:, None], schema), cells(training.table))
    new = sorted(seen + data.draw(integers))
    encoded = encode({"id": np.array(new, dtype)}, schema)[:, 0]
    assert (np.diff(encoded) >= 0).all()
    assert_array_equal([read_row({"id": number}, schema)[0] for number in new], encoded)


def test_large_integers_in_a_matrix_and_later_as_floats():
    training = learn(np.array([[2**60], [2**60 + 1]]))
    assert not training.schema.is_plain
    assert_array_equal(cells(training.table), [[0], [1]])
    assert_array_equal(encode(np.array([[2.0**60], [NAN]]), training.schema), [[0], [NAN]])


def test_codes_follow_frequency_then_value_and_not_row_order():
    values = np.array(list("ddbbcaaa"))
    for seed in range(3):
        column = pd.Categorical(np.random.default_rng(seed).permutation(values), list("zdcba"))
        assert learn(pd.DataFrame({"c": column})).schema.columns[0].categories == tuple("abdc")


@pytest.mark.parametrize(
    "column",
    [[1, -5, 9, None], np.array([1, -5, 9, NAN]), pd.Categorical([1, -5, 9, None], [9, -5, 1])],
)
def test_numeric_categories_match_by_value(column):
    schema = learn(pd.DataFrame({"c": pd.Categorical([-5, 1, 1])})).schema
    assert_array_equal(encode({"c": column}, schema)[:, 0], [0, 1, -1, -1])


@pytest.mark.parametrize(
    "as_column",
    [
        pd.Categorical,
        lambda names: pd.Series(names, dtype=object),
        pa.array,
        pl.Series,
        lambda names: pl.Series(names, dtype=pl.Categorical),
        lambda names: pl.Series(names, dtype=pl.Enum(names[::-1])),
    ],
)
@pytest.mark.parametrize("count", [127, 128, 129, 100_000])
def test_many_categories(as_column, count):
    names = [f"{number:06}" for number in range(count)]
    column = as_column(names)
    training = learn({"c": column}, count)
    assert_array_equal(training.table.columns[0], np.arange(count))
    assert_array_equal(encode({"c": column[-2:]}, training.schema)[:, 0], [count - 2, count - 1])


def test_periods_are_the_dates_they_start_on():
    training = learn(pd.DataFrame({"month": pd.period_range("1970-01", periods=2, freq="M")}))
    assert_array_equal(cells(training.table), [[0], [31 * DAY]])


def test_intervals_and_dates_as_categories():
    frame = pd.DataFrame(
        {"band": pd.cut([1, 9, 9], [0, 5, 10]), "day": pd.to_datetime(["2020", "2021", "2021"])}
    )
    schema = learn(frame, categorical_features=["band", "day"]).schema
    assert_array_equal(encode(frame, schema), [[1, 1], [0, 0], [0, 0]])
    assert_array_equal(read_row({"band": "(0, 5]", "day": dt.date(2020, 1, 1)}, schema), [1, 1])


@pytest.mark.parametrize(
    ("chosen", "counts"),
    [
        ("from_dtype", [0, 2, 2]),
        (None, [0, 0, 2]),
        ([], [0, 0, 2]),
        (["n"], [2, 0, 2]),
        (np.array([0, 1]), [2, 2, 2]),
        ([True, False, False], [2, 0, 2]),
    ],
)
def test_categorical_features(chosen, counts):
    frame = pd.DataFrame({"n": [0.5, 7], "c": pd.Categorical([3, 4]), "s": ["a", "b"]})
    assert_array_equal(learn(frame, categorical_features=chosen).schema.category_counts, counts)


@pytest.mark.parametrize("chosen", ["n", ["absent"], [1], [-1], [True, True], [0.5], 0])
def test_bad_categorical_features(chosen):
    with pytest.raises(ValueError, match="categorical_features"):
        learn(pd.DataFrame({"n": [1]}), categorical_features=chosen)


def test_columns_match_by_name_and_spare_ones_are_not_read():
    names = ["<script>", 'a "b" [c]']
    schema = learn(pd.DataFrame([[1, 2]], columns=names)).schema
    assert schema.names == tuple(names)
    X = pd.DataFrame([[{}, 20, 10, 0]], columns=["spare", *names[::-1], "spare"])
    assert_array_equal(encode(X, schema), [[10, 20]])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ({"n": [1]}, "lacks columns that Model was fitted on: 'c'"),
        (pd.DataFrame([[1, 2, "a"]], columns=["n", "n", "c"]), "duplicate column names: 'n'"),
        ({"n": ["1,5"], "c": ["a"]}, "Column 'n' of X .* text, such as '1,5'"),
        ({"n": np.array([1], "M8[s]"), "c": ["a"]}, "Column 'n' of X .* now holds dates"),
        ({"n": [1], "c": [7]}, "Column 'c' of X .* held text .* numbers, such as 7"),
        ({"n": [1, 2], "c": ["a"]}, "Column 'c' of X is not a list of 2"),
        ([{"n": 1, "c": "a"}, {"n": 1}], "Column 'c' of X .* Row 1 lacks it"),
        (np.ones((2, 1)), "X has 1 features, but Model is expecting 2 features as input"),
        (scipy.sparse.eye_array(2), "sparse.*'c'"),
    ],
)
def test_tables_that_do_not_fit_the_schema(X, message):
    with pytest.raises(ValueError, match=message):
        read_table(X, learn([{"n": 1.0, "c": "a"}]).schema, owner="Model")


def test_a_column_with_no_values_fits_any_kind():
    schema = learn(TABLE).schema
    expected = [[-1 if column.kind == "category" else NAN for column in schema.columns]]
    for gap in (np.array([NAN]), [None], pd.Categorical([None], ["unused"]), [pd.NaT]):
        assert_array_equal(encode(dict.fromkeys(schema.names, gap), schema), expected)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones(3), "Reshape your data"),
        (np.ones((3, 2, 2)), "got 3D array"),
        (np.ones((0, 3)), r"0 sample\(s\)"),
        (np.ones((3, 0)), r"0 feature\(s\) \(shape=\(3, 0\)\) while a minimum of 1 is required."),
        (np.ones((3, 1), complex), "Complex data not supported"),
        ([[1, 2], [3, 4], [5]], "Row 2 of X has 1 values"),
        (pd.DataFrame(np.eye(3), columns=list("aba")), "duplicate column names: 'a'"),
        (pd.DataFrame({"price": [1.5, 2, "n/a"]}), "Column 'price' of X .* row 2 is 'n/a'"),
        (np.broadcast_to(0.0, (MAX_ROWS + 1, 1)), "rows; the limit is"),
        (np.broadcast_to(0.0, (3, MAX_FEATURES + 1)), "columns; the limit is"),
        (scipy.sparse.csr_array(np.full((3, 1), 2**60)), "past 2..53"),
        (scipy.sparse.csr_array(([1.0], [7], [0, 1, 1, 1]), (3, 2)), "X cannot be used"),
    ],
)
def test_bad_training_tables(X, message):
    with pytest.raises(ValueError, match=message):
        learn(X, 3)


def test_a_cell_that_is_a_collection():
    with pytest.raises(TypeError, match=r"Column 1 of X .* argument must be .* string.* number"):
        learn(np.array([[1, {"a": 1}]], object))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool])
def test_sparse_equals_its_dense_form_and_is_left_untouched(layout, dtype):
    parts = (np.array([1, 0, 2, 3], dtype), [2, 1, 2, 0], [0, 3, 3, 4])
    original = scipy.sparse.csr_matrix(parts, (3, 3))
    X = original.copy().asformat(layout)
    stored = X.nnz
    training = learn(X)
    for table in (training.table, read_table(X, training.schema)):
        assert table.matrix.format in ("csr", "csc")
        assert table.matrix.has_canonical_format
        assert table.matrix.dtype in CELL_TYPES
        assert_array_equal(table.matrix.toarray(), original.toarray())
    assert X.nnz == stored
    assert X.dtype == dtype


def test_a_million_sparse_columns_need_no_description():
    schema = learn(scipy.sparse.csr_array((2, 10**6))).schema
    assert len(json.dumps(schema.to_state())) < 100
    assert schema.category_counts.shape == (10**6,)


@pytest.mark.parametrize("length", [0, 5, 2 * BLOCK + 1])
@pytest.mark.parametrize(
    ("dtype", "n_codes"), [("i1", 1), ("i1", 128), ("i2", 300), ("i4", 40_000)]
)
def test_code_helpers_agree_with_plain_numpy(length, dtype, n_codes):
    random = np.random.default_rng(0)
    both = random.integers(-1, n_codes, 2 * length).astype(dtype)
    for codes in (both[:length], both[::2]):
        counts = np.bincount(codes[codes >= 0], minlength=n_codes)
        assert_array_equal(count_codes(codes, n_codes), counts)
        table = random.integers(-1, 100, n_codes + 1).astype(dtype)
        assert_array_equal(look_up(codes, table), table[codes])
        for numbers in (codes, codes * 1.0, codes / 2, codes - np.int64(2**62)):
            positions, distinct = factorize(numbers)
            assert_array_equal(distinct[positions], numbers)


def test_no_table_library_is_needed():
    script = (
        "import sys; sys.modules.update(pandas=None, polars=None, pyarrow=None)\n"
        "from stagewise.data.training import read_training_set\n"
        "print(read_training_set([[1, 'a'], [2, 'b']], ['x', 'y'], classify=True).y)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[0 1]"
