"""Hard columns."""

import datetime
import decimal
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracles.samples import regression_sample, scores_of

from stagewise import load

X, Y = regression_sample(400)
NAMES = ["a b", "\"q\" 'r' [0]", "<script>alert(1)</script>", "温度"]
FRAME = pd.DataFrame(X, columns=NAMES)


def repeated(values, signs, times=100):
    return np.tile(values, times)[:, None], np.tile(signs, times)


@pytest.mark.parametrize(
    "values",
    [
        np.arange(20240101, 20240105),
        np.arange(20240101.0, 20240105),
        2**53 + np.arange(4),
        np.array([-(2**63), 2**62, 2**62 + 1, 2**63 - 1]),
        np.uint64(2**64 - 4) + np.arange(4, dtype=np.uint64),
        np.array([-1e-7, 0, 1e-7, 1]),
        1 + np.arange(4) * 2.0**-52,
        np.array([-np.inf, -1.7e308, 1.7e308, np.inf]),
        np.array([-np.inf, 0, np.inf, np.nan]),
    ],
    ids=lambda values: f"{values.dtype}-{values[2]}",
)
def test_neighbouring_values_are_told_apart(subject, values, tmp_path):
    for signs in ([-1, 1, 1, 1], [-1, -1, 1, 1], [-1, -1, -1, 1]):
        column, y = repeated(values, signs)
        model = subject.fit(column, y)
        assert subject.accuracy(model, column, y) == 1
    model.save(tmp_path / "model")
    scores = scores_of(model, column)
    assert_array_equal(scores_of(load(tmp_path / "model"), column), scores)
    assert_allclose([scores_of(model, row[None])[0] for row in column[:4]], scores[:4], atol=1e-12)


@pytest.mark.parametrize("scale", [1e-49, 1e300])
def test_the_scale_of_a_feature_does_not_matter(subject, scale):
    model = subject.fit(X * scale, Y)
    assert_array_equal(scores_of(model, X * scale), subject.scores(X, Y))


def test_only_being_missing_predicts_the_label(subject):
    is_missing = np.arange(len(X)) % 3 == 0
    model = subject.fit(np.where(is_missing[:, None], np.nan, X[:, :1]), 2.0 * is_missing - 1)
    present = np.array([-np.inf, -1e300, -2, 0, 0.5, 1e300, np.inf])[:, None]
    assert np.ptp(scores_of(model, present)) == 0
    assert subject.accuracy(model, np.vstack([present, [np.nan]]), [-1] * 7 + [1]) == 1


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize(
    ("values", "weights"),
    [([0.0, 5, 5, 5], None), ([0.0, 0, 0, 5], [1, 1, 1, 9])],
    ids=["rows", "weight"],
)
def test_a_first_missing_value_follows_the_heavier_child(subject, sign, values, weights):
    column, y = repeated(sign * np.array(values), np.array(values) - 1)
    model = subject.fit(column, y, weights and np.tile(weights, 100))
    missing, heavier, lighter = scores_of(model, np.array([[np.nan], [5.0 * sign], [0.0]]))
    assert missing == heavier != lighter


def test_a_rare_flag_in_two_million_rows_is_found(fixed):
    flag = np.zeros((2_000_000, 1), np.float32)
    flag[np.random.default_rng(0).choice(len(flag), 30, replace=False)] = 1
    model = fixed.fit(flag, 2 * flag[:, 0] - 1, n_estimators=2, learning_rate=1.0)
    unset, is_set = scores_of(model, np.array([[0.0], [1.0]]))
    assert is_set > unset + 1


def test_categories_are_matched_by_value(subject):
    for values in (["a", "b", "c", "d"], [-7, -1, 0, 10**12]):
        picks = np.arange(400) % 5
        column = pd.Categorical.from_codes(picks - 1, values)
        model = subject.fit(pd.DataFrame({"c": column}), np.where(np.isin(picks, [0, 2]), 1, -1))
        unseen = values[0] * 2
        other = pd.Categorical([*values, None, unseen], [unseen, *values[::-1]])
        assert subject.accuracy(model, pd.DataFrame({"c": other}), [-1, 1, -1, -1, 1, 1]) == 1
        assert np.ptp(scores_of(model, pd.DataFrame({"c": other}))[-2:]) == 0


def test_a_hundred_thousand_categories(fixed):
    codes = np.concatenate([np.arange(100_000), np.tile([99_998, 99_999], 5_000)])
    frame, y = pd.DataFrame({"c": pd.Categorical(codes)}), np.where(codes == 99_999, 1, -1)
    assert fixed.accuracy(fixed.fit(frame, y, n_estimators=3, learning_rate=1.0), frame, y) == 1


