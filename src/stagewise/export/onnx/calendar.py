"""Calendar parts as graph operations, since ONNX has no dates."""

import numpy as np

from stagewise.export.onnx.graph import Tensor
from stagewise.model.calendar import DAYS_BEFORE, MONTH_LENGTHS
from stagewise.model.schema import Column

_DAYS_IN_400_YEARS = 146_097
_DAYS_TO_MARCH_2000 = 11_017  # years that start in March end with their leap day


def calendar_part(ticks: Tensor, column: Column, part: str) -> Tensor:
    is_missing = ticks.apply("IsNaN")
    elapsed = (ticks + float(column.scale.origin if column.scale else 0)) / (1e9 / column.tick)
    seconds = is_missing.where(0.0, elapsed).apply("Floor").cast(np.int64)
    if part == "hour":
        values = (seconds % 86_400 / 60).cast(np.float64) / 60.0
    elif part == "weekday":
        values = ((seconds // 86_400 + 3) % 7).cast(np.float64)
    else:
        months = np.arange(12).repeat(MONTH_LENGTHS)
        days = np.arange(1.0, len(months) + 1)
        parts = {"month": months + 1.0, "day": days - DAYS_BEFORE[months], "day_of_year": days}
        from_march = np.roll(parts[part], -DAYS_BEFORE[2])
        values = _days_since_march(seconds // 86_400).take_from(from_march)
    return is_missing.where(np.nan, values)


def _days_since_march(days: Tensor) -> Tensor:
    """Take off whole spans of 400, 100, 4 and 1 years. The last of four spans has the leap day."""
    days = (days - _DAYS_TO_MARCH_2000) % _DAYS_IN_400_YEARS
    days = _within_last_of_four(days, 36_524) % 1_461
    return _within_last_of_four(days, 365)


def _within_last_of_four(days: Tensor, span: int) -> Tensor:
    return days - (days / span).apply("Min", 3) * span
