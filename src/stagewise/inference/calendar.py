"""Computing the parts of a date."""

import numpy as np

from stagewise.model.calendar import DAY, HOUR, MONTH, WEEKDAY
from stagewise.runtime.compiling import inlined
from stagewise.runtime.scalars import int64

_LATEST_SECOND = 1e15
_DAYS_IN_400_YEARS, _DAYS_FROM_MARCH_OF_YEAR_0 = 146_097, 719_468


@inlined
def calendar_part(seconds: float, part: int) -> float:
    """For seconds since 1970."""
    if not abs(seconds) < _LATEST_SECOND:
        return np.nan
    days, minutes = divmod(int64(np.floor(seconds)) // 60, 1440)
    if part == HOUR:
        return minutes / 60
    if part == WEEKDAY:
        return (days + 3) % 7  # 1970 began on a Thursday
    # Years are counted from March, which puts any leap day last.
    day = (days + _DAYS_FROM_MARCH_OF_YEAR_0) % _DAYS_IN_400_YEARS
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    day -= 365 * year + year // 4 - year // 100
    month = (5 * day + 2) // 153  # five months have 153 days
    if part == MONTH:
        return (month + 2) % 12 + 1
    if part == DAY:
        return day - (153 * month + 2) // 5 + 1
    return (day + 60) % 366 + 1