@pytest.mark.parametrize("rows_per_id", [1, 3])
def test_an_id_column_does_no_harm(subject, rows_per_id):
    X, y = regression_sample(3_000)
    plain = pd.DataFrame(X, columns=NAMES)
    ids = np.random.default_rng(1).permutation(len(y)) // rows_per_id
    scores = [
        subject.fit(frame[:600], y[:600]).score(frame[600:], subject.target(y[600:]))
        for frame in (plain, plain.assign(id=[f"user-{number}" for number in ids]))
    ]
    assert scores[1] > scores[0] - 0.02


def test_columns_are_matched_by_their_exact_names(subject, tmp_path):
    subject.fit(FRAME, Y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.feature_names_in_.tolist() == NAMES
    assert_array_equal(scores_of(model, FRAME[NAMES[::-1]]), subject.scores(X, Y))
    with pytest.raises(ValueError, match="温度"):
        model.predict(FRAME[NAMES[:3]])
    for use in (model.predict, lambda frame: subject.fit(frame, Y)):
        with pytest.raises(ValueError, match="a b"):
            use(FRAME[[*NAMES, "a b"]])


@pytest.mark.parametrize(
    ("low", "high", "kind"),
    [
        (1, 2, pa.int16()),
        (False, True, pa.bool_()),
        ("no", "yes", pa.string()),
        (decimal.Decimal("0.10"), decimal.Decimal("0.11"), pa.decimal128(5, 2)),
        (datetime.date(2024, 1, 1), datetime.date(2024, 1, 2), pa.date32()),
        (1_700_000_000, 1_700_000_001, pa.timestamp("s")),
        (1_700_000_000 * 10**9, 1_700_000_000 * 10**9 + 1, pa.timestamp("ns", "Asia/Tokyo")),
        (5, 6, pa.duration("ms")),
    ],
    ids=str,
)
def test_every_kind_of_column_from_every_library(fixed, low, high, kind):
    table, y = pa.table({"c": pa.array([low, high, None] * 100, kind)}), [-1, 1, -1] * 100
    frames = [
        table,
        pl.from_arrow(table),
        table.to_pandas(),
        table.to_pandas(types_mapper=pd.ArrowDtype),
    ]
    frames.append(frames[2].convert_dtypes())
    expected = fixed.scores(table, y)
    assert expected[1] > max(expected[0], expected[2])
    for trained_on in frames:
        model = fixed.fit(trained_on, y)
        for frame in frames:
            assert_array_equal(scores_of(model, frame), expected)


def test_the_layout_of_an_array_does_not_matter(subject, tmp_path):
    small = (X * 10 + 20).round().astype(np.uint8)
    plain, y, weights = small.astype(float), subject.target(Y), np.tile([1.0, 2.0], 200)
    np.save(tmp_path / "table.npy", plain)
    expected = subject.scores(plain.copy(), Y, weights.copy())
    for array in (plain, y, weights):
        array.flags.writeable = False
    for table in [
        plain,
        small,
        np.asfortranarray(plain, np.float32),
        plain.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
        plain[::-1].copy()[::-1],
        np.load(tmp_path / "table.npy", mmap_mode="r"),
    ]:
        assert_array_equal(scores_of(subject.new().fit(table, y, weights), table), expected)
        assert_array_equal(table, (X * 10 + 20).round())
    assert_array_equal(weights, np.tile([1.0, 2.0], 200))


def test_a_table_of_bytes_is_not_widened(fixed):
    table = np.random.default_rng(0).integers(0, 200, (30_000, 150), np.uint8)
    settings = {"n_estimators": 1, "max_leaf_nodes": 3, "n_jobs": 2}
    fixed.scores(table, table[:, 0] - 99.5, **settings)  # compiling takes memory too
    tracemalloc.start()
    try:
        fixed.scores(table, table[:, 0] - 99.5, **settings)
        assert tracemalloc.get_traced_memory()[1] < 5 * table.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_untidy_sparse_matrices_equal_their_dense_form(subject, layout):
    rng = np.random.default_rng(0)
    major, minor = (400, 6) if layout == "csr" else (6, 400)
    stored = rng.integers(-2, 3, 1_200) * 1.0, rng.integers(0, minor, 1_200)
    kind = getattr(scipy.sparse, f"{layout}_array")
    matrix = kind((*map(np.copy, stored), np.arange(major + 1) * (1_200 // major)), (400, 6))
    dense = matrix.toarray()
    y = dense[:, 0] - dense[:, 1] + rng.normal(size=400)
    assert_allclose(subject.scores(matrix, y), subject.scores(dense, y), atol=1e-12)
    assert_array_equal((matrix.data, matrix.indices), stored)
