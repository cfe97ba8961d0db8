"""The parts of a date that recur, such as its weekday."""

import numpy as np

from stagewise.model.schema import Column

CALENDAR_PARTS = ("month", "day", "weekday", "hour", "day_of_year")
# Days are numbered as in a leap year, so that a date has the same number in every year.
MONTH_LENGTHS = np.array([31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
DAYS_BEFORE = MONTH_LENGTHS.cumsum() - MONTH_LENGTHS
_LATEST_SECOND = 1e15


def calendar_part(ticks: np.ndarray, column: Column, part: int) -> np.ndarray:
    seconds = (ticks + float(column.scale.origin if column.scale else 0)) / (1e9 / column.tick)
    is_known = np.abs(seconds) < _LATEST_SECOND
    days, seconds = np.divmod(np.where(is_known, seconds, 0), 86_400)
    if CALENDAR_PARTS[part] == "hour":
        values = seconds // 60 / 60
    elif CALENDAR_PARTS[part] == "weekday":
        values = (days + 3) % 7  # 1970 began on a Thursday
    else:
        months = days.astype(np.int64).view("M8[D]").astype("M8[M]")
        month = months.view(np.int64) % 12
        day = 1 + days - months.astype("M8[D]").view(np.int64)
        parts = {"month": 1 + month, "day": day, "day_of_year": DAYS_BEFORE[month] + day}
        values = parts[CALENDAR_PARTS[part]]
    return np.where(is_known, values, np.nan)
