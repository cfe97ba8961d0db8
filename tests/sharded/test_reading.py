"""A table in batches has the schema and the numbers that it would have whole."""

import enum
import gc
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from oracles.sharding import run_workers

from stagewise.data.batches import Batches, NamedSpillFile, SpillFile
from stagewise.data.training import read_training_set
from stagewise.model.batched import joined
from stagewise.runtime.shard import Shard

DAY = pd.Timestamp("2024-03-01").as_unit("ns")
NANOSECOND = pd.Timedelta(1, "ns")
COLUMNS = {
    "whole_then_gaps": [[1, 2], [np.nan, 2.5]],
    "nullable": [pd.array([None, None], "Int64"), pd.array([4, None], "Int64")],
    "flags_then_gaps": [[True, False], [None, True]],
    "flags": [[True, True], [False, True]],
    "empty_then_text": [[np.nan, np.nan], ["b", "a"], ["a", None]],
    "nothing_then_numbers": [[None, None], [1.5, 2.0]],
    "nothing": [[None, None], [None]],
    "commonest_only_overall": [["a", "a", "c"], ["b", "b", "c"], ["d", "d", "c"]],
    "other_categories": [pd.Categorical(["x", "y"], ["y", "x", "q"]), pd.Categorical(["z", "y"])],
    "declared_numbers": [pd.Categorical([3, 3, 1]), pd.Categorical([1, 1, 9])],
    "large_integers": [[2**60 + 5, 2**60 + 9], [2**60 + 1, 2**60 + 3]],
    "far_integers": [[-(2**62), 2**62 + 1, 5], [2**62 + 2, 7, 8], [2**62, 6, 9]],
    "late_nanoseconds": [[DAY, DAY + pd.Timedelta(2, "s")], [DAY + NANOSECOND, DAY, None]],
    "far_nanoseconds": [
        [DAY, DAY + NANOSECOND],
        [DAY - pd.Timedelta(9999, "D"), DAY + 3 * NANOSECOND],
    ],
    "other_time_units": [
        pd.DatetimeIndex([DAY]).as_unit("s"),
        pd.DatetimeIndex([DAY + NANOSECOND]),
    ],
    "durations": [pd.to_timedelta([1, None], "h"), pd.to_timedelta([30], "h")],
}


def read_together(parts, y=None, n_workers=2, classify=False, **options):
    """Each worker's schema and classes, and the whole table's numbers."""
    sizes = np.array([part.shape[0] for part in parts])

    def work(comm):
        shard = Shard(sizes, np.arange(len(parts))[comm.rank :: n_workers], comm)
        scratch = SpillFile(None)
        X = Batches([scratch.keep(parts[at]) for at in shard.own], shard)
        own_y = np.zeros(shard.n_own) if y is None else y[comm.rank]
        rows = read_training_set(X, own_y, classify=classify, **options)
        cells = joined(rows.table, lambda batch: np.column_stack(list(batch.columns)))
        return rows, shard.numbers(), cells

    rows, numbers, cells = zip(*run_workers(n_workers, work), strict=True)
    return rows, np.concatenate(cells)[np.concatenate(numbers).argsort()]


def check_reading(parts, whole, n_workers, **options):
    expected = read_training_set(whole, np.zeros(len(whole)), classify=False, **options)
    rows, cells = read_together(parts, n_workers=n_workers, **options)
    assert [own.schema for own in rows] == [expected.schema] * n_workers
    assert_array_equal(cells.T, list(expected.table.columns))


@pytest.mark.parametrize("n_workers", [1, 3])
@pytest.mark.parametrize("chosen", ["from_dtype", ["x"], None])
@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_whose_batches_differ(name, chosen, n_workers):
    parts = [pd.DataFrame({"x": cells}) for cells in COLUMNS[name]]
    whole = pd.concat(parts)
    if isinstance(parts[0].x.dtype, pd.CategoricalDtype):
        whole = whole.astype("category")
    check_reading(parts, whole, n_workers, categorical_features=chosen)


@pytest.mark.parametrize("chosen", ["from_dtype", [1]])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float16, object])
def test_matrices(dtype, chosen):
    whole = np.random.default_rng(0).integers(0, 3, (9, 2)).astype(dtype)
    check_reading(np.split(whole, [0, 4, 4]), whole, 2, categorical_features=chosen)


def test_columns_are_matched_by_name():
    parts = [pa.table({"a": [1.0], "b": ["x"]}), pa.table({"b": ["y"], "a": [2.0]})]
    check_reading(parts, pa.table({"a": [1.0, 2.0], "b": ["x", "y"]}), 2)


@pytest.mark.parametrize(
    "labels",
    [
        [[3, 1], [2, 3]],
        [["b", "a"], ["long", "a"]],
        [[True, True], [False, False]],
        [[1, 1], [2.0, 1]],
    ],
)
def test_classes_are_those_of_all_the_workers(labels):
    rows, _ = read_together([np.zeros((2, 1))] * 2, list(map(np.array, labels)), classify=True)
    expected = np.unique(np.concatenate(labels))
    for own, given in zip(rows, labels, strict=True):
        assert own.classes.tolist() == expected.tolist() and own.classes.dtype == expected.dtype
        assert own.classes[own.y].tolist() == given


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([pd.DataFrame({"a": [1, 2]}), pd.DataFrame({"a": ["?"]})], "'a' of X .* one row is '\\?'"),
        ([pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [1]})], "lacks columns .* 'a'"),
        ([np.zeros((1, 2)), np.zeros((1, 3))], "has 3 features"),
        ([np.zeros((0, 2)), np.zeros((0, 2))], "0 sample"),
        ([scipy.sparse.csr_array(np.eye(2))] * 2, "must be dense"),
    ],
)
def test_batches_that_make_no_table(parts, message):
    with pytest.raises(ValueError, match=message):
        read_together(parts)


def test_labels_that_cannot_be_sorted_together():
    with pytest.raises(ValueError, match="cannot be sorted"):
        read_together([np.zeros((1, 1))] * 2, [np.array([1]), np.array(["a"])], classify=True)


@pytest.mark.parametrize(("kind", "modes"), [(SpillFile, []), (NamedSpillFile, [0])])
def test_a_scratch_file_is_private_and_goes_with_its_values(tmp_path, kind, modes):
    local = enum.Enum("Local", "A B")
    frames = [pd.DataFrame({"a": np.arange(n + 0.5), "b": "x", "c": local.B}) for n in (5, 2, 99)]
    loaders = list(map(kind(str(tmp_path)).keep, frames))
    for at, frame in enumerate(frames):
        pd.testing.assert_frame_equal(loaders[at](), frame)
    assert [file.stat().st_mode & 0o77 for file in tmp_path.iterdir()] == modes
    with pytest.raises(TypeError, match="belongs to the process"):
        pickle.dumps(loaders[0])
    del loaders
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(OSError, match=r"temporary file in .*absent"):
        SpillFile(str(tmp_path / "absent")).keep(1)
