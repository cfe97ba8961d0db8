"""Dates that are written as strings."""

import datetime
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from stagewise.data.cells import is_missing, shared_zone
from stagewise.data.vectors import Coded, Numbers, Vector
from stagewise.model.literals import DATE_FORMATS, ISO
from stagewise.model.schema import MICROSECOND

_BLANKS = frozenset({"", "na", "n/a", "nan", "nat", "none", "null"})
_YEAR = re.compile(r"\d{4}")
_CLOCK = re.compile(r"[ T](?=\d\d?:)")
_CLOCK_FORMATS = "%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%z"


def date_formats(coded: Coded) -> list[str]:
    """Those that read every string. Two that are left differ in the order of day and month."""
    code = coded.codes[0] if len(coded) else -1
    if code >= 0 and not _may_be_date(coded.values[code]):  # which settles nearly every column
        return []
    cells = [cell for cell in coded.value_counts()[0] if not _is_blank(cell)]
    if not (cells and all(isinstance(cell, str) for cell in cells)):
        return []
    readings: dict[str, list[Any]] = {}
    for written in DATE_FORMATS:
        with suppress(ValueError):
            times = [_parse(cell, written) for cell in cells]
            if times not in readings.values() and not _are_seasons(times, written):
                readings[written] = times
    return list(readings)


def read_date(cell: Any, written: str) -> Any:
    """Anything but a string in that format stays as it is, to be read or refused as usual."""
    if not isinstance(cell, str):
        return cell
    try:
        return _parse(cell, written)
    except ValueError:
        return None if _is_blank(cell) else cell


def read_dates(coded: Coded, written: str) -> Vector:
    times = [read_date(cell, written) for cell in coded.cells()]
    present = [time for time in times if not is_missing(time)]
    if set(map(type, present)) != {datetime.datetime} or len({t.tzinfo for t in present}) > 1:
        return Coded(coded.codes, times)
    import pyarrow as pa

    array = pa.array([*times, None], pa.timestamp("us"), from_pandas=True)
    utc = array.to_numpy(zero_copy_only=False)[coded.codes]
    gaps = np.isnat(utc)
    missing, zone = gaps if gaps.any() else None, shared_zone(present[:1])
    return Numbers(utc.view(np.int64), "datetime", missing, MICROSECOND, zone)


def _may_be_date(cell: Any) -> bool:
    if isinstance(cell, str) and _YEAR.search(cell):
        return any(read_date(cell, written) is not cell for written in DATE_FORMATS)
    return _is_blank(cell)


def _is_blank(cell: Any) -> bool:
    return cell.strip().lower() in _BLANKS if isinstance(cell, str) else is_missing(cell)


def _are_seasons(times: Sequence[datetime.datetime], written: str) -> bool:
    """As 2011-12 is."""
    return written == "%Y-%m" and all(time.month == time.year % 100 + 1 for time in times)


def _parse(text: str, written: str) -> datetime.datetime:
    text = text.strip()
    if written == ISO:
        if text[7:8] != "-":  # eight digits, or a week, may well be a code
            raise ValueError(text)
        return datetime.datetime.fromisoformat(text)
    day, *clock = _CLOCK.split(text, maxsplit=1)
    date = _parse_day(day, written)
    return datetime.datetime.combine(date, _parse_clock(clock[0])) if clock else date


# `strptime` is slow, but a column has far fewer days and times of day than it has cells.
_parse_day = lru_cache(2**15)(datetime.datetime.strptime)


@lru_cache(2**17)
def _parse_clock(text: str) -> datetime.time:
    for written in _CLOCK_FORMATS:
        with suppress(ValueError):
            return datetime.datetime.strptime(text, written).timetz()
    raise ValueError(text)
