"""The parts of a date that recur, such as its weekday."""

import numpy as np

CALENDAR_PARTS = ("month", "day", "weekday", "hour", "day_of_year")
MONTH, DAY, WEEKDAY, HOUR, DAY_OF_YEAR = range(len(CALENDAR_PARTS))
# Days are numbered as in a leap year, so that a date has the same number in every year.
MONTH_LENGTHS = np.array([31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
DAYS_BEFORE = MONTH_LENGTHS.cumsum() - MONTH_LENGTHS
