"""The meaning of one Python value in a table."""

import datetime
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from stagewise.model.literals import Kind, TypedValue, exact_number
from stagewise.model.schema import MICROSECOND
from stagewise.model.zone import MIXED, SECOND, UTC, Zone, zone_of

FLOAT_TYPES = frozenset({float, np.float64, np.float32, np.float16})
INTEGER_TYPES = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})
NUMBER_TYPES = FLOAT_TYPES | INTEGER_TYPES | {bool, np.bool_}
NANOSECONDS = {
    "W": 7 * 86_400 * 10**9,
    "D": 86_400 * 10**9,
    "h": 3_600 * 10**9,
    "m": 60 * 10**9,
    "s": 10**9,
    "ms": 10**6,
    "us": 10**3,
    "ns": 1,
}
MAX_TICKS = 2**63 - 1
PLURALS = {
    "number": "numbers",
    "boolean": "booleans",
    "category": "text",
    "datetime": "dates",
    "duration": "durations",
}

_EPOCH = datetime.datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=datetime.UTC)
_ONE_MICROSECOND = datetime.timedelta(microseconds=1)


@dataclass(frozen=True, slots=True, repr=False)
class ZonedTime:
    """A time with a zone, and with the range and the nanoseconds that Python's times lack."""

    utc: np.datetime64
    zone: Zone

    def __repr__(self) -> str:
        return f"{self.utc}Z"


def read_value(value: Any) -> TypedValue:
    """Like `read_cell`, with the offset of a time that has a zone."""
    kind, content = read_cell(value)
    if isinstance(value, ZonedTime):
        return TypedValue(kind, content, value.zone.offset_at(content))
    ahead = value.utcoffset() if kind and isinstance(value, datetime.datetime) else None
    return TypedValue(kind, content, None if ahead is None else int(ahead.total_seconds()))


def read_cell(value: Any) -> tuple[Kind | None, Any]:
    """A value's kind, None if it is missing, and its content: text, a number or nanoseconds."""
    if value is None:
        return None, None
    if type(value) is int and abs(value) < 2**64:
        return "number", value
    if type(value) is float and value == value:
        return "number", int(value) if value.is_integer() else value
    if isinstance(value, str):
        return "category", str.__str__(value)
    if isinstance(value, bool | np.bool_):
        return "boolean", int(value)
    if is_missing(value):
        return None, None
    if isinstance(value, np.datetime64 | np.timedelta64):
        ticks, tick = numpy_ticks(np.asarray(value))
        return "datetime" if isinstance(value, np.datetime64) else "duration", int(ticks) * tick
    if isinstance(value, Real | Decimal):
        return "number", exact_number(value)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        # pandas' times have nanoseconds, which `asm8` keeps.
        return read_cell(value.asm8) if hasattr(value, "asm8") else _read_time(value)
    if isinstance(value, ZonedTime):
        return read_cell(value.utc)
    if hasattr(value, "start_time"):  # a period, such as a month
        return read_cell(value.start_time)
    if isinstance(value, bytes):
        return "category", value.decode(errors="backslashreplace")
    if isinstance(value, complex | np.complexfloating):
        raise ValueError("Complex data not supported.")
    if type(value).__str__ is object.__str__ or hasattr(value, "__len__"):
        raise not_a_cell(value)
    return "category", str(value)  # intervals, UUIDs, members of enums


def is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating | np.datetime64 | np.timedelta64 | Decimal):
        return bool(value != value)
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and (value is pandas.NA or value is pandas.NaT))


def not_a_cell(value: Any) -> TypeError:
    return TypeError(
        "Each cell of the argument must be a string, a number, a boolean or a time, "
        f"not a {type(value).__name__}."
    )


def numpy_ticks(times: np.ndarray) -> tuple[np.ndarray, int]:
    """NumPy times as integers, and the nanoseconds in each step of them."""
    unit, multiple = np.datetime_data(times.dtype)
    if unit not in NANOSECONDS:
        unit, multiple = "s" if unit in ("Y", "M") else "ns", 1
        times = times.astype(f"{times.dtype.kind}8[{unit}]")
    return times.view(np.int64), NANOSECONDS[unit] * multiple


def shared_zone(cells: Sequence[Any]) -> Zone | None:
    """The zone of a column's times. Beside times with a zone, one without counts as UTC."""
    if set(map(type, cells)) <= NUMBER_TYPES | {str}:
        return None
    times = (c for c in cells if isinstance(c, ZonedTime | datetime.date | np.datetime64))
    zones = {_zone_of_cell(time) for time in times if not is_missing(time)}
    if len(zones) > 1:
        return UTC if None in zones else MIXED
    return zones.pop() if zones else None


def _zone_of_cell(time: Any) -> Zone | None:
    if isinstance(time, ZonedTime):
        return time.zone
    return None if getattr(time, "tzinfo", None) is None else zone_of(time.tzinfo)


def clock_time(typed: TypedValue, zone: Zone | None) -> int:
    """The nanoseconds that the clock of a column in this zone shows."""
    if typed.kind == "datetime":
        check_zones(zone, typed.offset is not None, bool(typed.offset))
    if typed.offset is None or zone is None:
        return typed.content
    return typed.content + zone.offset_at(typed.content) * SECOND


def check_zones(fitted: Zone | None, has_zone: bool, differs_from_utc: bool) -> None:
    if fitted is None and differs_from_utc:
        raise ValueError(
            "Its times had no zone when the model was fitted, but now have one. Convert them to "
            "the zone of the training times, then remove the zone."
        )
    if fitted is not None and fitted.is_mixed and not has_zone:
        raise ValueError(
            "Its times were in several zones when the model was fitted, but now have none."
        )


def as_ticks(nanoseconds: int, tick: int) -> int:
    return max(-MAX_TICKS, min(nanoseconds // tick, MAX_TICKS))


def is_compatible(kind: Kind, other: Kind) -> bool:
    return kind == other or {kind, other} == {"number", "boolean"}


def wrong_kind(fitted: str, found: str) -> ValueError:
    return ValueError(f"It held {fitted} when the model was fitted, but now holds {found}.")


def _read_time(value: Any) -> tuple[Kind, int]:
    kind: Kind = "datetime"
    if isinstance(value, datetime.datetime):
        elapsed = value - (_EPOCH if value.utcoffset() is None else _UTC_EPOCH)
    elif isinstance(value, datetime.date):
        elapsed = value - _EPOCH.date()
    elif isinstance(value, datetime.time):
        kind, elapsed = "duration", datetime.datetime.combine(_EPOCH, value, None) - _EPOCH
    else:
        kind, elapsed = "duration", value
    return kind, elapsed // _ONE_MICROSECOND * MICROSECOND
