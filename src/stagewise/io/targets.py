"""Checked arrays from the target columns of a file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.algorithms.losses import LOG_LINKED
from stagewise.algorithms.losses.ranking import HIGHEST_GRADE
from stagewise.algorithms.losses.survival import AFT
from stagewise.data.target_forms import signed_times
from stagewise.io.chunked import ChunkedColumn
from stagewise.io.fields import Field, encode_labels, refuse
from stagewise.io.parsing import Parsed
from stagewise.io.table import RawColumn


def class_targets(column: RawColumn, parsed: Parsed) -> tuple[np.ndarray, pa.Array]:
    """Each row's position among the labels, and those labels."""
    _check_target(column, parsed)
    positions, labels = encode_labels(parsed.values)
    if pa.types.is_floating(labels.type) and are_whole(labels.to_numpy()):
        labels = pa.array(labels.to_numpy().astype(np.int64))
    return positions, labels


def numeric_targets(targets: Sequence[Field], loss: Any, task: str) -> np.ndarray:
    """One target, or a column for each. Checked here so that errors can name the file's row."""
    columns = []
    for column, parsed in targets:
        _check_target(column, parsed)
        if parsed.kind == "category":
            raise ValueError(f"{task} needs numbers, but {column.name!r} holds categories")
        y = parsed.values.to_numpy(np.float64)
        if task == "ranking":
            refuse(column, [(y < 0) | (y > HIGHEST_GRADE)], f"a grade from 0 to {HIGHEST_GRADE}")
        elif loss == "gamma":
            refuse(column, [y <= 0], "above 0, as the gamma loss needs (tweedie allows zeros)")
        elif loss in LOG_LINKED:
            refuse(column, [y < 0], f"0 or more, as the {loss} loss needs")
        columns.append(y)
    return np.column_stack(columns) if len(columns) > 1 else columns[0]


def flag_targets(targets: Sequence[Field]) -> np.ndarray:
    """A column of 0 and 1 for each of several labels, or for whether an event happened."""
    columns = []
    for column, parsed in targets:
        if parsed.kind not in ("number", "boolean"):
            raise ValueError(f"{column.name!r} must hold 0 and 1, or true and false")
        flags = parsed.values.whole().cast(pa.float64()).to_numpy()
        refuse(column, [(flags != 0) & (flags != 1)], "0, 1, true or false")
        columns.append(flags.astype(np.int32))
    return np.column_stack(columns)


def censored_targets(time: Field, event: Field, loss: Any) -> np.ndarray:
    times, events = numeric_targets([time], None, "survival"), flag_targets([event])[:, 0]
    refuse(time.column, [times < 0], "a time of 0 or more")
    if loss == AFT:
        refuse(time.column, [(times == 0) & (events == 1)], "above 0, as the aft loss needs")
    if not events.any():
        raise ValueError(f"column {event.column.name!r} has no events: every row is censored")
    return signed_times(events, times)


def _check_target(column: RawColumn, parsed: Parsed) -> None:
    if parsed.kind in ("datetime", "duration"):
        raise ValueError(
            f"the target {column.name!r} holds {parsed.kind}s; "
            "turn them into numbers, or pass the column to --categorical"
        )
    if parsed.kind == "number":
        refuse(column, map(pc.is_inf, parsed.values), "a finite target")


def distinct_numbers(values: ChunkedColumn) -> np.ndarray:
    """By sorting: a hash table of a column of amounts takes many times the column's memory."""
    numbers = np.concatenate([chunk.unique().drop_null().to_numpy() for chunk in values])
    numbers.sort()
    return np.delete(numbers, np.flatnonzero(numbers[1:] == numbers[:-1]))


def are_whole(numbers: np.ndarray) -> bool:
    return bool(np.all((numbers == np.rint(numbers)) & (np.abs(numbers) < 2.0**63)))
