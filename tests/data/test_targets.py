"""Targets, labels and weights."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.class_weight import compute_class_weight

from stagewise.data.training import read_labelled_set, read_training_set

X = np.arange(8.0).reshape(4, 2)


@pytest.mark.parametrize(
    "classes",
    [
        np.array([3, 7, 42]),
        np.array([-128, 0, 127], np.int8),
        np.array([0, 2**40, 2**64 - 1], np.uint64),
        np.array([-1, 0, 5], np.float32),
        np.array(["a", "bb", "日本"]),
        np.array([b"a", b"b", b"c"]),
        np.array(["a", "b", "c"], object),
        np.array([1, 2, 3], "M8[ns]"),
    ],
)
def test_labels_keep_their_values_and_type(classes):
    training = read_training_set(X, classes[[2, 0, 1, 2]], classify=True)
    assert_array_equal(training.classes, classes, strict=True)
    assert_array_equal(training.y, np.array([2, 0, 1, 2], np.int32), strict=True)
    again = read_labelled_set(X[:2], classes[[2, 1]], None, training.schema, training.classes)
    assert_array_equal(again.y, np.array([2, 1], np.int32), strict=True)


@pytest.mark.parametrize("pair", [(False, True), ("no", "yes"), (3, 7)])
@pytest.mark.parametrize("form", [list, pd.Series, pd.Categorical, pd.array, pl.Series, pa.array])
def test_labels_from_every_library(form, pair):
    training = read_training_set(X, form([pair[1], pair[0], pair[0], pair[1]]), classify=True)
    assert [(type(label), label) for label in training.classes.tolist()] == [
        (type(label), label) for label in pair
    ]
    assert_array_equal(training.y, [1, 0, 0, 1])


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.Categorical, pl.Series, pa.array])
def test_targets_and_weights_from_every_library(form):
    training = read_training_set(X, form([4, 3, 2, 1]), form([1, 2, 3, 4]), classify=False)
    assert_array_equal(training.y, np.array([4.0, 3, 2, 1]), strict=True)
    assert_array_equal(training.weights, np.array([1.0, 2, 3, 4]), strict=True)


@pytest.mark.parametrize("form", [np.array, list, pd.DataFrame])
def test_a_column_vector_is_used_with_a_warning(form):
    with pytest.warns(DataConversionWarning, match="A column-vector y was passed"):
        assert_array_equal(read_training_set(X, form([[1], [2]] * 2), classify=False).y, [1, 2] * 2)


@pytest.mark.parametrize("classify", [False, True])
@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        (None, None, "requires y to be passed, but the target y is None"),
        ([0, 1, np.nan, np.nan], None, "y contains NaN.*row 2"),
        ([0, None, 1, 1], None, "y contains NaN.*row 1"),
        (pd.array([0, 1, 1, None]), None, "y contains NaN.*row 3"),
        (pd.Categorical([0, 1, None, 1]), None, "y contains NaN.*row 2"),
        ([0, -np.inf, 1, 1], None, "y contains infinity.*row 1"),
        ([0, 1, 1], None, "X has 4 rows and y has 3"),
        (np.ones((4, 2)), None, "y should be a 1d array"),
        (np.ones(4, complex), None, "Complex data not supported"),
        ([0, 1, 0, 1], [1], r"sample_weight.shape == \(1,\), expected \(4,\)"),
        ([0, 1, 0, 1], [1, 1, -1, -1], "Negative values in data passed to `sample_weight`.*row 2"),
        ([0, 1, 0, 1], [1, np.nan, 1, 1], "sample_weight contains NaN.*row 1"),
        ([0, 1, 0, 1], [1, 1, "2", 1], "sample_weight must hold numbers, but row 2 is '2'"),
        ([0, 1, 0, 1], [0, 0, 0, 0], "sample_weight is zero"),
    ],
)
def test_bad_targets_and_weights(y, weights, message, classify):
    with pytest.raises(ValueError, match=message):
        read_training_set(X, y, weights, classify=classify)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1, 1.5, 2], "Unknown label type: continuous. Row 2"),
        (pd.Categorical([0, 1.5, 1, 2]), "Unknown label type: continuous. Row 1"),
        (["a", 1, "b", 2], "Unknown label type"),
        (["a", "b", np.nan, "a"], "y contains NaN.*row 2"),
        (pl.Series(["a", None, "b", "a"]), "y contains NaN.*row 1"),
    ],
)
def test_bad_labels(y, message):
    with pytest.raises(ValueError, match=message):
        read_training_set(X, y, classify=True)


def test_whole_amounts_are_not_classes_but_many_small_classes_are():
    table = np.zeros((1600, 1))
    assert len(read_training_set(table, np.arange(1600) // 16, classify=True).classes) == 100
    with pytest.raises(ValueError, match=r"1,600 classes .* continuous"):
        read_training_set(table, np.arange(1600) * 1000.0, classify=True)


def test_labels_need_no_large_temporaries():
    n_rows = 10**6
    table, labels = np.broadcast_to(0.0, (n_rows, 1)), np.arange(n_rows) % 3
    tracemalloc.start()
    try:
        read_training_set(table, labels, classify=True)
        assert tracemalloc.get_traced_memory()[1] < 6 * n_rows
    finally:
        tracemalloc.stop()


def test_rows_of_zero_weight_teach_nothing():
    frame = pd.DataFrame({"c": list("abcb"), "id": [2**60, 1, 2, 3], "n": ["?", 1.5, 2, 3]})
    labels = np.array(list("xyzy"))
    weighted = read_training_set(frame, labels, [0, 1, 1, 1], classify=True)
    without = read_training_set(frame[1:], labels[1:], classify=True)
    assert weighted.schema == without.schema
    assert_array_equal(weighted.table.columns, without.table.columns)
    assert_array_equal(weighted.classes, ["y", "z"])
    assert_array_equal(weighted.y, without.y, strict=True)
    assert_array_equal(weighted.kept, [1, 2, 3])
    assert without.kept is None


def test_rows_of_zero_weight_leave_matrices():
    arguments = ([1, 2, 3, 4], [1, 0, 0, 2])
    dense = read_training_set(X, *arguments, classify=False)
    sparse = read_labelled_set(scipy.sparse.csc_array(X), *arguments, dense.schema, None)
    assert_array_equal(dense.table.columns.T, X[[0, 3]])
    assert_array_equal(sparse.table.matrix.toarray(), X[[0, 3]])
    assert_array_equal(sparse.y, [1, 4])
    assert_array_equal(sparse.weights, [1, 2])


@pytest.mark.parametrize("class_weight", ["balanced", {3: 2.5}, {3: 2, 7: 1, 99: 5}])
@pytest.mark.parametrize("weights", [None, np.array([1.0, 2, 3, 4])])
def test_class_weight_agrees_with_scikit_learn(class_weight, weights):
    y = np.array([3, 7, 7, 7])
    factors = compute_class_weight(class_weight, classes=np.unique(y), y=y, sample_weight=weights)
    training = read_training_set(X, y, weights, classify=True, class_weight=class_weight)
    assert_allclose(training.weights, factors[[0, 1, 1, 1]] * (1 if weights is None else weights))


@pytest.mark.parametrize("class_weight", ["even", {"0": 2}, {0: -1}, {0: np.nan}, {0: 0, 1: 0}])
def test_bad_class_weight(class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        read_training_set(X, [0, 1, 0, 1], classify=True, class_weight=class_weight)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[:, :1], list("abab"), None), "X_val has 1 features"),
        ((X, list("abcb"), None), "Row 2 of y_val is 'c'"),
        ((X, list("abab"), [1, -1, 1, 1]), "sample_weight_val"),
    ],
)
def test_errors_name_the_validation_arguments(arguments, message):
    training = read_training_set(X, list("abab"), classify=True)
    with pytest.raises(ValueError, match=message):
        read_labelled_set(*arguments, training.schema, training.classes)
