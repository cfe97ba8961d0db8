"""Choosing the calendar parts of dates."""

from dataclasses import replace

import numpy as np

from stagewise.backends.protocol import Backend
from stagewise.data.training import TrainingSet
from stagewise.features.constraints import Constraints
from stagewise.model.calendar import CALENDAR_PARTS
from stagewise.model.derived import Derived


def with_calendar(
    derived: Derived, training: TrainingSet, constraints: Constraints, backend: Backend
) -> Derived:
    """Add the parts of each date that vary."""
    parts = [
        (position, part)
        for position, column in training.schema.described.items()
        if column.kind == "datetime" and not constraints.is_monotone(position)
        for part in range(len(CALENDAR_PARTS))
        if _varies(training, position, part, backend)
    ]
    return replace(derived, calendar=np.array(parts, np.int64).reshape(-1, 2))


def _varies(training: TrainingSet, position: int, part: int, backend: Backend) -> bool:
    alone = Derived(calendar=np.array([[position, part]], np.int64))
    table = backend.with_derived(training.table, alone, training.schema)
    values = backend.map_rows(table, lambda batch: batch.columns[-1])
    low, high = backend.bounds(values[~np.isnan(values)])
    return low < high
