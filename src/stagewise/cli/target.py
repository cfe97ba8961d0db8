"""The target column: which task it sets, and its values."""

import numpy as np
import pyarrow.compute as pc

from stagewise.cli.algorithms import Task
from stagewise.cli.parsing import Reading
from stagewise.cli.sheet import Column

MAX_NUMBERED_CLASSES = 20


def guess_task(column: Column, reading: Reading) -> tuple[Task, str]:
    """The likely task, and the evidence for it."""
    distinct = reading.values.unique().drop_null()
    holds = f"{column.name!r} holds {len(distinct):,} distinct"
    if reading.kind != "number":
        return Task.CLASSIFICATION, f"{holds} labels"
    if not _are_whole(distinct.to_numpy()):
        return Task.REGRESSION, f"{holds} numbers with fractions"
    classes_repeat = len(distinct) <= max(2, min(MAX_NUMBERED_CLASSES, len(reading.values) / 2))
    return Task.CLASSIFICATION if classes_repeat else Task.REGRESSION, f"{holds} whole numbers"


def target_values(column: Column, reading: Reading, task: Task) -> np.ndarray:
    if reading.kind in ("datetime", "duration"):
        raise ValueError(
            f"the target {column.name!r} holds {reading.kind}s; "
            "turn them into numbers, or pass the column to --categorical"
        )
    unusable = reading.values.is_null()
    if reading.kind == "number":
        unusable = pc.invert(pc.is_finite(reading.values)).fill_null(True)
    if count := pc.sum(unusable).as_py():
        raise ValueError(
            f"{column.describe_first(unusable)} is not a target; "
            f"fill in or remove the rows that lack one ({count:,} in all)"
        )
    values = reading.values.to_numpy()
    if task is Task.REGRESSION:
        if reading.kind == "category":
            raise ValueError(f"regression needs numbers, but {column.name!r} holds categories")
        return values.astype(np.float64)
    return values.astype(np.int64) if values.dtype.kind == "f" and _are_whole(values) else values


def _are_whole(numbers: np.ndarray) -> bool:
    return bool(np.all((numbers == np.rint(numbers)) & (np.abs(numbers) < 2.0**63)))
