"""The target column: which task it sets, and its values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.algorithms.losses import LOG_LINKED
from stagewise.algorithms.losses.ranking import HIGHEST_GRADE
from stagewise.cli.algorithms import Task
from stagewise.cli.printing import echo
from stagewise.cli.roles import Roles
from stagewise.io.chunked import ChunkedColumn
from stagewise.io.fields import Field, encode_labels, refuse
from stagewise.io.parsing import Parsed
from stagewise.io.table import RawColumn

MAX_NUMBERED_CLASSES = 20


def labelled_rows(targets: Sequence[Field]) -> np.ndarray:
    """Which rows have every target. The user is told of the others."""
    labelled = np.ones(len(targets[0].column.rows), bool)
    for column, parsed in targets:
        lacking = np.concatenate([cells.is_null(nan_is_null=True) for cells in parsed.values])
        if (lacking := lacking & labelled).any():
            labelled &= ~lacking
            first = int(lacking.argmax())
            is_word = parsed.kind == "category" and (column.cells[first] or "").strip()
            echo(
                f"Rows left out as they lack the target: {lacking.sum():,}. The first is "
                f"{column.describe(first)}."
                + " If that is a class, fit with the column in --categorical."
                * bool(is_word)
            )
    if not labelled.any():
        raise ValueError(f"no row has a value for the target {targets[-1].column.name!r}")
    return labelled


def guess_task(column: RawColumn, parsed: Parsed) -> tuple[Task, str]:
    """The likely task, and the evidence for it."""
    is_number = parsed.kind == "number"
    distinct = _distinct_numbers(parsed.values) if is_number else parsed.values.distinct()
    holds = f"{column.name!r} holds {len(distinct):,} distinct"
    if not is_number:
        return Task.CLASSIFICATION, f"{holds} labels"
    if not _are_whole(distinct):
        return Task.REGRESSION, f"{holds} numbers with fractions"
    classes_repeat = len(distinct) <= max(2, min(MAX_NUMBERED_CLASSES, len(parsed.values) / 2))
    return Task.CLASSIFICATION if classes_repeat else Task.REGRESSION, f"{holds} whole numbers"


def class_targets(column: RawColumn, parsed: Parsed) -> tuple[np.ndarray, pa.Array]:
    """Each row's position among the labels, and those labels."""
    _check_target(column, parsed)
    positions, labels = encode_labels(parsed.values)
    if pa.types.is_floating(labels.type) and _are_whole(labels.to_numpy()):
        labels = pa.array(labels.to_numpy().astype(np.int64))
    return positions, labels


def numeric_targets(targets: Sequence[Field], estimator: Any, task: Task) -> np.ndarray:
    """One target, or a column for each. Errors name a row of the file, as the library's cannot."""
    loss, columns = getattr(estimator, "loss", None), []
    for column, parsed in targets:
        _check_target(column, parsed)
        if parsed.kind == "category":
            raise ValueError(f"{task} needs numbers, but {column.name!r} holds categories")
        y = parsed.values.to_numpy(np.float64)
        if task is Task.RANKING:
            refuse(column, [(y < 0) | (y > HIGHEST_GRADE)], f"a grade from 0 to {HIGHEST_GRADE}")
        elif loss == "gamma":
            refuse(column, [y <= 0], "above 0, as the gamma loss needs (tweedie allows zeros)")
        elif loss in LOG_LINKED:
            refuse(column, [y < 0], f"0 or more, as the {loss} loss needs")
        columns.append(y)
    return np.column_stack(columns) if columns[1:] else columns[0]


def check_exposure(estimator: Any, roles: Roles) -> None:
    """Only under a log link does adding the log of an exposure multiply the prediction."""
    if "exposure" in roles.columns and getattr(estimator, "loss", None) not in LOG_LINKED:
        raise ValueError(f"--exposure needs one of the losses {', '.join(LOG_LINKED)}")


def _check_target(column: RawColumn, parsed: Parsed) -> None:
    if parsed.kind in ("datetime", "duration"):
        raise ValueError(
            f"the target {column.name!r} holds {parsed.kind}s; "
            "turn them into numbers, or pass the column to --categorical"
        )
    if parsed.kind == "number":
        refuse(column, map(pc.is_inf, parsed.values), "a finite target")


def _distinct_numbers(values: ChunkedColumn) -> np.ndarray:
    """By sorting: a hash table of a column of amounts takes many times the column's memory."""
    numbers = np.concatenate([chunk.unique().drop_null().to_numpy() for chunk in values])
    numbers.sort()
    return np.delete(numbers, np.flatnonzero(numbers[1:] == numbers[:-1]))


def _are_whole(numbers: np.ndarray) -> bool:
    return bool(np.all((numbers == np.rint(numbers)) & (np.abs(numbers) < 2.0**63)))
