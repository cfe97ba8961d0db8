import numpy as np
import pyarrow as pa
import pytest
from oracles.backends import splitter_of

from stagewise.cli.algorithms import Task
from stagewise.cli.target import guess_task
from stagewise.data.training import read_training_set
from stagewise.io.chunked import ChunkedColumn
from stagewise.io.parsing import Parsed
from stagewise.io.store import ChunkStore
from stagewise.io.table import RawColumn


@pytest.mark.parametrize(
    ("kind", "values", "task"),
    [
        ("category", ["a", "b", "c"], Task.CLASSIFICATION),
        ("boolean", [True, False], Task.CLASSIFICATION),
        ("number", [0.0, 1.0, 1.0], Task.CLASSIFICATION),
        ("number", list(range(20)) * 2, Task.CLASSIFICATION),
        ("number", list(range(21)) * 9, Task.REGRESSION),
        ("number", [120, 340, 90, 275], Task.REGRESSION),
        ("number", [0.5, 1.5] * 9, Task.REGRESSION),
    ],
)
def test_the_task_follows_from_the_target(kind, values, task):
    cells = ChunkedColumn(
        [ChunkStore().put(pa.chunked_array([part])) for part in (values[:1], values[1:])]
    )
    assert guess_task(RawColumn("y", cells, np.arange(len(values))), Parsed(kind, cells))[0] is task


def test_each_class_is_held_out_in_proportion_and_none_wholly():
    strata = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [100, 1, 20]))
    splitter = splitter_of(read_training_set(strata[:, None], strata, classify=True))
    held = splitter.hold_out(0.2, seed=0)
    assert np.bincount(strata[held]).tolist() == [20, 0, 4]
    assert (held != splitter.hold_out(0.2, seed=1)).any()
