"""The target column: the rows that lack it, and the task that it suggests."""

from collections.abc import Sequence

import numpy as np

from stagewise.cli.algorithms import Task
from stagewise.cli.printing import echo
from stagewise.io.fields import Field
from stagewise.io.parsing import Parsed
from stagewise.io.table import RawColumn
from stagewise.io.targets import are_whole, distinct_numbers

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
            advice = " If that is a class, fit with the column in --categorical." if is_word else ""
            echo(
                f"Rows left out as they lack the target: {lacking.sum():,}. The first is "
                f"{column.describe(first)}.{advice}"
            )
    if not labelled.any():
        raise ValueError(f"no row has a value for the target {targets[-1].column.name!r}")
    return labelled


def guess_task(column: RawColumn, parsed: Parsed) -> tuple[Task, str]:
    """The likely task, and the evidence for it."""
    is_number = parsed.kind == "number"
    distinct = distinct_numbers(parsed.values) if is_number else parsed.values.distinct()
    holds = f"{column.name!r} holds {len(distinct):,} distinct"
    if not is_number:
        return Task.CLASSIFICATION, f"{holds} labels"
    if not are_whole(distinct):
        return Task.REGRESSION, f"{holds} numbers with fractions"
    classes_repeat = len(distinct) <= max(2, min(MAX_NUMBERED_CLASSES, len(parsed.values) / 2))
    return Task.CLASSIFICATION if classes_repeat else Task.REGRESSION, f"{holds} whole numbers"
