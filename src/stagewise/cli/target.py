"""The target column: which task it sets, and its values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from stagewise.boosting.losses import LOG_LINKED
from stagewise.boosting.losses.ranking import HIGHEST_GRADE
from stagewise.cli.algorithms import Task
from stagewise.cli.parsing import Reading
from stagewise.cli.roles import Roles
from stagewise.cli.rows import Field, refuse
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
    if task is not Task.CLASSIFICATION:
        if reading.kind == "category":
            raise ValueError(f"{task} needs numbers, but {column.name!r} holds categories")
        return values.astype(np.float64)
    return values.astype(np.int64) if values.dtype.kind == "f" and _are_whole(values) else values


def numeric_targets(targets: Sequence[Field], estimator: Any, task: Task) -> np.ndarray:
    """One target, or a column for each. Errors name a row of the file, as the library's cannot."""
    loss, columns = getattr(estimator, "loss", None), []
    for column, reading in targets:
        y = target_values(column, reading, task)
        if task is Task.RANKING:
            refuse(column, (y < 0) | (y > HIGHEST_GRADE), f"a grade from 0 to {HIGHEST_GRADE}")
        elif loss == "gamma":
            refuse(column, y <= 0, "above 0, as the gamma loss needs (tweedie allows zeros)")
        elif loss in LOG_LINKED:
            refuse(column, y < 0, f"0 or more, as the {loss} loss needs")
        columns.append(y)
    return np.column_stack(columns) if columns[1:] else columns[0]


def check_exposure(estimator: Any, roles: Roles) -> None:
    """Only under a log link does adding the log of an exposure multiply the prediction."""
    if "exposure" in roles.companions and getattr(estimator, "loss", None) not in LOG_LINKED:
        raise ValueError(f"--exposure needs one of the losses {', '.join(LOG_LINKED)}")


def _are_whole(numbers: np.ndarray) -> bool:
    return bool(np.all((numbers == np.rint(numbers)) & (np.abs(numbers) < 2.0**63)))
